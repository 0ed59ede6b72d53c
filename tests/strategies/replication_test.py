import numpy as np
import pytest
from sessions import SHARDED, Run, assert_same, chain, first_weight, options

import popart

LAMB = popart.Adam(
    {"defaultLearningRate": (0.05, True), "defaultWeightDecay": (0.1, True)},
    popart.AdamMode.Lamb,
    clip_norm_settings=[popart.ClipNormSettings.clipAllWeights(0.5)],
)


@pytest.mark.parametrize("mean", [False, True])
@pytest.mark.parametrize(("accumulate", "replicas"), [(1, 3), (3, 1), (2, 2)])
def test_the_gradients_of_all_parts_make_one_update(accumulate, replicas, mean):
    reduction = popart.ReductionType.Mean if mean else popart.ReductionType.Sum
    chosen = options(accumulate, replicas, accumulationAndReplicationReductionType=reduction)
    run = Run(*chain([0]), chosen)
    x, w = run.data(0).reshape(-1, 5), first_weight(0, 5)
    y = np.tanh(x @ w)
    gradient = x.T @ (2 * y * (1 - y * y)) / (accumulate * replicas if mean else 1)

    assert_same(run.train(1), {"w0": w - 0.1 * gradient})
    assert run.types("all_reduce") == ["f32[5,5]"] * (replicas > 1)
    assert len(run.lines("loop")) == (accumulate > 1)


def test_accumulation_needs_the_memory_of_one_micro_batch():
    whole = Run(*chain([0], rows=1024, per_stage=4), options()).plan()
    parts = Run(*chain([0], rows=128, per_stage=4), options(accumulate=8)).plan()
    assert parts.arena_bytes < whole.arena_bytes / 4


def test_replicas_draw_their_own_masks_and_keep_the_same_weights():
    builder = popart.Builder()
    x = builder.addInputTensor(popart.TensorInfo("FLOAT", [8, 5]), "x")
    w = builder.addInitializedInputTensor(first_weight(0, 5), "w")
    y = builder.aiOnnx.dropout([builder.aiOnnx.matmul([x, w])], 1, 0.5)[0]
    seen = builder.aiOnnx.neg([w])
    loss = builder.aiGraphcore.l1loss([y], 1.0)
    found = Run(builder, loss, options(2, 2), anchors=[y, seen]).train(3)

    assert len({(mask == 0).tobytes() for mask in found[y].reshape(4, -1)}) == 4
    np.testing.assert_array_equal(found[seen][:, 0], found[seen][:, 1])
    assert not np.allclose(-found[seen][0, 0], first_weight(0, 5))


@pytest.mark.parametrize("kind", ["weight", "optimizerState", "accumulator"])
def test_each_kind_is_sharded_on_its_own(kind):
    plain = Run(*chain([0], per_stage=2), options(2, 3), LAMB)
    sharded = Run(*chain([0], per_stage=2), options(2, 3, stored={kind: SHARDED}), LAMB)
    assert_same(sharded.train(), plain.train())

    # 25 elements make three pieces of 9, and only the norms are reduced whole.
    assert sharded.types("reduce_scatter") == ["f32[9]"] * 2
    assert set(sharded.types("all_reduce")) == {"f32[]"}
    parameters = sharded.ir().splitlines()[0]
    assert (" w0: f32[9]" in parameters) == (kind == "weight")
    assert ("/w0: f32[9]" in parameters) == (kind == "optimizerState")
    assert ("f32[9]" in sharded.types("zeros")) == (kind == "accumulator")


def test_sharding_divides_the_memory_of_weights_and_state():
    stored = {"weight": SHARDED, "optimizerState": SHARDED}
    model = chain([0], width=64, per_stage=8)
    whole = Run(*model, options(replicas=4), popart.Adam({})).plan()
    sharded = Run(*model, options(replicas=4, stored=stored), popart.Adam({})).plan()

    assert (whole.weight_bytes, sharded.weight_bytes) == (4 * 8 * 64 * 64 * 4, 8 * 64 * 64 * 4)
    assert sharded.optimizer_bytes == pytest.approx(whole.optimizer_bytes / 4, 0.01)
    assert sharded.peak_bytes < whole.peak_bytes / 2


def test_a_tensor_below_the_threshold_stays_whole():
    chosen = options(replicas=2)
    chosen.weightTensorLocationSettings = popart.TensorLocationSettings(SHARDED, 2, 26)
    chosen.tensorLocationSettingsOverride["w1"] = SHARDED
    parameters = Run(*chain([0], per_stage=2), chosen).ir().splitlines()[0]
    assert "w0: f32[5,5]" in parameters
    assert "w1: f32[13]" in parameters
