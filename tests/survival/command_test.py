"""`benday train` loses no work and harms no source, with no flag given."""

import os
import resource
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import PATIENCE, classifier, examples

COMMAND = [sys.executable, "-m", "benday"]
TRAIN = ["train", "model.onnx", "data.npz", "--out", "out.onnx", "--threads", "1"]
LONG = [*TRAIN, "--epochs", "12", "--batch-size", "1"]
SHORT = [*TRAIN, "--epochs", "2"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = onnx.load_from_string(classifier())
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    np.savez("data.npz", **examples(3000))
    return tmp_path


def run(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run([*COMMAND, *arguments], text=True, timeout=PATIENCE, **options)


def refusal(*arguments, **options):
    ended = run(*arguments, **options)
    assert ended.returncode == 1
    assert "epoch 1/" not in ended.stderr
    return ended.stderr.splitlines()[-1]


def stop(number, *arguments, meanwhile=lambda: None):
    """Once the first epoch is over."""
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("epoch 1/12: loss"))
        process.send_signal(signal.SIGSTOP)
        meanwhile()
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
        return process.communicate(timeout=PATIENCE)[1]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
@pytest.mark.parametrize("flags", [[], ["--checkpoint", "run"]], ids=str)
def test_the_same_command_continues_to_the_same_bits(number, flags, folder):
    assert run(*LONG, *flags).returncode == 0
    expected = contents(folder)
    assert expected.keys() == {"model.onnx", "weights", "data.npz", "out.onnx", *flags[1:]}
    (folder / "out.onnx").unlink()

    said = stop(number, *LONG, *flags)
    assert ("the same command continues" in said) == (number == signal.SIGHUP)
    again = run(*LONG, *flags)
    assert "continuing the run" in again.stderr
    assert "epoch 1/" not in again.stderr
    assert contents(folder) == expected


def test_another_run_is_refused_by_name_and_the_checkpoint_stays(folder):
    def second_run():
        assert "in use by another run" in refusal(*LONG)

    stop(signal.SIGTERM, *LONG, meanwhile=second_run)
    before = contents(folder)
    np.savez("other.npz", **examples(3000, seed=1))
    other = onnx.load("model.onnx")
    other.graph.initializer[0].raw_data = bytes(4 * 4 * 8)
    onnx.save(other, "other.onnx")
    for arguments, named in [
        ([*LONG, "--lr", "0.5"], "the learning rate"),
        ([*LONG, "--epochs", "13"], "--epochs"),
        (["train", "model.onnx", "other.npz", *LONG[3:]], "other data"),
        (["train", "other.onnx", *LONG[2:]], "the model's files"),
    ]:
        message = refusal(*arguments)
        assert named in message
        assert "out.onnx.checkpoint" in message
        assert "to start afresh" in message
    assert before.items() <= contents(folder).items()
    assert "epoch 13/13" in run(*LONG, "--epochs", "13", "--resume").stderr


@pytest.mark.parametrize("source", ["model.onnx", "weights", "config.json", "link"])
@pytest.mark.parametrize(
    "command",
    [
        [*SHORT, "--out"],
        [*SHORT, "--checkpoint"],
        ["run", "model.onnx", "data.npz", "--out"],
        ["profile", "model.onnx", "--trace"],
    ],
    ids=lambda command: command[0] + command[-1],
)
def test_no_output_may_be_a_source(command, source, folder):
    (folder / "config.json").write_text("{}")
    (folder / "link").symlink_to("weights")
    before = contents(folder)
    assert f"{command[-1]} would overwrite" in refusal(*command, source)
    assert contents(folder) == before


def test_a_link_into_a_missing_folder_shows_before_the_first_step(folder):
    (folder / "out.onnx").symlink_to("missing/out.onnx")
    assert "cannot write 'out.onnx'" in refusal(*SHORT)


@pytest.mark.parametrize(("limit", "named"), [(100_000, "out.onnx'"), (300_000, ".checkpoint'")])
def test_a_lack_of_room_shows_before_the_first_step(limit, named, folder):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    (folder / "model.onnx").write_bytes(classifier(width=5000))  # 140 kB, and thrice that saved.
    assert f"{named}, which needs room" in refusal(*SHORT, preexec_fn=limit_files)
    fits = run(*SHORT, "--no-checkpoint", preexec_fn=limit_files).returncode == 0
    assert fits == (limit > 140_000)


@pytest.mark.parametrize("kind", ["full", "closed", "unread"])
def test_a_stderr_that_takes_nothing_ends_no_run(kind, folder):
    reader, writer = os.pipe()
    os.close(reader)
    with open("/dev/full", "w") as full:  # noqa: PTH123
        options = {
            "full": {"stderr": full},
            "closed": {"preexec_fn": lambda: os.close(2)},
            "unread": {"stderr": writer},
        }[kind]
        ended = run(*SHORT, **options)
    os.close(writer)
    assert (ended.returncode, ended.stdout[:14]) == (0, "wrote out.onnx")
    onnx.checker.check_model(folder / "out.onnx")


def test_escape_codes_in_file_names_reach_no_terminal():
    name = "\x1b[2J.onnx"
    for ended in [
        run(*SHORT, "--out", name),
        run("train", "model.onnx", f"{name}.npz", "--out", "out.onnx"),
        run("inspect", f"absent/{name}"),
        run("inspect", "model.onnx", name),
    ]:
        assert r"\x1b[2J" in ended.stdout + ended.stderr
        assert "\x1b" not in ended.stdout + ended.stderr


@pytest.mark.parametrize(
    ("variables", "refused"),
    [
        ("PMI_SIZE=2 PMI_RANK=1", True),
        ("SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0", True),
        ("WORLD_SIZE=2 RANK=0", True),
        ("SLURM_JOB_ID=7 SLURM_NTASKS=4 SLURM_PROCID=0", False),  # The batch script itself.
        ("PMI_SIZE=1 PMI_RANK=0", False),
    ],
)
def test_a_rank_of_another_launcher_does_not_train_alone(variables, refused):
    environment = os.environ | dict(each.split("=") for each in variables.split())
    if refused:
        assert "--no-distributed" in refusal(*SHORT, env=environment)
    flags = ["--no-distributed"] if refused else []
    assert run(*SHORT, *flags, env=environment).returncode == 0
