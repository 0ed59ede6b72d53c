"""Serialised products and batches, and outlining: the same results, and their effects."""

import numpy as np
import pytest
from sessions import OFF_CHIP, SHARDED, Run, assert_same, chain, first_weight, options

import popart

MODES = ["input_channels", "reducing_dim", "output_channels"]
OPTIMIZERS = {
    "momentum": lambda: popart.SGD(
        {"defaultLearningRate": (0.1, True), "defaultMomentum": (0.9, True)}
    ),
    "adam": lambda: popart.Adam({"defaultLearningRate": (0.01, True), "defaultEps": (1e-3, True)}),
    "lamb": lambda: popart.Adam(
        {"defaultLearningRate": (0.01, True), "defaultEps": (1e-3, True)},
        mode=popart.AdamMode.Lamb,
    ),
}


def products(mode, factor=4, shape=(2, 4, 8), layers=2, tied=False):
    """Layers y = tanh(x w), each on a device and stage of its own; the loss is sum(y * y)."""
    builder = popart.Builder()
    ops = builder.aiOnnx
    x = builder.addInputTensor(popart.TensorInfo("FLOAT", list(shape)), "x")
    for layer in range(layers):
        with (
            builder.virtualGraph(layer),
            builder.pipelineStage(layer),
            builder.executionPhase(layer),
        ):
            if layer == 0 or not tied:
                w = builder.addInitializedInputTensor(first_weight(layer, shape[-1]), f"w{layer}")
            product = ops.matmul([x, w])
            builder.setSerializeMatMul({product}, mode, factor)
            x = ops.tanh([product])
            if layer == layers - 1:
                loss = ops.reducesum([ops.mul([x, x])], keepdims=0)
    return builder, loss


def sliced(factor, **fields):
    chosen = options(**fields)
    chosen.batchSerializationSettings.factor = factor
    return chosen


def calls(run):
    """How many calls the step makes, those inside other calls included."""
    return run.session._dump_ir("outline").count("= call(")


@pytest.mark.parametrize("mode", MODES)
def test_a_serialised_product_makes_numpys_update(mode):
    run = Run(*products(mode, layers=1), options(enableOutlining=True))
    x, w = run.data(0).reshape(-1, 8), first_weight(0, 8)
    y = np.tanh(x @ w)
    assert_same(run.train(steps=1), {"w0": w - 0.1 * x.T @ (2 * y * (1 - y * y))})
    assert len(run.lines("matmul")) == calls(run) == 2 * 4


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("tied", [False, True])
def test_serialised_products_keep_the_results_of_each_optimizer(mode, optimizer, tied):
    plain, serialised = (
        Run(*products(each, tied=tied), options(), OPTIMIZERS[optimizer]()).train()
        for each in ("none", mode)
    )
    assert_same(serialised, plain)


COMBINATIONS = {
    "accumulation": {"accumulate": 3},
    "sharding": {"accumulate": 2, "replicas": 2, "stored": {"optimizerState": SHARDED}},
    "pipeline": {"accumulate": 4, "enablePipelining": True},
    "phases": {"phases": 2, "stored": {"weight": OFF_CHIP, "activation": OFF_CHIP}},
    "recomputation": {"autoRecomputation": popart.RecomputationType.RecomputeAll},
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", COMBINATIONS)
def test_all_three_combine_with_other_strategies(mode, name):
    fields = COMBINATIONS[name]
    plain = Run(*products("none"), options(**fields), OPTIMIZERS["adam"]()).train()
    for factor in (1, 2):
        chosen = sliced(factor, enableOutlining=True, **fields)
        assert_same(Run(*products(mode), chosen, OPTIMIZERS["adam"]()).train(), plain)


@pytest.mark.parametrize("mode", MODES[1:])
@pytest.mark.parametrize("optimizer", ["momentum", "adam"])
@pytest.mark.parametrize("outlining", [False, True])
def test_the_gradient_of_a_weight_never_exists_whole(mode, optimizer, outlining):
    weight_bytes = 512 * 512 * 4
    plain, serialised = (
        Run(
            *products(each, 16, (4, 512)),
            options(enableOutlining=outlining),
            OPTIMIZERS[optimizer](),
        )
        for each in ("none", mode)
    )
    # The cpu may yet fold the plain product into its update, so only the IR shows it whole.
    assert "f32[512,512]" in plain.types("matmul")
    assert "f32[512,512]" not in serialised.types("matmul") + serialised.types("concat")
    assert serialised.plan().arena_bytes < weight_bytes / 2


@pytest.mark.parametrize("mode", MODES[1:])
def test_slices_go_straight_into_the_accumulator(mode):
    plain, serialised = (
        Run(*products(each, 16, (4, 512)), options(accumulate=2)) for each in ("none", mode)
    )
    assert "f32[512,512]" in plain.types("matmul")
    assert "f32[512,512]" not in serialised.types("matmul") + serialised.types("concat")
    assert len(serialised.lines("update_slice")) >= 2 * 16


@pytest.mark.parametrize("outlining", [False, True])
def test_summed_slices_exist_one_at_a_time(outlining):
    few, many = (
        Run(*products("reducing_dim", factor, (256, 64)), options(enableOutlining=outlining)).plan()
        for factor in (2, 32)
    )
    assert many.arena_bytes < 1.5 * few.arena_bytes


def test_a_sliced_batch_lowers_the_peak_of_recomputation():
    model = chain([0], rows=1024, width=32, per_stage=8)
    fields = {"enableOutlining": True, "autoRecomputation": popart.RecomputationType.RecomputeAll}
    plain, serialised = (Run(*model, sliced(factor, **fields)).plan() for factor in (1, 8))
    assert serialised.arena_bytes < plain.arena_bytes / 3


def classifier():
    """A convolution with batch statistics, dropout and a linear layer."""
    builder = popart.Builder()
    ops, rng = builder.aiOnnx, np.random.default_rng(0)

    def weight(*shape):
        return builder.addInitializedInputTensor(rng.normal(size=shape).astype(np.float32) / 4)

    x = builder.addInputTensor(popart.TensorInfo("FLOAT", [8, 2, 6, 6]), "x")
    x = ops.conv([x, weight(3, 2, 3, 3)])
    x = ops.batchnormalization([x, weight(3), weight(3), weight(3), weight(3)], 5)[0]
    x = ops.maxpool([ops.relu([x])], 1, [2, 2], strides=[2, 2])[0]
    hidden = ops.dropout([ops.flatten([x])], 1, 0.25)[0]
    labels = ops.constant(rng.integers(0, 5, 8).astype(np.int32))
    scores = ops.softmax([ops.gemm([hidden, weight(12, 5), weight(5)])])
    return builder, builder.aiGraphcore.nllloss([scores, labels]), hidden


@pytest.mark.parametrize("factor", [2, 8])
def test_a_sliced_batch_keeps_statistics_dropout_and_anchors(factor):
    builder, loss, hidden = classifier()
    anchors = [loss, hidden] + [popart.reservedGradientPrefix() + id for id in (hidden, "x")]
    plain = Run(builder, loss, options(), anchors=anchors)
    run = Run(builder, loss, sliced(factor, enableOutlining=True), anchors=anchors)
    assert_same(run.train(), plain.train())
    assert len(run.lines("conv")) == len(run.lines("matmul")) // 3 == factor


def test_a_sliced_batch_lowers_the_peak_of_inference():
    builder = popart.Builder()
    ops = builder.aiOnnx
    x = builder.addInputTensor(popart.TensorInfo("FLOAT", [1024, 8]), "x")
    up, down = (np.full(shape, 0.01, np.float32) for shape in ((8, 1024), (1024, 8)))
    hidden = ops.relu([ops.matmul([x, builder.addInitializedInputTensor(up)])])
    y = ops.matmul([hidden, builder.addInitializedInputTensor(down)])
    plain, serialised = (
        popart.InferenceSession(
            builder.getModelProto(),
            popart.DataFlow(1, [y]),
            popart.DeviceManager().createCpuDevice(),
            userOptions=sliced(factor, enableOutlining=True),
        )
        for factor in (1, 8)
    )
    assert serialised._plan().arena_bytes < plain._plan().arena_bytes / 3
    assert serialised._dump_ir("outline").count("= call(") == 8


def test_a_factor_must_divide():
    with pytest.raises(popart.popart_exception, match=r"batch \(4\) into 3"):
        Run(*chain([0]), sliced(3))
    with pytest.raises(popart.popart_exception, match="factor 3 for output channels dim 8"):
        Run(*products("output_channels", 3), options())


def test_outlining_shares_layers_at_nearly_the_same_peak():
    model = chain([0], rows=1024, width=32, per_stage=12)
    optimizer = popart.ConstSGD(1e-4)
    plain = Run(*model, options(), optimizer)
    outlined = Run(*model, options(enableOutlining=True), optimizer)
    assert calls(plain) == 0
    assert calls(outlined) >= 3 * 11
    assert calls(Run(*model, options(enableOutlining=True, outlineThreshold=1e6))) == 0
    assert outlined.plan().arena_bytes < 1.25 * plain.plan().arena_bytes
    assert_same(outlined.train(), plain.train())
