"""Trains `popart` models under a strategy, and looks into what was compiled."""

import re

import numpy as np

import popart

OFF_CHIP = popart.TensorLocation(popart.TensorStorage.OffChip)
SHARDED = popart.TensorLocation(popart.TensorStorage.OnChip, popart.ReplicatedTensorSharding.On)
BOTH = popart.TensorLocation(popart.TensorStorage.OffChip, popart.ReplicatedTensorSharding.On)


def options(accumulate=1, replicas=1, phases=0, stored=None, **fields):
    """`stored` maps a kind of tensor, such as "weight", to its location."""
    made = popart.SessionOptions()
    made.enableOutlining = False
    made.enableGradientAccumulation, made.accumulationFactor = accumulate > 1, accumulate
    made.enableReplicatedGraphs, made.replicatedGraphCount = replicas > 1, replicas
    if phases:
        made.virtualGraphMode = popart.VirtualGraphMode.ExecutionPhases
        made.executionPhaseSettings.phases = phases
    if fields.get("enablePipelining"):
        made.virtualGraphMode = popart.VirtualGraphMode.Manual
    for kind, location in (stored or {}).items():
        settings = popart.TensorLocationSettings(location, 2, 2)
        setattr(made, f"{kind}TensorLocationSettings", settings)
    for name, value in fields.items():
        setattr(made, name, value)
    return made


class Run:
    """A training session on the model of `builder`, which has the input "x"."""

    def __init__(self, builder, loss, chosen, optimizer=None, anchors=(), batches=1, device=None):
        self.session = popart.TrainingSession(
            builder.getModelProto(),
            popart.DataFlow(batches, list(anchors)),
            loss,
            optimizer or popart.ConstSGD(0.1),
            device or popart.DeviceManager().createCpuDevice(),
            userOptions=chosen,
        )
        self.session.prepareDevice()
        self.session.setRandomSeed(1)
        self.session.weightsFromHost()
        self._shapes = {id: builder.getTensorShape(id) for id in builder.getTrainableTensorIds()}
        parts = batches * chosen.accumulationFactor * chosen.replicatedGraphCount
        self._shape = (parts, *builder.getTensorShape("x"))

    def data(self, step):
        return np.random.default_rng(step).normal(size=self._shape).astype(np.float32)

    def train(self, steps=2):
        """The weights afterwards, and the last run's anchors."""
        arrays = self.session.initAnchorArrays()
        for step in range(steps):
            self.session.run(popart.PyStepIO({"x": self.data(step)}, arrays))
        weights = {id: np.zeros(shape, np.float32) for id, shape in self._shapes.items()}
        self.session.weightsToHost()
        self.session.readWeights(popart.PyWeightsIO(weights))
        return weights | arrays

    def plan(self):
        return self.session._plan()

    def ir(self):
        return self.session._dump_ir("schedule")

    def lines(self, op):
        return [line for line in self.ir().splitlines() if f"= {op}(" in line]

    def types(self, op):
        """Of the outputs of each such node."""
        return [re.search(r" : (\S+)", line)[1] for line in self.lines(op)]


def assert_same(actual, expected, tolerance=1e-5):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        assert np.isfinite(array).all(), name
        np.testing.assert_allclose(actual[name], array, tolerance, tolerance, err_msg=name)


def first_weight(layer, width):
    values = np.random.default_rng(layer).normal(size=(width, width)) / np.sqrt(width)
    return values.astype(np.float32)


def chain(devices, rows=4, width=5, per_stage=1, skip=False):
    """Layers y = tanh(x w), with stage and phase s on `devices[s]`; the loss is sum(y * y).

    With `skip`, the first stage's output is also added to the last one's.
    """
    builder = popart.Builder()
    ops = builder.aiOnnx
    x = builder.addInputTensor(popart.TensorInfo("FLOAT", [rows, width]), "x")
    outputs = []
    for stage, device in enumerate(devices):
        with (
            builder.virtualGraph(device),
            builder.pipelineStage(stage),
            builder.executionPhase(stage),
        ):
            for layer in range(stage * per_stage, (stage + 1) * per_stage):
                w = builder.addInitializedInputTensor(first_weight(layer, width), f"w{layer}")
                x = ops.tanh([ops.matmul([x, w])])
            outputs.append(x)
            if stage == len(devices) - 1:
                x = ops.add([x, outputs[0]]) if skip else x
                loss = ops.reducesum([ops.mul([x, x])], keepdims=0)
    return builder, loss
