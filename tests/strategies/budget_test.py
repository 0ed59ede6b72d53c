import re
import subprocess
import sys

import numpy as np
import pytest
from networks import assert_close, export, normal, seeded
from torch import nn

import benday
from benday.optim import AdamW


def deep(width, rows, depth=8):
    layers = []
    for _ in range(depth):
        layers += [nn.Linear(width, width), nn.LayerNorm(width), nn.GELU(), nn.Dropout(0.1)]
    batch = {"x": normal(rows, width), "labels": normal(rows, width) / 2}
    return export(seeded(*layers), batch["x"]), batch


@pytest.fixture(scope="module")
def tall():
    """Mostly activations."""
    return deep(width=32, rows=2048)


@pytest.fixture(scope="module")
def wide():
    """Mostly weights and their state."""
    return deep(width=256, rows=16)


def trainer(model, **options):
    return benday.Trainer(model, loss="mse", optimizer=AdamW(1e-3, eps=1e-4), **options)


def assert_trains_as_without_a_budget(model, batch, share, **options):
    free = trainer(model, **options)
    budget = int(share * free.plan(batch).peak_bytes)
    tight = trainer(model, memory_budget=budget, **options)
    assert tight.plan(batch).peak_bytes <= budget
    for _ in range(3):
        assert tight.step(batch) == pytest.approx(free.step(batch), 1e-5)
    assert_close(tight.parameters(), free.parameters())
    assert_close(tight.predict({"x": batch["x"]}), free.predict({"x": batch["x"]}), 1e-4)
    return tight.plan(batch)


@pytest.mark.parametrize("options", [{}, {"clip_norm": 0.01}, {"accumulate": 2}])
@pytest.mark.parametrize("share", [0.8, 0.5])
def test_activations_are_recomputed(tall, share, options):
    assert assert_trains_as_without_a_budget(*tall, share, **options).streamed_bytes == 0


@pytest.mark.parametrize("options", [{}, {"clip_norm": 0.01}, {"accumulate": 2}])
def test_optimizer_state_goes_to_a_file_first(wide, options):
    plan = assert_trains_as_without_a_budget(*wide, 0.75, **options)
    assert plan.streamed_bytes > 0
    assert plan.weight_bytes == trainer(wide[0]).plan(wide[1]).weight_bytes


def test_weights_follow(wide):
    plan = assert_trains_as_without_a_budget(*wide, 0.3)
    assert plan.weight_bytes < trainer(wide[0]).plan(wide[1]).weight_bytes / 2


@pytest.mark.parametrize("network", ["tall", "wide"])
def test_refusal_names_a_budget_that_works(network, request):
    model, batch = request.getfixturevalue(network)
    with pytest.raises(benday.Error, match="too small") as refusal:
        trainer(model, memory_budget=1000).plan(batch)
    smallest = int(re.search(r"is (\d+) bytes", str(refusal.value))[1])
    assert smallest < trainer(model).plan(batch).peak_bytes / 2
    assert trainer(model, memory_budget=smallest).plan(batch).peak_bytes <= smallest


def test_streamed_variables_save_restore_and_survive_a_refused_step(wide, tmp_path):
    model, batch = wide
    first, second = (trainer(model, memory_budget=2_200_000) for _ in range(2))
    first.step(batch)
    first.save(tmp_path / "state")
    second.plan(batch)
    second.restore(tmp_path / "state")
    with pytest.raises(benday.Error, match="the loss"):
        second.step(batch | {"labels": batch["labels"] * np.inf})
    assert first.step(batch) == second.step(batch)
    assert_close(second.parameters(), first.parameters(), 0)


def test_unusable_scratch_folder_is_named_and_loses_nothing(wide, monkeypatch):
    model, batch = wide
    tight = trainer(model, memory_budget=2_200_000)
    with monkeypatch.context() as patch:
        patch.setenv("TMPDIR", "/absent")
        with pytest.raises(benday.Error, match="scratch file in '/absent'"):
            tight.step(batch)
    assert tight.step(batch) == pytest.approx(trainer(model).step(batch), 1e-5)


RESIDENT = r"""
import re, sys, numpy as np, benday
resident = lambda: 1024 * int(re.search(r"VmRSS:\s*(\d+)", open("/proc/self/status").read())[1])
batch = {name: np.ones((256, 1024), np.float32) for name in ["x", "labels"]}
before = resident()
trainer = benday.Trainer(
    sys.argv[1], loss="mse", optimizer=benday.optim.AdamW(), memory_budget=int(sys.argv[2])
)
for _ in range(2):
    trainer.step(batch)
print(resident() - before, trainer.plan(batch).peak_bytes)
"""


@pytest.mark.parametrize("budget", [10**9, 60 * 10**6])
def test_the_process_gains_what_the_plan_says(budget, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(deep(width=1024, rows=1, depth=12)[0])
    output = subprocess.check_output([sys.executable, "-c", RESIDENT, path, str(budget)])
    gained, planned = map(int, output.split())
    assert abs(gained - planned) < 15e6  # Code, threads and whole pages.
