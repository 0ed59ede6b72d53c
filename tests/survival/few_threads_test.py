"""Kernels are right when OpenMP grants fewer threads than they ask for."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import PATIENCE, normal, parse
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

# In a nested run, the first thread of a team calls a trainer that was compiled outside it.
PROGRAM = """
import ctypes, sys, benday, numpy as np
trainer = benday.Trainer("model.onnx", loss="mse", optimizer=benday.optim.SGD(0.1), threads=4)
batch = dict(np.load("batch.npz"))
save = lambda: np.savez("gradients.npz", **trainer.gradients(batch))
if sys.argv[2] == "nested":
    trainer.gradients(batch)
    omp = ctypes.CDLL(sys.argv[1])
    body = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: omp.omp_get_thread_num() or save())
    omp.GOMP_parallel(body, None, 2, 0)
else:
    save()
"""

RUNTIMES = set(re.findall(r"/\S*/libg?omp[.-]\S*", Path("/proc/self/maps").read_text()))
LIMITS = ["OMP_THREAD_LIMIT=1", "OMP_THREAD_LIMIT=3", "OMP_DYNAMIC=true", "OMP_MAX_ACTIVE_LEVELS=0"]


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


@pytest.mark.parametrize("runtime", sorted(RUNTIMES), ids=os.path.basename)
@pytest.mark.parametrize("limit", [*LIMITS, "nested"])
def test_gradients(runtime, limit, expected, tmp_path):
    (tmp_path / "model.onnx").write_bytes(MODEL)
    np.savez(tmp_path / "batch.npz", **BATCH)
    variables = {"LD_PRELOAD": runtime, "OMP_WAIT_POLICY": "passive"}
    if limit in LIMITS:
        variables.update([limit.split("=")])
    command = [sys.executable, "-Bc", PROGRAM, runtime, limit]
    subprocess.run(command, cwd=tmp_path, env=os.environ | variables, timeout=PATIENCE, check=True)
    actual = np.load(tmp_path / "gradients.npz")
    for name, gradient in expected.items():
        np.testing.assert_allclose(actual[name], gradient, atol=1e-3 * np.abs(gradient).max())
