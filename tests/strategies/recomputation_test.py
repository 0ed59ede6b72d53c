import contextlib

import numpy as np
import pytest
from sessions import Run, assert_same, first_weight, options

import popart

MODES = popart.RecomputationType
LAYERS, WIDTH = 16, 8


def model(marked=False, checkpoints=False):
    """Layers of a product, a norm, tanh and dropout."""
    builder = popart.Builder()
    ops = builder.aiOnnx
    x = builder.addInputTensor(popart.TensorInfo("FLOAT", [256, WIDTH]), "x")
    for layer in range(LAYERS):
        w, scale, bias = map(
            builder.addInitializedInputTensor,
            [first_weight(layer, WIDTH), np.ones(WIDTH, np.float32), np.zeros(WIDTH, np.float32)],
        )
        scope = builder.recomputeOutput(popart.RecomputeType.Recompute)
        with scope if marked else contextlib.nullcontext():
            x = builder.aiGraphcore.groupnormalization([ops.matmul([x, w]), scale, bias], 1)[0]
            x = ops.dropout([ops.tanh([x])], 1, 0.1)[0]
        x = builder.checkpointOutput([x])[0] if checkpoints else ops.sin([x])
    return builder, builder.aiGraphcore.identityloss([ops.mul([x, x])])


def repeated(run, op):
    return sum(line.endswith("recompute}") for line in run.lines(op))


@pytest.mark.parametrize(
    ("mode", "flags", "products", "share"),
    [
        (MODES.NoRecompute, {"marked": True}, range(LAYERS, LAYERS + 1), 0.7),
        (MODES.Standard, {}, range(LAYERS // 2, LAYERS), 0.5),
        (MODES.RecomputeAll, {"checkpoints": True}, range(LAYERS, LAYERS + 1), 0.5),
    ],
)
def test_recomputing_lowers_the_peak_and_keeps_the_masks(mode, flags, products, share):
    run = Run(*model(**flags), options(autoRecomputation=mode), popart.ConstSGD(0.01))
    plain = Run(*model(checkpoints="checkpoints" in flags), options(), popart.ConstSGD(0.01))
    assert_same(run.train(), plain.train())
    assert repeated(plain, "matmul") == 0
    assert repeated(run, "matmul") in products
    assert run.plan().arena_bytes < share * plain.plan().arena_bytes


def test_norm_only_repeats_nothing_but_norms():
    builder = popart.Builder()
    x = builder.addInputTensor(popart.TensorInfo("FLOAT", [256, WIDTH]), "x")
    ones = builder.addInitializedInputTensor(np.ones(WIDTH, np.float32))
    for layer in range(LAYERS):
        x = builder.aiGraphcore.groupnormalization([x, ones, ones], 1)[0]
        x = builder.aiOnnx.matmul(
            [x, builder.addInitializedInputTensor(first_weight(layer, WIDTH))]
        )
    loss = builder.aiGraphcore.identityloss([builder.aiOnnx.mul([x, x])])
    run = Run(builder, loss, options(autoRecomputation=MODES.NormOnly), popart.ConstSGD(0.01))
    plain = Run(builder, loss, options(), popart.ConstSGD(0.01))

    assert_same(run.train(), plain.train())
    lines = [line for line in run.ir().splitlines() if line.endswith("recompute}")]
    assert len(lines) >= LAYERS
    assert all("GroupNormalization" in line for line in lines)
    assert run.plan().arena_bytes < 0.7 * plain.plan().arena_bytes
