"""Runs the examples as programs, and judges what they write with ONNX Runtime."""

import os
import subprocess

import numpy as np
import onnx
import onnxruntime
from digits import untrained_model
from safetensors.numpy import save_file
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

PIXELS, LABELS = load_digits(return_X_y=True)
TRAINING, HELD_OUT = train_test_split(
    np.arange(len(LABELS)), test_size=0.2, random_state=0, stratify=LABELS
)


def held_out_accuracy(path):
    session = onnxruntime.InferenceSession(path)
    (scores,) = session.run(None, {"pixels": PIXELS[HELD_OUT].astype(np.float32)})
    return np.mean(scores.argmax(axis=1) == LABELS[HELD_OUT])


def run(*command, **environment):
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_demo_writes_an_accurate_model_where_it_was_started(tmp_path):
    result = run("./demo", BUILD_WORKING_DIRECTORY=str(tmp_path))
    assert result.returncode == 0, result.stderr
    accuracy = held_out_accuracy(tmp_path / "digits.onnx")
    assert accuracy >= 0.96
    assert f"{accuracy:.1%}" in result.stdout


def test_cpp_program_trains_and_exports(tmp_path):
    model, data, out = (tmp_path / name for name in ["in.onnx", "data.safetensors", "out.onnx"])
    onnx.save(untrained_model(), model)
    save_file({"pixels": PIXELS[TRAINING].astype(np.float32), "labels": LABELS[TRAINING]}, data)
    result = run("examples/train", model, data, out)
    assert result.returncode == 0, result.stderr
    assert held_out_accuracy(model) < 0.3
    assert held_out_accuracy(out) > 0.93


def test_cpp_program_links_no_python():
    lines = run("examples/train", LD_TRACE_LOADED_OBJECTS="1").stdout.splitlines()
    libraries = [line.split()[0] for line in lines]
    assert "libbenday.so" in libraries
    assert not [name for name in libraries if "python" in name]


def test_cpp_program_reports_a_missing_file():
    result = run("examples/train", "absent.onnx", "data", "out")
    assert result.returncode == 1
    assert "absent.onnx" in result.stderr
