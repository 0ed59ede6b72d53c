"""An op from outside is treated by what its definition says of it."""

import re
from pathlib import Path

import numpy as np
from networks import examples, network, weights
from numpy.testing import assert_allclose
from onnx import numpy_helper

import benday

benday.load_plugin(Path("tests/plugins/libbenday_traits.so").absolute())
BATCH = examples()


def gated(op_type, value):
    """Its second operand has the name and the value of a constant that an exporter wrote."""
    model = network(f"t = Tanh(h) g = com.example.{op_type}(t, val_7) a = Relu(g)")
    model.graph.initializer.append(numpy_helper.from_array(np.float32(value), "val_7"))
    return model


def trained(model):
    trainer = benday.Trainer(model, loss="cross_entropy", optimizer=benday.optim.SGD(0.5))
    return trainer.gradients(BATCH)


def outputs(gain):
    t = np.tanh(BATCH["x"].astype(float) @ weights()["w1"])
    return np.maximum(t / (1 + np.exp(-t * gain)), 0) @ weights()["w2"]


def test_a_declared_weight_trains():
    def loss(gain):
        y = outputs(gain)
        return np.mean(np.log(np.exp(y).sum(axis=1)) - y[np.arange(len(y)), BATCH["labels"]])

    expected = (loss(1 + 1e-5) - loss(1 - 1e-5)) / 2e-5
    assert_allclose(trained(gated("Gate", 1))["val_7"], expected, rtol=1e-3)
    assert "val_7" not in trained(gated("PlainGate", 1))


def test_a_declared_setting_does_not():
    assert "val_7" in trained(gated("PlainGate", weights()["p"]))
    assert "val_7" not in trained(gated("SetGate", weights()["p"]))


def test_an_elementwise_op_fuses_with_its_neighbours():
    runner = benday.Runner(gated("Gate", 2))
    inputs = {"x": BATCH["x"]}
    # It reaches the backend whole, and still runs in one loop with the nodes around it.
    assert "com.example.Gate(" in runner._native.dump_ir(inputs, "simplify_lowered")
    ops = re.findall(
        r"^  \S+ = ([\w.]+)\(", runner._native.dump_ir(inputs, "cpu_fuse"), re.MULTILINE
    )
    assert ops == ["matmul", "cpu.fused", "matmul"]
    assert_allclose(runner.run(inputs)["y"], outputs(2), rtol=1e-5, atol=1e-6)
