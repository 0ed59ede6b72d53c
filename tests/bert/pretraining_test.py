"""A small BERT follows PyTorch's loss curve in every execution mode."""

import json

import numpy as np
import pytest
from pretraining_curves import MODES, Run

import popart

TEXT = "one potato, two potatoes, three potatoes, four; five potatoes, six potatoes, more. " * 20


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return Run(TEXT, tmp_path_factory.mktemp("start"), 40, hidden=32, length=16, micro_batch=2)


@pytest.fixture(scope="module")
def truth(run):
    losses = run.by_pytorch()
    assert losses[-5:].mean() < losses[0] - 0.3
    return losses


@pytest.mark.parametrize("mode", MODES)
def test_the_loss_follows_pytorch(run, truth, mode):
    np.testing.assert_allclose(run.by_benday(mode), truth, rtol=1e-4)


@pytest.mark.parametrize(("mode", "op"), [("pipelined", "Stash"), ("phased", "RemoteLoad")])
def test_the_mode_is_really_used(run, mode, op):
    def ops(mode):
        ir = json.loads(run.session(mode)._serializeIr(popart.IrSerializationFormat.JSON))
        return {node["type"] for graph in ir.values() for node in graph}

    assert op in ops(mode) - ops("default")
