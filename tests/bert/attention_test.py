"""Graphcore's four tests of the attention block, at their real size, and its custom op."""

import functools
import itertools

import blocks_sessions as sessions
import blocks_torch as formulas
import numpy as np
import pytest
import torch

import popart
from benday.models import bert

BASE = bert.Config.graphcore(vocab_size=9728, dtype="float32", hidden_act="relu", training=False)
DEVICES = pytest.mark.parametrize("device", ["cpu", "ipu_sim"])
MOMENTUM = 0.984375


def error(a, b):
    a, b = (np.asarray(x, np.float32).ravel() for x in (a, b))
    return np.sum((a - b) ** 2) / (np.sqrt(np.sum(a**2) * np.sum(b**2)) + 1e-8)


def apart(weights):
    """With Q, K and V on their own, and without scopes."""
    parts = {}
    for path, array in weights.items():
        name = path.rpartition("/")[2]
        if name.startswith("QKV"):
            parts |= {
                letter + name[3:]: third
                for letter, third in zip("QKV", np.split(array, 3, -1), strict=True)
            }
        else:
            parts[name] = array
    return parts


def make_data(batch, per_token, mask_type="uint32"):
    random = np.random.default_rng(batch)
    shape = (batch, 128) if per_token else (batch,)
    return {
        "x": random.normal(0, 0.02, (batch * 128, 768)).astype(np.float32),
        "masked_count": random.integers(0, 21, shape).astype(mask_type),
        "padding_start": random.integers(20, 129, shape).astype(mask_type),
    }


def make_block(config, data, weights=None):
    builder = popart.Builder()
    sessions.add_inputs(builder, data)
    blocks = bert.Blocks(builder, config, weights=weights)
    bias = blocks.bias_from_thresholds("padding_start", "masked_count")
    return builder, blocks, blocks.self_attention("x", bias)


@functools.cache
def start(bias):
    builder, _, _ = make_block(BASE.replace(attention_bias=bias), make_data(1, False))
    return sessions.initial_weights(builder)


@functools.cache
def reference(bias, momentum, batch, per_token, steps):
    w = formulas.tensors(apart(start(bias)), torch.float32)
    data = formulas.tensors(make_data(batch, per_token), torch.float32)
    x = data["x"].detach().reshape(batch, 128, 768)
    kept = formulas.kept_by_thresholds(BASE, data["padding_start"], data["masked_count"])
    optimizer = torch.optim.SGD(w.values(), 0.01, momentum)
    for _ in range(steps):
        optimizer.zero_grad()
        y = formulas.self_attention(BASE, w, x, kept)
        loss = 0.1 * y.abs().sum()
        loss.backward()
        optimizer.step()
    return y.detach().numpy(), loss.item(), {name: t.detach().numpy() for name, t in w.items()}


def check(device, config, *, steps, momentum=0, batch=1, slices=1, mask="uint32", rounding=False):
    per_token = steps == 5
    margins = (6e-7, 2e-7) if per_token else (1.5e-8, 1.5e-8)
    data = make_data(batch, per_token, mask)
    initial = start(config.attention_bias)
    if config.split_qkv:
        initial = apart(initial)
    if config.mode == "phased":
        initial = {
            ("Attention/Norm/" if name in ("Gamma", "Beta") else "Attention/") + name: array
            for name, array in initial.items()
        }
    builder, blocks, y = make_block(config, data, initial)
    assert set(builder.getTrainableTensorIds()) == set(initial)
    with blocks.beside_last():
        loss = builder.aiGraphcore.l1loss([y], 0.1, reduction=popart.ReductionType.Sum)
    options = blocks.layout.session_options(batch_serialization=slices)
    options.enableStochasticRounding = rounding
    optimizer = popart.ConstSGD(0.01)
    if momentum:
        optimizer = popart.SGD(
            {"defaultLearningRate": (0.01, True), "defaultMomentum": (momentum, True)}
        )
    session = popart.TrainingSession(
        builder.getModelProto(),
        popart.DataFlow(1, [y, loss]),
        loss,
        optimizer,
        sessions.device(device),
        userOptions=options,
    )
    anchors = sessions.run(session, data, steps)

    true_y, true_loss, true_weights = reference(
        config.attention_bias, momentum, batch, per_token, steps
    )
    assert error(anchors[y], true_y) <= margins[0]
    assert anchors[loss] == pytest.approx(true_loss, rel=1e-4)
    before = apart(initial)
    for name, after in apart(sessions.trained_weights(session, initial)).items():
        assert error(after, true_weights[name]) <= margins[1], name
        change, true_change = after - before[name], true_weights[name] - before[name]
        if name == "K_Bias":  # Its gradient is zero.
            assert np.abs(change).max() < 1e-6
        else:
            assert np.linalg.norm(change - true_change) < 5e-3 * np.linalg.norm(true_change), name


@DEVICES
@pytest.mark.parametrize("mode", ["default", "phased"])
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(
    ("momentum", "shape"),
    [
        *itertools.product([0, MOMENTUM], [(1, 1, 1), (2, 2, 1), (2, 2, 2), (4, 2, 4)]),
        (MOMENTUM, (2, 2, 4)),
    ],
    ids=str,
)
def test_momentum_slices_and_splits(device, mode, bias, momentum, shape):
    batch, slices, splits = shape
    config = BASE.replace(mode=mode, attention_bias=bias, attention_splits=splits)
    slices = slices if mode == "phased" else 1
    check(device, config, steps=5, momentum=momentum, batch=batch, slices=slices)


@DEVICES
@pytest.mark.parametrize("mode", ["default", "phased"])
def test_one_threshold_for_a_sequence(device, mode):
    check(device, BASE.replace(mode=mode), steps=1, rounding=mode == "default")


@DEVICES
def test_the_custom_op_trains(device):
    check(device, BASE.replace(custom_attention=True), steps=1, mask="int32")


@DEVICES
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("split_qkv", [True, False])
def test_a_lone_pipelined_block_runs_on_one_ipu(device, bias, split_qkv):
    config = BASE.replace(mode="pipelined", attention_bias=bias, split_qkv=split_qkv)
    check(device, config, steps=5)


def run_custom_op(data, **attributes):
    builder = popart.Builder()
    sessions.add_inputs(builder, data)
    outputs = builder.customOp("Attention", 1, "ai.graphcore", list(data), attributes, 6)
    flow = popart.DataFlow(1, outputs)
    session = popart.InferenceSession(builder.getModelProto(), flow, sessions.device("cpu"))
    anchors = sessions.run(session, data)
    return [anchors[name] for name in outputs]


def custom_op_data():
    random = np.random.default_rng(0)
    return {
        "qkv": random.normal(size=(2 * 16, 3 * 12)).astype(np.float32),
        "bias": random.choice([0, 0, -1000], (2, 1, 1, 16)).astype(np.float32),
    }


@pytest.mark.parametrize("dropout", [{}, {"dropout_modifier": 3, "dropout_ratio": 0.25}])
def test_the_six_outputs_of_the_custom_op(dropout):
    data = custom_op_data()
    z, q, k, v, p, factors = run_custom_op(data, heads=3, sequence_length=16, **dropout)
    true_q, true_k, true_v = data["qkv"].reshape(2, 16, 3, 3, 4).transpose(2, 0, 3, 1, 4)
    true_p = torch.tensor(true_q @ true_k.swapaxes(2, 3) / 2 + data["bias"]).softmax(-1).numpy()
    np.testing.assert_array_equal(q, true_q.reshape(6, 16, 4))
    np.testing.assert_array_equal(k, true_k.reshape(6, 16, 4).swapaxes(1, 2))
    np.testing.assert_array_equal(v, true_v.reshape(6, 16, 4))
    np.testing.assert_allclose(p, true_p.reshape(6, 16, 16), atol=1e-6)
    ratio = dropout.get("dropout_ratio", 0)
    assert np.mean(factors == 0) == pytest.approx(ratio, abs=0.06)
    np.testing.assert_allclose(factors[factors != 0], 1 / (1 - ratio), 1e-6)
    true_z = (true_p * factors.reshape(true_p.shape)) @ true_v
    np.testing.assert_allclose(z, true_z.swapaxes(1, 2).reshape(32, 12), atol=1e-5)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"heads": 5, "sequence_length": 16}, "by sequence_length and heads"),
        ({"heads": 0, "sequence_length": 16}, "by sequence_length and heads"),
        ({"heads": 3}, r"batch\*128"),
        ({"heads": 3, "sequence_length": 8}, "does not fit scores"),
    ],
)
def test_the_custom_op_refuses_what_does_not_fit(attributes, message):
    with pytest.raises(popart.popart_exception, match=message):
        run_custom_op(custom_op_data(), **attributes)
