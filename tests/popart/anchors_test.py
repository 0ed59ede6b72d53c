"""DataFlow, and what each kind of anchor holds."""

import numpy as np
import pytest
from session_support import (
    W,
    assert_close,
    data,
    follow,
    inference,
    linear,
    ready,
    refused,
    run,
    staged,
    training,
)

import popart

Art = popart.AnchorReturnType
KINDS = {"All": Art("All"), "EveryN": Art("everyn", 2), "Final": Art("FINAL"), "Sum": Art("Sum")}
PIPELINED = {"enablePipelining": True, "virtualGraphMode": popart.VirtualGraphMode.Manual}


def returned(kind, values):
    """What an anchor keeps of values with the leading axes [B, A, R]."""
    batches, factor, replicas, *shape = values.shape
    flat = values.reshape(batches * factor, replicas, *shape)
    kept, leading = {
        "All": (flat, (batches, factor, replicas)),
        "EveryN": (flat[1::2], (batches // 2, factor, replicas)),
        "Final": (flat[-1], (replicas,)),
        "Sum": (flat.sum(axis=0), (replicas,)),
    }[kind]
    return kept.reshape([size for size in leading if size != 1] + shape)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("batches", "factor", "replicas"), [(2, 1, 1), (4, 3, 1), (2, 1, 2), (4, 3, 2)]
)
def test_training_anchors(kind, batches, factor, replicas):
    model, y, loss = linear()
    x = data(batches, factor, replicas)
    truth = follow(x)
    expected = {
        "x": x,
        y: truth["y"],
        loss: truth["loss"],
        "Gradient___w": truth["dw"],
        "Gradient___x": truth["dx"],
        "Gradient___" + y: 2 * truth["y"],
        "w": truth["after" if factor == 1 or kind == "Final" else "before"],
    }
    if factor > 1:
        expected["Accum___w"] = truth["dw"].cumsum(axis=1)
    anchors = dict.fromkeys(expected, KINDS[kind])
    session = ready(training(model, loss, anchors, batches, factor=factor, replicas=replicas))
    for id, array in run(session, {"x": x}).items():
        assert_close(array, returned(kind, expected[id]))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("settings", [{}, PIPELINED, {"constantWeights": False}])
@pytest.mark.parametrize("replicas", [1, 2])
def test_inference_anchors_restart_with_each_run(kind, settings, replicas):
    model, y, _ = staged(2)
    anchors = dict.fromkeys([y, "w"], KINDS[kind])
    session = ready(inference(model, anchors, 4, replicas=replicas, **settings))
    for seed in range(2):
        x = data(4, 1, replicas, seed=seed)
        arrays = run(session, {"x": x})
        assert_close(arrays[y], returned(kind, x @ W))
        assert_close(arrays["w"], returned(kind, np.broadcast_to(W, (4, 1, replicas, 3, 2))))


def test_a_pipeline_of_steps_shows_each_update():
    model, _, loss = staged(2)
    session = ready(training(model, loss, ["w", "Gradient___w"], 5, **PIPELINED))
    arrays = run(session, {"x": data(5)})
    assert_close(arrays["w"], W - 0.05 * arrays["Gradient___w"].cumsum(axis=0))


def test_mean_divides_the_update_but_no_anchor():
    model, _, loss = linear()
    x = data(2, 3, 2)
    anchors = {"Gradient___w": Art("All"), "w": Art("Final")}
    mean = {"accumulationAndReplicationReductionType": popart.ReductionType.Mean}
    arrays = run(ready(training(model, loss, anchors, 2, factor=3, replicas=2, **mean)), {"x": x})
    assert_close(arrays["Gradient___w"], follow(x, mean=True)["dw"])
    assert_close(arrays["w"], follow(x, mean=True)["after"][-1, -1])


def test_gradients_include_the_loss_scale():
    model, _, loss = linear()
    optimizer = popart.ConstSGD(0.05, loss_scaling=8)
    x = data(1, 1, 1)
    arrays = run(ready(training(model, loss, ["Gradient___x", "w"], 1, optimizer)), {"x": x})
    assert_close(arrays["Gradient___x"], 8 * follow(x)["dx"][0, 0, 0])
    assert_close(arrays["w"], follow(x)["after"][0, 0, 0])


def test_optimizer_state_is_anchored():
    model, _, loss = linear()
    anchors = ["Accl1___w", "Step___w", "Gradient___w"]
    arrays = run(ready(training(model, loss, anchors, 2, popart.Adam({}))), {"x": data(2)})
    first, second = arrays["Gradient___w"]
    assert_close(arrays["Accl1___w"], [0.1 * first, 0.09 * first + 0.1 * second])
    assert_close(arrays["Step___w"], [1, 2])


def test_only_leading_ones_are_dropped():
    model, y, loss = linear(rows=1)
    arrays = inference(model, [y, loss]).initAnchorArrays()
    assert (arrays[y].shape, arrays[loss].shape) == ((1, 2), ())


def test_a_model_without_weights_gives_gradients():
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT", [], "x")
    loss = builder.aiOnnx.mul([x, x])
    session = ready(training(builder.getModelProto(), loss, ["Gradient___x"], 2, replicas=3))
    values = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert_close(run(session, {"x": values})["Gradient___x"], 2 * values)


def test_data_flow_reads_back():
    flow = popart.DataFlow(4, ["a", "b"], Art("EveryN", 2))
    assert (flow.anchors(), flow.nAnchors(), flow.batchesPerStep()) == (["a", "b"], 2, 4)
    assert flow.isAnchored("a")
    assert not flow.isAnchored("c")
    assert (flow.art("b").id(), flow.art("b").rp()) == (popart.AnchorReturnTypeId.EveryN, 2)
    assert popart.DataFlow(1, anchorIds=["a"]).art("a").id() == popart.AnchorReturnTypeId.All


@pytest.mark.parametrize(
    ("make", "start"),
    [
        (lambda: Art("Some"), "Invalid anchor return type ID supplied: Some"),
        (lambda: Art("All", 2), "A return period should not be supplied for this anchor return"),
        (lambda: Art("EveryN"), "Must specify return period with option 'EVERYN'"),
        (lambda: Art("EveryN", 0), "Anchor return period must be > 0"),
        (lambda: popart.DataFlow(0, {}), "'Batches per step' must be greater than zero"),
        (lambda: popart.DataFlow(3, {"a": Art("EveryN", 2)}), "Return period must be a factor"),
        (lambda: inference(linear()[0], []), "User must specify an anchor tensor when doing inf"),
        (lambda: inference(linear()[0], ["z"]), "Anchor tensor `z' not in Ir Tensors."),
        (lambda: inference(linear()[0], ["Gradient___x"]), "Anchor tensor `Gradient___x' not in"),
        (lambda: inference(linear()[0], ["x"]), "All operations in the main graph were pruned, no"),
    ],
)
def test_refusals(make, start):
    with refused(start):
        make()


def test_a_gradient_must_lead_to_the_loss():
    model, _, loss = linear()
    builder = popart.Builder(model)
    aside = builder.aiOnnx.relu(["x"])
    with refused(f"Anchor tensor `Gradient___{aside}' not in Ir Tensors."):
        training(builder.getModelProto(), loss, [aside, "Gradient___" + aside])
