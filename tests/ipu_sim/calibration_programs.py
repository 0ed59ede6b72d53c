"""The published workloads, as programs that a user of `popart` would write."""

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
