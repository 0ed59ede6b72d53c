import numpy as np
import onnx
import pytest
import torch
from networks import assert_close, export, normal, seeded
from torch import nn
from torch.nn import functional

import benday
from benday.optim import SGD


def tagger():
    return seeded(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))


def tags(rows):
    """Each row has another number of counted labels, and the first two have none."""
    labels = np.random.default_rng(0).integers(0, 3, (rows, 5))
    return np.where(np.arange(5) < np.arange(rows)[:, None] // 2, labels, -100)


def over_tokens(y, labels):
    return functional.cross_entropy(y.flatten(0, 1), labels.flatten(0, 1))


LOSSES = {
    "indices": ("cross_entropy", over_tokens, tags),
    "probabilities": (
        "cross_entropy",
        over_tokens,
        lambda rows: torch.tensor(normal(rows, 5, 3)).softmax(-1).numpy(),
    ),
    "binary": (
        "binary_cross_entropy",
        functional.binary_cross_entropy_with_logits,
        lambda rows: np.float32(normal(rows, 5, 3) > 0),
    ),
    "mse": ("mse", functional.mse_loss, lambda rows: normal(rows, 5, 3)),
    "l1": ("l1", functional.l1_loss, lambda rows: normal(rows, 5, 3)),
}


@pytest.mark.parametrize("kind", LOSSES)
@pytest.mark.parametrize(("rows", "parts"), [(8, 4), (7, 3), (3, 8)])
def test_parts_give_the_step_of_the_whole_batch(kind, rows, parts):
    name, torch_loss, make_labels = LOSSES[kind]
    network, batch = tagger(), {"x": normal(rows, 5, 4), "labels": make_labels(rows)}
    trainer = benday.Trainer(
        export(network, batch["x"]), loss=name, optimizer=SGD(0.5), accumulate=parts, clip_norm=0.1
    )
    loss = torch_loss(network(torch.tensor(batch["x"])), torch.tensor(batch["labels"]))
    loss.backward()
    weights = dict(network.named_parameters())

    assert trainer.evaluate(batch, progress=False)["loss"] == pytest.approx(loss.item(), 1e-5)
    assert_close(trainer.gradients(batch), {key: w.grad for key, w in weights.items()})
    assert trainer.step(batch) == pytest.approx(loss.item(), 1e-5)
    nn.utils.clip_grad_norm_(weights.values(), 0.1)
    assert_close(trainer.parameters(), {k: w.data - 0.5 * w.grad for k, w in weights.items()})


def mean_output(builder, outputs):
    return builder.op("ReduceMean", outputs[0], keepdims=0)


def test_another_loss_ignores_the_filler_of_a_short_part():
    network, x = tagger(), normal(9, 4)
    trainer = benday.Trainer(export(network, x), loss=mean_output, optimizer=SGD(), accumulate=2)
    assert trainer.step({"x": x}) == pytest.approx(network(torch.tensor(x)).mean().item(), 1e-5)


def test_another_loss_ignores_the_filler_of_a_fixed_batch():
    network, x = tagger(), normal(6, 4)
    model = export(network, x[:4], dynamic=False)
    trainer = benday.Trainer(model, loss=mean_output, optimizer=SGD())
    expected = network(torch.tensor(x)).mean().item()
    assert trainer.fit([{"x": x}], progress=False)[0]["loss"] == pytest.approx(expected, 1e-5)


def parse(signature, body):
    header = '<ir_version: 8, opset_import: ["" : 17]> graph'
    return onnx.parser.parse_model(f"{header} {signature} {{ {body} }}")


def test_a_batch_axis_that_is_not_first_is_refused():
    model = parse(
        "(float[time, batch, 2] x) => (float[time, batch, 2] y) <float[2] weight = {0.3, 0.7}>",
        "y = Mul(x, weight)",
    )
    with pytest.raises(benday.Error, match="first axis, but 'x'"):
        benday.Trainer(model, loss="mse", optimizer=SGD(), accumulate=2)


def test_fit_and_evaluate_do_not_take_time_for_the_batch():
    model = parse(
        "(float[time, batch, 2] x) => (float[time, batch, 2] y)"
        "<float[2] weight = {0.3, 0.7}, int64 axis = {0}>",
        "sums = CumSum(x, axis) y = Mul(sums, weight)",
    )
    trainer = benday.Trainer(model, loss="mse", optimizer=SGD())
    data = {"x": np.ones((64, 4, 2), np.float32)}
    data["labels"] = trainer.predict(data)["y"]
    with pytest.raises(benday.Error, match=r"first axis, but 'x'.*list of batches"):
        trainer.fit(data, batch_size=64, epochs=1)
    with pytest.raises(benday.Error, match=r"first axis, but 'x'.*list of batches"):
        trainer.evaluate(data)
    assert trainer.evaluate([data])["loss"] == 0


def test_one_input_with_a_fixed_first_axis_fixes_no_batch_size():
    model = parse(
        "(float[1] t, float[n, 2] x) => (float[n, 2] y) <float[2] weight = {0.3, 0.7}>",
        "p = Mul(x, weight) y = Div(p, t)",
    )
    batch = {"t": [2.0], "x": normal(3, 2), "labels": np.zeros((3, 2))}
    record = benday.Trainer(model, loss="mse", optimizer=SGD()).fit([batch], progress=False)[0]
    assert record["loss"] == pytest.approx(np.mean((batch["x"] * [0.15, 0.35]) ** 2), 1e-5)


@pytest.mark.parametrize("parts", [1, 2])
@pytest.mark.parametrize("error", [2**-7, 2.0])
def test_half_precision_gradients_neither_vanish_nor_overflow(parts, error):
    network = nn.Conv1d(1, 1, 1, bias=False).half()
    nn.init.ones_(network.weight)
    x = np.ones((4, 1, 2**18), np.float16)
    trainer = benday.Trainer(export(network, x), loss="mse", optimizer=SGD(), accumulate=parts)
    gradients = trainer.gradients({"x": x, "labels": np.float32(x) - error})
    assert gradients["weight"].item() == pytest.approx(2 * error, 1e-3)


def test_a_batch_size_fixed_at_one_trains_in_real_batches():
    network, data = tagger(), {"x": normal(11, 5, 4), "labels": tags(11)}
    model = export(network, data["x"][:1], dynamic=False)
    trainer = benday.Trainer(model, loss="cross_entropy", optimizer=SGD(0.5))
    trainer.fit(data, progress=False)
    over_tokens(network(torch.tensor(data["x"])), torch.tensor(data["labels"])).backward()
    expected = {name: w.data - 0.5 * w.grad for name, w in network.named_parameters()}
    assert_close(trainer.parameters(), expected)


@pytest.mark.parametrize("calls", [1, 2])
def test_running_statistics_follow_each_part_and_each_call(calls, tmp_path):
    network, x = seeded(*[nn.BatchNorm1d(4)] * calls), normal(12, 4)
    trainer = benday.Trainer(export(network, x), loss="mse", optimizer=SGD(0), accumulate=3)
    trainer.step({"x": x, "labels": x})
    for part in torch.tensor(x).chunk(3):
        network(part)
    trainer.export(tmp_path / "trained.onnx")
    stored = onnx.load(tmp_path / "trained.onnx").graph.initializer
    (mean,) = (onnx.numpy_helper.to_array(t) for t in stored if t.name.endswith("running_mean"))
    np.testing.assert_allclose(mean, network[0].running_mean, rtol=1e-5)


def test_running_statistics_update_through_a_cast(tmp_path):
    model = parse(
        """(float[n, 1] x) => (float[n, 1] y)
        <float[1] weight = {2}, float[1] bias = {1}, double[1] mean = {0}, float[1] var = {1}>""",
        """m = Cast<to = 1>(mean) v = Identity(var)
        y, m1, v1 = BatchNormalization<training_mode = 1, momentum = 0.5>(x, weight, bias, m, v)""",
    )
    trainer, x = benday.Trainer(model, loss="mse", optimizer=SGD()), np.float32([[1], [7]])
    trainer.step({"x": x, "labels": x})
    trainer.export(tmp_path / "trained.onnx")
    stored = onnx.load(tmp_path / "trained.onnx").graph.initializer
    assert [onnx.numpy_helper.to_array(t).item() for t in stored[2:]] == [2, 5]


def test_each_part_has_its_own_dropout_mask():
    network, x = seeded(nn.Linear(1, 256), nn.Dropout(0.5)), np.ones((2, 1), np.float32)
    trainer = benday.Trainer(export(network, x), loss=mean_output, optimizer=SGD(), accumulate=2)
    times_kept = np.rint(256 * trainer.gradients({"x": x})["0.bias"])
    assert 96 < (times_kept == 1).sum() < 160


def test_activations_shrink_with_the_parts():
    batch = {"x": normal(4096, 4), "labels": normal(4096, 3)}
    model = export(seeded(nn.Linear(4, 128), nn.Tanh(), nn.Linear(128, 3)), batch["x"])
    whole, eighth = (
        benday.Trainer(model, loss="mse", optimizer=SGD(), accumulate=parts).plan(batch)
        for parts in [1, 8]
    )
    assert eighth.arena_bytes < whole.arena_bytes / 4


@pytest.mark.parametrize(("accumulate", "replicas"), [(1, 2), (2, 3)])
def test_replicas_give_the_steps_of_the_whole_batch(accumulate, replicas):
    """Short batches use fewer replicas, which must then catch up."""
    network = tagger()
    trainer = benday.Trainer(
        export(network, normal(2, 5, 4)),
        loss="cross_entropy",
        optimizer=SGD(0.5, momentum=0.9),
        accumulate=accumulate,
        replicas=replicas,
    )
    peer = torch.optim.SGD(network.parameters(), 0.5, momentum=0.9)
    for rows in [12, 3, 7, 12]:
        batch = {"x": normal(rows, 5, 4), "labels": tags(rows)}
        peer.zero_grad()
        loss = over_tokens(network(torch.tensor(batch["x"])), torch.tensor(batch["labels"]))
        loss.backward()
        peer.step()
        assert trainer.step(batch) == pytest.approx(loss.item(), 1e-5)
    assert_close(trainer.parameters(), {k: w.data for k, w in network.named_parameters()})
    assert "all_reduce" in trainer._native.dump_ir(batch, "")


def test_replicas_draw_the_masks_that_accumulation_would_and_resume(tmp_path):
    model = export(seeded(nn.Linear(4, 8), nn.Dropout(0.5), nn.Linear(8, 3)), normal(2, 4))
    batch = {"x": normal(8, 4), "labels": normal(8, 3)}
    serial, replicated, resumed = (
        benday.Trainer(model, loss="mse", optimizer=SGD(0.1, momentum=0.9), **parts)
        for parts in [{"accumulate": 4}, *[{"accumulate": 2, "replicas": 2}] * 2]
    )
    for trainer in (serial, replicated, resumed, resumed):
        trainer.step(batch)
    replicated.save(tmp_path / "state")
    resumed.restore(tmp_path / "state")
    for trainer in (serial, resumed):
        trainer.step(batch)
    assert_close(resumed.parameters(), serial.parameters())
