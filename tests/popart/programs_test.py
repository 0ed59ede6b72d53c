"""Small whole programs, in which ONNX's ops mean what PopART's users expect."""

import numpy as np
import pytest
from session_support import (
    assert_close,
    cpu,
    data,
    inference,
    linear,
    ready,
    refused,
    run,
    training,
)

import popart

SUM = popart.ReductionType.Sum


def ipu(**options):
    return popart.DeviceManager().createIpuModelDevice({"tilesPerIPU": 4} | options)


@pytest.mark.parametrize("device", [cpu, ipu])
@pytest.mark.parametrize("name", ["ceil", "floor", "round", "sign"])
def test_a_step_function_has_a_gradient_of_zeros(name, device):
    builder, x = popart.Builder(opsets={"ai.onnx": 11}), data() * 9
    y = getattr(builder.aiOnnx, name)([builder.addInputTensor("FLOAT", x.shape, "x")])
    loss = builder.aiOnnx.reducesum([y], keepdims=0)
    session = ready(training(builder.getModelProto(), loss, [y, "Gradient___x"], device=device()))
    anchors = {y: np.ones_like(x), "Gradient___x": np.ones_like(x)}
    session.run(popart.PyStepIO({"x": x}, anchors))
    assert_close(anchors[y], getattr(np, name)(x))
    assert not anchors["Gradient___x"].any()


def powers():
    """x to the power of `trips` + 1."""
    builder = popart.Builder(opsets={"ai.onnx": 11})
    x = builder.addInputTensor("FLOAT", [2, 3], "x")
    trips = builder.addInputTensor("INT64", [], "trips")
    starts = builder.addInputTensor("BOOL", [], "starts")
    body = builder.createSubgraphBuilder()
    body.addInputTensor("INT64", [])
    body.addOutputTensor(body.addInputTensor("BOOL", []))
    body.addOutputTensor(body.aiOnnx.mul([body.addUntypedInputTensor(), x]))
    (y,) = builder.aiOnnx.loop([trips, starts, x], 1, body)
    loss = builder.aiGraphcore.identityloss([y], SUM)
    return builder.getModelProto(), y, loss


@pytest.mark.parametrize("device", [cpu, ipu])
def test_a_trip_count_can_be_an_input(device):
    model, y, loss = powers()
    x, trips, starts = data(4) * 4, np.array([3, 1, 0, 2]), np.array([True, True, True, False])
    session = ready(training(model, loss, [y, "Gradient___x"], 4, device=device()))
    anchors = run(session, {"x": x, "trips": trips, "starts": starts})
    done = (trips * starts)[:, None, None]
    assert_close(anchors[y], x ** (done + 1))
    assert_close(anchors["Gradient___x"], (done + 1) * x**done)
    with refused("The input 'trips' gives a trip count"):
        inference(model, [y], replicas=2)


def test_the_axis_of_a_running_sum_can_be_an_input():
    builder, x = popart.Builder(opsets={"ai.onnx": 11}), data()
    ids = [builder.addInputTensor("FLOAT", x.shape, "x"), builder.addInputTensor("INT32", [], "on")]
    y = builder.aiOnnx.cumsum(ids)
    session = ready(inference(builder.getModelProto(), [y]))
    for axis in (1, 0):
        assert_close(run(session, {"x": x, "on": np.int32(axis)})[y], x.cumsum(axis))


@pytest.mark.parametrize(
    "settings", [{}, {"virtualGraphMode": popart.VirtualGraphMode.Auto, "enablePipelining": True}]
)
def test_running_statistics_see_every_micro_batch(settings):
    builder, x = popart.Builder(), data(4)
    names = ["scale", "bias", "mean", "variance"]
    stored = [builder.addInitializedInputTensor(np.ones(3, np.float32), name) for name in names]
    y = builder.aiOnnx.batchnormalization(
        [builder.addInputTensor("FLOAT", [2, 3], "x"), *stored], 5
    )
    loss = builder.aiGraphcore.l1loss(y[:1], 1)
    final = dict.fromkeys(names[2:], popart.AnchorReturnType("Final"))
    session = ready(training(builder.getModelProto(), loss, final, factor=4, **settings))
    anchors = run(session, {"x": x})
    mean = variance = np.ones(3)
    for rows in x:
        mean, variance = 0.9 * mean + 0.1 * rows.mean(0), 0.9 * variance + 0.1 * rows.var(0)
    assert_close(anchors["mean"], mean)
    assert_close(anchors["variance"], variance)


def test_printtensor_prints_a_value_and_its_gradient(capsys):
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT", [2], "x")
    y = builder.aiGraphcore.printtensor([builder.aiGraphcore.printtensor([x], 0)], title="seen")
    loss = builder.aiGraphcore.l1loss([y], 3, SUM)
    session = ready(training(builder.getModelProto(), loss, [loss]))
    assert run(session, {x: np.float32([1, -2])})[loss] == 9
    lines = capsys.readouterr().err.splitlines()
    assert lines == ["x: [ 1. -2.]", "seen: [ 1. -2.]", "seen_gradient: [ 3. -3.]"]


def test_the_cycle_count_is_that_of_a_whole_run():
    model, y, _ = linear()
    counts = []
    for batches in (1, 3):
        session = ready(inference(model, [y], batches, ipu(), instrumentWithHardwareCycleCounter=1))
        with refused("Must call run before getCycleCount"):
            session.getCycleCount()
        run(session, {"x": data(batches)})
        counts.append(session.getCycleCount())
    assert counts == [cycles := session.profile().data["cycles"], 3 * cycles]
    with refused(has="instrumentWithHardwareCycleCounter"):
        ready(inference(model, [y], device=ipu())).getCycleCount()


def test_a_small_device_accepts_the_io_tiles_of_a_whole_chip():
    model, y, _ = linear()
    expected = run(ready(inference(model, [y])), {"x": data()})[y]
    session = ready(inference(model, [y], device=ipu(), numIOTiles=128))
    assert_close(run(session, {"x": data()})[y], expected)


def test_settings_take_keywords():
    broadcast = popart.ReplicatedStreamMode.Broadcast
    assert popart.InputSettings(replicatedStreamMode=broadcast).replicatedStreamMode() == broadcast
    assert popart.CommGroup(size=2) == popart.CommGroup(replicaGroupSize=2) != popart.CommGroup()
