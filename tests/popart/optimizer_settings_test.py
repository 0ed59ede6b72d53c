"""What the optimizers accept, report and refuse."""

import numpy as np
import pytest

import popart
from popart import SGD, Adam, Adaptive, ClipNormSettings, ConstSGD, DataType, OptimizerValue

RATE = {"defaultLearningRate": (0.1, False)}


def with_specific(optimizer, id, values):
    optimizer.insertSpecific(id, values)
    return optimizer


def session_with(optimizer):
    builder = popart.Builder()
    w = builder.addInitializedInputTensor(np.ones(3, np.float32), "w")
    loss = builder.aiGraphcore.l1loss([w], 0.1)
    device = popart.DeviceManager().createCpuDevice()
    session = popart.TrainingSession(
        builder.getModelProto(), popart.DataFlow(1, {}), loss, optimizer, device
    )
    session.prepareDevice()
    return session


def test_getters():
    sgd = SGD({"defaultMomentum": (np.float32(0.5), False), "lossScaling": [8, True]})
    assert not sgd.hasSpecific()
    sgd.insertSpecific("w", {"learningRate": OptimizerValue(0.25, False)})
    assert sgd.hasSpecific() and sgd.hasSpecific("w") and not sgd.hasSpecific("v")
    assert sgd.learningRates().get("w") == OptimizerValue((0.25, False))
    assert sgd.learningRates().get("v") == sgd.learningRates().getDefault() == OptimizerValue(0.1)
    assert (sgd.momentums().get("w").val(), sgd.momentums().get("w").isConst()) == (0.5, False)
    assert sgd.getLossScalingVal() == sgd.lossScaling().val() == 8
    assert ConstSGD(0.5, 0.25).weightDecays().getDefault() == OptimizerValue(0.25, True)
    assert Adam({"maxWeightNorm": (3, True)}).maxWeightNorms().get("w").val() == 3
    assert Adaptive({}).alphas().get("w").val() == 0.99


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ConstSGD(0), "^Constant, zero learning rate in SGD"),
        (lambda: SGD().insertSpecific("w", {"learningRate": (0, True)}), "^Constant, zero"),
        (lambda: Adam({"defaultLearningRate": (0, True)}), "^Constant, zero learning rate"),
        (lambda: ConstSGD(-1), "Negative learning rate"),
        (lambda: Adam({"defaultBeta1": (-1, False)}), "Negative beta1"),
        (lambda: Adaptive({"defaultEps": (0, True)}), "Non-positive eps"),
        (lambda: SGD({"defaultVelocityScaling": (0, True)}), "Non-positive velocity scaling"),
        (lambda: ConstSGD(1, loss_scaling=0), "Loss scaling cannot be 0"),
        (lambda: ConstSGD(np.nan), "must be a number"),
        (lambda: ConstSGD(np.inf), "Infinite learning rate"),
        (lambda: SGD({"nesterov": (True, True)}), "requires a momentum"),
        (lambda: SGD({"learningRate": (1, True)}), "Invalid key 'learningRate'"),
        (lambda: SGD().insertSpecific("w", {"lossScaling": (1, True)}), "Invalid key"),
        (lambda: SGD({"defaultMomentum": 0.9}), r"pair \(value, isConst\)"),
        (lambda: SGD(0.1), "takes a dict"),
        (lambda: with_specific(SGD(), "w", {}).insertSpecific("w", {}), "already has specific"),
        (lambda: Adam({}, "Lamb"), "member of AdamMode"),
        (lambda: Adam({}, accl1_type=DataType.INT32), "accl1_type must be FLOAT"),
        (lambda: ClipNormSettings(["w"], -1), "maxNorm must be positive"),
        (lambda: session_with(SGD({}, [ClipNormSettings(["v"], 1)])), "'v', which is not a weight"),
        (lambda: session_with(SGD({}, [ClipNormSettings(["w"], 1)] * 2)), "more than one"),
        (lambda: session_with(Adam({"defaultBeta2": (1, True)})), "beta2 must be below 1"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(popart.popart_exception, match=message):
        make()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (SGD(RATE), Adam(RATE), "it is Adam, not SGD"),
        (Adam(RATE), Adam(RATE, popart.AdamMode.AdamNoBias), "mode or variant"),
        (SGD(RATE), SGD(RATE, [], popart.SGDAccumulatorAndMomentum.Separate), "mode or variant"),
        (Adam(RATE), Adam(RATE, accl2_type=DataType.FLOAT16), "types"),
        (SGD(RATE), SGD(RATE, [ClipNormSettings.clipAllWeights(1)]), "clip norm settings"),
        (SGD(RATE), with_specific(SGD(RATE), "w", {}), "specific values for 'w'"),
        (SGD(RATE), ConstSGD(0.1), "learning rate is constant in only one"),
        (ConstSGD(0.1), ConstSGD(0.2), "constant 0.1, and cannot become 0.2"),
        (ConstSGD(0.1), ConstSGD(0.1, loss_scaling=2), "loss scaling is the constant"),
        (
            with_specific(Adam(RATE), "w", {"eps": (0.1, True)}),
            with_specific(Adam(RATE), "w", {"eps": (0.2, True)}),
            "eps of 'w'",
        ),
    ],
)
def test_a_replacement_changes_only_what_is_not_constant(old, new, message):
    session = session_with(old)
    session.updateOptimizerFromHost(old)
    with pytest.raises(popart.popart_exception, match=message):
        session.updateOptimizerFromHost(new)
