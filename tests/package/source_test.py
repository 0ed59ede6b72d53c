"""Installing from source."""

import shutil
from pathlib import Path

from installation import ROOT, Installation, attempt, toolchain
from regression import STEP, Regression


def bazel_servers():
    """The output bases of the servers that builds of wheels have started."""
    found = set()
    for process in Path("/proc").glob("[0-9]*"):
        try:
            words = (process / "cmdline").read_bytes().split(b"\0")
        except OSError:
            continue
        found |= {w for w in words if w.startswith(b"--output_base=") and b"benday-bazel-" in w}
    return found


def test_last_commit_installs_from_git_for_a_later_python(tmp_path):
    later = Installation(tmp_path / "later", toolchain("wheel") / "bin/python")
    servers = bazel_servers()
    later.pip("install", f"git+file://{ROOT}")
    assert bazel_servers() <= servers
    problem = Regression()
    assert "_native.abi3.so" in later.script(STEP)
    problem.check_step()


def test_build_without_micromamba_says_how_to_get_it(clean, tmp_path):
    (tmp_path / "bin").mkdir()
    for program in ["bash", "cut", "dirname", "flock", "mkdir", "readlink", "rm", "sha256sum"]:
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    command = [clean.python, "-m", "pip", "wheel", "--no-deps", ROOT]
    nowhere = {"PATH": tmp_path / "bin", "MAMBA_EXE": "", "CONDA_EXE": ""}
    result = attempt(*command, BENDAY_CACHE=tmp_path / "cache", **nowhere)
    assert result.returncode != 0
    assert "micromamba, mamba or conda, and none is on PATH. To get one, see" in result.stderr
    assert "Traceback" not in result.stderr
