"""A model's final activation is applied once, and the classes are found on their axis."""

import numpy as np
import onnx
import pytest
import torch
from models import assert_close, make_trainer, normal, onnx_runtime, parse
from torch.nn import functional

import benday

CONSTANTS = {
    "one": np.float32(1),
    "minus_one": np.float32(-1),
    "half": np.float32(0.5),
    "tiny": np.float32(1e-7),
    "last": np.int64([-1]),
    "second": np.int64(1),
    "rows_of_3": np.int64([-1, 3]),
    "columns": np.int64([-1, 3, 1]),
}
SQUEEZE_IF = """c = Constant<value = bool {1}>()
    y = If<then_branch = a () => (float[n] s) {s = Squeeze(p, last)},
           else_branch = b () => (float[n, 1] i) {i = Identity(p)}>(c)"""

# Each goes from the logits z to y. With it comes what makes probabilities of y.
SOFTMAXES = {
    "reshaped": "p = Softmax(z) y = Reshape(p, columns)",
    "transposed": "t = Transpose(z) p = Softmax<axis = 0>(t) y = Transpose(p)",
    "quotient": "e = Exp(z) s = ReduceSum(e, last) y = Div(e, s)",
    "stable": """m = ReduceMax<axes = [1]>(z) d = Sub(z, m) e = Exp(d) f = Exp(d)
        s = ReduceSum(f, last) r = Reciprocal(s) q = Mul(r, e) y = Reshape(q, rows_of_3)""",
    "of_log": "t = ReduceLogSumExp<axes = [1]>(z) d = Sub(z, t) y = Exp(d)",
    "clipped": "p = Softmax(z) y = Clip(p, tiny, one)",
    "stacked": """p = Softmax(z) n = Neg(z) q = Softmax(n) a = Unsqueeze(p, last)
        b = Unsqueeze(q, last) c = Concat<axis = 2>(a, b) s = ReduceSum<keepdims = 0>(c, last)
        y = Mul(s, half)""",
    "without_nan": "p = Softmax(z) c = IsNaN(p) y = Where(c, half, p)",
    "normalised": "e = Exp(z) y = LpNormalization<p = 1>(e)",
    "again": "p = Softmax(z) c = Clip(p, tiny) s = ReduceSum(c, last) y = Div(c, s)",
    "ensemble": "p = Softmax(z) n = Neg(z) q = Softmax(n) s = Add(p, q) y = Mul(s, half)",
}
SIGMOIDS = {
    "squeezed": "p = Sigmoid(z) y = Squeeze(p, last)",
    "squeezed_if": f"p = Sigmoid(z) {SQUEEZE_IF}",
    "quotient": "n = Neg(z) e = Exp(n) d = Add(one, e) y = Div(one, d)",
    "power": "n = Neg(z) e = Exp(n) d = Add(one, e) y = Pow(d, minus_one)",
    "root": "p = Sigmoid(z) y = Sqrt(p)",
    "odds": "e = Exp(z) d = Add(e, one) y = Div(e, d)",
    "tanh": "h = Mul(z, half) t = Tanh(h) s = Add(t, one) y = Mul(half, s)",
    "opposite": "p = Sigmoid(z) y = Sub(one, p)",
    "column": "n = Neg(z) c = Concat<axis=1>(n, z) p = Softmax(c) y = Gather<axis=1>(p, second)",
    "hard": "y = HardSigmoid<alpha = 0.05>(z)",
}


def ending_in(tail, width):
    model = parse(
        f"(float[n, 4] x) => (float y) {{z = MatMul(x, weight) {tail}}}",
        CONSTANTS | {"weight": normal(4, width)},
    )
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


def slope_by_differences(model, batch, loss_of):
    """Of the loss of ONNX Runtime's output."""
    stored = next(each for each in model.graph.initializer if each.name == "weight")
    weight = onnx.numpy_helper.to_array(stored)
    slope = np.zeros_like(weight)
    for index in np.ndindex(weight.shape):
        for sign in (1, -1):
            moved = weight.copy()
            moved[index] += sign * 0.01
            stored.CopyFrom(onnx.numpy_helper.from_array(moved, "weight"))
            slope[index] += sign * loss_of(onnx_runtime(model, batch)["y"]) / 0.02
    stored.CopyFrom(onnx.numpy_helper.from_array(weight, "weight"))
    return slope


def assert_loss(model, loss, batch, loss_of, accuracy):
    trainer = make_trainer(model, loss=loss)
    expected = {"loss": loss_of(onnx_runtime(model, batch)["y"]), "accuracy": accuracy}
    assert trainer.evaluate(batch, progress=False) == pytest.approx(expected, 1e-4)
    slope = slope_by_differences(model, batch, loss_of)
    assert_close(trainer.gradients(batch), {"weight": slope}, 2e-3)


@pytest.mark.parametrize("tail", SOFTMAXES.values(), ids=SOFTMAXES)
def test_softmax_is_applied_once(tail):
    model, batch = ending_in(tail, 3), {"x": normal(9, 4), "labels": np.arange(9) % 3}

    def loss_of(y):
        return -np.log(np.float64(y).reshape(9, 3)[np.arange(9), batch["labels"]]).mean()

    best = onnx_runtime(model, batch)["y"].reshape(9, 3).argmax(1)
    assert_loss(model, "cross_entropy", batch, loss_of, np.mean(best == batch["labels"]))


@pytest.mark.parametrize("tail", SIGMOIDS.values(), ids=SIGMOIDS)
def test_sigmoid_is_applied_once(tail):
    model, labels = ending_in(tail, 1), np.float32(np.arange(9) % 2)
    batch = {"x": normal(9, 4, scale=0.5), "labels": labels}

    def loss_of(y):
        return -np.log(np.where(labels == 1, y.ravel(), 1 - np.float64(y.ravel()))).mean()

    said = onnx_runtime(model, batch)["y"].ravel() > 0.5
    assert_loss(model, "binary_cross_entropy", batch, loss_of, np.mean(said == labels))


@pytest.mark.parametrize("name", ["squeezed", "squeezed_if", "quotient", "odds", "tanh"])
def test_a_saturated_sigmoid_keeps_its_loss(name):
    x, labels = normal(9, 4, scale=100), np.float32(np.arange(9) % 2)
    logits = torch.tensor(x @ normal(4, 1))[:, 0]
    expected = functional.binary_cross_entropy_with_logits(logits, torch.tensor(labels))
    trainer = make_trainer(ending_in(SIGMOIDS[name], 1), loss="binary_cross_entropy")
    assert trainer.step({"x": x, "labels": labels}) == pytest.approx(expected.item(), 1e-5)


@pytest.mark.parametrize("tail", ["y = Tanh(z)", "s = Sigmoid(z) y = Mul(s, z)", "y = Relu(z)"])
def test_other_endings_are_logits(tail):
    model, batch = ending_in(tail, 3), {"x": normal(9, 4), "labels": np.arange(9) % 3}
    logits = torch.tensor(onnx_runtime(model, batch)["y"])
    expected = functional.cross_entropy(logits, torch.tensor(batch["labels"]))
    assert make_trainer(model).step(batch) == pytest.approx(expected.item(), 1e-5)


@pytest.mark.parametrize(
    ("tail", "width"),
    [*((tail, 3) for tail in SOFTMAXES.values()), *((tail, 1) for tail in SIGMOIDS.values())],
    ids=[*SOFTMAXES, *SIGMOIDS],
)
def test_new_classes_replace_the_layer_behind_the_activation(tail, width, tmp_path):
    if "Concat" in tail:
        pytest.skip("its logits come from no single layer")
    trainer = make_trainer(ending_in(tail, width), num_classes=5)
    assert {name: w.shape for name, w in trainer.parameters().items()} == {"weight": (4, 5)}
    batch = {"x": normal(9, 4), "labels": np.arange(9) % 5}
    trainer.step(batch)
    trainer.export(tmp_path / "out.onnx")
    y = onnx_runtime(tmp_path / "out.onnx", batch)["y"]
    assert y.squeeze().shape == (9, 5)
    assert ((y >= 0) & (y <= 1)).all()
    if width == 3:
        np.testing.assert_allclose(y.sum(1), 1, 1e-5)


def test_one_score_takes_the_place_of_a_softmax(tmp_path):
    trainer = make_trainer(
        ending_in("y = Softmax(z)", 3), num_classes=1, loss="binary_cross_entropy"
    )
    trainer.export(tmp_path / "out.onnx")
    x = normal(5, 4)
    expected = torch.tensor(x @ trainer.parameters()["weight"]).sigmoid().numpy()
    assert_close(onnx_runtime(tmp_path / "out.onnx", {"x": x}), {"y": expected})


def segmenter(tail, classes=4):
    return parse(
        f"(float[n, 2, h, w] x) => (float[a, b, c, d] y) {{z = Conv(x, filter) {tail}}}",
        {"filter": normal(classes, 2, 1, 1)},
    )


@pytest.mark.parametrize("pixels", [(4, 4), (5, 6), (4, 6)])
@pytest.mark.parametrize(
    "tail",
    [
        "y = Identity(z)",
        "y = Softmax<axis = 1>(z)",
        "y = Transpose<perm = [0, 2, 3, 1]>(z)",
        "p = LogSoftmax<axis = 1>(z) y = Transpose<perm = [0, 2, 3, 1]>(p)",
    ],
)
@pytest.mark.parametrize("soft", [False, True])
def test_the_classes_of_a_segmenter_are_found(tail, pixels, soft):
    x, labels = normal(3, 2, *pixels), np.random.default_rng(0).integers(0, 4, (3, *pixels))
    logits = functional.conv2d(torch.tensor(x), torch.tensor(normal(4, 2, 1, 1)))
    expected = functional.cross_entropy(logits, torch.tensor(labels)).item()
    if soft:
        labels = np.moveaxis(np.eye(4)[labels], -1, -1 if "Transpose" in tail else 1)
    trainer = make_trainer(segmenter(tail))
    assert trainer.plan({"x": x}).peak_bytes > 0
    assert trainer.step({"x": x, "labels": labels}) == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize(
    "body",
    [
        "y = Mul(x, w)",
        "y = MatMul(w, x)",
        "f = Flatten(x) z = MatMul(f, wide) y = Reshape(z, back)",
    ],
)
def test_a_class_axis_that_nothing_tells_is_refused(body):
    stored = {"w": normal(4, 4), "wide": normal(16, 16), "back": np.int64([-1, 4, 4])}
    model = parse(f"(float[n, 4, 4] x) => (float[n, 4, 4] y) {{{body}}}", stored)
    batch = {"x": normal(2, 4, 4), "labels": np.zeros((2, 4), int)}
    with pytest.raises(benday.Error, match=r"axis 1 or 2.*cross_entropy\(axis="):
        make_trainer(model).step(batch)


def test_a_set_of_labels_is_right_only_as_a_whole():
    labels = np.eye(50, dtype=np.float32)[:20]
    model = parse(
        "(float[n, 50] x) => (float[n, 50] y) {y = Mul(x, weight)}", {"weight": np.ones(50, "f4")}
    )
    trainer = make_trainer(model, loss="binary_cross_entropy")
    said = labels.copy()
    said[5:] = 0
    said[0, 7] = 1
    result = trainer.evaluate({"x": 2 * said - 1, "labels": labels}, 8, progress=False)
    assert (result["accuracy"], result["f1"]) == pytest.approx((4 / 20, 2 * 5 / (6 + 20)))
