"""What cpu and reference report. Counts and bytes are judged, and never how long a thing took."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from subjects import WIDTH, batch, counting_loop, mlp, pipeline, trainer

import benday

WEIGHT_BYTES = 4 * WIDTH * WIDTH


def calls(data, op, role="forward"):
    return sum(step["calls"] for step in data["steps"] if (step["op"], step["role"]) == (op, role))


def assert_consistent(data):
    assert data["estimated"] is False
    assert "fits" not in data
    for device in data["devices"]:
        assert len(device["live_bytes"]) == len(data["steps"])
        assert device["live_bytes"][device["peak_step"]] == max(device["live_bytes"])
        assert min(device["live_bytes"]) >= device["always_live_bytes"]
        sizes = [tensor["bytes"] for tensor in device["live_at_peak"]]
        assert sizes == sorted(sizes, reverse=True)
        assert sum(sizes) == device["peak_bytes"] == max(device["live_bytes"])
    ends = [0] + [span["start"] + span["seconds"] for span in data["timeline"]]
    for before, span in zip(ends, data["timeline"], strict=False):
        assert span["start"] >= before - 1e-12
    assert ends[-1] <= data["seconds"]


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_inference_lists_the_kernels_in_their_order(device):
    data = benday.Runner(mlp(), device, threads=1).profile({"x": batch()["x"]}).data
    assert_consistent(data)
    assert data["device"] == device
    assert [(step["op"], step["calls"]) for step in data["steps"]] == [
        ("matmul", 1),
        ("tanh", 1),
    ] * 3
    assert data["steps"][2]["source"] == "MatMul 'layer1'"
    assert data["steps"][2]["types"] == "f32[8,32] f32[32,32] -> f32[8,32]"
    assert [span["name"] for span in data["timeline"]][::2] == [
        f"matmul of MatMul 'layer{i}'" for i in range(3)
    ]
    # A product reads one activation and writes another.
    (memory,) = data["devices"]
    assert memory["always_live_bytes"] == 3 * WEIGHT_BYTES
    assert memory["peak_bytes"] == 3 * WEIGHT_BYTES + 2 * 4 * 8 * WIDTH


def test_a_training_step_holds_the_weights_and_adams_state():
    data = trainer().profile(batch()).data
    assert_consistent(data)
    assert {"forward", "backward", "update"} == {span["kind"] for span in data["timeline"]}
    always = [tensor for tensor in data["devices"][0]["live_at_peak"] if tensor["always_live"]]
    assert sum(tensor["bytes"] == WEIGHT_BYTES for tensor in always) == 3 * 3
    assert "layer0.weight" in [tensor["name"] for tensor in always]


@pytest.mark.parametrize("options", [{}, {"accumulate": 2, "replicas": 2}])
def test_profiling_leaves_training_as_it_was(options):
    profiled, plain = trainer(**options), trainer(**options)
    for _ in range(2):
        profiled.profile(batch())
        assert profiled.step(batch()) == plain.step(batch())
    assert profiled.steps == 2
    for name, weight in plain.parameters().items():
        np.testing.assert_array_equal(profiled.parameters()[name], weight)


def test_labels_may_be_left_out_but_bad_ones_are_refused():
    assert calls(trainer().profile({"x": batch()["x"]}).data, "matmul") == 3
    with pytest.raises(benday.Error, match="label"):
        trainer().profile(batch() | {"labels": np.full(8, WIDTH)})
    with pytest.raises(benday.Error, match="'x'"):
        benday.Runner(mlp()).profile({})


@pytest.mark.parametrize("replicas", [1, 2])
def test_micro_batches_are_counted_for_one_replica(replicas):
    data = trainer(accumulate=4, replicas=replicas).profile(batch()).data
    assert_consistent(data)
    assert data["replicas"] == replicas
    assert calls(data, "matmul") == 3 * 4
    assert sum(calls(data, op, "update") for op in ("adam_update", "cpu.watched_update")) == 3
    parts = [part for part, _ in itertools.groupby(span["part"] for span in data["timeline"])]
    assert parts == [-1, 0, 1, 2, 3, -1]
    assert any(span["kind"] == "collective" for span in data["timeline"]) == (replicas > 1)


def test_a_pipeline_shows_each_stage_on_each_micro_batch():
    data = pipeline("cpu", ipus=3, micro_batches=6).profile().data
    assert_consistent(data)
    assert len(data["devices"]) == 3
    staged = [span for span in data["timeline"] if span["stage"] >= 0]
    visits = [key for key, _ in itertools.groupby((s["stage"], s["part"]) for s in staged)]
    assert visits == [(s, cycle - s) for cycle in range(10) for s in range(5) if 0 <= cycle - s < 6]
    products = [span for span in staged if "matmul" in span["name"]]
    assert {(span["stage"], span["device"]) for span in products} == set(enumerate([0, 1, 2, 1, 0]))
    assert any(span["kind"] == "link" for span in data["timeline"])


def test_each_call_of_a_shared_region_is_counted_where_it_stands():
    steps = pipeline("cpu", ipus=2, micro_batches=5, layers=4).profile().data["steps"]
    assert sum(step["op"] == "call" for step in steps) > 1
    products = [step for step in steps if "matmul" in step["op"] and step["role"] == "forward"]
    assert [step["calls"] for step in products] == [5] * (2 * 4 * 2)


def test_a_long_loop_is_counted_whole_on_a_bounded_timeline():
    data = benday.Runner(counting_loop(100_000), threads=1).profile({"x": np.ones(4)}).data
    assert_consistent(data)
    assert calls(data, "sin") == 100_000
    assert len(data["timeline"]) <= 20_000
    assert not any("timeline ends" in note for note in data["notes"])


def test_a_model_without_work_has_a_report():
    report = benday.Runner(counting_loop(0)).profile({"x": np.ones(4)})
    assert calls(report.data, "sin") == 0
    assert "measured" in str(report)


def test_the_environment_variable_prints_a_table():
    program = "from subjects import *; t = trainer(); [t.step(batch()) for _ in range(3)]; del t"
    done = subprocess.run(
        [sys.executable, "-B", "-c", program],
        cwd=Path(__file__).parent,
        env=os.environ | {"BENDAY_PROFILE": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert "in kernels per run, over 2 runs" in done.stderr
    (row,) = [line for line in done.stderr.splitlines() if " tanh f32[8,32] -> " in line]
    assert row.split()[2] == "3"
