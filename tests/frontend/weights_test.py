"""Which tensors train, in files as exporters write them."""

import numpy as np
import onnx
import pytest
from models import assert_close, make_trainer, normal, onnx_runtime, parse
from onnx import helper, numpy_helper

from benday.optim import SGD

ANGLES = 2 * np.pi * np.outer(np.arange(17), np.arange(32)) / 32
HANN = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(32) / 32)
MELS = np.maximum(0, 1 - np.abs(np.arange(32)[:, None] - np.geomspace(2, 28, 6)) / 2.3)


def trains(body, tensor, name="fixed", x="float[n, 32]"):
    """Whether `tensor` does, in a `body` that goes from h to y and calls it T."""
    model = parse(
        f"({x} x) => (float y) {{h = Mul(x, weight) {body.replace('T)', f'{name!r})')}}}".replace(
            "'", '"'
        ),
        {"weight": normal(32), name: np.float32(tensor)},
    )
    return name in make_trainer(model, loss="mse").parameters()


@pytest.mark.parametrize("name", ["fixed", "stft.conv_real.weight", "onnx::MatMul_7"])
@pytest.mark.parametrize(
    "matrix",
    [
        np.cos(ANGLES).T,
        (-np.sin(ANGLES) * HANN).T,
        np.stack([np.cos(ANGLES), np.sin(ANGLES)], 1).reshape(34, 32).T,
        np.cos(np.pi * np.outer(np.arange(32) + 0.5, np.arange(13)) / 32) * ([0.7] + [1] * 12),
        MELS,
    ],
    ids=["cosines", "windowed", "interleaved", "dct", "mel"],
)
def test_a_designed_matrix_does_not_train(matrix, name):
    assert not trains("y = MatMul(h, T)", matrix, name)
    assert trains("y = MatMul(h, T)", matrix + normal(*matrix.shape, scale=0.05), name)


@pytest.mark.parametrize(
    "matrix",
    [
        np.eye(32),
        np.zeros((32, 8)),
        np.arange(256).reshape(32, 8) / 77,
        np.sin(np.arange(256)).reshape(32, 8),
        np.abs(normal(32, 8)) * (normal(32, 8, seed=1) > 1),
    ],
    ids=["identity", "zeros", "counting", "one_wave", "pruned"],
)
def test_a_plain_start_still_trains(matrix):
    assert trains("y = MatMul(h, T)", matrix, "layer.weight")


@pytest.mark.parametrize("name", ["val_4", "onnx::MatMul_9", "permute_1"])
def test_a_renamed_matrix_of_zeros_trains(name):
    assert trains("y = MatMul(h, T)", np.zeros((32, 2)), name)


def test_windows_blurs_and_bins_do_not_train():
    assert not trains("y = Mul(h, T)", HANN)
    assert not trains("y = Conv(h, T)", [[[0.25, 0.5, 0.25]]], "blur.kernel", "float[n, 1, 32]")
    assert trains("y = Conv(h, T)", [[[0.25, 0.5, 0.25]]], "up.weight", "float[n, 1, 32]")
    assert not trains("p = Softmax(h) y = MatMul(p, T)", np.linspace(-1, 1, 32), "dfl.weight")
    assert trains("p = Softmax(h) y = MatMul(p, T)", normal(32, seed=1), "dfl.weight")


@pytest.mark.parametrize("shape", [(), (1,)])
@pytest.mark.parametrize(
    ("name", "value", "learned"),
    [
        ("logit_scale", np.log(100), True),
        ("model.logit_bias", -10, True),
        ("temperature", 0.0731946, True),
        ("blocks.0.gamma", 0, True),
        ("blocks.0.alpha", 0.1, True),
        ("temperature", 0.07, False),
        ("attention.scale", 48**-0.5, False),
        ("pixel_scale", 1 / 255, False),
        ("root", np.sqrt(2 / np.pi), False),
        ("norm.eps", 1.23456e-3, False),
        ("val_7", 0.731946, False),
        ("model/truediv/y:0", 0.731946, False),
    ],
)
def test_a_scalar_trains_if_it_was_learned(name, value, learned, shape):
    assert trains("y = Mul(h, T)", np.full(shape, value), name) == learned


def constant(name, array):
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array))


def test_weights_in_constant_nodes_train_and_are_exported(tmp_path):
    def branch(name, seed):
        nodes = [
            constant("w_0", normal(3, 2, seed=seed)),
            helper.make_node("MatMul", ["h", "w_0"], [name]),
        ]
        return helper.make_graph(nodes, name, [], [helper.make_tensor_value_info(name, 1, None)])

    model = parse("(float[n, 4] x, bool c) => (float[n, 2] y) {h = Gemm(x, linear_w, linear_b)}")
    for each in [constant("linear_w", normal(4, 3)), constant("linear_b", np.zeros(3, "f4"))]:
        model.graph.node.insert(0, each)
    choice = helper.make_node(
        "If", ["c"], ["y"], then_branch=branch("a", 1), else_branch=branch("b", 2)
    )
    model.graph.node.append(choice)
    batch = {"x": normal(5, 4), "c": np.array(True), "labels": normal(5, 2)}
    trainer = make_trainer(model, loss="mse", optimizer=SGD(1))
    trainer.step(batch)
    trainer.export(tmp_path / "out.onnx")
    onnx.checker.check_model(tmp_path / "out.onnx")

    x, first, second = batch["x"], normal(4, 3), normal(3, 2, seed=1)
    dy = 2 * (x @ first @ second - batch["labels"]) / 10
    hidden = x @ (first - x.T @ dy @ second.T) - (dy @ second.T).sum(0)
    for taken, last in [(True, second - (x @ first).T @ dy), (False, normal(3, 2, seed=2))]:
        outputs = onnx_runtime(tmp_path / "out.onnx", batch | {"c": np.array(taken)})
        assert_close(outputs, {"y": hidden @ last}, 1e-4)


def test_a_nameless_constant_beside_stored_weights_is_none():
    model = parse(
        '(float[n, 4] x) => (float[n, 2] y) {h = MatMul(x, "/Constant_output_0") y = MatMul(h, w)}',
        {"w": normal(3, 2)},
    )
    model.graph.node.insert(0, constant("/Constant_output_0", normal(4, 3)))
    assert list(make_trainer(model).parameters()) == ["w"]
    chosen = make_trainer(model, train=["/Constant_output_0"])
    assert list(chosen.parameters()) == ["/Constant_output_0"]
