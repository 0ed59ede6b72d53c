"""What the labels in an .npz file mean, and arrays for inputs without rows."""

import numpy as np
import onnx
import pytest
from command import refusal, report
from numpy.testing import assert_allclose
from tests.frontend.models import (
    cross_entropy,
    encoder,
    mlp,
    normal,
    onnx_runtime,
    parse,
    softmax,
    token_examples,
)
from text_models import STILL, binary_cross_entropy, measure, names, write_json

X = normal(6, 4)
CLASSES = np.array([0, 1, 2, 2, 1, 0])
SCORES = onnx_runtime(mlp(), {"x": X})["y"]


def save(model, **arrays):
    onnx.save(model, "model.onnx")
    np.savez("data.npz", **arrays)


def loss_of(model, *flags, **arrays):
    save(model, **arrays)
    return pytest.approx(measure("data.npz", *flags)["validation_loss"], rel=1e-4)


def refused(model, **arrays):
    save(model, **arrays)
    return refusal("train", "model.onnx", "data.npz", *STILL)


def convolution(channels, kernel, pixels):
    graph = f"(float[n, 2, 3, 3] x) => (float[n, {channels}, {pixels}] y) {{ y = Conv(x, w) }}"
    return parse(graph, {"w": normal(channels, 2, kernel, kernel)})


@pytest.mark.parametrize("dtype", [np.int64, np.uint8, np.float32])
@pytest.mark.parametrize(
    ("channels", "kernel", "pixels", "shape"),
    [
        (4, 1, "3, 3", (6, 3, 3)),
        (3, 1, "3, 3", (6, 3, 3)),
        (4, 1, "h, w", (6, 1, 3, 3)),
        (4, 3, "1, 1", (6,)),
        (4, 3, "1, 1", (6, 1)),
    ],
)
def test_classes_are_on_the_channel_axis(channels, kernel, pixels, shape, dtype):
    model, x = convolution(channels, kernel, pixels), normal(6, 2, 3, 3)
    labels = np.random.default_rng(0).integers(channels, size=shape)
    scores = np.moveaxis(onnx_runtime(model, {"x": x})["y"], 1, -1).reshape(-1, channels)
    assert cross_entropy(scores, labels.ravel()) == loss_of(model, x=x, labels=labels.astype(dtype))


def test_mask_for_one_channel_is_binary():
    model, x, mask = convolution(1, 1, "3, 3"), normal(6, 2, 3, 3), normal(6, 3, 3) > 0
    expected = binary_cross_entropy(onnx_runtime(model, {"x": x})["y"][:, 0], mask)
    assert expected == loss_of(model, x=x, labels=mask)


@pytest.mark.parametrize("ending", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize(
    "labels",
    [
        np.eye(3)[CLASSES],
        np.eye(3, dtype=int)[CLASSES],
        np.eye(3, dtype=bool)[CLASSES],
        softmax(X[:, :3]),
    ],
)
def test_distributions_on_a_softmax_get_cross_entropy(labels, ending):
    expected = -(labels * np.log(softmax(SCORES))).sum(1).mean()
    assert expected == loss_of(mlp(ending), x=X, labels=labels)


def test_several_labels_on_a_softmax_are_refused():
    assert "Softmax" in refused(mlp("Softmax"), x=X, labels=X[:, :3] > -1)


def test_problem_type_decides_the_loss():
    flags = np.eye(3, dtype=int)[CLASSES]
    for problem, expected in [
        ("regression", np.mean((SCORES - flags) ** 2)),
        ("single_label_classification", cross_entropy(SCORES, CLASSES)),
        ("multi_label_classification", binary_cross_entropy(SCORES, flags)),
    ]:
        write_json("config.json", problem_type=problem)
        assert expected == loss_of(mlp(), x=X, labels=flags)
    assert binary_cross_entropy(SCORES, flags) == loss_of(mlp(), x=X, labels=CLASSES)


def test_minus_one_beside_all_classes_marks_rows_without_a_label():
    labels = np.array([0, 1, 2, -1, 1, -1])
    expected = cross_entropy(SCORES[labels >= 0], labels[labels >= 0])
    assert expected == loss_of(mlp(), x=X, labels=labels)


def test_minus_one_on_a_scale_is_a_class():
    assert cross_entropy(SCORES, CLASSES) == loss_of(mlp(), x=X, labels=CLASSES - 1)
    assert measure("data.npz")["classes"] == ["-1", "0", "1"]


def test_minus_one_that_may_be_either_is_refused():
    assert "label -1" in refused(encoder(), **token_examples(), labels=[-1, 0, 1, 2])
    assert "label -1" in refused(mlp(), x=X, labels=np.eye(3, dtype=int)[CLASSES] - (X[:, :3] > 1))


@pytest.mark.parametrize("pair", [(0, 1), (-1, 1), (-1.0, 1.0), (1, 2), ("no", "yes")])
def test_single_score_keeps_its_head_for_two_classes(pair):
    model = parse("(float[n, 4] x) => (float[n, 1] y) { y = MatMul(x, w) }", {"w": normal(4, 1)})
    flags = CLASSES % 2
    expected = binary_cross_entropy((X @ normal(4, 1))[:, 0], flags)
    assert expected == loss_of(model, x=X, labels=np.array(pair)[flags])


@pytest.mark.parametrize("labels", [["b", "new", "c"] * 2, [0, 3, 2] * 2])
def test_known_classes_keep_their_rows(labels):
    write_json("config.json", id2label=names("a", "b", "c"))
    save(mlp(), x=X, labels=labels)
    assert measure("data.npz")["classes"] == ["a", "b", "c", str(labels[1])]
    assert_allclose(onnx_runtime("tuned.onnx", {"x": X})["y"][:, :3], SCORES, atol=1e-6)


def test_integers_are_names_where_the_model_has_such_names():
    write_json("config.json", id2label=names("1", "2", "3"))
    assert cross_entropy(SCORES, CLASSES) == loss_of(mlp(), x=X, labels=CLASSES + 1)


@pytest.mark.parametrize(
    "labels", [np.array([2**53, 2**53 + 1]), np.array(["1.1", "1.10"]), np.array([b"001", b"01"])]
)
def test_distinct_labels_stay_apart(labels):
    save(encoder(), **token_examples(), labels=np.tile(labels, 2))
    assert measure("data.npz")["classes"] == labels.astype(str).tolist()


def test_inputs_without_rows_go_whole_to_every_batch():
    graph = """(float gain, float[n, 4] x, float[6] shift) => (float[n, 6] y) {
        z = MatMul(x, w)
        scaled = Mul(z, gain)
        y = Add(scaled, shift)
    }"""
    model, inputs = parse(graph, {"w": normal(4, 6)}), {"gain": np.float32(3), "shift": normal(6)}
    for rows in (6, 9):
        inputs["x"], labels = normal(rows, 4), normal(rows, 6, seed=1)
        expected = inputs["x"] @ normal(4, 6) * 3 + inputs["shift"]
        loss = loss_of(model, "--batch-size=4", **inputs, labels=labels)
        assert np.mean((expected - labels) ** 2) == loss
        for flags in [[], ["--batch-size=4"]]:
            found = report("run", "model.onnx", "data.npz", *flags)["outputs"]["y"]
            assert_allclose(found, expected, atol=1e-5)


def test_run_has_no_dropout():
    save(mlp(dropout=True), x=X)
    assert_allclose(report("run", "model.onnx", "data.npz")["outputs"]["y"], SCORES, atol=1e-5)
