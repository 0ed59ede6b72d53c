"""The path of a model over 2 GB, at a tenth of the size: its weights are in a file beside it."""

import hashlib
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import benday

LAYERS, WIDTH = 48, 1024
WEIGHT_BYTES = 4 * LAYERS * WIDTH * WIDTH
BATCH = {"h0": np.ones((2, WIDTH), np.float32), "labels": np.zeros((2, WIDTH), np.float32)}

# Prints by how many bytes the peak resident size grows.
SCRIPT = f"""
import re, sys
from pathlib import Path
import numpy as np
import benday

def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

source, folder = map(Path, sys.argv[1:])
batch = dict(h0=np.ones((2, {WIDTH}), "f"), labels=np.zeros((2, {WIDTH}), "f"))
before = peak()
trainer = benday.Trainer(source, loss="mse", optimizer=benday.optim.SGD(lr=0.01), threads=1)
trainer.step(batch)
trainer.save(folder / "state")
trainer.restore(folder / "state")
trainer.export(folder / "tuned.onnx")
print(peak() - before)
"""


def write_model(path):
    random = np.random.default_rng(0)
    nodes = [helper.make_node("MatMul", [f"h{i}", f"w{i}"], [f"h{i + 1}"]) for i in range(LAYERS)]
    weights = [
        numpy_helper.from_array(random.standard_normal((WIDTH, WIDTH), np.float32) / 32, f"w{i}")
        for i in range(LAYERS)
    ]
    x, y = (helper.make_tensor_value_info(f"h{i}", 1, ["n", WIDTH]) for i in (0, LAYERS))
    model = helper.make_model(helper.make_graph(nodes, "deep", [x], [y], weights))
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")


def digests(folder):
    return {file.name: hashlib.sha256(file.read_bytes()).digest() for file in folder.iterdir()}


def test_weights_are_in_memory_once_and_the_source_stays(tmp_path):
    source = tmp_path / "source/model.onnx"
    source.parent.mkdir()
    write_model(source)
    original = digests(source.parent)

    growth = int(subprocess.check_output([sys.executable, "-c", SCRIPT, source, tmp_path]))
    assert WEIGHT_BYTES < growth < 1.25 * WEIGHT_BYTES
    assert digests(source.parent) == original

    options = {"loss": "mse", "optimizer": benday.optim.SGD(lr=0.01), "threads": 1}
    trainer = benday.Trainer(source, **options)
    first = trainer.step(BATCH)
    trainer.step(BATCH)
    trainer.restore(tmp_path / "state")
    second = trainer.step(BATCH)
    assert second != pytest.approx(first)
    assert benday.Trainer(tmp_path / "tuned.onnx", **options).step(BATCH) == second
