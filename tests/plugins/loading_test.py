"""The ways to load a plugin, the listing, and the libraries that are refused."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
from networks import EXAMPLES, examples, network, weights

import benday
from benday import _native

FAULTY = Path("tests/plugins").absolute()
NO_PLUGIN = Path("core/libbenday.so").absolute()
CPP_PROGRAM = Path("examples/train").absolute()
BOTH_OPS = "t = com.example.Snake(h, p) a = com.example.RmsNorm(t, p)"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(network(BOTH_OPS), "model.onnx")
    Path("folder").mkdir()
    shutil.copy(EXAMPLES["snake"], "folder")
    shutil.copy(EXAMPLES["lion"], "folder/renamed.so")
    shutil.copy(NO_PLUGIN, "folder/libhelper.so")
    Path("folder/notes.txt").write_text("Not a library.")


def run(*command, path=""):
    environment = {**os.environ, "BENDAY_PLUGIN_PATH": path}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def command(*arguments, path=""):
    return run(sys.executable, "-m", "benday", *arguments, path=path)


def output(result):
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_command_trains_with_every_example():
    np.savez("data.npz", **examples())
    flags = [f"--plugin={EXAMPLES[name]}" for name in ["tiny", "rms_norm", "fuse_silu"]]
    flags += ["--optimizer=lion", "--device=tiny", "--epochs=1", "--batch-size=32", "--lr=0.01"]
    output(command("train", "model.onnx", "data.npz", "--out=out.onnx", *flags, path="folder"))
    for tensor in onnx.load("out.onnx").graph.initializer:
        # One step of Lion moves each element equally far.
        moved = abs(onnx.numpy_helper.to_array(tensor) - weights()[tensor.name])
        assert moved.min() > 0
        assert moved == pytest.approx(moved.max(), 1e-3)


def test_the_listing_names_each_plugin():
    arguments = ["plugins", "--plugin", EXAMPLES["tiny"]]
    path = f":folder::{EXAMPLES['tiny']}"  # Loading a file twice does nothing.
    plugins = json.loads(output(command(*arguments, "--json", path=path)))["plugins"]
    assert {each["name"]: each["provides"] for each in plugins if not each["built_in"]} == {
        "renamed": {"optimizer": ["lion"]},
        "snake": {"op": ["com.example.Snake"]},
        "tiny": {"backend": ["tiny"], "kernel": ["tiny/matmul"]},
    }
    (sgd,) = (each for each in plugins if "sgd" in each["provides"].get("optimizer", []))
    assert sgd["built_in"]
    assert Path(sgd["path"]).name == "libbenday_sgd.so"
    text = output(command(*arguments))
    assert "sgd (built in)\n" in text
    assert text.split()[-6:] == [
        *["tiny", f"({EXAMPLES['tiny'].resolve()})"],
        *["backend", "tiny", "kernel", "tiny/matmul"],
    ]


def test_the_path_serves_popart():
    script = """
import popart
builder = popart.Builder()
x = builder.addInputTensor(popart.TensorInfo("FLOAT", [3, 1]))
alpha = builder.addInputTensor(popart.TensorInfo("FLOAT", [5]))
print(builder.getTensorShape(builder.customOp("Snake", 1, "com.example", [x, alpha], {})[0]))
"""
    assert output(run(sys.executable, "-c", script, path="folder")) == "[3, 5]\n"
    assert "benday.Error: BENDAY_PLUGIN_PATH" in run(sys.executable, "-c", script, path="x").stderr


def test_the_path_serves_a_cpp_program():
    safetensors.numpy.save_file(examples(), "data.safetensors")
    arguments = [CPP_PROGRAM, "model.onnx", "data.safetensors", "out.onnx"]
    assert "com.example.Snake" in run(*arguments).stderr
    assert "epoch 10" in output(run(*arguments, path=f"folder:{EXAMPLES['rms_norm']}"))


def test_a_wrong_path_is_an_error_at_each_use():
    script = """
import benday
for _ in range(2):
    try:
        benday.Runner("model.onnx")
    except benday.Error as error:
        print(error)
"""
    message = "BENDAY_PLUGIN_PATH: cannot load plugin 'absent': No such file or directory\n"
    assert output(run(sys.executable, "-c", script, path="absent")) == 2 * message
    result = command("plugins", path="folder:absent")
    assert (result.returncode, result.stdout, result.stderr) == (1, "", f"benday: {message}")


@pytest.mark.parametrize("name", ["libbenday_empty.so", "other.so"])
def test_a_folder_hides_no_broken_plugin(name):
    Path("folder", name).write_bytes(EXAMPLES["tiny"].read_bytes()[:5000])
    assert f"{name}': the library is cut short" in command("plugins", path="folder").stderr


def refusal(path):
    before = _native.registry_entries()
    with pytest.raises(benday.Error, match="cannot load plugin") as error:
        benday.load_plugin(path)
    assert _native.registry_entries() == before
    assert str(path) in str(error.value) or str(Path(path).resolve()) in str(error.value)
    return str(error.value)


@pytest.mark.parametrize(
    ("fault", "parts"),
    [
        ("duplicate", ["the op 'onnx.Relu' is already defined by", "libbenday_onnx.so"]),
        ("other_interface", ["built for interface 0", "this is interface", "rebuild it"]),
        ("other_toolchain", ["compiler 9.1.0, abseil 20200225, but", "rebuild it"]),
        ("undefined_symbol", ["FunctionOfAnotherVersion", "rebuild it"]),
        ("throws", ["it threw an exception: no licence file"]),
        ("throws_a_number", ["it threw an exception"]),
    ],
)
def test_a_faulty_plugin_is_refused(fault, parts):
    message = refusal(FAULTY / f"libbenday_{fault}.so")
    assert all(part in message for part in parts), message


def test_what_is_no_plugin_is_refused():
    assert "not a plugin" in refusal(NO_PLUGIN)
    assert "not a plugin" in refusal(np._core._multiarray_umath.__file__)
    assert "not a 64-bit shared library" in refusal("model.onnx")
    assert "it is a folder" in refusal("folder")
    whole = EXAMPLES["tiny"].read_bytes()
    for size in [0, 10, 64, 700, 5000, len(whole) // 2, len(whole) - 1]:
        Path("cut.so").write_bytes(whole[:size])
        assert ("cut short" if size >= 64 else "not a 64-bit") in refusal("cut.so")


def test_a_mended_plugin_loads_but_its_copy_does_not():
    shutil.copy(FAULTY / "libbenday_throws.so", "mine.so")
    refusal("mine.so")
    Path("mine.so").unlink()
    shutil.copy(EXAMPLES["lion"], "mine.so")
    benday.load_plugin("mine.so")
    assert ("optimizer", "lion", str(Path("mine.so").resolve())) in _native.registry_entries()
    assert "the optimizer 'lion' is already defined by" in refusal(EXAMPLES["lion"])
