"""Real processes are stopped at random times, and must end with the bits of an unbroken run."""

import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import safetensors
from support import PATIENCE, classifier, examples, make_trainer

import benday

EPOCHS, ROWS, BATCH_SIZE = 3, 4001, 2
FIT = f"""
import os, sys
import numpy as np
import benday

optimizer = benday.optim.AdamW(benday.optim.cosine(0.01, 7000, warmup=100))
trainer = benday.Trainer("model.onnx", loss="cross_entropy", optimizer=optimizer, threads=1)
trainer.fit(
    dict(np.load("data.npz")),
    {BATCH_SIZE},
    {EPOCHS},
    checkpoint="run",
    checkpoint_seconds=0.005,
    resume="run" if "--resume" in sys.argv else None,
    progress=False,
)
trainer.export("out.onnx")
"""
TRAIN = f"""train model.onnx data.npz --out out.onnx --epochs {EPOCHS} --batch-size {BATCH_SIZE}
    --threads 1 --checkpoint run --checkpoint-seconds 0.005"""
COMMANDS = {
    "fit": [sys.executable, "-c", FIT],
    "train": [sys.executable, "-m", "benday", *TRAIN.split()],
}


@pytest.fixture
def folder(tmp_path):
    # Wide enough for an epoch to span several checkpoints on the fastest machine.
    (tmp_path / "model.onnx").write_bytes(classifier(1024))
    np.savez(tmp_path / "data.npz", **examples(ROWS))
    return tmp_path


def steps_in(path):
    if not path.exists():
        return 0
    with safetensors.safe_open(path, "numpy") as file:
        return int(file.get_tensor("benday/step"))


def start(command, folder):
    def allow_ctrl_c():  # A shell has its background jobs ignore it.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    resume = ["--resume"] if (folder / "run").exists() else []
    return subprocess.Popen(
        command + resume, cwd=folder, stderr=subprocess.PIPE, text=True, preexec_fn=allow_ctrl_c
    )


def finish(command, folder):
    process = start(command, folder)
    _, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0, errors
    return [(folder / name).read_bytes() for name in ["out.onnx", "run"]]


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_a_run_that_is_stopped_again_and_again_ends_as_an_unbroken_one(command, folder):
    expected = finish(command, folder)
    checkpoint, choices, stops = folder / "run", random.Random(0), []
    total = steps_in(checkpoint)
    checkpoint.unlink()
    (folder / "out.onnx").unlink()

    for number in [signal.SIGKILL, signal.SIGTERM, signal.SIGINT] * 2:
        due = steps_in(checkpoint) + choices.randrange(1, total // 6)
        with start(command, folder) as process:
            while steps_in(checkpoint) < due and process.poll() is None:
                time.sleep(0.002)
            time.sleep(choices.uniform(0, 0.01))
            process.send_signal(number)
            process.communicate(timeout=PATIENCE)
        stops.append(steps_in(checkpoint))
    assert any(stop % (total // EPOCHS) for stop in stops)  # In the middle of an epoch.
    assert finish(command, folder) == expected
    assert {file.name for file in folder.iterdir()} == {"model.onnx", "data.npz", "run", "out.onnx"}


class Signalled:
    """Five batches, with a signal in place of the fourth."""

    def __init__(self, number):
        self.number = number

    def __iter__(self):
        for seed in range(5):
            if seed == 3:
                signal.raise_signal(self.number)
            yield examples(seed=seed)


def test_sigterm_saves_the_step_that_was_reached_and_exits(tmp_path):
    with pytest.raises(SystemExit) as exit:
        make_trainer().fit(Signalled(signal.SIGTERM), checkpoint=tmp_path / "run")
    assert exit.value.code == 128 + signal.SIGTERM
    assert steps_in(tmp_path / "run") == 3
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_program_keeps_its_own_handler(tmp_path):
    received = []
    before = signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    try:
        make_trainer().fit(Signalled(signal.SIGTERM), checkpoint=tmp_path / "run")
    finally:
        signal.signal(signal.SIGTERM, before)
    assert (received, steps_in(tmp_path / "run")) == ([signal.SIGTERM], 5)


def test_the_period_decides_when_to_save(tmp_path):
    def saved_before_each_batch(path, **period):
        def batches():
            for _ in range(3):
                seen.append(steps_in(path))
                yield examples()

        seen = []
        make_trainer().fit(batches(), checkpoint=path, **period)
        return seen

    assert saved_before_each_batch(tmp_path / "often", checkpoint_seconds=0) == [0, 1, 2]
    assert saved_before_each_batch(tmp_path / "seldom") == [0, 0, 0]


@pytest.mark.parametrize(
    ("name", "seconds", "message"),
    [(None, 1, "needs a checkpoint"), ("run", -1, "at least 0"), ("run", np.nan, "at least 0")],
)
def test_a_wrong_period_is_refused(tmp_path, name, seconds, message):
    with pytest.raises(benday.Error, match=message):
        make_trainer().fit(
            examples(), checkpoint=name and tmp_path / name, checkpoint_seconds=seconds
        )
