"""Where PopART reads a model differently from ONNX, and the operators of its old opsets."""

import numpy as np
import onnxruntime
import pytest
from builder_support import evaluate, feed, normal, prepared, trainer

import benday
import popart
from popart import _dialect, popart_exception


def test_positions_are_int32():
    b = popart.Builder()
    data, labels = normal(4, 5), np.array([0, 1, 2, 3], np.int32)
    x, known = feed(b, data), feed(b, labels)
    best = b.aiOnnx.argmax([x], 1, 0)
    _, top = b.aiOnnx.topk([x, b.aiOnnx.constant(np.array([2]))])
    outputs = [best, top, b.aiOnnx.equal([best, known])]
    results = evaluate(b, outputs, {x: data, known: labels})
    np.testing.assert_array_equal(results[0], data.argmax(1).astype(np.int32), strict=True)
    np.testing.assert_array_equal(results[1], (-data).argsort()[:, :2].astype("i4"), strict=True)
    np.testing.assert_array_equal(results[2], data.argmax(1) == labels)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_indices_may_be_narrow(dtype):
    b = popart.Builder(opsets={"ai.onnx": 11})
    data, rows = normal(4, 3), np.array([2, 0], dtype)
    x, indices = feed(b, data), feed(b, rows)

    def constant(*values):
        return b.aiOnnx.constant(np.array(values, dtype))

    outputs = [
        b.aiOnnx.gather([x, indices]),
        b.aiOnnx.slice([x, constant(1), constant(3), constant(0)]),
        b.aiOnnx.reshape([x, constant(2, 6)]),
        b.aiOnnx.onehot([indices, constant(3), constant(0, 1)]),
    ]
    expected = [data[rows], data[1:3], data.reshape(2, 6), np.eye(3)[rows]]
    for result, wanted in zip(
        evaluate(b, outputs, {x: data, indices: rows}), expected, strict=True
    ):
        np.testing.assert_array_equal(result, wanted)


def test_an_empty_list_of_axes_reduces_nothing():
    b = popart.Builder()
    data = normal(2, 3)
    x = feed(b, data)
    same, total = evaluate(b, [b.aiOnnx.reducesum([x], []), b.aiOnnx.reducesum([x])], {x: data})
    np.testing.assert_array_equal(same, data)
    np.testing.assert_allclose(total, data.sum(keepdims=True), rtol=1e-6)


@pytest.mark.parametrize("opset", [6, 7, 10])
def test_dropout_is_active_only_in_training(opset):
    b = popart.Builder(opsets={"ai.onnx": opset})
    w = b.addInitializedInputTensor(np.ones(4000, np.float32))
    y, mask = b.aiOnnx.dropout([w], 2, ratio=0.25)
    loss = b.aiGraphcore.identityloss([y], popart.ReductionType.Sum)
    assert all((result == 1).all() for result in evaluate(b, [y, mask]))
    gradient = trainer(b, loss, [w]).gradients({})[w]
    np.testing.assert_allclose(np.unique(gradient), [0, 4 / 3])
    assert abs((gradient == 0).mean() - 0.25) < 0.03


def test_seeds_and_reserved_ids_are_refused():
    b = popart.Builder()
    b.aiOnnx.randomuniform([2], seed=1.0)
    with pytest.raises(popart_exception, match=r"^Optional seed attribute is not supported\. Use"):
        prepared(b)
    b = popart.Builder()
    b.addInputTensor("FLOAT", [1], "my_Gradient___x")
    with pytest.raises(popart_exception, match="reserved prefix Gradient___"):
        prepared(b)


def test_saved_state_and_added_attributes_are_accepted():
    b = popart.Builder()
    y = b.aiOnnx.neg([b.addInitializedInputTensor(np.ones(2, np.float32), "w")])
    b.addNodeAttribute("mine", 1, {y})
    b.addOutputTensor(y)
    original = _dialect.load(b.getModelProto())
    model = original.copy()
    model.set_initializer("Accl___w", np.zeros(2, np.float32))
    model.set_initializer("w", np.array([2, 3], np.float32))
    runner = benday.Runner(_dialect.prepare(model, False).model.serialize())
    np.testing.assert_array_equal(runner.run({})[y], [-2, -3])
    np.testing.assert_array_equal(original.initializer("w"), [1, 1])
    assert _dialect.saved_state(model) == {"Accl___w"}


def test_broadcast_inputs_are_recorded():
    b = popart.Builder()
    settings = popart.InputSettings(popart.ReplicatedStreamMode.Broadcast)
    shared = b.addInputTensor("FLOAT", [1], settings, "shared")
    b.addInputTensor(popart.TensorInfo("FLOAT", [1]), popart.InputSettings(), debugContext="own")
    assert _dialect.broadcast_inputs(_dialect.load(b.getModelProto())) == {shared}


def test_loss_classes_extend_a_copy_of_the_model():
    b = popart.Builder()
    data, labels = abs(normal(2, 3)), np.array([2, 0], np.int32)
    inputs = {feed(b, data, "x"): data, feed(b, labels, "labels"): labels}
    model = _dialect.load(b.getModelProto())
    for loss, expected in [
        (popart.L1Loss("x", "loss", 0.1), 0.1 * data.sum()),
        (popart.IdentityLoss("x", "loss", popart.ReductionType.Mean), data.mean()),
        (popart.NllLoss("x", "labels", "loss", 0), -np.log(data[0, 2])),
    ]:
        extended = popart.Builder(loss._added_to(model).serialize())
        assert evaluate(extended, [loss.output(0)], inputs)[0] == pytest.approx(expected, rel=1e-5)


IMAGE, MATRIX = normal(2, 4, 6, 6), normal(3, 4)
OLD_FORMS = [
    (7, "averagepool", [IMAGE], ([3, 3], 1, [1, 1, 1, 1], [2, 2])),
    (10, "averagepool", [IMAGE], ([3, 3], 1, 0, [0, 0, 0, 0], [2, 2])),
    (7, "batchnormalization", [IMAGE, *[abs(normal(4, seed=i)) for i in range(4)]], (1, 1e-3)),
    (7, "clip", [MATRIX], (0.5, -0.25)),
    (10, "conv", [IMAGE, normal(6, 2, 3, 3)], ([1, 2], 2, [3, 3], [1, 0, 1, 2], [2, 1])),
    (10, "convtranspose", [IMAGE, normal(4, 2, 3, 3)], ([], 1, [], [1, 0], [], [], [2, 2])),
    (7, "flatten", [IMAGE], (2,)),
    (7, "gemm", [MATRIX, MATRIX, normal(3)], (0.5, 2.0, 0, 1)),
    (7, "hardmax", [IMAGE], (2,)),
    (7, "logsoftmax", [IMAGE], ()),
    (7, "lrn", [IMAGE], (3, 0.1, 0.5, 2.0)),
    (7, "lstm", [normal(3, 2, 4), normal(1, 8, 4), normal(1, 8, 2)], {"hidden_size": 2}),
    (8, "maxpool", [IMAGE], (2, [2, 2], [], 0, [2, 2])),
    (10, "maxpool", [IMAGE], (1, [3, 3], 1, [1, 1], [0, 0, 0, 0], 0, [2, 2])),
    (7, "pad", [MATRIX], ([1, 0, 0, 2], "constant", 1.5)),
    (7, "pad", [MATRIX], ([1, 2, 0, 2], "reflect")),
    (7, "reducelogsumexp", [IMAGE], ([1, 3], 0)),
    (10, "resize", [IMAGE, np.array([1, 1, 2, 1.5], np.float32)], ("nearest",)),
    (10, "resize", [IMAGE, np.array([1, 1, 2, 2], np.float32)], ("linear",)),
    (9, "scatter", [MATRIX, np.array([[1, 0, 2, 0]]), normal(1, 4)], (0,)),
    (9, "slice", [IMAGE], ([3, 100], [1, -4], [1, 3])),
    (10, "softmax", [IMAGE], (2,)),
    (7, "split", [IMAGE], (2, 1, [1, 3])),
    (7, "unsqueeze", [MATRIX], ([0, 3],)),
    (7, "upsample", [IMAGE], ([1, 1, 2, 3],)),
    (9, "upsample", [IMAGE, np.array([1, 1, 2, 2], np.float32)], ("linear",)),
]


@pytest.mark.parametrize(("opset", "method", "arrays", "arguments"), OLD_FORMS)
def test_old_forms_match_onnx_runtime(opset, method, arrays, arguments):
    b = popart.Builder(opsets={"ai.onnx": opset})
    x = feed(b, arrays[0])
    ids = [x, *(b.aiOnnx.constant(array) for array in arrays[1:])]
    add = getattr(b.aiOnnx, method)
    outputs = add(ids, 3, **arguments) if isinstance(arguments, dict) else add(ids, *arguments)
    outputs = [outputs] if isinstance(outputs, str) else outputs
    results = evaluate(b, outputs, {x: arrays[0]})
    expected = onnxruntime.InferenceSession(b.getModelProto()).run(outputs, {x: arrays[0]})
    for output, result, wanted in zip(outputs, results, expected, strict=True):
        assert b.getTensorShape(output) == list(wanted.shape)
        np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-5, strict=True)
