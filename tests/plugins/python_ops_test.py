"""Ops that are written in Python, against PyTorch."""

import subprocess

import numpy as np
import onnx
import pytest
import torch
from networks import examples, network, weights
from numpy.testing import assert_allclose

import benday

BATCH = examples()
INPUTS = {"x": BATCH["x"]}


@benday.op("com.example", "Snake", weights=[1])
def snake(builder, inputs, attributes):
    x, alpha = inputs
    return x + builder.op("Sin", alpha * x) ** 2 / (alpha + attributes.get("epsilon", 0))


@benday.op("com.example", "Halves")
def halves(builder, inputs, attributes):
    x, absent, scale = inputs
    assert absent is None
    assert (x.dtype, x.shape[1]) == ("float32", 8)
    assert attributes == {"mode": "swap", "order": [1, 0]}
    parts = builder.ops("Split", 2, x * scale, axis=1, num_outputs=2)
    return [builder.op("LeakyRelu", parts[i], alpha=2) for i in attributes["order"]]


def swapped(h, p):
    return torch.nn.functional.leaky_relu((h * p).roll(4, 1), 2)


MIDDLES = {
    "a = com.example.Snake<epsilon = 0.5>(h, p)": lambda h, p: (
        h + torch.sin(p * h) ** 2 / (p + 0.5)
    ),
    """b, c = com.example.Halves<mode = "swap", order = [1, 0]>(h, "", p)
    a = Concat<axis = 1>(b, c)""": swapped,
}


def trainer_of(model, **options):
    return benday.Trainer(model, loss="cross_entropy", optimizer=benday.optim.SGD(0.5), **options)


@pytest.mark.parametrize("middle", MIDDLES)
@pytest.mark.parametrize(
    "options",
    [{"device": "cpu"}, {"device": "reference"}, {"device": "ipu_sim"}, {"accumulate": 2}],
    ids=str,
)
def test_it_has_gradients_on_every_device(middle, options):
    w = {name: torch.tensor(value, requires_grad=True) for name, value in weights().items()}
    y = MIDDLES[middle](torch.tensor(BATCH["x"]) @ w["w1"], w["p"]) @ w["w2"]
    torch.nn.functional.cross_entropy(y, torch.tensor(BATCH["labels"])).backward()
    gradients = trainer_of(network(middle), **options).gradients(BATCH)
    assert gradients.keys() == w.keys()
    for name, value in w.items():
        assert_allclose(gradients[name], value.grad, rtol=1e-4, atol=1e-6)


def test_the_export_keeps_the_node_and_a_declared_scalar_trains(tmp_path):
    model = network("a = com.example.Snake(h, val_3)")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(1), "val_3"))
    trainer = trainer_of(model)
    trainer.step(BATCH)
    assert trainer.parameters()["val_3"] != 1
    trainer.export(tmp_path / "out.onnx")
    assert "Snake" in [node.op_type for node in onnx.load(tmp_path / "out.onnx").graph.node]


def test_numbers_take_the_type_of_the_tensor():
    benday.op("com.example", "Affine")(lambda builder, inputs, _: 1 - inputs[0] * 0.1 / 3)
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["com.example": 1]>
        g (double[2] x) => (double[2] y) { y = com.example.Affine(x) }""")
    x = np.array([1.0, 7.0])
    assert_allclose(benday.Runner(model).run({"x": x})["y"], 1 - x * 0.1 / 3, rtol=1e-15)


def test_each_random_op_draws_its_own_values():
    @benday.op("com.example", "Noise")
    def noise(builder, inputs, attributes):
        return builder.op("RandomUniformLike", inputs[0]) - builder.op(
            "RandomUniformLike", inputs[0]
        )

    assert benday.Runner(network("a = com.example.Noise(h)")).run(INPUTS)["y"].all()


def test_defining_it_again_replaces_it():
    for factor in [2, 3]:
        benday.op("com.example", "Times")(lambda builder, inputs, _, k=factor: inputs[0] * k)
        y = benday.Runner(network("a = com.example.Times(h)")).run(INPUTS)["y"]
        expected = factor * BATCH["x"] @ weights()["w1"] @ weights()["w2"]
        assert_allclose(y, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda b, inputs, attributes: attributes["gain"], r"KeyError: 'gain' .*ops_test.py, line"),
        (lambda b, inputs, attributes: None, "must be a tensor or a list of them, not None"),
        (lambda b, inputs, attributes: [], "does not give that output"),
        (lambda b, inputs, attributes: b.op("Sine", inputs[0]), "onnx.Sine"),
        (lambda b, inputs, attributes: inputs[0] @ inputs[0], r"\[32,8\]"),
        (
            lambda b, inputs, attributes: inputs[0] if inputs[0] > 0 else 0,
            "choose with the op Where",
        ),
    ],
)
def test_a_fault_names_the_node_and_the_cause(function, message):
    benday.op("com.example", "Faulty")(function)
    with pytest.raises(benday.Error, match=message) as raised:
        benday.Runner(network("a = com.example.Faulty(h)")).run(INPUTS)
    assert "Faulty" in str(raised.value) or "'a'" in str(raised.value)


def test_a_builder_cannot_be_kept():
    kept = []
    benday.op("com.example", "Keeps")(lambda b, inputs, _: kept.append(inputs[0]) or inputs[0])
    benday.Runner(network("a = com.example.Keeps(h)")).run(INPUTS)
    with pytest.raises(benday.Error, match="only inside"):
        kept[0] + 1


def test_a_built_in_op_cannot_be_replaced():
    with pytest.raises(benday.Error, match="Relu' is already defined"):
        benday.op("", "Relu")(lambda builder, inputs, _: inputs[0])


def test_the_command_loads_a_python_file(tmp_path):
    (tmp_path / "ops.py").write_text(
        "import benday\nbenday.op('com.example', 'Twice')(lambda b, inputs, _: inputs[0] * 2)"
    )
    onnx.save(network("a = com.example.Twice(h)"), tmp_path / "model.onnx")
    np.savez(tmp_path / "in.npz", **INPUTS)
    command = "benday run model.onnx in.npz --out out.npz --plugin ops.py"
    subprocess.run(command.split(), cwd=tmp_path, check=True)
    expected = 2 * BATCH["x"] @ weights()["w1"] @ weights()["w2"]
    assert_allclose(np.load(tmp_path / "out.npz")["y"], expected, rtol=1e-4, atol=1e-5)
