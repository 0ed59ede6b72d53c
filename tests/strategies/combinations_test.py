"""At a fixed micro-batch, accumulation and number of replicas, no strategy changes a result."""

import contextlib
import os
import random

import numpy as np
import pytest
from sessions import BOTH, OFF_CHIP, SHARDED, Run, assert_same, options

import popart

CASES = int(os.environ.get("BENDAY_RANDOM_CASES", "150"))
ROWS = 4


class RandomModel:
    """Stages of random layers. The same seed gives the same mathematics, however annotated."""

    def __init__(self, seed, devices, annotate):
        self.choose = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.builder = builder = popart.Builder()
        self.ops, self.annotate = builder.aiOnnx, annotate
        self.width = self.choose.choice([6, 9])  # The latter's square is odd, so shards are padded.
        leading = self.choose.choice([[ROWS], [ROWS, 3]])
        x = builder.addInputTensor(popart.TensorInfo("FLOAT", [*leading, self.width]), "x")
        self.matrices, self.earlier = [], [x]
        layers = [self.dense, self.fork, self.skip, self.dropout, self.norm, self.condition]
        for stage, device in enumerate(devices):
            with contextlib.ExitStack() as scopes:
                scopes.enter_context(builder.virtualGraph(device))
                scopes.enter_context(builder.pipelineStage(stage))
                scopes.enter_context(builder.executionPhase(stage))
                for layer in [
                    self.dense,
                    *self.choose.choices(layers, k=self.choose.randint(0, 3)),
                ]:
                    x = layer(x)
                    annotate.output(builder, x)
                    self.earlier.append(x)
                if stage == len(devices) - 1:
                    self.loss = builder.aiGraphcore.identityloss([self.ops.mul([x, x])])
        inner = self.choose.choice(self.earlier)
        self.anchors = self.choose.sample(
            [self.loss, inner, popart.reservedGradientPrefix() + inner], self.choose.randint(0, 2)
        )

    def weight(self, *shape):
        values = self.numbers.normal(size=shape) / np.sqrt(self.width)
        return self.builder.addInitializedInputTensor(values.astype(np.float32), "w")

    def product(self, x):
        if self.matrices and self.choose.random() < 0.25:
            w = self.choose.choice(self.matrices)
        else:
            w = self.weight(self.width, self.width)
            self.matrices.append(w)
        y = self.ops.matmul([x, self.ops.transpose([w]) if self.choose.random() < 0.3 else w])
        self.annotate.product(self.builder, y)
        return y

    def dense(self, x):
        activation = self.choose.choice([self.ops.tanh, self.builder.aiGraphcore.gelu])
        return activation([self.ops.add([self.product(x), self.weight(self.width)])])

    def fork(self, x):
        return self.ops.mul([self.ops.sigmoid([self.product(x)]), self.dense(x)])

    def skip(self, x):
        return self.ops.add([x, self.choose.choice(self.earlier)])

    def dropout(self, x):
        return self.ops.dropout([x], 1, 0.3)[0]

    def norm(self, x):
        rows = self.builder.reshape_const(self.ops, [x], [-1, self.width])
        scale, bias = self.weight(self.width), self.weight(self.width)
        y = self.builder.aiGraphcore.groupnormalization([rows, scale, bias], 1)[0]
        return self.builder.reshape_const(self.ops, [y], self.builder.getTensorShape(x))

    def condition(self, x):
        """Parts and replicas may take different branches."""
        arms = [self.builder.createSubgraphBuilder() for _ in range(2)]
        for arm, op in zip(arms, ["sin", "tanh"], strict=True):
            arm.addInputTensorFromParentGraph(x)
            arm.addOutputTensor(getattr(arm.aiOnnx, op)([x]))
        total = self.ops.reducesum([self.earlier[0]], keepdims=0)
        positive = self.ops.greater([total, self.ops.constant(np.float32(0))])
        return self.ops.logical_if([positive], 1, *arms)[0]


class Annotations:
    def __init__(self, seed=0, slicing=0.0, recomputing=0.0):
        self.choose, self.slicing, self.recomputing = random.Random(seed), slicing, recomputing

    def product(self, builder, y):
        if self.choose.random() < self.slicing:
            mode = self.choose.choice(["input_channels", "reducing_dim", "output_channels"])
            size = builder.getTensorShape(y)[-2 if mode == "input_channels" else -1]
            builder.setSerializeMatMul({y}, mode, 3 if size % 3 == 0 else 2)

    def output(self, builder, y):
        if self.choose.random() < self.recomputing:
            builder.recomputeOutputInBackwardPass(y)


def random_optimizer(choose):
    """A large eps keeps the adaptive ones from amplifying the rounding of tiny gradients."""
    values = {"defaultLearningRate": 0.05, "defaultWeightDecay": 0.01, "lossScaling": 4.0}
    clipping = [popart.ClipNormSettings.clipAllWeights(0.05)] * choose.randint(0, 1)
    kind = choose.choice(["sgd", "momentum", "adam", "adam", "adaptive"])
    if kind != "sgd":
        values |= {"defaultMomentum": 0.9} if kind == "momentum" else {"defaultEps": 1e-2}
    values = {name: (value, choose.random() < 0.5) for name, value in values.items()}
    if kind == "adam":
        mode = choose.choice(list(popart.AdamMode))
        return popart.Adam(values, mode, clip_norm_settings=clipping)
    if kind == "adaptive":
        return popart.Adaptive(values, choose.choice(list(popart.AdaptiveMode)))
    return popart.SGD(values, clipping, choose.choice(list(popart.SGDAccumulatorAndMomentum)))


def random_strategy(choose, layout, stages, counts):
    fields = {
        "autoRecomputation": choose.choice(list(popart.RecomputationType)),
        "enableOutlining": choose.random() < 0.5,
        "enablePipelining": layout.endswith("pipeline"),
        "phases": stages if layout == "phases" else 0,
        "stored": {
            kind: choose.choice([OFF_CHIP, SHARDED, BOTH])
            for kind in ["activation", "weight", "optimizerState", "accumulator"]
            if choose.random() < 0.5
        },
    }
    if layout.startswith(("manual", "auto")):
        manual = layout.startswith("manual")
        modes = popart.VirtualGraphMode
        fields["virtualGraphMode"] = modes.Manual if manual else modes.Auto
    made = options(**counts, **fields)
    slicing = made.batchSerializationSettings
    slicing.factor = choose.choice([0, 0, 2, 4])
    slicing.concatOnVirtualGraphChange = choose.random() < 0.5
    slicing.concatOnPipelineStageChange = choose.random() < 0.5
    slicing.concatOnExecutionPhaseChange = choose.random() < 0.5
    return made


@pytest.mark.parametrize("seed", range(CASES))
def test_any_combination_of_strategies_gives_the_plain_result(seed):
    choose = random.Random(seed)
    layout = choose.choice(
        ["one", "manual", "phases", "phases", "manual pipeline", "manual pipeline", "auto pipeline"]
    )
    stages = choose.randint(2, 4)
    devices = [0, 1, *choose.choices(range(3), k=stages - 2)]
    if layout == "phases":
        devices = [stage % 2 for stage in range(stages)]
    least = 2 * stages - 1 if layout.endswith("pipeline") else 1
    counts = {"accumulate": least + choose.randint(0, 2), "replicas": choose.randint(1, 3)}
    optimizer = random_optimizer(choose)
    plain, chosen = options(**counts), random_strategy(choose, layout, stages, counts)
    reduction = choose.choice([popart.ReductionType.Sum, popart.ReductionType.Mean])
    plain.accumulationAndReplicationReductionType = reduction
    chosen.accumulationAndReplicationReductionType = reduction
    marks = chosen.autoRecomputation == popart.RecomputationType.NoRecompute
    annotations = Annotations(seed, choose.choice([0, 0.6]), 0.5 * marks)

    def train(annotate, strategy, device=None):
        model = RandomModel(seed, devices, annotate)
        return Run(
            model.builder, model.loss, strategy, optimizer, model.anchors, device=device
        ).train(3)

    # The simulator also refuses any read of a value that is in another memory.
    count = counts["replicas"] * (stages if layout.startswith("auto") else 3)
    device = popart.DeviceManager().createIpuModelDevice({"numIPUs": count}) if seed % 2 else None
    assert_same(train(annotations, chosen, device), train(Annotations(), plain), 2e-4)
