"""The Python packages stand on one another in one direction: benday, popart, the models."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("module", "above"),
    [
        ("benday", ["popart", "benday.models", "benday._cli"]),
        ("popart", ["benday.models", "benday._cli"]),
        ("benday.models.bert", ["benday._cli"]),
    ],
)
def test_a_package_loads_none_that_is_built_on_it(module, above):
    script = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert module in loaded
    assert not set(above) & set(loaded)


def test_the_models_are_still_an_attribute():
    script = "import benday; print(benday.models.bert.Config.__name__)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "Config\n"
