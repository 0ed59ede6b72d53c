"""A small problem whose training NumPy can follow."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

ROWS, WIDTH = 256, 128  # Enough work for two threads.

# One step of SGD, which leaves the new weights in trained.npz.
STEP = """
import benday, numpy
trainer = benday.Trainer("model.onnx", loss="mse", optimizer=benday.optim.SGD(lr=1), threads=2)
trainer.step(dict(numpy.load("data.npz")))
numpy.savez("trained.npz", **trainer.parameters())
trainer.export("tuned.onnx")
"""


class Regression:
    """Writes model.onnx, which is `activation` after a product, and data.npz."""

    def __init__(self, activation=None, **constants):
        random = np.random.default_rng(0)
        self.x, self.labels = random.normal(size=(2, ROWS, WIDTH)).astype(np.float32)
        self.w = random.normal(0, 0.1, (WIDTH, WIDTH)).astype(np.float32)
        rows = [helper.make_tensor_value_info(n, TensorProto.FLOAT, ["n", WIDTH]) for n in "xy"]
        nodes = [
            helper.make_node("MatMul", ["x", "w"], ["h"]),
            *(activation or [helper.make_node("Identity", ["h"], ["y"])]),
        ]
        weights = [numpy_helper.from_array(a, n) for n, a in {"w": self.w, **constants}.items()]
        opsets = {node.domain: 1 for node in nodes} | {"": 17}
        model = helper.make_model(
            helper.make_graph(nodes, "regression", rows[:1], rows[1:], weights),
            ir_version=8,
            opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
        )
        onnx.save(model, "model.onnx")
        np.savez("data.npz", x=self.x, labels=self.labels)

    def gradient(self, function=lambda h: h):
        """Of the mean squared error, where the activation is an elementwise `function`."""
        h = self.x.astype(np.float64) @ self.w
        slope = (function(h + 1e-6) - function(h - 1e-6)) / 2e-6
        return self.x.T @ (2 * (function(h) - self.labels) * slope) / h.size

    def check_step(self, function=lambda h: h):
        change = self.w - np.load("trained.npz")["w"]
        np.testing.assert_allclose(change, self.gradient(function), atol=1e-6)
