"""The installed wheel with an Open MPI of the user's, and without one."""

import ctypes.util
import os

import pytest
from installation import attempt, run, toolchain
from regression import Regression

STEP = """
import benday, numpy, os
rank = int(os.environ.get("OMPI_COMM_WORLD_RANK", 0))
sgd = benday.optim.SGD(lr=1)
trainer = benday.Trainer("model.onnx", loss="mse", optimizer=sgd, threads=1, distributed=True)
trainer.step({name: rows[rank::2] for name, rows in numpy.load("data.npz").items()})
weights = trainer.parameters()
if rank == 0:
    numpy.savez("trained.npz", **weights)
"""


def test_two_ranks_take_the_step_of_the_whole_batch(installed):
    problem = Regression()
    programs = toolchain("mpi") / "bin"
    mpirun = [programs / "mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    run(*mpirun, installed.python, "-c", STEP, PATH=f"{programs}:{os.environ['PATH']}")
    problem.check_step()


@pytest.mark.skipif(ctypes.util.find_library("mpi") is not None, reason="the system has MPI")
def test_missing_open_mpi_is_named(installed):
    Regression()
    refusal = attempt(installed.python, "-c", STEP, PATH=installed.python.parent)
    assert "distributed training needs Open MPI" in refusal.stderr
