"""What goes wrong on one rank is an error on all, and never a hang."""

import os
import re
import signal
import sys

import numpy as np
import pytest
import subjects
from subjects import assert_close, assert_same_bits, examples, make_trainer

import benday
import jobs

# What rank 1 has of its own, and what the error has to name.
DISAGREEMENTS = {
    "seed": ({"seed": 1}, "the seed: it has 1, and rank 0 has 0"),
    "rate": ({"optimizer": benday.optim.AdamW(0.03)}, "the learning rate"),
    "decay": ({"optimizer": benday.optim.AdamW(0.02, weight_decay=0.5)}, "weight_decay: it has"),
    "optimizer": ({"optimizer": benday.optim.SGD(0.02)}, "the optimizer: it has sgd"),
    "loss": ({"loss": "mse"}, "the loss: it has mse"),
    "clipping": ({"clip_norm": 1.0}, "clip_norm: it has 1, and rank 0 has none"),
    "parts": ({"accumulate": 2}, "accumulate"),
    "sharding": ({"shard_optimizer": True}, "shard_optimizer"),
    "frozen": ({"freeze": ["w2"]}, "'w2': it has a frozen"),
    "shape": ({"model": subjects.mlp(hidden=9)}, "the model's 'w1'"),
    "graph": ({"model": subjects.mlp(between="Relu(h)")}, "the model's graph"),
    "weights": ({"model": subjects.mlp(seed=1)}, "the values of 'w1'"),
    "no_file": ({"model": "absent.onnx"}, "absent.onnx"),
    "bad_argument": ({"accumulate": "two"}, "accumulate"),
    "bad_device": ({"device": "ipu_sim"}, "the device: it has ipu_sim"),
}

GOOD = examples(4)
BAD_BATCHES = {
    "label": (GOOD | {"labels": np.array([0, 1, 7, 2])}, "rank 1: .*label 7"),
    "nan": (GOOD | {"x": np.full((4, 4), np.nan, np.float32)}, "rank 1: .*not finite.*'x'"),
    "shape": (GOOD | {"x": np.zeros((4, 5), np.float32)}, "rank 1: .*'x'"),
    "missing": ({"x": GOOD["x"]}, "rank 1: .*labels"),
    "no_dict": (None, "rank 1: "),
}
SETTINGS = {
    "plain": {},
    "all": {"shard_optimizer": True, "clip_norm": 0.1, "accumulate": 2},
}


def outcome(work, *arguments, **options):
    try:
        work(*arguments, **options)
    except (Exception, KeyboardInterrupt) as error:
        return f"{type(error).__name__}: {error}"
    return "no error"


def loader(error, after):
    for step in range(6):
        if step == after and jobs.rank() == 1:
            if error is None:
                return
            raise error
        yield examples(6, step)


def misbehave(folder):
    odd = jobs.rank() == 1
    result = {}
    for name, (options, _) in DISAGREEMENTS.items():
        result[name] = outcome(make_trainer, distributed=True, **(options if odd else {}))

    for setting, options in SETTINGS.items():
        trainer = make_trainer(distributed=True, **options)
        for name, (batch, _) in BAD_BATCHES.items():
            result[setting, name] = outcome(trainer.step, batch if odd else GOOD)
            trainer.step(GOOD)
        result[setting] = trainer.parameters()

    for name, error in [("raises", ValueError("torn")), ("stops", KeyboardInterrupt())]:
        trainer = make_trainer(distributed=True, shard_optimizer=True)
        ended = outcome(trainer.fit, loader(error, 3), checkpoint=folder / name, progress=False)
        result[name] = ended, trainer.steps

    def fit(data=GOOD, **options):
        return outcome(trainer.fit, data, progress=False, **options)

    result["short"] = fit(loader(None, 3))
    result["data"] = fit(examples(4, seed=jobs.rank()))
    result["epochs"] = fit(epochs=1 + odd)
    result["validation"] = fit(validation=BAD_BATCHES["label"][0])
    result["unwritable"] = fit(checkpoint=folder / "absent" / "state")
    result["unreadable"] = outcome(trainer.restore, folder / "absent")
    result["empty"] = outcome(trainer.step, examples(0))
    result["call"] = outcome(trainer.gradients if odd else trainer.step, GOOD)
    result["afterwards"] = fit()
    trainer.lr = 0.5 if odd else 0.1
    result["set_rate"] = outcome(trainer.step, GOOD)
    return result


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    return jobs.results(3, misbehave, folder), folder


@pytest.mark.parametrize("name", DISAGREEMENTS)
def test_ranks_that_disagree_do_not_start(job, name):
    for result in job[0]:
        assert result[name].startswith("Error: ")
        assert DISAGREEMENTS[name][1] in result[name]
    assert "rank 1" in job[0][0][name]


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_bad_batch_on_one_rank_is_refused_by_all(job, setting):
    alone = make_trainer(**SETTINGS[setting] | {"shard_optimizer": False})
    for name, (_, cause) in BAD_BATCHES.items():
        alone.step(GOOD)
        assert job[0][1][setting, name].startswith("Error: ")
        for rank in (0, 2):
            assert re.search(cause, job[0][rank][setting, name]), name
    assert_close(job[0][0][setting], alone.parameters())
    for result in job[0][1:]:
        assert_same_bits(result[setting], job[0][0][setting])


def test_an_exception_in_a_loader_stops_all_at_one_step(job):
    results, folder = job
    assert results[1]["raises"] == ("ValueError: torn", 3)
    assert results[0]["raises"] == results[2]["raises"] == ("Error: rank 1: ValueError: torn", 3)
    for result in results:
        assert result["stops"] == ("KeyboardInterrupt: ", 3)
    trainer = make_trainer()
    trainer.restore(folder / "stops")
    assert trainer.steps == 3


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("short", "rank 1 is at the end of the data"),
        ("data", "rank 0 is at a batch of 4 rows with the digest"),
        ("epochs", "rank 1 is at a run with epochs=2"),
        ("validation", "label 7"),
        ("unwritable", "absent/state"),
        ("unreadable", "absent"),
        ("empty", "every rank's batch is empty"),
        ("call", "rank 1 is at the gradients"),
        ("afterwards", "no error"),
        ("set_rate", "a learning rate of 0.5"),
    ],
)
def test_all_ranks_learn_the_cause(job, name, cause):
    for result in job[0]:
        assert cause in result[name]


def train_until(folder, end):
    trainer = make_trainer(distributed=True, shard_optimizer=True)
    while True:
        trainer.step(GOOD)
        if trainer.steps == 3:
            trainer.save(folder / "state")
        if trainer.steps == 5 and trainer.rank == 1:
            end()


def killed(folder):
    train_until(folder, lambda: os.kill(os.getpid(), signal.SIGKILL))


def raising(folder):
    train_until(folder, lambda: 1 / 0)


def leaving(folder):
    train_until(folder, sys.exit)


def vanishing(folder):
    train_until(folder, lambda: os._exit(0))


@pytest.mark.parametrize("death", [killed, raising, leaving, vanishing])
def test_a_rank_that_dies_ends_the_job(death, tmp_path):
    ended = jobs.attempt(2, death, tmp_path)
    assert ended.returncode != 0
    if death in (raising, leaving):
        assert "rank 1 has exited" in ended.stderr
    trainer = make_trainer()
    trainer.restore(tmp_path / "state")
    assert trainer.steps == 3


def test_sharding_needs_ranks_or_replicas():
    with pytest.raises(benday.Error, match="shard_optimizer needs"):
        make_trainer(shard_optimizer=True)
    whole, pieces = (make_trainer(replicas=2, shard_optimizer=on) for on in (False, True))
    assert pieces.plan(GOOD).optimizer_bytes < whole.plan(GOOD).optimizer_bytes
    assert pieces.step(GOOD) == whole.step(GOOD)
    assert_close(pieces.parameters(), whole.parameters())
