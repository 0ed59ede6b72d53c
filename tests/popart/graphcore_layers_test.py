"""Graphcore's LSTM, CTC loss and MultiConv."""

import itertools

import numpy as np
import pytest
from session_support import assert_close, inference, ready, refused, run, training

import popart

REDUCTION = popart.ReductionType


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def with_inputs(*arrays):
    builder = popart.Builder()
    return builder, {builder.addInputTensor(popart.TensorInfo(each)): each for each in arrays}


def infer(builder, outputs, inputs):
    anchors = run(ready(inference(builder.getModelProto(), outputs)), inputs)
    return [anchors[id] for id in outputs]


@pytest.mark.parametrize("whole", [0, 1])
@pytest.mark.parametrize("count", [2, 4])
def test_lstm(count, whole):
    x, weights, biases, state = normal(3, 2, 4), normal(4, 9, 5), normal(4, 5), normal(2, 2, 5)
    builder, inputs = with_inputs(*[x, weights, biases, state][:count])
    outputs = builder.aiGraphcore.lstm(list(inputs), outputFullSequence=whole)
    (h, c), sequence = state * (count > 2), []
    for step in x:
        gates = np.hstack([step, h]) @ weights + biases[:, None] * (count > 2)
        forget, take, _, give = 1 / (1 + np.exp(-gates))
        c = forget * c + take * np.tanh(gates[2])
        sequence.append(h := give * np.tanh(c))
    y, cell = infer(builder, outputs, inputs)
    assert_close(y, np.stack(sequence) if whole else h)
    assert_close(cell, c)
    with refused(has="the weights must have the shape [4,9,5]"):
        builder.aiGraphcore.lstm([next(iter(inputs)), builder.addInputTensor("FLOAT", [4, 8, 5])])


def every_path(scores, target, blank):
    """The CTC loss and its gradient, from each path that spells the target."""
    total, visits = 0.0, np.zeros(scores.shape)
    for path in itertools.product(range(scores.shape[1]), repeat=len(scores)):
        if [label for label, _ in itertools.groupby(path) if label != blank] == list(target):
            chance = np.exp(scores[range(len(scores)), path].sum())
            total += chance
            visits[range(len(scores)), path] += chance
    return -np.log(total), -visits / total


@pytest.mark.parametrize("blank", [0, 3])
def test_ctc_loss(blank):
    scores = normal(4, 3, 4) - 2
    targets = np.uint32([[1, 1], [2, 99], [99, 99]])
    times, lengths = np.uint32([4, 3, 2]), np.uint32([2, 1, 0])
    builder, inputs = with_inputs(scores, targets, times, lengths)
    each = builder.aiGraphcore.ctcloss(list(inputs), REDUCTION.NoReduction, blank)
    mean = builder.aiGraphcore.ctcloss(list(inputs), blank=blank)
    session = ready(training(builder.getModelProto(), mean, [each, mean, "Gradient___input"]))
    anchors = run(session, inputs)
    losses, gradient, shares = np.zeros(3), np.zeros(scores.shape), 1 / np.maximum(lengths, 1) / 3
    for item, (time, length) in enumerate(zip(times, lengths, strict=True)):
        losses[item], gradient[:time, item] = every_path(
            scores[:time, item], targets[item, :length], blank
        )
    assert_close(anchors[each], losses)
    assert_close(anchors[mean], losses @ shares)
    assert_close(anchors["Gradient___input"], gradient * shares[:, None])


def test_a_target_that_is_too_long_for_ctc():
    builder, inputs = with_inputs(normal(2, 1, 3), np.int32([[1, 1]]), *np.int32([[2], [2]]))
    outputs = [builder.aiGraphcore.ctcloss(list(inputs), zeroInfinity=zero) for zero in (0, 1)]
    assert infer(builder, outputs, inputs) == [np.inf, 0]
    with refused(has="the blank 3 is none of the 3 classes"):
        builder.aiGraphcore.ctcloss(list(inputs), blank=3)


def test_multiconv():
    x, mixing, each, bias = normal(1, 2, 4), normal(3, 2, 1), normal(2, 1, 1), normal(3)
    builder, inputs = with_inputs(x, mixing, each, bias)
    ids = list(inputs)
    pairs = [[ids[0], ids[1], ids[3]], [ids[0], ids[2]]]
    outputs = builder.aiGraphcore.multiconv(pairs, strides=[[2], [1]], pads=[[0, 0], [1, 0]])
    mixed, grouped = infer(builder, outputs, inputs)
    assert_close(mixed, mixing[..., 0] @ x[..., ::2] + bias[:, None])
    assert_close(grouped, np.pad(x * each[..., 0], [(0, 0), (0, 0), (1, 0)]))
    with refused("MultiConv has 2 convolutions, but 1 strides"):
        builder.aiGraphcore.multiconv(pairs, strides=[[1]])
    with refused("MultiConv's inDilations"):
        builder.aiGraphcore.multiconv(pairs, inDilations=[[1], [2]])
