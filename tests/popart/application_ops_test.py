"""The ops that applications bring or lean on, against NumPy and formulas."""

import itertools
from collections import defaultdict

import numpy as np
import pytest
from builder_support import feed, normal
from session_support import (
    assert_close,
    computed,
    device_weight,
    inference,
    on_each_device,
    ready,
    refused,
    run,
    training,
)

import popart


def counts(*values):
    return np.array(values, np.uint32)


def fed(b, *arrays):
    return {feed(b, array): array for array in arrays}


def gradient(b, y, weight, inputs):
    """Of the sum of `y`."""
    loss, id = b.aiGraphcore.identityloss([y], popart.ReductionType.Sum), f"Gradient___{weight}"
    return run(ready(training(b.getModelProto(), loss, [id])), inputs)[id]


def custom(b, op, inputs, **attributes):
    return b.customOp(op, 1, "ai.graphcore", list(inputs), attributes)[0]


@on_each_device
def test_berts_embedding(device):
    b, table = popart.Builder(), normal(4, 3)
    weight, inputs = b.addInitializedInputTensor(table), fed(b, counts(3, 0, 3))
    y = custom(b, "EmbeddingGather", [custom(b, "PreventConstFolding", [weight]), *inputs])
    assert_close(computed(b, [y], inputs, device=device())[0], table[[3, 0, 3]])
    assert_close(gradient(b, y, weight, inputs), np.outer([1, 0, 0, 2], np.ones(3)))


@on_each_device
@pytest.mark.parametrize(("name", "dtype"), [("FLOAT", np.float32), ("FLOAT16", np.float16)])
def test_berts_mask(device, name, dtype):
    b, ids = popart.Builder(), counts(1, 1, 2, 0, 3, 1)
    inputs = fed(b, ids, normal(2, 4, 3, 3))
    y = custom(b, "AttentionMask", inputs, dataType=name)
    rows = ids.reshape(2, 1, 3, 1).astype(float)
    expected = (-10000 * np.tanh(abs(rows - rows.swapaxes(2, 3)))).astype(dtype)
    result = computed(b, [y], inputs, device=device())[0]
    np.testing.assert_allclose(result, expected, rtol=1e-6, strict=True)


@on_each_device
@pytest.mark.parametrize("axis", [1, 2, -1])
def test_grouped_gather(device, axis):
    b, data, indices = popart.Builder(), normal(2, 3, 4), np.array([[[0, 2]], [[-1, 2]]], np.int32)
    weight, inputs = b.addInitializedInputTensor(data), fed(b, indices)
    y = b.aiGraphcore.groupedgather([weight, *inputs], axis, 2)

    def gather(x):
        return np.stack([x[g].take(indices[g], axis - (axis > 0)) for g in range(2)])

    assert_close(computed(b, [y], inputs, device=device())[0], gather(data))
    reads = np.bincount(gather(np.arange(24).reshape(data.shape)).ravel(), minlength=24)
    assert_close(gradient(b, y, weight, inputs), reads.reshape(data.shape))


@on_each_device
@pytest.mark.parametrize("constant", [True, False])
def test_an_assignment_follows_the_other_readers(device, constant):
    b = popart.Builder()
    w = b.addInitializedInputTensor(np.ones(2, np.float32), "w")
    b.aiGraphcore.copyvarupdate([w, b.aiGraphcore.scale([w], 2.0)])
    later = b.aiOnnx.neg([w])
    session = inference(b.getModelProto(), [later], 3, device(), constantWeights=constant)
    assert_close(run(ready(session), {})[later], [[-1, -1], [-2, -2], [-4, -4]])
    assert_close(device_weight(session), [8, 8])


def test_training_assigns_in_each_micro_batch():
    b = popart.Builder()
    counter = b.addInitializedInputTensor(np.array(0, np.int32), "counter")
    now = b.aiGraphcore.copyvarupdate([counter, b.aiGraphcore.incrementmod([counter], 2, 5)])
    loss = b.aiGraphcore.l1loss([b.addInitializedInputTensor(normal(2))], 1.0)
    session = ready(training(b.getModelProto(), loss, [now], batches=2, factor=2))
    np.testing.assert_array_equal(run(session, {})[now], [[2, 4], [1, 3]])


@on_each_device
def test_elementwise_ops(device):
    b, x, image = popart.Builder(), normal(5) * 4, np.arange(12, dtype=np.uint8).reshape(4, 3)
    offsets, scales = np.array([1, 2, 3], np.float16), np.array([2, 0.5, 1], np.float16)
    inputs = fed(b, x, image, offsets, scales)
    first, *others = inputs
    ops = b.aiGraphcore
    outputs = [
        ops.incrementmod([first], 1.5, 2.0),
        ops.tensorremap([b.aiOnnx.neg([first])]),
        ops.normalize_image(others, 0.5),
    ]
    results = computed(b, outputs, inputs, device=device())
    assert_close(results[0], np.fmod(x + 1.5, 2))
    assert_close(results[1], -x)
    expected = np.pad((image * 0.5 - offsets) * scales, [(0, 0), (0, 1)]).astype(np.float16)
    np.testing.assert_array_equal(results[2], expected, strict=True)


@on_each_device
@pytest.mark.parametrize("zeros", [0, 1])
def test_sequence_slice(device, zeros):
    b, source, target = popart.Builder(), normal(5, 2), normal(6, 2)
    inputs = fed(b, source, target, counts(2, 0, 1), counts(3, 77, 0), counts(0, 77, 5))
    y = b.aiGraphcore.sequenceslice(list(inputs), zeros)
    expected = target * (1 - zeros)
    expected[[0, 1, 5]] = source[[3, 4, 0]]
    assert_close(computed(b, [y], inputs, device=device())[0], expected)
    inputs[list(inputs)[2]] = counts(3, 0, 1)
    with refused(has="out of range"):
        computed(b, [y], inputs)


@on_each_device
@pytest.mark.parametrize("batch", [1, 2, 3])
def test_packed_data_block(device, batch):
    b, data = popart.Builder(opsets={"ai.onnx": 11}), normal(7, 2)
    weight, inputs = b.addInitializedInputTensor(data), fed(b, counts(0, 3, 5), counts(3, 1, 2))
    callback = b.createSubgraphBuilder()
    x = callback.addUntypedInputTensor()
    callback.addOutputTensor(callback.aiOnnx.add([x, callback.aiOnnx.reducesum([x], [1])]))
    y = b.aiGraphcore.packedDataBlock([weight, *inputs, *inputs], [3], 8, batch, callback)
    expected, slopes = np.zeros((8, 2)), np.zeros((7, 2))
    for rows in ([0, 1, 2], [3], [5, 6]):
        expected[rows], slopes[rows] = data[rows] + data[rows].sum(0), 1 + len(rows)
    assert_close(computed(b, [y], inputs, device=device())[0], expected)
    assert_close(gradient(b, y, weight, inputs), slopes)


def labellings(chances, blank):
    """The probability of each, summed over all of its alignments. The best is first."""
    totals = defaultdict(float)
    for path in itertools.product(range(chances.shape[1]), repeat=len(chances)):
        labels = tuple(label for label, _ in itertools.groupby(path) if label != blank)
        totals[labels] += chances[range(len(path)), path].prod()
    return sorted(totals.items(), key=lambda item: -item[1])


@on_each_device
@pytest.mark.parametrize("blank", [0, 2])
def test_a_wide_beam_finds_the_likeliest_labellings(device, blank):
    b, chances = popart.Builder(), np.exp(normal(5, 2, 3))
    chances /= chances.sum(-1, keepdims=True)
    inputs = fed(b, np.log(chances), counts(5, 3))
    outputs = b.aiGraphcore.ctcbeamsearchdecoder(list(inputs), blank, 100, 4)
    scores, lengths, labels = computed(b, outputs, inputs, device=device())
    assert lengths.dtype == labels.dtype == np.uint32
    for item, steps in enumerate([5, 3]):
        best = labellings(chances[:steps, item], blank)[:4]
        assert_close(np.exp(scores[item]), [chance for _, chance in best])
        found = [tuple(row[:size]) for row, size in zip(labels[item], lengths[item], strict=True)]
        assert found == [each for each, _ in best]


def test_a_scope_gives_collectives_their_group():
    b, x = popart.Builder(), np.array([[1], [2], [4], [8]], np.float32)
    data = b.addInputTensor("FLOAT", [1], "x")
    with b.commGroup(popart.CommGroupType.Orthogonal, 2):
        y = b.aiGraphcore.replicatedallreduce([data])
    assert b.getInt64VectorNodeAttribute("__collectiveCommGroup", {y}) == [2, 2]
    assert_close(computed(b, [y], {"x": x}, replicas=4)[0], [[5], [10], [5], [10]])


def test_the_style_of_a_printed_tensor(capsys):
    b, x = popart.Builder(), np.arange(8, dtype=np.float32) / 3
    y = b.aiGraphcore.printtensor([feed(b, x, "x")], 0, "name", "T", 4, 1, 75, 2, 1, ", ", "(", ")")
    computed(b, [y], {"x": x})
    assert capsys.readouterr().err == "T: (0.00, ..., 2.33)\n"
