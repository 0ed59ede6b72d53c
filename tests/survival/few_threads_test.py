"""Kernels give the same bits, and the right ones, however many of their threads come."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from support import PATIENCE, assert_same_bits, normal, parse
from torch.nn import functional

WEIGHTS = {
    "whole": 0.2 * normal(32, 8, 3, 3),
    "grouped": 0.2 * normal(32, 8, 3, 3, seed=1),
    "depthwise": normal(32, 1, 3, 3),
    "scale": normal(32),
    "head": normal(32, 300),
}
BATCH = {"x": normal(8, 8, 18, 18), "labels": normal(8, 144, 300)}
MODEL = parse(
    """(float[n, 8, 18, 18] x) => (float[n, 144, 300] y) {
        a = Conv(x, whole)
        b = Conv<group = 4>(a, grouped)
        c = Conv<group = 32>(b, depthwise)
        d = Reshape(c, shape)
        e = Transpose<perm = [0, 2, 1]>(d)
        f = LayerNormalization(e, scale)
        s = MatMul(f, d)
        p = Softmax(s)
        g = MatMul(p, f)
        y = MatMul(g, head)
    }""",
    WEIGHTS | {"shape": np.int64([0, 32, 144])},
)

# No thread can be started with a stack of 2^60 bytes, and on one core they all come late.
PROGRAM = """
import ctypes, os, sys, benday, numpy as np
trainer = benday.Trainer("model.onnx", loss="mse", optimizer=benday.optim.SGD(0.1), threads=4)
if sys.argv[1] == "none":
    libc, attributes = ctypes.CDLL(None), ctypes.create_string_buffer(256)
    assert libc.pthread_attr_init(attributes) == 0
    assert libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(1 << 60)) == 0
    assert libc.pthread_setattr_default_np(attributes) == 0
if sys.argv[1] == "late":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
before = len(os.listdir("/proc/self/task"))
np.savez(sys.argv[1], **trainer.gradients(dict(np.load("batch.npz"))))
assert len(os.listdir("/proc/self/task")) - before == (0 if sys.argv[1] == "none" else 3)
"""


@pytest.fixture(scope="module")
def expected():
    w = {
        name: torch.tensor(a, dtype=torch.float64, requires_grad=True)
        for name, a in WEIGHTS.items()
    }
    x = functional.conv2d(torch.tensor(BATCH["x"]).double(), w["whole"])
    x = functional.conv2d(x, w["grouped"], groups=4)
    x = functional.conv2d(x, w["depthwise"], groups=32).flatten(2)
    tokens = functional.layer_norm(x.mT, [32], w["scale"])
    y = (tokens @ x).softmax(-1) @ tokens @ w["head"]
    functional.mse_loss(y, torch.tensor(BATCH["labels"]).double()).backward()
    return {name: leaf.grad.numpy() for name, leaf in w.items()}


def test_gradients(expected, tmp_path):
    (tmp_path / "model.onnx").write_bytes(MODEL)
    np.savez(tmp_path / "batch.npz", **BATCH)
    results = []
    for helpers in ["all", "late", "none"]:
        command = [sys.executable, "-Bc", PROGRAM, helpers]
        subprocess.run(command, cwd=tmp_path, timeout=PATIENCE, check=True)
        results.append(dict(np.load(tmp_path / f"{helpers}.npz")))
        assert_same_bits(results[-1], results[0])
    for name, gradient in expected.items():
        np.testing.assert_allclose(results[0][name], gradient, atol=1e-3 * np.abs(gradient).max())
