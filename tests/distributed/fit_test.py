"""fit, evaluate, checkpoints and the command, on several ranks."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest
import subjects
from subjects import assert_close, assert_same_bits, examples, make_trainer

import benday
import jobs

DATA, HELD_OUT = examples(49), examples(18, seed=1)  # The last batches have 1 row and 2 rows.


def fit(epochs=3, model=None, trainer_options=None, **options):
    schedule = benday.optim.linear(0.02, 20, warmup=3)
    optimizer = benday.optim.AdamW(schedule, overrides={"b1": {"lr": 0.01}})
    trainer = make_trainer(model, optimizer=optimizer, clip_norm=0.5, **(trainer_options or {}))
    history = trainer.fit(DATA, 16, epochs, HELD_OUT, progress=False, **options)
    return history, trainer.evaluate(DATA, 10, progress=False), trainer.parameters()


def fit_batches(**options):
    trainer = make_trainer(subjects.tagger(), **options)
    batches = [subjects.sentences(rows, seed) for seed, rows in enumerate([8, 3, 5])]
    history = trainer.fit(batches, epochs=2, progress=False)
    return history, trainer.evaluate(batches, progress=False), trainer.parameters()


def fit_all(folder):
    plain, sharded = {"distributed": True}, {"distributed": True, "shard_optimizer": True}
    fit(2, trainer_options=sharded, checkpoint=folder / f"written{jobs.rank()}")
    # Only rank 0 has the file, as on machines that share no disk.
    earlier = folder / ("earlier" if jobs.rank() == 0 else "missing")
    return {
        "plain": fit(trainer_options=plain),
        "sharded": fit(trainer_options=sharded),
        "fixed": fit(model=subjects.mlp(batch=3), trainer_options=plain),
        "batches": fit_batches(**plain),
        "continued": fit(trainer_options=sharded, resume=folder / "written0"),
        "resumed": fit(trainer_options=plain, resume=earlier),
        "resumed_sharded": fit(trainer_options=sharded, resume=earlier),
    }


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    fit(2, checkpoint=folder / "earlier")
    return jobs.results(2, fit_all, folder), folder


@pytest.fixture(scope="module")
def four(tmp_path_factory, two):
    folder = tmp_path_factory.mktemp("four")
    (folder / "earlier").write_bytes((two[1] / "written0").read_bytes())
    return jobs.results(4, fit_all, folder), folder


@pytest.fixture(params=["two", "four"])
def job(request):
    return request.getfixturevalue(request.param)


def assert_same_run(actual, expected):
    assert actual[0]
    for ours, theirs in zip(reversed(actual[0]), reversed(expected[0]), strict=False):
        assert ours == pytest.approx(theirs, rel=1e-4)
    assert actual[1] == pytest.approx(expected[1], rel=1e-4)
    assert_close(actual[2], expected[2])


@pytest.mark.parametrize("name", ["plain", "sharded", "fixed", "resumed", "resumed_sharded"])
def test_fit_matches_one_process(job, name):
    for result in job[0]:
        assert len(result[name][0]) == (1 if "resumed" in name else 3)
        assert_same_run(result[name], fit())


def test_fit_divides_ready_made_batches(job):
    for result in job[0]:
        assert_same_run(result["batches"], fit_batches())


def test_the_same_ranks_resume_bit_for_bit(job):
    for result in job[0]:
        assert_same_bits(result["continued"][2], result["sharded"][2])


def test_one_process_resumes_a_sharded_run(job):
    assert [path.name for path in job[1].glob("written*")] == ["written0"]
    assert_same_run(fit(resume=job[1] / "written0"), fit())


@pytest.fixture
def command(tmp_path):
    onnx.save(subjects.mlp(), tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", **DATA)
    files = tmp_path / "model.onnx", tmp_path / "data.npz"
    return ["benday", "train", *files, "--loss=cross_entropy", "--batch-size=16"]


def weights_in(path):
    return {t.name: onnx.numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer}


@pytest.mark.parametrize(("ranks", "flags"), [(4, []), (2, ["--shard-optimizer"])])
def test_the_command_needs_no_flag_and_prints_once(command, tmp_path, ranks, flags):
    command += ["--epochs=3", "--json", "--out"]
    ended = jobs.finish(jobs.start(ranks, *command, tmp_path / "job.onnx", *flags))
    assert ended.returncode == 0, ended.stderr
    alone = subprocess.run([*command, tmp_path / "one.onnx"], capture_output=True, check=True)
    assert json.loads(ended.stdout)["loss"] == pytest.approx(json.loads(alone.stdout)["loss"], 1e-4)
    assert ended.stderr.count(f"on {ranks} ranks") == ended.stderr.count("epoch 3/3: loss") == 1
    assert_close(weights_in(tmp_path / "job.onnx"), weights_in(tmp_path / "one.onnx"))


def test_the_command_names_a_flag_that_differs(command, tmp_path):
    command += ["--out", tmp_path / "out.onnx"]
    ended = jobs.finish(jobs.start(1, *command, ":", "-n", 1, *command, "--batch-size=8"))
    assert ended.returncode != 0
    (line,) = [line for line in ended.stderr.splitlines() if line.startswith("benday:")]
    assert "--batch-size 16" in line
    assert "--batch-size 8" in line


def test_the_command_reports_the_error_of_another_rank(command, tmp_path):
    command += ["--out", tmp_path / "out.onnx"]
    other = [tmp_path / "absent.npz" if part == tmp_path / "data.npz" else part for part in command]
    ended = jobs.finish(jobs.start(1, *command, ":", "-n", 1, *other))
    assert ended.returncode != 0
    (line,) = [line for line in ended.stderr.splitlines() if line.startswith("benday:")]
    assert "rank 1" in line
    assert "absent.npz" in line


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGUSR1, signal.SIGKILL])
def test_a_signal_ends_the_job_and_the_run_resumes(command, tmp_path, sent):
    state = tmp_path / "state"
    command += ["--out", tmp_path / "out.onnx", "--checkpoint", state]
    note_id = f'echo $$ > "{tmp_path}/pid$OMPI_COMM_WORLD_RANK"; exec "$@"'
    endless = "--epochs=1000000", "--shard-optimizer"
    job = jobs.start(2, "sh", "-c", note_id, "sh", *command, *endless)
    while not state.exists():
        assert job.poll() is None, job.stderr.read()
        time.sleep(0.02)
    one_rank = int((tmp_path / "pid1").read_text())
    os.kill(job.pid if sent == signal.SIGUSR1 else one_rank, sent)
    ended = jobs.finish(job)
    assert ended.returncode != 0
    assert ended.stderr.count("the same command continues") == (sent != signal.SIGKILL)

    trainer = make_trainer()
    trainer.restore(state)
    epochs = trainer.steps // 4 + 2
    resumed = jobs.finish(jobs.start(3, *command, "--resume", f"--epochs={epochs}", "--json"))
    assert resumed.returncode == 0, resumed.stderr
    assert json.loads(resumed.stdout)["steps"] == 4 * epochs


def test_without_mpirun_a_job_has_one_rank_and_nothing_else_loads_mpi(tmp_path):
    onnx.save(subjects.mlp(), tmp_path / "model.onnx")
    program = """
import benday, pathlib
def make(**options):
    return benday.Trainer("model.onnx", loss="mse", optimizer=benday.optim.SGD(1), **options)
make()
assert "libmpi" not in pathlib.Path("/proc/self/maps").read_text()
try:
    print(make(distributed=True, shard_optimizer=True).ranks)
except benday.Error as error:
    print(error)
"""

    def output(**environment):
        return subprocess.check_output(
            [sys.executable, "-c", program], cwd=tmp_path, env=os.environ | environment, text=True
        )

    assert output() == "1\n"
    (tmp_path / "libmpi.so.40").write_text("This hides any that the system has.")
    assert "needs Open MPI" in output(PATH="", LD_LIBRARY_PATH=str(tmp_path))
