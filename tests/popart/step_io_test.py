"""How buffers are read, written and refused."""

import numpy as np
import pytest
from session_support import (
    W,
    assert_close,
    data,
    device_weight,
    follow,
    inference,
    linear,
    ready,
    refused,
    run,
    training,
)

import popart


def test_only_the_count_matters_and_arrays_are_referred_to():
    model, y, _ = linear()
    session = ready(inference(model, [y], 3))
    x, out = np.zeros(18, np.float32), np.zeros((6, 2), np.float32)
    stepio = popart.PyStepIO({"x": x}, {y: out})
    x[:] = data(3).ravel()
    session.run(stepio)
    assert_close(out, x.reshape(6, 3) @ W)


def test_unchecked_buffers_wrap_round_from_run_to_run():
    model, y, _ = linear()
    session = ready(inference(model, [y], 2))
    x, anchors = data(3), session.initAnchorArrays()
    stepio = popart.PyStepIO({"x": x}, anchors)
    stepio.enableRuntimeAsserts(False)
    for rows in ([0, 1], [2, 0], [1, 2]):
        session.run(stepio)
        assert_close(anchors[y], x[rows] @ W)


def test_counts_are_checked_on_the_first_run_only():
    model, y, _ = linear()
    session = ready(inference(model, [y], 2))
    for _ in range(2):
        with refused(
            "Unexpected number of input elements for Tensor x. Expected 12, but received 6"
        ):
            run(session, {"x": data(1)})
    run(session, {"x": data(2)})
    assert_close(run(session, {"x": data(1)})[y], data(1)[[0, 0]] @ W)
    with refused(has="Expected a multiple of 6, but received 5"):
        run(session, {"x": np.zeros(5, np.float32)})


def test_a_broadcast_input_has_no_replica_axis():
    model, y, _ = linear(
        input_settings=[popart.InputSettings(popart.ReplicatedStreamMode.Broadcast)]
    )
    x = data(3)
    arrays = run(ready(inference(model, [y], 3, replicas=2)), {"x": x})
    assert_close(arrays[y], np.stack([x @ W] * 2, axis=1))


def test_weights_and_unneeded_inputs_are_ignored():
    model, y, _ = linear()
    builder = popart.Builder(model)
    builder.addInputTensor("FLOAT", [1], "unused")
    sized = builder.aiOnnx.shape([builder.addInputTensor("FLOAT", [5], "sized")])
    session = ready(inference(builder.getModelProto(), [y, sized]))
    with refused(has="Tensor w. Expected 6, but received 12"):
        run(session, {"x": data(), "w": np.stack([W, W])})
    arrays = run(session, {"x": data(), "w": 0 * W, "unused": np.ones(1, np.float32)})
    assert_close(arrays[y], data() @ W)
    assert arrays[sized].tolist() == [5]


def test_int64_feeds_int32():
    builder = popart.Builder()
    negated = builder.aiOnnx.neg([builder.addInputTensor("INT32", [2], "i")])
    session = ready(inference(builder.getModelProto(), [negated]))
    result = run(session, {"i": np.array([3, -4])})[negated]
    assert (result.dtype, result.tolist()) == (np.int32, [-3, 4])
    with refused(has="values that int32 cannot hold"):
        run(session, {"i": np.array([3, 1 << 40])})


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("inputs", "output", "has"),
    [
        ({}, np.zeros(2, np.float32), "No tensor x provided"),
        ({"x": data(2), "z": data(2)}, np.zeros(2, np.float32), "the input 'z'"),
        ({"x": data(3)}, np.zeros(2, np.float32), "Expected 12, but received 18"),
        ({"x": data(2).astype(np.float64)}, np.zeros(2, np.float32), "the array is float64"),
        ({"x": data(2)}, None, "provided in PyStepIO's outputs"),
        ({"x": data(2)}, np.zeros(3, np.float32), "Expected 2, but received 3"),
        ({"x": data(2)}, np.zeros(2, np.int32), "the array is int32"),
        ({"x": data(2)}, read_only(np.zeros(2, np.float32)), "read-only"),
    ],
)
def test_a_bad_buffer_changes_no_weight(inputs, output, has):
    model, _, loss = linear()
    session = ready(training(model, loss, [loss], 2))
    with refused(has=has):
        session.run(popart.PyStepIO(inputs, {} if output is None else {loss: output}))
    assert np.array_equal(device_weight(session), W)


def test_arrays_must_be_contiguous():
    for make in (
        lambda arrays: popart.PyStepIO(arrays, {}),
        lambda arrays: popart.PyStepIO({}, arrays),
        popart.PyWeightsIO,
    ):
        with refused(has="it is not c-contiguous"):
            make({"w": W.T})
        with pytest.raises(TypeError, match="NumPy arrays"):
            make({"w": [1.0]})


def test_callbacks_see_each_micro_batch_and_replica():
    model, y, loss = linear()
    x = data(2, 3, 2)
    given, reused = iter(x.reshape(-1, 2, 3)), np.empty((2, 3), np.float32)
    out, outputs, calls = np.empty((2, 2), np.float32), [], []

    def fetch(id, prefetch):
        calls.append(("input", id))
        reused[:] = next(given)
        return reused

    stepio = popart.PyStepIOCallback(
        fetch,
        lambda id: calls.append(("done", id)),
        lambda id: out,
        lambda id: outputs.append(out.copy()),
    )
    ready(training(model, loss, [y], 2, factor=3, replicas=2)).run(stepio)
    assert calls == [("input", "x"), ("done", "x")] * 12
    assert_close(np.stack(outputs), follow(x)["y"].reshape(12, 2, 2))


@pytest.mark.parametrize(("given", "has"), [(None, "gave no array"), (W[0], "received 2")])
def test_a_bad_callback_changes_no_weight(given, has):
    model, _, loss = linear()
    session = ready(training(model, loss))
    with refused(has=has):
        session.run(popart.PyStepIOCallback(lambda *_: given, id, id, id))
    assert np.array_equal(device_weight(session), W)
