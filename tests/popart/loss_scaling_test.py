"""Automatic loss scaling, and the anchors of hyperparameters, against their formulas."""

import numpy as np
import pytest
from session_support import (
    RATE,
    assert_close,
    data,
    device_weight,
    follow,
    linear,
    on_each_device,
    ready,
    refused,
    run,
    staged,
    training,
)

import popart
from popart import AutomaticLossScalingSettings, GradientTensorTrackingMethod

SCALE = popart.reservedLossScalingPrefix() + "FLOAT"
Method = GradientTensorTrackingMethod


def sgd(scale=1024.0, constant=False):
    return popart.SGD({"defaultLearningRate": (RATE, True), "lossScaling": (scale, constant)})


def scales(gradients, threshold, period):
    """The scale of each update, given the gradients that it tracks without one."""
    found = [1024.0]
    for update, tracked in enumerate(gradients, 1):
        share = np.mean(abs(np.concatenate([each.ravel() for each in tracked])) * found[-1] >= 8188)
        found.append(found[-1] * (1 if update % period else 0.5 if share > threshold else 2))
    return found[:-1]


@on_each_device
@pytest.mark.parametrize(("threshold", "period"), [(1e-7, 1), (0.3, 1), (1e-7, 2)])
@pytest.mark.parametrize("method", Method)
def test_the_scale_follows_the_share_of_large_gradients(device, method, threshold, period):
    model, y, loss = linear()
    named = [y] if method == Method.GradientsOfUserSpecifiedTensors else None
    settings = AutomaticLossScalingSettings(True, named, 0.125, threshold, period, method)
    x = data(12, 2, 2)
    session = training(
        model,
        loss,
        [SCALE],
        12,
        sgd(),
        device(),
        factor=2,
        replicas=2,
        automaticLossScalingSettings=settings,
    )
    anchored = run(ready(session), {"x": x})[SCALE]
    steps = follow(x)
    tracked = {
        Method.GradientsOfUserSpecifiedTensors: [2 * steps["y"]],
        Method.ConvAndMatmulGradients: [steps["dw"]],
        Method.AllNonViewChangingGradientTensors: [
            steps["dw"],
            2 * steps["y"],
            np.ones_like(steps["y"]),
        ],
    }[method]
    assert anchored[:, 0, 0].tolist() == scales(zip(*tracked, strict=True), threshold, period)
    assert_close(device_weight(session), steps["after"][-1, 0, 0])


def test_a_pipeline_and_a_new_optimizer_keep_the_factor():
    model, _, loss = staged(2)
    settings = {"enablePipelining": True, "virtualGraphMode": popart.VirtualGraphMode.Manual}
    settings["automaticLossScalingSettings"] = AutomaticLossScalingSettings(True)
    with refused(has="needs gradient accumulation"):
        training(model, loss, [], 4, sgd(), **settings)
    with refused(has="not constant"):
        training(model, loss, [], 1, sgd(constant=True), factor=4, **settings)
    session = ready(training(model, loss, [SCALE], 2, sgd(1), factor=4, **settings))
    assert run(session, {"x": data(2, 4)})[SCALE][:, 0].tolist() == [1, 2]
    session.updateOptimizerFromHost(sgd(3))
    assert run(session, {"x": data(2, 4)})[SCALE][:, 0].tolist() == [12, 24]


def test_the_compound_values_of_sgd_can_be_anchored():
    model, _, loss = linear()
    values = {"defaultLearningRate": 0.5, "defaultDampening": 0.25, "defaultWeightDecay": 0.5}
    optimizer = popart.SGD({key: (x, False) for key, x in (values | {"lossScaling": 4}).items()})
    expected = {
        SCALE: 4,
        popart.reservedDefaultScaledLearningRate0Prefix() + "FLOAT": 0.5 * 0.75 / 4 / 2,
        popart.reservedDefaultWeightDecayScaleFactor0Prefix() + "FLOAT": 1 - 0.5 * 0.75 * 0.5,
    }
    mean = {"accumulationAndReplicationReductionType": popart.ReductionType.Mean}
    session = ready(training(model, loss, list(expected), 1, optimizer, replicas=2, **mean))
    anchors = run(session, {"x": data(2)})
    assert {id: array[0] for id, array in anchors.items()} == expected
