"""The wheel in one process with packages that carry the same libraries."""

import hashlib
import shutil
import sys

import pytest
from installation import Installation, run, toolchain
from regression import STEP, Regression

PEERS = ["torch==2.16.0", "onnx==1.24.0", "onnxruntime==1.32.0"]

# Follows STEP, and has each peer do work that reaches its threads, protobuf and libstdc++.
USE_PEERS = """
import onnx, onnxruntime, torch
data = numpy.load("data.npz")
onnx.checker.check_model(onnx.load("tuned.onnx"), full_check=True)
session = onnxruntime.InferenceSession("tuned.onnx", providers=["CPUExecutionProvider"])
torch.set_num_threads(2)
y = torch.from_numpy(data["x"]) @ torch.from_numpy(numpy.load("trained.npz")["w"])
numpy.testing.assert_allclose(session.run(None, {"x": data["x"]})[0], y, atol=1e-4)
numpy.testing.assert_allclose(trainer.predict({"x": data["x"]})["y"], y, atol=1e-4)
"""

# ONNX's own checks throw, and their messages are formatted by a stream.
REFUSE = """
import popart
builder = popart.Builder()
a, b = (builder.addInputTensor(popart.TensorInfo("FLOAT", [2, n])) for n in (3, 4))
try:
    builder.aiOnnx.matmul([a, b])
except popart.popart_exception:
    pass
else:
    raise AssertionError("the shapes were accepted")
"""


@pytest.fixture(scope="module")
def pypi(installed):
    """A folder with PyPI's builds. It is kept beside the toolchain, as PyTorch brings CUDA."""
    key = run(installed.python, "-c", "import sys; print(sys.version_info[:2])") + repr(PEERS)
    folder = toolchain("test").with_name("pypi-" + hashlib.sha256(key.encode()).hexdigest()[:12])
    if not (folder / ".complete").exists():
        shutil.rmtree(folder, ignore_errors=True)
        installed.pip("install", "--no-compile", "--no-cache-dir", "--target", folder, *PEERS)
        (folder / ".complete").touch()
    return folder


@pytest.fixture(scope="module")
def conda_forge(wheel, tmp_path_factory):
    """Its builds share Abseil's name and version with the wheel, and use another oneDNN."""
    if "cp311" not in wheel.name:
        pytest.skip("the test environment's packages are for Python 3.11")
    beside = Installation(
        tmp_path_factory.mktemp("conda"), sys.executable, "--system-site-packages"
    )
    beside.pip("install", "--no-deps", wheel)
    return beside


@pytest.mark.parametrize("first", ["benday", "torch, onnx, onnxruntime", "onnxruntime, onnx"])
def test_trains_beside_pypi_builds(installed, pypi, first):
    problem = Regression()
    installed.script(f"import {first}" + STEP + USE_PEERS + REFUSE + STEP, PYTHONPATH=pypi)
    problem.check_step()


@pytest.mark.parametrize("first", ["benday", "torch, onnx, onnxruntime"])
def test_trains_beside_conda_forge_builds(conda_forge, first):
    problem = Regression()
    conda_forge.script(f"import {first}" + STEP + USE_PEERS + REFUSE + STEP)
    problem.check_step()


@pytest.mark.parametrize("mode", ["RTLD_LOCAL", "RTLD_GLOBAL"])
def test_trains_after_the_libstdcxx_of_the_system(installed, mode):
    problem = Regression()
    installed.script(f"import ctypes; ctypes.CDLL('libstdc++.so.6', ctypes.{mode})" + STEP + REFUSE)
    problem.check_step()
