"""The small things that real applications call."""

import json

import numpy as np
import pytest
from builder_support import feed, normal
from session_support import (
    assert_close,
    computed,
    data,
    follow,
    inference,
    linear,
    ready,
    refused,
    run,
    training,
)

import popart
import popdist
import popdist.popart


def test_modules_and_versions():
    assert popart.builder.Builder is popart.Builder
    assert popart.session.OutOfMemoryException is popart.OutOfMemoryException
    assert popart.tensorinfo.TensorInfo is popart.TensorInfo
    assert popart.__version__ == popart.versionString()
    assert popart.__version__.startswith(".".join(map(str, popart.versionNumber())))
    assert popart.packageHash()
    public, every = (popart.getSupportedOperations(internal) for internal in (False, True))
    known = {(each.domain, each.type, each.version) for each in public}
    assert {("ai.onnx", "Relu", 6), ("ai.onnx", "Relu", 14), ("ai.graphcore", "Gelu", 1)} <= known
    assert "matmul" in {each.type for each in set(every) - set(public)}


def test_popdist_alone():
    options = popart.SessionOptions()
    popdist.popart.configureSessionOptions(options)
    assert options == popart.SessionOptions()
    assert not popdist.isPopdistEnvSet()
    assert (popdist.getNumInstances(), popdist.getNumTotalReplicas()) == (1, 1)
    assert (popdist.getInstanceIndex(), popdist.getReplicaIndexOffset()) == (0, 0)
    model, _, loss = linear()
    with refused(has="times the processes that mpirun has started (1)"):
        training(model, loss, enableDistributedReplicatedGraphs=True, globalReplicationFactor=2)


def test_patterns_that_programs_bring():
    patterns = popart.Patterns().enablePattern("TiedGatherPattern", True)
    assert patterns.enablePattern("DisableAttnDropoutBwdPattern", False).TiedGatherPattern
    with refused(has="changes the gradients"):
        patterns.enablePattern("DisableAttnDropoutBwdPattern", True)
    patterns.SoftMaxGradDirect = False
    assert not patterns.isPatternEnabled("SoftmaxGradDirect")


def test_a_shape_may_hold_floats():
    b, x = popart.Builder(), normal(6)
    y = b.reshape_const(b.aiOnnx, [feed(b, x, "x")], [6 / 3, 3])
    assert_close(computed(b, [y], {"x": x})[0], x.reshape(2, 3))


@pytest.mark.parametrize(("second", "calls"), [("a", 2), ("b", 0)])
def test_ops_are_outlined_together_only_if_their_attributes_agree(second, calls):
    b = popart.Builder()
    y = b.addInputTensor("FLOAT", [4, 4])
    for name in ("a", second):
        w = b.addInputTensor("FLOAT", [4, 4])
        with b.outlineAttributes({"block": name}), b.outlineAttributes({"other": "same"}):
            y = b.aiOnnx.tanh([b.aiOnnx.matmul([y, w])])
    session = inference(b.getModelProto(), [y])
    ir = json.loads(session._serializeIr(popart.IrSerializationFormat.JSON))
    assert [op["type"] for op in ir["maingraph"]].count("Call") == calls


def test_a_short_view_from_a_callback_is_a_quirk(monkeypatch):
    model, y, _ = linear()
    session, x, anchor = ready(inference(model, [y])), data(1, 1, 1), np.zeros((3, 2), np.float32)

    def run_into(row):
        session.run(popart.PyStepIOCallback(lambda *_: x, str, lambda _: anchor[row], str))

    with refused(has="BENDAY_POPART_QUIRKS=1"):
        run_into(1)
    monkeypatch.setenv("BENDAY_POPART_QUIRKS", "1")
    with refused(has="no room"):
        run_into(2)
    run_into(1)
    assert_close(anchor, [[0, 0], *follow(x)["y"][0, 0, 0]])


def test_an_executable_is_for_one_program(tmp_path):
    model, y, loss = linear()
    offline = popart.DeviceManager().createOfflineIPUDevice({"numIPUs": 1})
    training(model, loss, [y], device=offline).compileAndExport(tmp_path / "new/file")
    with popart.DeviceManager().acquireAvailableDevice(1) as device:
        session = training(model, loss, [y], device=device)
        session.loadExecutable(tmp_path / "new/file")
        session.weightsFromHost()
        x = data(1, 1, 1)
        assert_close(run(session, {"x": x})[y], follow(x)["y"][0, 0, 0])
        with refused(has="compiled for another model"):
            training(linear(3)[0], loss, [y], device=device).loadExecutable(tmp_path / "new/file")


def test_every_listed_id_can_be_anchored():
    model, y, loss = linear()
    ids = training(model, loss, optimizer=popart.Adam(), factor=2).getTensorIds()
    assert {y, "Gradient___x", "Gradient___w", "Accl1___w", "Accum___w"} <= ids
    session = training(model, loss, sorted(ids), optimizer=popart.Adam(), factor=2)
    assert run(ready(session), {"x": data(2)}).keys() == ids


def test_a_data_flow_changes_only_for_later_sessions():
    model, y, _ = linear()
    flow, device = popart.DataFlow(2, [y]), popart.DeviceManager().createCpuDevice()
    first = popart.InferenceSession(model, flow, device)
    flow.setBatchesPerStep(3)
    second = popart.InferenceSession(model, flow, device)
    assert [each.dataFlow.batchesPerStep() for each in (first, second)] == [2, 3]


def test_a_report_compares_two_trainings(tmp_path):
    model, _, loss = linear()
    for rate in (0.1, 0.3):
        session = ready(training(model, loss, optimizer=popart.ConstSGD(rate, debugContext="sgd")))
        run(session, {"x": data()})
        session.modelToHost(tmp_path / f"{rate}.onnx")
    report = popart.NumericsReport(model, tmp_path / "0.1.onnx", model, tmp_path / "0.3.onnx")
    assert report.getRelativeErrors() == {"w": pytest.approx(0.2**2 / (0.1 * 0.3), rel=1e-3)}
    assert report.report("w") in report.fullReport()
