"""The published workloads, as programs that a user of `popart` would write."""

import itertools

import numpy as np

import popart

VERSIONS = {"mk1": "ipu1", "mk2": "ipu2", "bow": "bow"}


def device(chip, ipus=1):
    settings = {"ipuVersion": VERSIONS[chip], "numIPUs": ipus}
    return popart.DeviceManager().createIpuModelDevice(settings)


def infer(chip, build, *shapes, dtype="FLOAT16", partials=""):
    """The report of `build(builder, inputs)`."""
    builder = popart.Builder()
    y = build(builder, [builder.addInputTensor(dtype, list(shape)) for shape in shapes])
    options = popart.SessionOptions()
    options.partialsTypeMatMuls = partials
    flow = popart.DataFlow(1, [y])
    session = popart.InferenceSession(
        builder.getModelProto(), flow, device(chip), userOptions=options
    )
    return session.profile().data


def gemm(chip, m, k, n):
    return infer(chip, lambda b, inputs: b.aiOnnx.gemm(inputs), (m, k), (k, n), (m, n))


def layer(chip, m, k, n, groups=()):
    """The forward product, the input's gradient and the update of the weight."""
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT16", [*groups, m, k])
    w = builder.addInitializedInputTensor(np.zeros((*groups, k, n), np.float16))
    loss = builder.aiGraphcore.l1loss([builder.aiOnnx.matmul([x, w])], 0.1)
    flow = popart.DataFlow(1, [popart.reservedGradientPrefix() + x])
    session = popart.TrainingSession(
        builder.getModelProto(), flow, loss, popart.ConstSGD(0.1), device(chip)
    )
    return session.profile().data


class Bert:
    """For pretraining. The embeddings and the head that shares them are on IPU 0."""

    def __init__(self, width, batch, length, vocabulary, masked, proportion, attention_dropout):
        self.width, self.batch, self.length = width, batch, length
        self.vocabulary, self.masked = vocabulary, masked
        self.proportion, self.attention_dropout = proportion, attention_dropout
        self.builder = popart.Builder()
        self.onnx, self.graphcore = self.builder.aiOnnx, self.builder.aiGraphcore

    def report(self, layers_per_ipu, optimizer, options):
        builder, stages = self.builder, itertools.count()
        with builder.virtualGraph(0), builder.pipelineStage(next(stages)):
            table = self.weight(self.vocabulary, self.width)
            x = self.embed(table)
            for _ in range(layers_per_ipu[0]):
                x = self.encode(x)
        for ipu, layers in list(enumerate(layers_per_ipu))[1:]:
            with builder.virtualGraph(ipu), builder.pipelineStage(next(stages)):
                for _ in range(layers):
                    x = self.encode(x)
        with builder.virtualGraph(0), builder.pipelineStage(next(stages)):
            loss = self.loss(x, table)
        options.virtualGraphMode = popart.VirtualGraphMode.Manual
        options.enablePipelining = True
        options.autoRecomputation = popart.RecomputationType.Pipeline
        ipus = len(layers_per_ipu) * options.replicatedGraphCount
        return (
            popart.TrainingSession(
                builder.getModelProto(),
                popart.DataFlow(1, [loss]),
                loss,
                optimizer,
                device("mk2", ipus),
                userOptions=options,
            )
            .profile()
            .data
        )

    def weight(self, *shape):
        return self.builder.addInitializedInputTensor(np.zeros(shape, np.float16))

    def indices(self, per_row):
        return self.builder.addInputTensor("INT32", [self.batch * per_row])

    def matmul(self, a, b):
        y = self.onnx.matmul([a, b])
        self.builder.setAvailableMemoryProportion(y, self.proportion)
        return y

    def dense(self, x, inputs, outputs):
        return self.onnx.add([self.matmul(x, self.weight(inputs, outputs)), self.weight(outputs)])

    def norm(self, x):
        parameters = [self.weight(self.width), self.weight(self.width)]
        return self.graphcore.groupnormalization([x, *parameters], 1)[0]

    def dropout(self, x):
        return self.onnx.dropout([x], 1, 0.1)[0]

    def reshape(self, x, *shape):
        return self.builder.reshape_const(self.onnx, [x], list(shape))

    def embed(self, table):
        tables = [table, self.weight(self.length, self.width), self.weight(2, self.width)]
        rows = [self.onnx.gather([t, self.indices(self.length)]) for t in tables]
        return self.dropout(self.norm(self.onnx.sum(rows)))

    def attend(self, x):
        def heads(order):
            y = self.dense(x, self.width, self.width)
            y = self.reshape(y, self.batch, self.length, self.width // 64, 64)
            return self.onnx.transpose([y], order)

        scores = self.matmul(heads([0, 2, 1, 3]), heads([0, 2, 3, 1]))
        scores = self.graphcore.scale([scores], 1 / 8)
        mask = self.builder.addInputTensor("FLOAT16", [self.batch, 1, 1, self.length])
        weights = self.onnx.softmax([self.onnx.add([scores, mask])], 3)
        if self.attention_dropout:
            weights = self.dropout(weights)
        y = self.onnx.transpose([self.matmul(weights, heads([0, 2, 1, 3]))], [0, 2, 1, 3])
        return self.dense(self.reshape(y, -1, self.width), self.width, self.width)

    def encode(self, x):
        x = self.norm(self.onnx.add([x, self.dropout(self.attend(x))]))
        y = self.graphcore.gelu([self.dense(x, self.width, 4 * self.width)])
        y = self.dropout(self.dense(y, 4 * self.width, self.width))
        return self.builder.checkpointOutput([self.norm(self.onnx.add([x, y]))])[0]

    def loss(self, x, table):
        x = self.onnx.gather([x, self.indices(self.masked)])
        x = self.norm(self.graphcore.gelu([self.dense(x, self.width, self.width)]))
        logits = self.matmul(x, self.onnx.transpose([table]))
        return self.graphcore.nllloss([self.onnx.softmax([logits]), self.indices(self.masked)])


def _replicated(accumulation):
    options = popart.SessionOptions()
    options.enableGradientAccumulation, options.accumulationFactor = True, accumulation
    options.enableReplicatedGraphs, options.replicatedGraphCount = True, 4
    options.partialsTypeMatMuls = "half"
    location = options.optimizerStateTensorLocationSettings.location
    location.storage = popart.TensorStorage.OffChip
    location.replicatedTensorSharding = popart.ReplicatedTensorSharding.On
    return options


def _pretrain(model, layers_per_ipu, accumulation):
    """The report, and the sequences in a second."""
    lamb = popart.Adam({}, mode=popart.AdamMode.Lamb)
    report = model.report(layers_per_ipu, lamb, _replicated(accumulation))
    return report, 4 * accumulation * model.batch / report["seconds"]


def bert_base():
    return _pretrain(Bert(768, 32, 128, 30400, 20, 0.28, True), [0, 4, 4, 4], 512)


def bert_large():
    return _pretrain(Bert(1024, 2, 512, 30912, 76, 0.23, False), [3, 7, 7, 7], 192)
