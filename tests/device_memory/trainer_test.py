"""Trainers and runners on a device whose memory the host cannot address, against PyTorch."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from onnx import numpy_helper

import benday

benday.load_plugin(Path("tests/device_memory/libbenday_far.so").absolute())

RNG = np.random.default_rng(0)
WEIGHTS = {
    "fixed": (RNG.normal(size=(256, 256)) / 16).astype(np.float32),
    "head": (RNG.normal(size=(256, 80)) / 16).astype(np.float32),
}
BATCH = {"x": RNG.normal(size=(8, 256)).astype(np.float32), "labels": np.arange(8)}


def network():
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 17]>
        g (float[n, 256] x) => (float[n, 80] y) {
            h = MatMul(x, fixed) a = Tanh(h) y = MatMul(a, head)
        }""")
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in WEIGHTS.items())
    return model


def trainer_of(**options):
    optimizer = benday.optim.SGD(0.1, momentum=0.9)
    return benday.Trainer(
        network(),
        loss="cross_entropy",
        optimizer=optimizer,
        freeze="fixed",
        device="far",
        **options,
    )


def head_after(steps):
    head = torch.tensor(WEIGHTS["head"], requires_grad=True)
    optimizer = torch.optim.SGD([head], 0.1, momentum=0.9)
    for _ in range(steps):
        optimizer.zero_grad()
        y = torch.tensor(np.tanh(BATCH["x"] @ WEIGHTS["fixed"])) @ head
        torch.nn.functional.cross_entropy(y, torch.tensor(BATCH["labels"])).backward()
        optimizer.step()
    return head.detach().numpy()


def smallest_budget():
    with pytest.raises(benday.Error) as refusal:
        trainer_of(memory_budget=1).step(BATCH)
    return int(re.search(r"(\d+) bytes", str(refusal.value))[1])


@pytest.mark.parametrize("how", ["plain", "accumulate", "replicas", "sharded", "budget"])
def test_a_run_is_saved_resumed_and_exported(how, tmp_path):
    options = {
        "plain": {},
        "accumulate": {"accumulate": 2},
        "replicas": {"replicas": 2},
        "sharded": {"replicas": 2, "shard_optimizer": True},
        "budget": {"memory_budget": smallest_budget()},
    }[how]
    first, second = trainer_of(**options), trainer_of(**options)
    first.step(BATCH)
    first.profile(BATCH)
    first.step(BATCH)
    first.save(tmp_path / "state")
    second.restore(tmp_path / "state")
    for trainer in [first, second]:
        trainer.step(BATCH)
        trainer.export(tmp_path / "out.onnx")
        stored = onnx.load(tmp_path / "out.onnx").graph.initializer
        exported = {each.name: numpy_helper.to_array(each) for each in stored}
        assert_array_equal(exported["fixed"], WEIGHTS["fixed"])
        assert_allclose(exported["head"], head_after(3), rtol=1e-4, atol=1e-6)
    assert (first.plan(BATCH).streamed_bytes > 0) == (how == "budget")


def test_a_runner_keeps_its_weights_in_the_form_that_the_backend_chose():
    runner = benday.Runner(network(), device="far")
    for rows in [8, 3]:
        x = BATCH["x"][:rows]
        assert 'form="backwards"' in runner._native.dump_ir({"x": x}, "")
        expected = np.tanh(x @ WEIGHTS["fixed"]) @ WEIGHTS["head"]
        assert_allclose(runner.run({"x": x})["y"], expected, rtol=1e-4, atol=1e-5)
