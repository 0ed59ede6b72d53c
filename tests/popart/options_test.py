"""SessionOptions, Patterns, devices and logging."""

import logging

import numpy as np
import pytest
from session_support import (
    W,
    assert_close,
    cpu,
    data,
    inference,
    linear,
    options,
    ready,
    refused,
    run,
    staged,
    training,
)

import popart

Mode = popart.VirtualGraphMode
PIPELINED = {"enablePipelining": True, "virtualGraphMode": Mode.Manual}
OFF_CHIP = popart.TensorStorage.OffChip


def ipu_model(count):
    return popart.DeviceManager().createIpuModelDevice({"numIPUs": count})


def test_fields_are_checked():
    given = popart.SessionOptions()
    for owner in (given, given.executionPhaseSettings):
        with pytest.raises(AttributeError, match="'unheardOf'"):
            owner.unheardOf = 1
    for name, value in [
        ("accumulationFactor", 1.5),
        ("virtualGraphMode", 1),
        ("engineOptions", ""),
    ]:
        with pytest.raises(TypeError, match=name):
            setattr(given, name, value)
    given.accumulationFactor = np.int64(2)
    given.enableExplicitIR(True)
    assert given.useHostCopyOps and given.enableExplicitMainLoops and given.explicitRecomputation


def test_nested_settings_change_in_place_and_are_not_shared():
    one, other = popart.SessionOptions(), popart.SessionOptions()
    one.engineOptions["a"] = "b"
    other.weightTensorLocationSettings = one.weightTensorLocationSettings
    one.weightTensorLocationSettings.location.storage = OFF_CHIP
    assert one.weightTensorLocationSettings == popart.TensorLocationSettings(OFF_CHIP)
    assert one.engineOptions == {"a": "b"}
    assert other == popart.SessionOptions()


def test_forms_of_a_location():
    on, io = popart.ReplicatedTensorSharding.On, popart.TileSet.IO
    short = popart.TensorLocation(OFF_CHIP, on)
    assert short == popart.TensorLocation(storage=OFF_CHIP, replicatedTensorSharding=on)
    long = popart.TensorLocation(OFF_CHIP, io, popart.TileSet.Compute, on)
    assert (long.loadTileSet, long.replicatedTensorSharding) == (io, on)


def test_a_session_copies_its_options():
    model, y, _ = linear()
    given = options(replicas=2)
    session = popart.InferenceSession(model, popart.DataFlow(1, [y]), cpu(), userOptions=given)
    given.replicatedGraphCount = 5
    assert_close(run(ready(session), {"x": data(2)})[y], data(2) @ W)


@pytest.mark.parametrize(
    ("settings", "start"),
    [
        (
            {"accumulationFactor": 2},
            "enableGradientAccumulation is false, but accumulationFactor >",
        ),
        (
            {"replicatedGraphCount": 2},
            "enableReplicatedGraphs is false, but replicatedGraphCount >",
        ),
        ({"factor": 2, "accumulationFactor": 0}, "accumulationFactor must be from 1"),
        ({"executionPhaseSettings__phases": 2}, "executionPhaseSettings.phases > 1 requires"),
        ({"enablePipelining": True}, "Pipelining requires more than"),
        (PIPELINED | {"batches": 2}, "For pipelining, depth (batchesPerStep) must"),
        (PIPELINED | {"batches": 1}, "For pipelining, depth (batchesPerStep) must"),
        (PIPELINED | {"factor": 2}, "For pipelining, depth (gradient accumulation factor)"),
        ({"partialsTypeMatMuls": "double"}, "Bad partialsTypeMatMuls"),
        (
            {"automaticLossScalingSettings__enabled": True},
            "Automatic loss scaling needs a lossScaling that is not constant",
        ),
        ({"customCodelets": ["a.gp"]}, "The option customCodelets is not supported"),
        ({"virtualGraphMode": Mode.Manual, "device": ipu_model(1)}, "The model needs 2 IPUs"),
        (PIPELINED | {"replicas": 2, "device": ipu_model(2)}, "The model needs 4 IPUs"),
        ({"replicas": 2, "device": ipu_model(1)}, "The model needs 2 IPUs"),
        ({"tensorLocationSettingsOverride": {"w": 1}}, "tensorLocationSettingsOverride maps"),
    ],
)
def test_refused_options(settings, start):
    model, _, loss = staged(2)
    with refused(start):
        training(model, loss, **settings)


def test_rules_about_the_model():
    model, y, loss = linear()
    with refused("Gradient Accumulation only available when training"):
        inference(model, [y], factor=2)
    with refused(has="MatMul"):
        inference(model, [y], virtualGraphMode=Mode.Manual)
    with refused("Pipelining requires more than"):
        inference(staged(1)[0], [y], 4, **PIPELINED)
    builder = popart.Builder(model)
    builder.recomputeOutputInBackwardPass(y)
    with refused("A mixture of auto and manual recomputation"):
        training(builder.getModelProto(), loss, autoRecomputation=popart.RecomputationType.Standard)


@pytest.mark.parametrize(
    ("mode", "words"),
    [
        ("input_channels", "input channels dim 2"),
        ("reducing_dim", "reducing dim 3"),
        ("output_channels", "output channels dim 2"),
    ],
)
def test_a_serialisation_factor_must_divide(mode, words):
    model, y, _ = linear()
    builder = popart.Builder(model)
    builder.setSerializeMatMul({y}, mode, 5)
    with refused(f"Invalid serialisation factor 5 for {words}. {mode} dim should be a multiple"):
        inference(builder.getModelProto(), [y])


def test_an_override_names_optimizer_state():
    model, _, loss = linear()
    plans = [
        training(model, loss, [], 1, popart.Adam({}), tensorLocationSettingsOverride=moved)._plan()
        for moved in ({}, {"Accl1___w": popart.TensorLocation(OFF_CHIP)})
    ]
    assert plans[0].optimizer_bytes - plans[1].optimizer_bytes == W.nbytes


def test_progress_is_reported():
    model, y, _ = linear()
    calls = []
    ready(inference(model, [y], compilationProgressLogger=lambda *done: calls.append(done)))
    assert calls == [(0, 100), (100, 100)]


def test_patterns():
    patterns = popart.Patterns()
    assert patterns.InPlace and patterns.MatMulOp and not patterns.isPatternEnabled("TiedGather")
    patterns.InPlace = False
    assert not patterns.isPatternEnabled("InPlace")
    assert patterns.enablePattern("TiedGather", True).TiedGather
    assert popart.Patterns(popart.PatternsLevel.All).LSTMOp
    minimal = popart.Patterns(popart.PatternsLevel.Minimal)
    assert minimal.SqrtGradOp and not minimal.PreUniRepl
    with refused("Unknown pattern 'Odd'"):
        popart.Patterns(["Odd"])
    with refused("Pattern 'MatMulOp' must be enabled"):
        patterns.enableRuntimeAsserts(False).enablePattern("MatMulOp", False)
    with pytest.raises(AttributeError):
        patterns.Odd = True


def test_mandatory_patterns_are_asserted():
    model, y, _ = linear()
    arguments, few = (model, popart.DataFlow(1, [y]), cpu()), popart.Patterns(["PreUniRepl"])
    with refused(has="mandatory"):
        popart.InferenceSession(*arguments, patterns=few)
    session = popart.InferenceSession(*arguments, patterns=few.enableRuntimeAsserts(False))
    assert_close(run(ready(session), {"x": data()})[y], data() @ W)


def test_an_ipu_model():
    manager = popart.DeviceManager()
    device = manager.createIpuModelDevice({"numIPUs": "2", "ipuVersion": "ipu21"})
    assert (device.type, device.numIpus) == (popart.DeviceType.IpuModel, 2)
    assert (device.tilesPerIPU, device.ipuVersion) == (1472, "ipu21")
    model, y, _ = staged(2)
    with device as entered:
        session = ready(inference(model, [y], device=entered, virtualGraphMode=Mode.Manual))
        assert device.isAttached
        assert_close(run(session, {"x": data()})[y], data() @ W)
    assert not device.isAttached
    for bad in ({"numIPUs": 0}, {"tilesPerIPU": "many"}, {"ipuVersion": "ipu9"}):
        with refused(has=next(iter(bad))):
            manager.createIpuModelDevice(bad)


def test_acquired_devices_exclude_each_other():
    manager = popart.DeviceManager()
    assert len(manager.enumerateDevices(numIpus=16)) == 4
    with manager.acquireAvailableDevice(32) as one, manager.acquireAvailableDevice(32) as other:
        assert one.isAttached and one.id != other.id
        assert not manager.enumerateDevices()[0].attach()
        with refused("Failed to acquire a device"):
            manager.acquireAvailableDevice()
    assert manager.acquireDeviceById(one.id).numIpus == 32
    assert manager.acquireAvailableDevice(64).isAttached
    with refused(has="power of two"):
        manager.acquireAvailableDevice(3)


def test_on_demand_and_offline_devices():
    manager, (model, y, _) = popart.DeviceManager(), linear()
    with manager.acquireAvailableDevice(connectionType=popart.DeviceConnectionType.OnDemand) as ipu:
        session = inference(model, [y], device=ipu)
        session.prepareDevice()
        assert not ipu.isAttached
        run(session, {"x": data()})
        assert ipu.isAttached
    session = inference(model, [y], device=manager.createOfflineIPUDevice({}))
    session.prepareDevice()
    with refused("Failed to attach"):
        run(session, {"x": data()})


def test_log_levels(caplog):
    model, y, _ = linear()
    for level, logs in (("INFO", True), ("off", False)):
        caplog.clear()
        popart.getLogger().setLevel(level)
        ready(inference(model, [y]))
        assert ("is compiled" in caplog.text) == logs
    logging.getLogger("popart").setLevel(logging.NOTSET)
    with refused("Unknown log level 'LOUD'"):
        popart.getLogger().setLevel("LOUD")
