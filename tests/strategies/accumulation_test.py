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


def test_another_loss_is_the_mean_over_equal_parts():
    network, x = tagger(), normal(9, 4)
    trainer = benday.Trainer(export(network, x), loss=mean_output, optimizer=SGD(), accumulate=2)
    assert trainer.step({"x": x}) == pytest.approx(network(torch.tensor(x)).mean().item(), 1e-5)


def test_another_loss_cannot_pad_a_fixed_batch():
    model = export(tagger(), normal(4, 4), dynamic=False)
    trainer = benday.Trainer(model, loss=mean_output, optimizer=SGD())
    assert len(trainer.fit({"x": normal(12, 4)}, batch_size=8, progress=False)) == 1
    with pytest.raises(benday.Error, match="whole multiples of 4"):
        trainer.fit({"x": normal(6, 4)}, progress=False)


def test_a_batch_size_fixed_at_one_trains_in_real_batches():
    network, data = tagger(), {"x": normal(11, 5, 4), "labels": tags(11)}
    model = export(network, data["x"][:1], dynamic=False)
    trainer = benday.Trainer(model, loss="cross_entropy", optimizer=SGD(0.5))
    trainer.fit(data, progress=False)
    over_tokens(network(torch.tensor(data["x"])), torch.tensor(data["labels"])).backward()
    expected = {name: w.data - 0.5 * w.grad for name, w in network.named_parameters()}
    assert_close(trainer.parameters(), expected)


def test_running_statistics_follow_each_part(tmp_path):
    network, x = seeded(nn.BatchNorm1d(4)), normal(12, 4)
    trainer = benday.Trainer(export(network, x), loss="mse", optimizer=SGD(0), accumulate=3)
    trainer.step({"x": x, "labels": x})
    for part in torch.tensor(x).chunk(3):
        network(part)
    trainer.export(tmp_path / "trained.onnx")
    stored = {t.name: t for t in onnx.load(tmp_path / "trained.onnx").graph.initializer}
    mean = onnx.numpy_helper.to_array(stored["0.running_mean"])
    np.testing.assert_allclose(mean, network[0].running_mean, rtol=1e-5)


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
