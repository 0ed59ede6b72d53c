"""The loops: fit and evaluate."""

import re

import numpy as np
import pytest
from models import (
    assert_close,
    assert_same_bits,
    cross_entropy,
    examples,
    make_trainer,
    mlp,
    normal,
    onnx_runtime,
    parse,
)

import benday
from benday.optim import SGD, AdamW, linear


def test_fit_learns_and_reports_each_epoch(capsys):
    trainer, held_out = make_trainer(), examples(200, seed=1)
    history = trainer.fit(examples(500), batch_size=32, epochs=5, validation=held_out)
    assert [record["epoch"] for record in history] == [1, 2, 3, 4, 5]
    assert trainer.steps == 5 * 16
    assert history[-1]["loss"] < history[0]["loss"] / 2
    assert history[-1]["validation_accuracy"] > 0.9
    assert history[-1]["validation_loss"] == trainer.evaluate(held_out, 32)["loss"]
    shown = capsys.readouterr()
    assert not shown.out
    assert all(word in shown.err for word in ["epoch 5/5", "16/16", "step", "loss"])


def test_many_short_epochs_are_shown_in_few_lines(capsys, monkeypatch):
    monkeypatch.setattr("benday._loop._QUIET_SECONDS", 1e9)
    assert len(make_trainer().fit(examples(), epochs=105)) == 105
    shown = capsys.readouterr().err
    assert re.findall(r"epoch (\d+)/105: loss", shown) == [*map(str, [1, *range(10, 101, 10), 105])]
    assert shown.count("\n") == 24


def test_each_slow_epoch_is_shown(capsys, monkeypatch):
    monkeypatch.setattr("benday._loop._QUIET_SECONDS", 0)
    make_trainer().fit(examples(), epochs=30)
    assert capsys.readouterr().err.count("/30: loss") == 30


def test_progress_can_be_switched_off(capsys):
    make_trainer().fit(examples(), validation=examples(), progress=False)
    assert capsys.readouterr() == ("", "")


def visits(seed, epochs):
    """With a loss of the sum of x @ weight, row i lowers weight i by the rate of its step."""
    model = parse(
        "(float[n, 10] x) => (float y) {p = MatMul(x, weight) y = ReduceSum<keepdims = 0>(p)}",
        {"weight": np.zeros((10, 1), np.float32)},
    )
    trainer = make_trainer(model, loss="y", optimizer=SGD(1), train=["weight"], seed=seed)
    steps = []
    for _ in range(epochs):
        trainer.lr = linear(trainer.steps + 4, trainer.steps + 4)  # 4, 3 and 2.
        before = trainer.parameters()["weight"]
        trainer.fit({"x": np.eye(10)}, batch_size=4)
        steps.append(np.rint(4 - (before - trainer.parameters()["weight"])).ravel().tolist())
    return steps


def test_each_epoch_has_every_row_once_in_a_new_order():
    first, second = visits(seed=0, epochs=2)
    assert sorted(first) == sorted(second) == [0, 0, 0, 0, 1, 1, 1, 1, 2, 2]
    assert sorted(first) != first != second
    assert visits(seed=0, epochs=1) == [first] != visits(seed=1, epochs=1)


def test_fit_takes_batches_in_their_order():
    batches = [examples(rows, seed=rows) for rows in [8, 3, 5]]
    fitted, stepped = make_trainer(), make_trainer()
    history = fitted.fit(batches, epochs=2)
    for record in history:
        losses = [stepped.step(batch) for batch in batches]
        assert record["loss"] == pytest.approx(np.average(losses, weights=[8, 3, 5]))
    assert_same_bits(fitted.parameters(), stepped.parameters())


def test_fit_trains_a_file_with_a_fixed_batch_size():
    fixed, free = (make_trainer(mlp(batch=size), optimizer=SGD(0.5)) for size in [4, "n"])
    records = [trainer.fit(examples(23), batch_size=10)[0] for trainer in [fixed, free]]
    assert records[0] == pytest.approx(records[1])
    assert_close(fixed.parameters(), free.parameters())


@pytest.mark.parametrize("batch_size", [1, 7, 100])
def test_evaluate_is_over_the_counted_labels_whatever_the_batch_size(batch_size):
    data = examples(30)
    data["labels"][:9] = -100
    scores, labels = onnx_runtime(mlp(), data)["y"][9:], data["labels"][9:]
    expected = {
        "loss": cross_entropy(scores, labels),
        "accuracy": np.mean(scores.argmax(1) == labels),
    }
    assert make_trainer(mlp(dropout=True)).evaluate(data, batch_size) == pytest.approx(expected)


def test_regression_has_no_accuracy():
    data = {"x": normal(9, 4), "labels": normal(9, 3)}
    expected = np.mean((onnx_runtime(mlp(), data)["y"] - data["labels"]) ** 2)
    assert make_trainer(loss="mse").evaluate(data, 4) == pytest.approx({"loss": expected})


class Interrupted:
    """Five batches an epoch, with Ctrl-C in place of the one numbered `at`."""

    def __init__(self, at):
        self.left = at

    def __iter__(self):
        for seed in range(5):
            self.left -= 1
            if self.left == 0:
                raise KeyboardInterrupt
            yield examples(seed=seed)


@pytest.mark.parametrize("at", [1, 6, 8])
def test_interrupted_run_resumes_to_the_same_bits(at, tmp_path):
    unbroken, broken, resumed = (
        make_trainer(mlp(dropout=True), optimizer=AdamW(linear(0.05, 15))) for _ in range(3)
    )
    expected = unbroken.fit(Interrupted(at=-1), epochs=3)
    with pytest.raises(KeyboardInterrupt):
        broken.fit(Interrupted(at), epochs=3, checkpoint=tmp_path / "run")
    history = resumed.fit(Interrupted(at=-1), epochs=3, resume=tmp_path / "run")
    assert history == expected[(at - 1) // 5 :]
    assert_same_bits(resumed.parameters(), unbroken.parameters())


def test_resuming_keeps_the_shuffle_and_needs_the_same_batches(tmp_path):
    unbroken, resumed, data = make_trainer(), make_trainer(), examples(40)
    unbroken.fit(data, 8, epochs=3)
    make_trainer().fit(data, 8, epochs=1, checkpoint=tmp_path / "run")
    with pytest.raises(benday.Error, match="same data and batch size"):
        resumed.fit(data, 4, epochs=3, resume=tmp_path / "run")
    resumed.fit(data, 8, epochs=3, resume=tmp_path / "run")
    assert_same_bits(resumed.parameters(), unbroken.parameters())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": examples() | {"labels": np.zeros(3, int)}}, "3 rows"),
        ({"data": examples(0)}, "no rows"),
        ({"data": []}, "no labels"),
        ({"data": np.zeros(3)}, "dict of arrays"),
        ({"data": iter([examples()]), "epochs": 2}, "iterator"),
        ({"data": [examples()], "batch_size": 4}, "already comes in batches"),
        ({"epochs": 0}, "epochs"),
        ({"batch_size": 0}, "batch_size"),
        ({"validation": {"x": normal(4, 4)}}, "validation data.*'labels'"),
        ({"checkpoint": "absent/run"}, "cannot write 'absent/run'"),
    ],
)
def test_faults_show_before_the_first_step(arguments, message):
    trainer = make_trainer()
    with pytest.raises(benday.Error, match=message):
        trainer.fit(**{"data": examples()} | arguments)
    assert trainer.steps == 0


def test_checkpoint_that_is_a_folder_shows_before_the_first_step(tmp_path):
    trainer = make_trainer()
    with pytest.raises(benday.Error, match="cannot write"):
        trainer.fit(examples(), checkpoint=tmp_path)
    assert trainer.steps == 0


def test_a_loss_that_is_not_finite_stops_the_run_at_its_step():
    trainer, expected = make_trainer(), make_trainer()
    with pytest.raises(benday.Error, match=r"step 2.*finite"):
        trainer.fit([examples(), examples() | {"x": np.full((16, 4), np.nan)}])
    expected.step(examples())
    assert_same_bits(trainer.parameters(), expected.parameters())


def test_an_epoch_after_the_end_of_the_schedule_is_refused():
    trainer = make_trainer(optimizer=SGD(linear(0.1, 3)))
    with pytest.raises(benday.Error, match=r"epoch 3 would train nothing.*step 3"):
        trainer.fit(examples(), 8, epochs=3)
    assert trainer.steps == 0
    trainer.fit(examples(), 8, epochs=2)  # Only the last step has no rate.
    for data in [examples(), Interrupted(at=-1)]:
        with pytest.raises(benday.Error, match="epoch 1 would train nothing"):
            trainer.fit(data)
    trainer.lr = 0.1
    assert len(trainer.fit(examples())) == 1


class Loader:
    """Has no fingerprint, and with `random` never gives the same order twice."""

    def __init__(self, data, random=None):
        self.data, self.random = data, random

    def __iter__(self):
        order = self.random.permutation(16) if self.random else np.arange(16)
        for rows in order.reshape(2, 8):
            yield {name: array[rows] for name, array in self.data.items()}


@pytest.mark.parametrize(
    "form",
    [
        dict,
        Loader,
        lambda data: list(Loader(data)),
        lambda data: Loader(data, np.random.default_rng()),
    ],
    ids=["arrays", "loader", "list", "shuffling"],
)
def test_resuming_on_other_data_is_refused(form, tmp_path):
    data, trainer = examples(), make_trainer()
    make_trainer().fit(form(data), checkpoint=tmp_path / "run")
    with pytest.raises(benday.Error, match=r"run'.*other data"):
        trainer.fit(
            form(data | {"labels": data["labels"][::-1]}), epochs=2, resume=tmp_path / "run"
        )
    assert trainer.steps == 0
    assert len(trainer.fit(form(examples()), epochs=2, resume=tmp_path / "run")) == 1


@pytest.mark.parametrize("form", [lambda batches: batches, iter])
def test_the_batches_that_are_skipped_must_be_those_that_were_trained_on(form, tmp_path):
    class Other:
        def __iter__(self):
            return (examples(seed=seed) for seed in range(1, 6))

    with pytest.raises(KeyboardInterrupt):
        make_trainer().fit(form(Interrupted(at=3)), checkpoint=tmp_path / "run")
    with pytest.raises(benday.Error, match="other data"):
        make_trainer().fit(form(Other()), resume=tmp_path / "run")
    assert make_trainer().fit(form(Interrupted(at=-1)), resume=tmp_path / "run")


@pytest.mark.parametrize(
    ("options", "batch_size", "named"),
    [
        ({"seed": 1}, 8, "the seed: it had 0, and this one has 1"),
        ({"clip_norm": 2}, 8, "clip_norm: it had none"),
        ({"optimizer": AdamW(0.5)}, 8, "the learning rate: it had 0.02"),
        ({"optimizer": AdamW(0.02, weight_decay=0)}, 8, "weight_decay: it had 0.01"),
        ({"loss": benday.loss.cross_entropy(axis=1)}, 8, "the loss"),
        ({}, 9, "the batch size: it had 8"),
    ],
)
def test_resuming_with_other_settings_is_refused_by_name(options, batch_size, named, tmp_path):
    make_trainer().fit(examples(), 8, checkpoint=tmp_path / "run")
    with pytest.raises(benday.Error, match=named):
        make_trainer(**options).fit(examples(), batch_size, epochs=2, resume=tmp_path / "run")


def test_a_resumed_run_follows_a_longer_schedule_or_a_rate_that_is_set(tmp_path):
    make_trainer(optimizer=SGD(linear(0.1, 2))).fit(examples(), 8, checkpoint=tmp_path / "run")
    longer, slower = (make_trainer(optimizer=SGD(linear(0.1, 8))) for _ in range(2))
    slower.lr = 0.001
    for trainer in (longer, slower):
        trainer.fit(examples(), 8, epochs=2, resume=tmp_path / "run")
    assert (longer.lr, slower.lr) == pytest.approx((0.05, 0.001))


def test_a_checkpoint_that_is_in_use_is_refused(tmp_path):
    def batches():
        with pytest.raises(benday.Error, match="in use by another run"):
            make_trainer().fit(examples(), checkpoint=tmp_path / "link")
        yield examples()

    (tmp_path / "link").symlink_to("run")
    make_trainer().fit(batches(), checkpoint=tmp_path / "run")
    make_trainer().fit(examples(), checkpoint=tmp_path / "run")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link", "run"]
