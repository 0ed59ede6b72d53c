"""A linear model whose training is easy to follow in NumPy, and ways to run it."""

import contextlib
import functools

import numpy as np
import pytest

import popart

W = np.arange(6, dtype=np.float32).reshape(3, 2) / 4 - 0.5
RATE = 0.05


def linear(rows=2, input_settings=()):
    """y = x w, and the loss is the sum of its squares. Returns the model and the ids."""
    builder = popart.Builder()
    x = builder.addInputTensor(popart.TensorInfo("FLOAT", [rows, 3]), *input_settings, "x")
    y = builder.aiOnnx.matmul([x, builder.addInitializedInputTensor(W, "w")])
    loss = builder.aiOnnx.reducesum([builder.aiOnnx.mul([y, y])], keepdims=0)
    return builder.getModelProto(), y, loss


def staged(stages):
    """The same function, with a stage on each of several virtual graphs."""
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT", [2, 3], "x")
    with builder.virtualGraph(0):
        y = builder.aiOnnx.matmul([x, builder.addInitializedInputTensor(W, "w")])
    for graph in range(1, stages):
        with builder.virtualGraph(graph):
            y = builder.aiOnnx.neg([builder.aiOnnx.neg([y])])
    with builder.virtualGraph(stages - 1):
        loss = builder.aiOnnx.reducesum([builder.aiOnnx.mul([y, y])], keepdims=0)
    return builder.getModelProto(), y, loss


def data(*leading, seed=0):
    return np.random.default_rng(seed).normal(size=(*leading, 2, 3)).astype(np.float32) / 4


def follow(x, mean=False):
    """Plain SGD on `x` of [B, A, R, 2, 3]. Each entry has the leading axes [B, A, R]."""
    w, steps = W.astype(np.float64), []
    for batch in x:
        y = batch @ w
        gradient = 2 * batch.swapaxes(-1, -2) @ y
        after = w - RATE * (np.mean if mean else np.sum)(gradient, axis=(0, 1))
        steps.append(
            {
                "y": y,
                "loss": np.square(y).sum(axis=(-1, -2)),
                "dw": gradient,
                "dx": 2 * y @ w.T,
                "before": np.broadcast_to(w, gradient.shape),
                "after": np.broadcast_to(after, gradient.shape),
            }
        )
        w = after
    return {key: np.stack([step[key] for step in steps]) for key in steps[0]}


def options(factor=1, replicas=1, **fields):
    """A key such as `executionPhaseSettings__phases` sets a nested field."""
    result = popart.SessionOptions()
    result.enableGradientAccumulation, result.accumulationFactor = factor > 1, factor
    result.enableReplicatedGraphs, result.replicatedGraphCount = replicas > 1, replicas
    for path, value in fields.items():
        *owners, name = path.split("__")
        setattr(functools.reduce(getattr, owners, result), name, value)
    return result


def cpu():
    return popart.DeviceManager().createCpuDevice()


def ipus(count=1):
    return popart.DeviceManager().createIpuModelDevice({"numIPUs": count})


on_each_device = pytest.mark.parametrize("device", [cpu, lambda: ipus(8)], ids=["cpu", "ipu"])


def ready(session):
    session.prepareDevice()
    session.weightsFromHost()
    return session


def training(model, loss, anchors=(), batches=1, optimizer=None, device=None, **settings):
    return popart.TrainingSession(
        model,
        popart.DataFlow(batches, anchors),
        loss,
        optimizer or popart.ConstSGD(RATE),
        device or cpu(),
        userOptions=options(**settings),
    )


def inference(model, anchors, batches=1, device=None, **settings):
    flow = popart.DataFlow(batches, anchors)
    return popart.InferenceSession(model, flow, device or cpu(), userOptions=options(**settings))


def run(session, inputs):
    anchors = session.initAnchorArrays()
    session.run(popart.PyStepIO(inputs, anchors))
    return anchors


def computed(builder, outputs, inputs=None, **settings):
    anchors = run(ready(inference(builder.getModelProto(), outputs, **settings)), inputs or {})
    return [anchors[id] for id in outputs]


def host_weight(session, id="w"):
    info = session.getInfo(id)
    array = np.empty(info.shape(), info.data_type_lcase())
    session.readWeights(popart.PyWeightsIO({id: array}))
    return array


def device_weight(session, id="w"):
    session.weightsToHost()
    return host_weight(session, id)


def assert_close(actual, expected):
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@contextlib.contextmanager
def refused(start="", has=""):
    with pytest.raises(popart.popart_exception) as caught:
        yield
    assert caught.value.args[0].startswith(start)
    assert has in caught.value.args[0]
