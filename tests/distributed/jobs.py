"""Starts jobs. As a program, it is one rank, which calls a function of a test module."""

import importlib
import os
import pickle
import subprocess
import sys
from pathlib import Path

_SECONDS = 200  # Only a job that hangs takes so long.
_MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]


# Bazel's tests have no home, which Open MPI needs. Their sandboxes also repeat process ids, by
# which it names its files.
if "TEST_TMPDIR" in os.environ:
    for variable in ("HOME", "TMPDIR", "OMPI_MCA_btl_sm_backing_directory"):
        os.environ[variable] = os.environ["TEST_TMPDIR"]


def rank():
    return int(os.environ["OMPI_COMM_WORLD_RANK"])


def start(ranks, *command, **environment):
    return subprocess.Popen(
        [*_MPIRUN, "-n", str(ranks), *map(str, command)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1", **environment},
    )


def finish(job):
    try:
        out, err = job.communicate(timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        job.terminate()
        raise AssertionError(f"the job hangs: {job.communicate()}") from None
    return subprocess.CompletedProcess(job.args, job.returncode, out, err)


def attempt(ranks, function, folder):
    command = sys.executable, __file__, function.__module__, function.__name__, folder
    return finish(start(ranks, *command))


def results(ranks, function, folder):
    """What `function(folder)` returns on each rank."""
    ended = attempt(ranks, function, folder)
    assert ended.returncode == 0, ended.stderr
    return [pickle.loads((folder / f"result{r}").read_bytes()) for r in range(ranks)]


if __name__ == "__main__":
    module, name, place = sys.argv[1:]
    result = getattr(importlib.import_module(module), name)(Path(place))
    (Path(place) / f"result{rank()}").write_bytes(pickle.dumps(result))
