"""The example plugins' libraries, and small models that use them."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

EXAMPLES = {
    name: Path(f"../example_plugins/{name}/libbenday_{name}.so").absolute()
    for name in ["fuse_silu", "lion", "rms_norm", "snake", "tiny"]
}


def weights():
    rng = np.random.default_rng(0)
    values = {
        "w1": rng.normal(size=(4, 8)) / 2,
        "p": rng.uniform(0.5, 1.5, size=8),
        "w2": rng.normal(size=(8, 2)) / 3,
    }
    return {name: value.astype(np.float32) for name, value in values.items()}


def network(middle):
    """Two layers, between which the nodes `middle` make `a` of `h` and the weight `p`."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 17, "com.example": 1]>
        network (float[n, 4] x) => (float[n, 2] y) {{
            h = MatMul(x, w1)
            {middle}
            y = MatMul(a, w2)
        }}""")
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights().items())
    return model


def examples(count=32):
    x = np.random.default_rng(1).normal(size=(count, 4)).astype(np.float32)
    return {"x": x, "labels": (x[:, 0] + x[:, 1] > 0).astype(np.int64)}
