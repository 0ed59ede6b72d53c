"""Ranks with batches of their own reach the weights of one process on the whole batch."""

import os
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
import subjects
from subjects import assert_close, assert_same_bits, examples, make_trainer, normal, sentences

import benday
import jobs
from benday.optim import SGD

ROWS = [16, 1, 7, 3, 16]


def targets(rows, seed):
    return {"x": normal(rows, 4, seed=seed), "target": normal(rows, 1, seed=seed)}


def real_labels(rows, seed):
    return {"x": normal(rows, 4, seed=seed), "labels": normal(rows, 3, seed=seed)}


def sens(rows, seed):
    return {"x": normal(rows, 4, seed=seed), "sens/y": normal(rows, 3, seed=seed)}


def of_labels(builder, outputs):
    return builder.loss("cross_entropy", outputs[0])


def root(builder, outputs):
    return builder.op("Sqrt", builder.loss("mse", outputs[0]))


MOMENTUM = {"optimizer": SGD(0.1, momentum=0.9)}
CASES = {
    "adamw": (subjects.mlp, examples, {}),
    "sgd": (subjects.mlp, examples, {"optimizer": SGD(0.1)}),
    "lamb": (subjects.mlp, examples, {"optimizer": benday.optim.get("lamb", lr=0.02)}),
    "clipped": (subjects.mlp, examples, MOMENTUM | {"clip_norm": 0.1}),
    "each_clipped": (subjects.mlp, examples, MOMENTUM | {"clip_tensor_norm": 0.05}),
    "accumulated": (subjects.mlp, examples, MOMENTUM | {"accumulate": 3}),
    "replicas": (subjects.mlp, examples, MOMENTUM | {"replicas": 2}),
    "frozen": (subjects.mlp, examples, {"freeze": ["w1"]}),
    "mse": (subjects.mlp, real_labels, MOMENTUM | {"loss": "mse"}),
    "sens": (subjects.mlp, sens, MOMENTUM | {"loss": benday.loss.sens(), "accumulate": 2}),
    "own_loss": (subjects.with_own_loss, targets, MOMENTUM | {"loss": "loss"}),
    "own_loss_parts": (subjects.with_own_loss, targets, {"loss": "loss", "accumulate": 2}),
    "counted_loss": (subjects.tagger, sentences, MOMENTUM | {"loss": of_labels, "accumulate": 2}),
    "root_loss": (subjects.mlp, real_labels, MOMENTUM | {"loss": root}),
    "table": (subjects.tagger, sentences, {"clip_norm": 0.2}),
    "table_parts": (subjects.tagger, sentences, MOMENTUM | {"accumulate": 2}),
    "buckets": (lambda: subjects.deep(2), examples, {"optimizer": SGD(0.002, momentum=0.9)}),
    "budget": (
        lambda: subjects.deep(8, 256),
        examples,
        {"optimizer": SGD(0.002, momentum=0.9), "memory_budget": 4_500_000},
    ),
}


def train(name, **more):
    model, data, options = CASES[name]
    trainer = make_trainer(model(), **options, **more)
    batches = [data(rows, seed) for seed, rows in enumerate(ROWS)]
    own = [subjects.rows_of(batch, trainer.rank, trainer.ranks) for batch in batches]
    gradients = trainer.gradients(own[2])
    return [trainer.step(batch) for batch in own], gradients, trainer.parameters()


def train_with_dropout(**options):
    trainer = make_trainer(subjects.with_dropout(), **options)
    for seed in range(3):  # Every rank has the same rows.
        trainer.step(
            {
                name: np.concatenate([array] * options.get("replicas", 1))
                for name, array in examples(4, seed).items()
            }
        )
    return trainer.parameters()


def running_statistics(folder, **options):
    trainer = make_trainer(subjects.with_batch_norm(), optimizer=SGD(0), **options)
    for seed, rows in enumerate(ROWS):
        trainer.step(subjects.rows_of(examples(rows, seed), trainer.rank, trainer.ranks))
    trainer.export(folder / f"norm{trainer.rank}.onnx")
    return trainer.predict(examples(5))


def train_all(folder):
    result = {
        (name, sharded): train(name, distributed=True, shard_optimizer=sharded)
        for name in CASES
        for sharded in (False, True)
    }
    result["dropout"] = train_with_dropout(distributed=True)
    result["norm"] = running_statistics(folder, distributed=True)
    return result


@pytest.fixture(scope="module", params=[2, 4])
def job(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    return jobs.results(request.param, train_all, folder), folder


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_ranks_match_one_process(job, name, sharded):
    first, *others = (result[name, sharded] for result in job[0])
    losses, gradients, weights = train(name)
    np.testing.assert_allclose(first[0], losses, 2e-5, 2e-5)
    assert_close(first[1], gradients)
    assert_close(first[2], weights)
    for other in others:
        assert other[0] == first[0]
        assert_same_bits(other[2], first[2])


def test_one_process_matches_numpy():
    weights = {name: w.astype(np.float64) for name, w in subjects.tagger_weights().items()}
    speeds = dict.fromkeys(weights, 0)
    losses = []
    for seed, rows in enumerate(ROWS):
        batch = sentences(rows, seed)
        counted = batch["labels"] != -100
        ids, wanted = batch["ids"][counted], np.eye(5)[batch["labels"][counted]]
        h = np.tanh(weights["table"][ids])
        odds = np.exp(h @ weights["w"] + weights["b"])
        chances = odds / odds.sum(1, keepdims=True)
        losses.append(-(np.log(chances) * wanted).sum() / len(ids))
        dy = (chances - wanted) / len(ids)
        gradients = {"table": np.zeros_like(weights["table"]), "w": h.T @ dy, "b": dy.sum(0)}
        np.add.at(gradients["table"], ids, dy @ weights["w"].T * (1 - h * h))
        for name, gradient in gradients.items():
            speeds[name] = 0.9 * speeds[name] + gradient
            weights[name] -= 0.1 * speeds[name]
    actual = train("table_parts")
    np.testing.assert_allclose(actual[0], losses, 1e-5)
    assert_close(actual[2], weights)


def test_each_rank_draws_the_dropout_of_its_replica(job):
    results = job[0]
    assert_close(results[0]["dropout"], train_with_dropout(replicas=len(results)))
    assert np.abs(results[0]["dropout"]["w2"] - train_with_dropout()["w2"]).max() > 1e-3


def test_running_statistics_are_shared(job, tmp_path):
    results, folder = job
    for other in results[1:]:
        assert_same_bits(other["norm"], results[0]["norm"])
    assert [path.name for path in folder.glob("*.onnx")] == ["norm0.onnx"]
    weights, expected = subjects.mlp_weights(), 0
    for seed, rows in enumerate(ROWS):
        h = np.tanh(examples(rows, seed)["x"] @ weights["w1"] + weights["b1"])
        # A rank with a single row has no variance, and leaves its statistics.
        shares = [subjects.rows_of({"h": h}, r, len(results))["h"] for r in range(len(results))]
        expected += sum(0.1 * (s - expected).sum(0) for s in shares if len(s) > 1) / rows
    (mean,) = (t for t in onnx.load(folder / "norm0.onnx").graph.initializer if t.name == "mean")
    np.testing.assert_allclose(onnx.numpy_helper.to_array(mean), expected, atol=1e-6)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def measure(folder):
    model, batch = subjects.deep(), examples(4)
    result = {}
    for sharded in (False, True):
        trainer = make_trainer(model, distributed=True, shard_optimizer=sharded)
        trainer.step(batch)
        trainer.save(folder / "state")
        trainer.restore(folder / "state")
        trainer.step(batch)
        state, text = trainer.plan(batch).optimizer_bytes, trainer._native.dump_ir(batch, "")
        held = resident_bytes()
        del trainer
        result[sharded] = {"state": state, "freed": held - resident_bytes(), "ir": text}

    threads = set(os.listdir("/proc/self/task"))  # noqa: PTH208
    make_trainer(model, distributed=True, threads=None).step(examples(64))
    result["threads"] = 1 + len(set(os.listdir("/proc/self/task")) - threads)  # noqa: PTH208

    unlike = make_trainer(model, distributed=True, threads=1 + jobs.rank() % 2, clip_norm=1e-3)
    for _ in range(3):
        unlike.step(batch)
    result["unlike"] = unlike.parameters()["last"]
    return result


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("OMP_NUM_THREADS", raising=False)
        return jobs.results(4, measure, tmp_path_factory.mktemp("measured"))


def test_a_rank_holds_only_its_piece_of_the_state(measured):
    for result in measured:
        whole, piece = result[False], result[True]
        assert piece["state"] == pytest.approx(whole["state"] / 4, rel=0.01)
        assert whole["freed"] - piece["freed"] > 0.6 * whole["state"]


@pytest.mark.parametrize("sharded", [False, True])
def test_buckets_start_during_the_backward_pass(measured, sharded):
    program, plan = measured[0][sharded]["ir"].split("\narena:")
    events = ""
    for line in program.splitlines():
        if match := re.search(r"= (start|finish)_exchange", line):
            events += match[1][0]
        elif "matmul" in line and "backward" in line:
            events += "b"
    before_any_wait = events[: events.index("f")]
    assert before_any_wait.count("b") == events.count("b")
    assert before_any_wait.count("sb") >= 3
    assert all(int(size) < 100 for size in re.findall(r"then copy (\d+) bytes", plan))


def test_ranks_divide_the_cores(measured):
    for result in measured:
        assert result["threads"] <= max(len(os.sched_getaffinity(0)) // 4, 1)


def test_ranks_with_unlike_threads_keep_the_same_bits(measured):
    for result in measured[1:]:
        np.testing.assert_array_equal(result["unlike"], measured[0]["unlike"])


@pytest.mark.parametrize("ranks", [2, 3])
def test_the_collectives(ranks, tmp_path):
    program = Path("" if "TEST_SRCDIR" in os.environ else "bazel-bin", "tests/distributed")
    ended = jobs.finish(jobs.start(ranks, program / "collectives", TEST_TMPDIR=str(tmp_path)))
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert ended.stdout.count("[  PASSED  ]") == ranks
