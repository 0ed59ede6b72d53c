"""What a session computes where PopART differs from ONNX Runtime, or at the edges."""

import numpy as np
import onnx
import pytest
import torch
from builder_support import feed, normal
from session_support import (
    assert_close,
    computed,
    device_weight,
    inference,
    ipus,
    on_each_device,
    ready,
    refused,
    run,
    training,
)

import benday
import popart

GRADIENT = popart.reservedGradientPrefix()


def floats(*values):
    return np.array(values, np.float32)


def batch_norm(domain, outputs=5):
    b = popart.Builder()
    x = b.addInputTensor("FLOAT", [2, 1], "x")
    stored = {"scale": 1, "bias": 0, "mean": 0, "variance": 1}
    ids = [b.addInitializedInputTensor(floats(value), name) for name, value in stored.items()]
    y = getattr(b, domain).batchnormalization([x, *ids], outputs, momentum=0.5)[0]
    return b.getModelProto(), y, b, {x: floats([1], [3])}


@on_each_device
@pytest.mark.parametrize(("outputs", "expected"), [(5, [[-1], [1]]), (1, [[1], [3]])])
def test_five_outputs_use_the_batch_and_inference_stores_nothing(device, outputs, expected):
    model, y, _, inputs = batch_norm("aiOnnx", outputs)
    session = ready(inference(model, [y], device=device(), constantWeights=False))
    assert_close(run(session, inputs)[y], expected)
    assert device_weight(session, "mean") == 0


@pytest.mark.parametrize(("domain", "variance"), [("aiOnnx", 1.0), ("aiGraphcore", 1.5)])
def test_only_graphcores_running_variance_is_unbiased(domain, variance):
    _, y, b, inputs = batch_norm(domain)
    loss = b.aiGraphcore.l1loss([y], 1.0)
    session = ready(training(b.getModelProto(), loss))
    run(session, inputs)
    assert_close(device_weight(session, "mean"), [1])
    assert_close(device_weight(session, "variance"), [variance])


@pytest.mark.parametrize("scaled_state", [False, True])
def test_lamb_on_zeros_passes_the_floating_point_checks(scaled_state):
    b = popart.Builder()
    w = b.addInitializedInputTensor(np.zeros(3, np.float32), "w")
    loss = b.aiGraphcore.l1loss([w], 1.0)
    lamb = popart.Adam(
        {"lossScaling": (4, False)},
        mode=popart.AdamMode.Lamb,
        clip_norm_settings=[popart.ClipNormSettings.clipAllWeights(1)],
        scaled_optimizer_state=scaled_state,
    )
    settings = {"optimizer": lamb, "device": ipus(), "enableFloatingPointChecks": True}
    session = ready(training(b.getModelProto(), loss, **settings))
    run(session, {})
    assert not device_weight(session).any()


@pytest.mark.parametrize("right", [False, True])
@pytest.mark.parametrize("bounds", [[0, 1, 2, 3], [2, 0, 3, 1, 1], [1], [0, np.nan, 2]])
def test_bucketize_bisects_as_pytorch_does(bounds, right):
    b, x, bounds = popart.Builder(), floats(np.nan, -1, 0, 1, 1.5, 3, np.inf), floats(*bounds)
    y = b.aiGraphcore.bucketize([feed(b, x, "x"), feed(b, bounds, "bounds")], right)
    expected = torch.bucketize(torch.tensor(x), torch.tensor(bounds), right=right)
    np.testing.assert_array_equal(computed(b, [y], {"x": x, "bounds": bounds})[0], expected)


@pytest.mark.parametrize(
    ("domain", "op", "second"),
    [("aiGraphcore", "atan2", [0, 0, 1]), ("aiOnnx", "pow", [-2, np.nan, 0, 2])],
)
def test_gradients_at_zero_are_pytorchs(domain, op, second):
    b, arrays = popart.Builder(), [0 * np.ones(len(second), np.float32), floats(*second)]
    ids = [b.addInitializedInputTensor(each) for each in arrays]
    y = getattr(getattr(b, domain), op)(ids)
    loss = b.aiGraphcore.identityloss([y], popart.ReductionType.Sum)
    anchors = run(ready(training(b.getModelProto(), loss, [GRADIENT + id for id in ids])), {})
    leaves = [torch.tensor(each, requires_grad=True) for each in arrays]
    getattr(torch, op)(*leaves).sum().backward()
    for id, leaf in zip(ids, leaves, strict=True):
        np.testing.assert_array_equal(anchors[GRADIENT + id], leaf.grad)


@pytest.mark.parametrize(
    ("opset", "settings", "expected"),
    [
        (10, {}, [0, 2, 5]),
        (11, {"nearest_mode": "pytorch"}, [0, 2, 5]),
        (11, {"mode": "linear", "coordinate_transformation_mode": "align_corners"}, None),
    ],
)
def test_resize(opset, settings, expected):
    b, x = popart.Builder(opsets={"ai.onnx": opset}), np.arange(8, dtype=np.float32)
    scales = b.aiOnnx.constant(floats(3 / 8 if expected else 0.45))
    unused = [b.aiOnnx.constant(floats())] * (opset > 10)
    y = b.aiOnnx.resize([feed(b, x, "x"), *unused, scales], **settings)
    assert_close(computed(b, [y], {"x": x})[0], expected or np.arange(3) * 7 / (8 * 0.45 - 1))


@pytest.mark.parametrize(("auto_pad", "expected"), [(None, [1, 12]), ("SAME_UPPER", [12, 20])])
def test_where_conv_transpose_trims(auto_pad, expected):
    b, x = popart.Builder(), floats([[1, 2]])
    inputs = [feed(b, x, "x"), b.aiOnnx.constant(floats([[1, 10]]))]
    y = b.aiOnnx.convtranspose(inputs, output_shape=[2], auto_pad=auto_pad)
    assert_close(computed(b, [y], {"x": x})[0], [[expected]])


def test_a_built_scan_keeps_its_axes_and_a_loaded_one_does_not():
    b, x = popart.Builder(), normal(3, 4)
    body = b.createSubgraphBuilder()
    column = body.addUntypedInputTensor()
    body.addOutputTensor(body.aiOnnx.concat([column, body.aiOnnx.neg([column])], -1))
    (y,) = b.aiOnnx.scan([feed(b, x, "x")], 1, body, 1, [1], [], [1])
    assert_close(computed(b, [y], {"x": x})[0], np.stack([x, -x], 2).reshape(3, 8))

    foreign = onnx.load_from_string(b.getModelProto())
    attributes = foreign.graph.node[0].attribute
    attributes.remove(next(each for each in attributes if each.name.startswith("__")))
    loaded = popart.Builder(foreign.SerializeToString())
    assert_close(computed(loaded, [y], {"x": x})[0], np.concatenate([x, -x]))


def test_operands_that_onnx_would_refuse():
    b, x = popart.Builder(opsets={"ai.onnx": 11}), normal(2, 3, dtype=np.float16)
    data, constant = feed(b, x, "x"), b.aiOnnx.constant
    indices, updates = constant(np.array([[1, 0]])), constant(np.full((2, 3), 7, np.float16))
    outputs = [
        b.aiOnnx.clip([data, constant(np.float32(-0.5)), constant(np.int32(0))]),
        b.aiOnnx.mul([data, constant(floats(3))]),
        b.aiOnnx.mul([constant(np.float32(3)), data]),
        b.aiOnnx.scatter([data, indices, updates]),
    ]
    scattered = x.copy()
    scattered[[1, 0], [0, 1]] = 7
    expected = [x.clip(-0.5, 0), 3 * x, 3 * x, scattered]
    for result, wanted in zip(computed(b, outputs, {"x": x}), expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)


def test_pools_take_auto_pad():
    b, x = popart.Builder(), floats([[1, 3, 2]])
    data = feed(b, x, "x")
    outputs = [
        b.aiOnnx.maxpool([data], 1, [2], auto_pad="SAME_LOWER")[0],
        b.aiOnnx.averagepool([data], [2], auto_pad="SAME_UPPER"),
    ]
    assert_close(np.stack(computed(b, outputs, {"x": x}))[:, 0, 0], [[1, 3, 3], [2, 2.5, 2]])


def test_loaded_nodes_keep_their_opset_and_new_ones_take_the_builders():
    old, x = popart.Builder(opsets={"ai.onnx": 13}), normal(2, 3, 4)
    along_one = old.aiOnnx.softmax([feed(old, x, "x")], 1)
    b = popart.Builder(old.getModelProto(), opsets={"ai.onnx": 10})
    flattened = b.aiOnnx.softmax(["x"], 1)
    assert str(b.aiOnnx) == "AiOnnx10"
    results = computed(b, [along_one, flattened], {"x": x})
    assert_close(results[0], np.exp(x) / np.exp(x).sum(1, keepdims=True))
    assert_close(results[1], np.exp(x) / np.exp(x).sum((1, 2), keepdims=True))
    b.addOutputTensor(flattened)
    assert_close(benday.Runner(b.getModelProto()).run({"x": x})[flattened], results[1])


def test_a_constant_has_a_gradient():
    b = popart.Builder()
    constant = b.aiOnnx.constant(floats(1, 2))
    y = b.aiOnnx.mul([constant, b.addInitializedInputTensor(floats(3, 4))])
    loss = b.aiGraphcore.identityloss([y], popart.ReductionType.Sum)
    anchors = run(ready(training(b.getModelProto(), loss, [GRADIENT + constant])), {})
    assert_close(anchors[GRADIENT + constant], [3, 4])


def test_labels_beyond_the_classes_are_a_quirk(monkeypatch):
    b = popart.Builder()
    inputs = {"p": floats([0.25, 0.75], [0.5, 0.5]), "labels": np.array([0, 9], np.int32)}
    loss = b.aiGraphcore.nllloss([feed(b, array, id) for id, array in inputs.items()])
    with refused(has="BENDAY_POPART_QUIRKS=1"):
        computed(b, [loss], inputs)
    monkeypatch.setenv("BENDAY_POPART_QUIRKS", "1")
    assert_close(computed(b, [loss], inputs)[0], -np.log(0.25))
