"""Runs the PopART program for BERT in both of its forms."""

import math
import re
import subprocess
import sys

import onnx
import pytest


def run(*arguments):
    command = [sys.executable, "examples/popart_bert.py", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def token_losses(result):
    assert result.returncode == 0, result.stderr
    return [float(loss) for loss in re.findall(r"losses (\S+)", result.stdout)]


@pytest.mark.parametrize("form", [[], ["--phased"]], ids=["pipelined", "phased"])
def test_it_learns_saves_and_resumes(tmp_path, form):
    losses = token_losses(run(*form, "--out", tmp_path))
    guessing = math.log(29)
    assert losses[0] == pytest.approx(guessing, abs=0.3)
    assert losses[-1] < guessing / 2
    saved = {each.name for each in onnx.load(tmp_path / "model.onnx").graph.initializer}
    assert {"Layer1/Attention/Q", "Accl2___Layer1/Attention/Q"} <= saved

    flags = ["--resume", tmp_path / "model.onnx", "--out", tmp_path, "--steps=1", "--lr=1e-4"]
    assert run(*form, "--export", tmp_path / "new/executable").returncode == 0
    resumed = token_losses(run(*form, *flags, "--executable", tmp_path / "new/executable"))
    assert resumed[0] == pytest.approx(losses[-1], abs=0.25)
    other = run(*form, "--replicas=1", "--executable", tmp_path / "new/executable")
    assert "was compiled for another model" in other.stderr
