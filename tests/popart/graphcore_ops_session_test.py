"""The ops of ai.graphcore that need a session: collectives, and losses in half precision."""

import json

import numpy as np
import pytest
from builder_support import normal

import popart
from popart import CollectiveOperator, CommGroup, CommGroupType

DATA = normal(4, 5)


def on_replicas(method, *arguments):
    b = popart.Builder()
    x = b.addInputTensor("FLOAT", [5])
    y = b.aiOnnx.identity([getattr(b.aiGraphcore, method)([x], *arguments)])
    options = popart.SessionOptions()
    options.enableReplicatedGraphs, options.replicatedGraphCount = True, 4
    device = popart.DeviceManager().createCpuDevice()
    session = popart.InferenceSession(
        b.getModelProto(), popart.DataFlow(1, [y]), device, userOptions=options
    )
    session.prepareDevice()
    anchors = session.initAnchorArrays()
    session.run(popart.PyStepIO({x: DATA}, anchors))
    return anchors[y]


@pytest.mark.parametrize(
    ("operator", "expected"),
    [
        (None, DATA.sum(0)),
        (CollectiveOperator.Mean, DATA.mean(0)),
        (CollectiveOperator.Mul, DATA.prod(0)),
        (CollectiveOperator.Min, DATA.min(0)),
        (CollectiveOperator.Max, DATA.max(0)),
        (CollectiveOperator.SquareAdd, (DATA**2).sum(0)),
    ],
)
def test_operators(operator, expected):
    np.testing.assert_allclose(on_replicas("replicatedallreduce", operator), [expected] * 4, 1e-5)
    pieces = np.pad(expected, (0, 3)).reshape(4, 2)
    np.testing.assert_allclose(on_replicas("replicatedreducescatter", operator), pieces, 1e-5)


@pytest.mark.parametrize(
    ("kind", "partners"),
    [(CommGroupType.Consecutive, [1, 0, 3, 2]), (CommGroupType.Orthogonal, [2, 3, 0, 1])],
)
def test_groups(kind, partners):
    result = on_replicas("replicatedallreduce", None, CommGroup(kind, 2))
    np.testing.assert_allclose(result, DATA + DATA[partners], 1e-6)
    with pytest.raises(popart.popart_exception, match="cannot be divided into groups of 3"):
        on_replicas("replicatedallreduce", None, CommGroup(kind, 3))


def test_half_l1_gradient_keeps_a_small_slope_without_casts():
    b = popart.Builder()
    data = normal(100_000, dtype=np.float16)
    w = b.addInitializedInputTensor(data)
    loss = b.aiGraphcore.l1loss([w], 0.01)
    gradient = popart.reservedGradientPrefix() + w
    session = popart.TrainingSession(
        b.getModelProto(),
        popart.DataFlow(1, [gradient]),
        loss,
        popart.ConstSGD(0.1, loss_scaling=1024),
        popart.DeviceManager().createCpuDevice(),
    )
    ir = json.loads(session._serializeIr(popart.IrSerializationFormat.JSON))
    assert "Cast" not in [op["type"] for op in ir["maingraph"]]
    session.prepareDevice()
    session.weightsFromHost()
    anchors = session.initAnchorArrays()
    session.run(popart.PyStepIO({}, anchors))
    np.testing.assert_allclose(anchors[gradient], np.sign(data.astype("f")) * 1024e-7, 1e-3)
