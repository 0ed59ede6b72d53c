"""However a batch is cut, a loss of the model's own is that of the whole batch, or is refused."""

import functools
import io
import warnings

import numpy as np
import pytest
import torch
from networks import assert_close, export, normal, seeded
from torch import nn
from torch.nn import functional

import benday
from benday.optim import SGD

CLASS_WEIGHTS = torch.tensor([0.2, 1.0, 3.0])


def per_token(y, labels):
    return functional.cross_entropy(y.transpose(1, 2), labels, reduction="none")


def counted(labels):
    return (labels != -100).float()


def dice(y, labels):
    chances = y.softmax(-1)
    wanted = (labels[..., None] == torch.arange(3)).float()
    overlap = (chances * wanted).sum((0, 1))
    return 1 - (2 * overlap / (chances.sum((0, 1)) + wanted.sum((0, 1)) + 1)).mean()


def picked(y, labels):
    last = y[:, -1].log_softmax(-1)
    return -last[torch.arange(y.shape[0]), labels[:, -1].clamp(min=0)].mean()


# Of scores [rows, 5, 3], and labels [rows, 5] of which each row ignores another number.
SUMMED = {
    "ignored": lambda y, t: functional.cross_entropy(y.flatten(0, 1), t.flatten()),
    "time_major": lambda y, t: functional.cross_entropy(
        y.transpose(0, 1).flatten(0, 1), t.t().flatten()
    ),
    "weighted": lambda y, t: functional.cross_entropy(y.transpose(1, 2), t, CLASS_WEIGHTS),
    "nll": lambda y, t: functional.nll_loss(y.sigmoid().log().transpose(1, 2), t),
    "smoothed": lambda y, t: (
        functional.cross_entropy(y.transpose(1, 2), t) - 0.1 * y.log_softmax(-1).mean()
    ),
    "sum": lambda y, t: functional.cross_entropy(y.transpose(1, 2), t, reduction="sum"),
    "two_counts": lambda y, t: (
        functional.cross_entropy(y[:, 0], t[:, 0]) + functional.cross_entropy(y[:, 2], t[:, 2]) / 2
    ),
    "masked": lambda y, t: (per_token(y, t) * counted(t)).sum() / counted(t).sum().clamp(min=1),
    "normalised_mask": lambda y, t: (per_token(y, t) * (counted(t) / counted(t).mean())).mean(),
    "by_rows": lambda y, t: per_token(y, t).sum() / y.shape[0],
    "times_reciprocal": lambda y, t: (1 / y.shape[0]) * per_token(y, t).sum(),
    "halved_by_rows": lambda y, t: 0.5 * per_token(y, t).square().sum() / y.shape[0],
    "two_by_rows": lambda y, t: (per_token(y, t).sum() + y.square().sum()) / y.shape[0],
    "each_by_rows": lambda y, t: (per_token(y, t) / y.shape[0]).sum(),
    "by_tokens": lambda y, t: per_token(y, t).sum() / (y.shape[0] * y.shape[1]),
    "dot": lambda y, t: per_token(y, t).flatten() @ counted(t).flatten() / counted(t).sum(),
    "gathered": lambda y, t: -y.log_softmax(-1).gather(2, t.clamp(min=0)[..., None]).mean(),
    "picked": picked,
    "root": lambda y, t: (y - t[..., None].clamp(min=0)).square().mean().sqrt(),
    "norm": lambda y, t: torch.linalg.vector_norm(y * counted(t)[..., None]),
    "dice": dice,
}
TIED = {
    "in_batch_negatives": lambda y, t: (y[:, 0] @ y[:, 1].t()).logsumexp(1).mean() + t.sum(),
    "centred": lambda y, t: ((y - y.mean(0)) * counted(t)[..., None]).abs().mean(),
    "worst": lambda y, t: per_token(y, t).max(),
    "neighbours": lambda y, t: (y[1:] - y[:-1]).square().mean() + t.sum(),
    "over_rows": lambda y, t: (y.softmax(0) * counted(t)[..., None]).sum(),
    "by_position": lambda y, t: (per_token(y, t) * torch.arange(y.shape[0])[:, None]).mean(),
    "other_rows": lambda y, t: (y - y[t[:, -1].clamp(min=0)]).square().mean(),
    "running": lambda y, t: per_token(y, t).cumsum(0).mean(),
}


class Tagger(nn.Module):
    def __init__(self, loss, recurrent=False):
        super().__init__()
        torch.manual_seed(0)
        self.memory = nn.LSTM(4, 4, batch_first=True) if recurrent else None
        self.body, self.loss = seeded(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3)), loss

    def forward(self, x, labels):
        return self.loss(self.body(self.memory(x)[0] if self.memory else x), labels)


def rows(count):
    labels = np.random.default_rng(0).integers(0, 3, (count, 5))
    labels = np.where(np.arange(5) < np.arange(count)[::-1, None] // 2, labels, -100)
    return {"x": normal(count, 5, 4), "labels": labels}


@functools.cache
def exported(name, fixed=None, recurrent=False):
    network, file = Tagger((SUMMED | TIED)[name], recurrent), io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network,
            tuple(map(torch.tensor, rows(fixed or 2).values())),
            file,
            dynamo=False,
            input_names=["x", "labels"],
            output_names=["loss"],
            dynamic_axes=None if fixed else {"x": [0], "labels": [0]},
            do_constant_folding=False,
        )
    return file.getvalue()


def whole(name, batch, recurrent=False):
    """The loss, and the weights after a step of SGD(1)."""
    network = Tagger((SUMMED | TIED)[name], recurrent)
    loss = network(*map(torch.tensor, batch.values()))
    loss.backward()
    return loss.item(), {key: w.data - w.grad for key, w in network.named_parameters()}


def trainer_for(name, fixed=None, recurrent=False, **options):
    model = exported(name, fixed, recurrent)
    return benday.Trainer(model, loss="loss", optimizer=SGD(1), threads=1, **options)


@pytest.mark.parametrize("name", SUMMED)
@pytest.mark.parametrize("options", [{"accumulate": 4}, {"accumulate": 2, "replicas": 3}], ids=str)
def test_parts_give_the_step_of_the_whole_batch(name, options):
    batch = rows(11)
    loss, weights = whole(name, batch)
    trainer = trainer_for(name, **options)
    assert trainer.plan(batch).peak_bytes > 0
    assert trainer.evaluate([batch], progress=False)["loss"] == pytest.approx(loss, 1e-5)
    assert trainer.step(batch) == pytest.approx(loss, 1e-5)
    assert_close(trainer.parameters(), weights, 1e-4)


@pytest.mark.parametrize("name", SUMMED)
@pytest.mark.parametrize("batch_size", [1, 4])
def test_evaluation_is_of_all_the_data_at_once(name, batch_size):
    result = trainer_for(name).evaluate(rows(11), batch_size, progress=False)
    assert result["loss"] == pytest.approx(whole(name, rows(11))[0], 1e-5)


@pytest.mark.parametrize("name", SUMMED)
@pytest.mark.parametrize("fixed", [1, 4])
def test_a_fixed_batch_size_and_its_filler_change_nothing(name, fixed):
    if (name, fixed) in [("picked", 1)]:
        pytest.skip("with one row, the file does not show what is summed over the batch")
    loss, weights = whole(name, rows(11))
    trainer = trainer_for(name, fixed)
    assert trainer.evaluate(rows(11), 6, progress=False)["loss"] == pytest.approx(loss, 1e-5)
    assert trainer.fit(rows(11), 11, progress=False)[0]["loss"] == pytest.approx(loss, 1e-5)
    assert_close(trainer.parameters(), weights, 1e-4)


def test_a_factor_that_may_or_may_not_be_the_fixed_batch_size_is_refused():
    def quarter(b, outputs):
        return b.op("Mul", b.op("ReduceSum", outputs[0], keepdims=0), 0.25)

    network, x = seeded(nn.Linear(4, 3)), normal(12, 4)
    three, four = (
        benday.Trainer(export(network, x[:size], dynamic=False), loss=quarter, optimizer=SGD())
        for size in (3, 4)
    )
    expected = network(torch.tensor(x)).sum().item() / 4
    assert three.evaluate({"x": x}, progress=False)["loss"] == pytest.approx(expected, 1e-5)
    with pytest.raises(benday.Error, match="holds its fixed batch size"):
        four.fit({"x": x})


def test_rows_are_followed_through_a_recurrent_layer():
    trainer = trainer_for("ignored", recurrent=True, accumulate=3)
    loss, weights = whole("ignored", rows(11), recurrent=True)
    assert trainer.step(rows(11)) == pytest.approx(loss, 1e-5)
    assert_close(trainer.parameters(), weights, 1e-4)


@pytest.mark.parametrize("name", TIED)
def test_a_loss_that_ties_rows_together_is_not_cut(name):
    batch, message = rows(8), "needs its batch whole, since .* ties its rows together"
    with pytest.raises(benday.Error, match=f"{message}.*without accumulate"):
        trainer_for(name, accumulate=2).step(batch)
    with pytest.raises(benday.Error, match=f"{message}.*list of batches"):
        trainer_for(name).evaluate(batch, 4)
    fixed = trainer_for(name, fixed=3)
    with pytest.raises(benday.Error, match=f"{message}.*model's 3 rows"):
        fixed.fit(batch, 3)
    assert fixed.steps == 0

    halves = [{key: array[start : start + 4] for key, array in batch.items()} for start in (0, 4)]
    mean = np.mean([whole(name, half)[0] for half in halves])
    trainer = trainer_for(name)
    assert trainer.evaluate(halves, progress=False)["loss"] == pytest.approx(mean, 1e-5)
    assert trainer.step(batch) == pytest.approx(whole(name, batch)[0], 1e-5)


def test_a_function_may_add_a_stock_loss_to_terms_of_rows_and_of_weights():
    def loss(b, outputs):
        size = b.op("ReduceMean", b.op("Mul", outputs[0], b.input("weights")), keepdims=0)
        decay = b.op("ReduceSumSquare", "0.weight", keepdims=0)
        return b.op("Sum", b.loss("cross_entropy", outputs[0]), size, decay)

    network = seeded(nn.Linear(4, 3))
    batch = rows(7) | {"weights": normal(7, 1, 1)}
    y = network(torch.tensor(batch["x"]))
    expected = functional.cross_entropy(y.transpose(1, 2), torch.tensor(batch["labels"]))
    expected += (y * torch.tensor(batch["weights"])).mean() + network[0].weight.square().sum()
    expected.backward()
    trainer = benday.Trainer(export(network, batch["x"]), loss=loss, optimizer=SGD(), accumulate=3)
    assert_close(trainer.gradients(batch), {k: w.grad for k, w in network.named_parameters()})
    assert trainer.evaluate(batch, 2, progress=False)["loss"] == pytest.approx(expected.item())


@pytest.mark.parametrize("options", [{"accumulate": 3}, {"replicas": 3}], ids=str)
def test_sums_that_come_first_see_the_dropout_of_the_step(options):
    """With y = w x, the root of its mean square is linear in w: its slope is loss / w."""

    def root(b, outputs):
        return b.op("Sqrt", b.op("ReduceMean", b.op("Mul", *outputs * 2), keepdims=0))

    network = seeded(nn.Linear(1, 1, bias=False), nn.Dropout(0.5))
    batch = {"x": normal(29, 1)}
    trainer = benday.Trainer(export(network, batch["x"]), loss=root, optimizer=SGD(), **options)
    slope = trainer.gradients(batch)["0.weight"].item()
    assert slope == pytest.approx(trainer.step(batch) / network[0].weight.item(), 1e-5)


def test_given_gradients_ignore_filler():
    network, batch = seeded(nn.Linear(4, 3)), {"x": normal(6, 4), "sens/y": normal(6, 3)}
    total = (network(torch.tensor(batch["x"])) * torch.tensor(batch["sens/y"])).sum()
    total.backward()
    model = export(network, batch["x"][:4], dynamic=False)
    trainer = benday.Trainer(model, loss=benday.loss.sens(), optimizer=SGD(1))
    assert trainer.evaluate(batch, 5, progress=False)["loss"] == pytest.approx(total.item(), 1e-5)
    trainer.fit(batch, 6, progress=False)
    assert_close(trainer.parameters(), {k: w.data - w.grad for k, w in network.named_parameters()})
