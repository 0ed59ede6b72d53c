"""A session's life: weights between host and device, saved state, seeds and synthetic data."""

import threading

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from session_support import (
    W,
    assert_close,
    cpu,
    data,
    device_weight,
    follow,
    host_weight,
    inference,
    linear,
    ready,
    refused,
    run,
    training,
)

import popart


def saved(session, path):
    session.modelToHost(str(path))
    return {each.name: numpy_helper.to_array(each) for each in onnx.load(path).graph.initializer}


def test_calls_out_of_order():
    model, _, loss = linear()
    session = training(model, loss)
    with refused("prepareDevice must be called before run"):
        run(session, {"x": data()})
    session.prepareDevice()
    with refused("Must call weightsFromHost before run as the"):
        run(session, {"x": data()})
    session.weightsFromHost()
    session.resetHostWeights(model)
    with refused("Must call weightsFromHost before run as the"):
        run(session, {"x": data()})


def test_host_and_device_copies_are_apart():
    model, y, loss = linear()
    session = ready(training(model, loss, [y]))
    x = data(1, 1, 1)
    run(session, {"x": x})
    assert np.array_equal(host_weight(session), W)
    trained = device_weight(session)
    assert_close(trained, follow(x)["after"][0, 0, 0])

    session.writeWeights(popart.PyWeightsIO({"w": 3 * W}))
    assert_close(run(session, {"x": x})[y], x[0, 0, 0] @ trained)
    session.weightsFromHost()
    assert_close(run(session, {"x": x})[y], x[0, 0, 0] @ (3 * W))
    session.resetHostWeights(model)
    session.weightsFromHost()
    assert_close(run(session, {"x": x})[y], x[0, 0, 0] @ W)


def test_weights_from_host_also_restores_optimizer_state():
    model, _, loss = linear()
    session = ready(training(model, loss, ["w"], 3, popart.Adam({}), replicas=2))
    first = run(session, {"x": data(3, 2)})["w"]
    session.weightsFromHost()
    assert np.array_equal(run(session, {"x": data(3, 2)})["w"], first)


@pytest.mark.parametrize(
    ("bad", "has"),
    [
        ({"z": W}, "'z', which is no weight"),
        ({"Accl1___w": W[0]}, "Expected 6, but received 2"),
        ({"Accl1___w": W.astype(np.float64)}, "the array is float64"),
    ],
)
def test_a_refused_write_changes_nothing(bad, has):
    model, _, loss = linear()
    session = training(model, loss, optimizer=popart.Adam({}))
    with refused(has=has):
        session.writeWeights(popart.PyWeightsIO({"w": 2 * W} | bad))
    assert np.array_equal(host_weight(session), W)


def test_reset_checks_the_model():
    model, _, loss = linear()
    session = training(model, loss)
    builder = popart.Builder()
    builder.addInitializedInputTensor(2 * W, "w")
    builder.addInitializedInputTensor(W, "extra")
    with refused(has="no tensor 'extra'"):
        session.resetHostWeights(builder.getModelProto())
    assert np.array_equal(host_weight(session), W)
    session.resetHostWeights(builder.getModelProto(), True)
    assert np.array_equal(host_weight(session), 2 * W)

    builder = popart.Builder()
    builder.addInitializedInputTensor(W.T, "w")
    with refused(has="float32[2, 3], but the session's tensor is float32[3, 2]"):
        session.resetHostWeights(builder.getModelProto())


def test_constant_weights(tmp_path):
    model, y, _ = linear()
    session = inference(model, [y])
    session.prepareDevice()
    assert_close(run(session, {"x": data()})[y], data() @ W)
    assert np.array_equal(saved(session, tmp_path / "m.onnx")["w"], W)
    with refused(has="constantWeights"):
        session.writeWeights(popart.PyWeightsIO({"w": W}))
    with refused(has="constantWeights"):
        session.resetHostWeights(model)

    session = inference(model, [y], constantWeights=False)
    session.writeWeights(popart.PyWeightsIO({"w": -W}))
    assert_close(run(ready(session), {"x": data()})[y], data() @ -W)


MOMENTUM = {"defaultMomentum": (0.9, True), "defaultWeightDecay": (0.1, True)}
SEPARATE = popart.SGDAccumulatorAndMomentum.Separate


@pytest.mark.parametrize(
    ("optimizer", "prefixes"),
    [
        (popart.ConstSGD(0.1), []),
        (popart.SGD(MOMENTUM), ["Accl"]),
        (popart.SGD(MOMENTUM, accumulatorAndMomentum=SEPARATE), ["Accl1"]),
        (popart.Adam({}), ["Accl1", "Accl2", "Step"]),
        (popart.Adam({}, popart.AdamMode.AdamNoBias), ["Accl1", "Accl2"]),
        (
            popart.Adaptive(MOMENTUM, popart.AdaptiveMode.CenteredRMSProp),
            ["Accl1", "Accl2", "Accl3"],
        ),
    ],
)
def test_a_saved_model_resumes(optimizer, prefixes, tmp_path):
    model, _, loss = linear()
    x, path = data(2, 2), tmp_path / "m.onnx"
    first = ready(training(model, loss, [], 2, optimizer, factor=2))
    run(first, {"x": x})
    arrays = saved(first, path)
    assert sorted(arrays) == [f"{prefix}___w" for prefix in prefixes] + ["w"]
    assert np.array_equal(host_weight(first), arrays["w"])

    second = ready(training(str(path), loss, [], 2, optimizer, factor=2))
    third = training(model, loss, [], 2, optimizer, factor=2)
    third.resetHostWeights(str(path))
    for session in (first, second, ready(third)):
        run(session, {"x": x})
        assert np.array_equal(device_weight(session), device_weight(first))
    assert saved(second, tmp_path / "again.onnx").keys() == arrays.keys()


def test_state_can_stay_on_the_device(tmp_path):
    model, _, loss = linear()
    session = training(model, loss, [], 1, popart.Adam({}), disableOptimizerStateTensorStreams=True)
    run(ready(session), {"x": data()})
    assert list(saved(session, tmp_path / "m.onnx")) == ["w"]


def test_only_weights_with_gradients_train(tmp_path):
    builder = popart.Builder()
    w, frozen = (builder.addInitializedInputTensor(W, name) for name in ("w", "frozen"))
    shape = builder.addInitializedInputTensor(np.array([6]), "shape")
    product = builder.aiOnnx.mul([w, builder.aiGraphcore.detach([frozen])])
    loss = builder.aiGraphcore.l1loss([builder.aiOnnx.reshape([product, shape])], 1.0)
    session = ready(training(builder.getModelProto(), loss, ["frozen"], 1, popart.SGD(MOMENTUM)))
    assert np.array_equal(run(session, {})["frozen"], W)
    arrays = saved(session, tmp_path / "m.onnx")
    assert sorted(arrays) == ["Accl___w", "frozen", "shape", "w"]
    assert np.array_equal(arrays["frozen"], W)
    assert not np.array_equal(arrays["w"], W)
    with refused("'shape' decides a shape"):
        session.writeWeights(popart.PyWeightsIO({"shape": np.array([3])}))


def test_update_optimizer_from_host():
    def sgd(rate, scale):
        return popart.SGD({"defaultLearningRate": (rate, False), "lossScaling": (scale, False)})

    model, _, loss = linear()
    session = ready(training(model, loss, ["w", "Gradient___w"], 1, sgd(0.0, 1)))
    x = data(1, 1, 1)
    assert np.array_equal(run(session, {"x": x})["w"], W)
    with refused("New optimizer is not a valid replacement"):
        session.updateOptimizerFromHost(popart.ConstSGD(1.0))
    session.updateOptimizerFromHost(sgd(0.05, 4))
    arrays = run(session, {"x": x})
    assert_close(arrays["w"], follow(x)["after"][0, 0, 0])
    assert_close(arrays["Gradient___w"], 4 * follow(x)["dw"][0, 0, 0])


def test_get_info_and_properties():
    model, y, loss = linear()
    session = training(model, loss, [], 4, popart.Adam({}), factor=3, replicas=2)
    shapes = {"x": [2, 3], "w": [3, 2], y: [2, 2], loss: [], "Gradient___x": [2, 3], "Step___w": []}
    for id, shape in shapes.items():
        assert session.getInfo(id) == popart.TensorInfo("FLOAT", shape)
    assert session.dataFlow.batchesPerStep() == 4
    assert (session.accumulationFactor, session.replicationFactor) == (3, 2)
    with refused(has="no tensor 'z'"):
        session.getInfo("z")


def test_open_sizes_need_input_shape_info():
    model, y, _ = linear()
    proto = onnx.load_from_string(model)
    del proto.graph.value_info[:]
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    arguments = (proto.SerializeToString(), popart.DataFlow(1, [y]), cpu())
    with refused("Input tensor 'x' must be specified in InputShapeInfo"):
        popart.InferenceSession(*arguments)
    shapes = popart.InputShapeInfo()
    shapes.add("x", popart.TensorInfo("FLOAT", [4, 3]))
    x = data(2).reshape(4, 3)
    assert_close(run(ready(popart.InferenceSession(*arguments, shapes)), {"x": x})[y], x @ W)


def test_bad_models_and_losses():
    model, y, _ = linear()
    with refused("Failed to load a ModelProto from the string"):
        inference(b"no model", ["x"])
    with refused(has="must be a scalar tensor"):
        training(model, y)
    with refused("Could not find loss tensor 'z'"):
        training(model, "z")
    with refused(has="must be computed"):
        training(model, "x")


def test_an_older_loss_class():
    model, y, _ = linear()
    loss = popart.L1Loss(y, "l1", 0.5)
    arrays = run(ready(training(model, loss, [loss.output(0)])), {"x": data()})
    assert_close(arrays["l1"], 0.5 * np.abs(data() @ W).sum())


def noisy(trains):
    """A session with two random tensors of 64 elements, in 2 batches and 2 replicas."""
    builder = popart.Builder()
    w = builder.addInitializedInputTensor(np.ones(64, np.float32))
    noise = [builder.aiOnnx.randomuniform([64]) for _ in range(2)]
    loss = builder.aiOnnx.reducesum([builder.aiOnnx.sum([w, *noise])])
    if trains:
        return training(builder.getModelProto(), loss, noise, 2, factor=2, replicas=2)
    return inference(builder.getModelProto(), noise, 2, replicas=2)


@pytest.mark.parametrize("trains", [False, True])
def test_seeds(trains):
    def draw(session):
        return np.stack(list(run(session, {}).values())).reshape(-1, 64)

    with refused("prepareDevice must be called before setRandomSeed"):
        noisy(trains).setRandomSeed(1)
    one, other = ready(noisy(trains)), ready(noisy(trains))
    assert not np.array_equal(draw(one), draw(other))

    one.setRandomSeed(7)
    assert one.getRandomSeed() == 7
    first = draw(one)
    other.setRandomSeed(one.getRandomSeed())
    second = draw(one)
    assert np.array_equal(draw(other), second)
    one.setRandomSeed(8)
    rows = np.concatenate([first, second, draw(one)])
    assert len(np.unique(rows, axis=0)) == len(rows)
    one.setRandomSeed(7)
    assert np.array_equal(draw(one), first)


@pytest.mark.parametrize(
    ("mode", "deviation"), [("Zeros", 0), ("RandomNormal", 1), ("RandomUniform", 65504 / 3**0.5)]
)
def test_synthetic_data(mode, deviation):
    """The gradient of the weight is the input, so a step of 1 reveals it."""
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT16", [4096], "x")
    w = builder.addInitializedInputTensor(np.zeros(4096, np.float16), "w")
    loss = builder.aiOnnx.reducesum([builder.aiOnnx.mul([x, w])])
    synthetic = {"syntheticDataMode": popart.SyntheticDataMode[mode]}
    session = ready(
        training(builder.getModelProto(), loss, [x], 1, popart.ConstSGD(1), **synthetic)
    )
    with refused(has="Expected 4096, but received 3"):
        run(session, {x: np.ones(3, np.float16)})
    assert not run(session, {x: np.ones(4096, np.float16)})[x].any()
    values = device_weight(session).astype(np.float64)
    assert values.std() == pytest.approx(deviation, rel=0.05)
    assert abs(values.mean()) <= 0.1 * deviation


def test_runs_from_two_threads_take_turns():
    model, _, loss = linear()
    session = ready(training(model, loss, [], 8))
    threads = [threading.Thread(target=run, args=(session, {"x": data(8)})) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    truth = follow(np.concatenate([data(8, 1, 1)] * 2))
    assert_close(device_weight(session), truth["after"][-1, 0, 0])


def test_synthetic_indices_are_in_range():
    builder = popart.Builder()
    table = builder.addInitializedInputTensor(W, "w")
    rows = builder.aiOnnx.gather([table, builder.addInputTensor("INT32", [4])])
    loss = builder.aiOnnx.reducesum([rows])
    synthetic = {"syntheticDataMode": popart.SyntheticDataMode.RandomUniform}
    session = ready(training(builder.getModelProto(), loss, **synthetic))
    run(session, {})
    assert_close(device_weight(session), W - [[0.2], [0], [0]])
