"""The plugins of examples/plugins, unmodified, in the installed wheel."""

import json

import numpy as np
import pytest
from installation import ROOT, run
from onnx import helper
from regression import STEP, WIDTH, Regression

EXAMPLES = ["fuse_silu", "lion", "rms_norm", "snake", "tiny"]
OLD_LIBSTDCXX = "import ctypes; ctypes.CDLL('libstdc++.so.6', ctypes.RTLD_GLOBAL)\n"
LOAD = "import benday, sys\nfor path in sys.argv[1:]: benday.load_plugin(path)\n"


@pytest.fixture(scope="module")
def plugins(tmp_path_factory):
    output = tmp_path_factory.mktemp("plugins")
    bazel = [ROOT / "tools/bazel", "--batch", f"--output_base={output}"]
    run(*bazel, "build", f"--symlink_prefix={output}/", "//tests/plugins:examples", cwd=ROOT)
    built = output / "bin/external/example_plugins"
    return {name: built / name / f"libbenday_{name}.so" for name in EXAMPLES}


def snake_problem():
    node = helper.make_node("Snake", ["h", "alpha"], ["y"], domain="com.example")
    return Regression([node], alpha=np.float32(2)), lambda h: h + np.sin(2 * h) ** 2 / 2


@pytest.mark.parametrize("before", ["", OLD_LIBSTDCXX])
def test_op_trains_after_load_plugin(installed, plugins, before):
    problem, snake = snake_problem()
    installed.script(before + LOAD + STEP, *plugins.values())
    problem.check_step(snake)


def test_op_trains_with_the_search_path(installed, plugins):
    problem, snake = snake_problem()
    installed.script(STEP, BENDAY_PLUGIN_PATH=":".join(str(p.parent) for p in plugins.values()))
    problem.check_step(snake)


def test_op_trains_with_the_flag(installed, plugins):
    snake_problem()
    flags = [f"--plugin={path}" for path in plugins.values()]
    train = ["train", "model.onnx", "data.npz", "--loss=mse", "--out=tuned.onnx", "--json"]
    result = json.loads(run(installed.benday, *train, "--optimizer=lion", "--epochs=2", *flags))
    assert result["epochs"][1]["loss"] < result["epochs"][0]["loss"]


def test_kernel_runs(installed, plugins):
    node = helper.make_node("RmsNorm", ["h", "scale"], ["y"], domain="com.example")
    problem = Regression([node], scale=np.full(WIDTH, 3, np.float32))
    predict = "numpy.save('y', trainer.predict(dict(numpy.load('data.npz')))['y'])\n"
    installed.script(LOAD + STEP + predict, plugins["rms_norm"])
    trained = np.load("trained.npz")
    h = problem.x @ trained["w"]
    expected = trained.get("scale", 3) * h / np.sqrt(np.mean(h * h, axis=1, keepdims=True))
    np.testing.assert_allclose(np.load("y.npy"), expected, atol=1e-3)


def test_pattern_fuses(installed, plugins):
    gate = helper.make_node("Sigmoid", ["h"], ["gate"])
    problem = Regression([gate, helper.make_node("Mul", ["h", "gate"], ["y"])])
    inspect = [installed.benday, "inspect", "model.onnx", "--ir=fuse_silu"]
    assert "example.silu(" in run(*inspect, "--plugin", plugins["fuse_silu"])
    installed.script(LOAD + STEP, plugins["fuse_silu"])
    problem.check_step(lambda h: h / (1 + np.exp(-h)))


def test_backend_trains(installed, plugins):
    problem = Regression()
    installed.script(LOAD + STEP.replace("threads=2", "device='tiny'"), plugins["tiny"])
    problem.check_step()
