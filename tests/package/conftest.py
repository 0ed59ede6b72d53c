import pytest
from installation import ROOT, Installation


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def clean(tmp_path_factory):
    return Installation(tmp_path_factory.mktemp("clean"))


@pytest.fixture(scope="session")
def wheel(clean, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    clean.pip("wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    (file,) = folder.iterdir()
    return file


@pytest.fixture(scope="session")
def installed(clean, wheel):
    """Has the wheel, and only what that requires."""
    clean.pip("install", wheel)
    return clean
