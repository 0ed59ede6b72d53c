"""Execution phases, and tensors that are kept off chip."""

import re

import pytest
from sessions import BOTH, OFF_CHIP, Run, assert_same, chain, first_weight, options

import popart

KINDS = ["activation", "weight", "optimizerState", "accumulator"]
ADAM = popart.Adam({"defaultLearningRate": (0.01, True), "defaultEps": (1e-3, True)})
MATRIX = 32 * 32 * 4


def model():
    return chain([0, 1, 0, 1], rows=32, width=32, per_stage=2)


def phases_of(lines):
    return [int(re.search(r"period=(\d+)", line)[1]) for line in lines]


def test_phases_run_in_turn_on_alternating_devices():
    run = Run(*model(), options(phases=4))
    phases = phases_of(run.lines("matmul"))
    assert phases == sorted(phases)
    assert set(phases) == set(range(7))
    for phase, line in zip(phases, run.lines("matmul"), strict=True):
        assert f"device={phase % 2} " in line


def test_a_weight_is_loaded_once_for_each_phase_that_reads_it():
    run = Run(*model(), options(phases=4, stored={"weight": OFF_CHIP}))
    assert phases_of(line for line in run.lines("load") if "load(w2" in line) == [1, 5]
    assert len(run.lines("store")) == 8


@pytest.mark.parametrize("phases", [0, 4])
@pytest.mark.parametrize(
    ("kind", "least"),
    [("activation", 6), ("weight", 8), ("optimizerState", 16), ("accumulator", 8)],
)
def test_each_kind_leaves_the_chip_on_its_own(kind, least, phases):
    plain = Run(*model(), options(2), ADAM)
    stored = Run(*model(), options(2, phases=phases, stored={kind: OFF_CHIP}), ADAM)
    assert_same(stored.train(), plain.train())
    assert plain.plan().streamed_bytes == 0
    assert stored.plan().streamed_bytes >= least * MATRIX
    if phases:
        assert stored.plan().peak_bytes <= plain.plan().peak_bytes - least * MATRIX / 4


def test_with_everything_off_chip_memory_does_not_grow_with_depth():
    def peak(depth):
        chosen = options(2, 2, depth, dict.fromkeys(KINDS, BOTH))
        return Run(*chain([0, 1] * (depth // 2), rows=64, width=64), chosen, ADAM).plan().peak_bytes

    assert peak(16) < 1.2 * peak(4)


def test_a_model_without_phases_is_cut_into_them():
    builder = popart.Builder()
    x = builder.addInputTensor(popart.TensorInfo("FLOAT", [4, 4]), "x")
    for layer in range(6):
        x = builder.aiOnnx.matmul([x, builder.addInitializedInputTensor(first_weight(layer, 4))])
    loss = builder.aiGraphcore.l1loss([x], 1.0)
    phased = Run(builder, loss, options(phases=3))
    assert_same(phased.train(), Run(builder, loss, options()).train())
    assert set(phases_of(phased.lines("matmul"))) == set(range(5))


@pytest.mark.parametrize(
    ("devices", "chosen", "message"),
    [
        ([0, 0], options(phases=2), "on device 0, but its phase 1 runs on device 1"),
        ([0, 1, 0], options(phases=2), "phase 2, but there are only 2"),
    ],
)
def test_bad_phases_are_refused_with_the_cause(devices, chosen, message):
    with pytest.raises(popart.popart_exception, match=message):
        Run(*chain(devices), chosen)
