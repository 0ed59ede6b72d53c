"""Replicas of a popart session in several processes, against the same replicas in one."""

import os

import numpy as np
import pytest

import jobs
import popart
import popdist
import popdist.popart

REPLICAS, FACTOR, BATCHES = 4, 4, 2
FORMS = ["cpu", "pipelined"]


def session_of(form, options, start=0.0):
    """With a shared weight, one for each pair of replicas, dropout and a collective."""
    b, random = popart.Builder(), np.random.default_rng(0)
    pairs = popart.VariableSettings(popart.CommGroup(popart.CommGroupType.Orthogonal, 2))
    x, labels = b.addInputTensor("FLOAT", [2, 3], "x"), b.addInputTensor("INT32", [2], "labels")
    shared = b.addInitializedInputTensor(random.random((3, 3), "f4") + np.float32(start), "shared")
    own = b.addInitializedInputTensor(random.random((2, 3, 3), "f4"), pairs, "own")
    with b.virtualGraph(0):
        y = b.aiOnnx.dropout([b.aiOnnx.matmul([x, shared])], 1)[0]
    with b.virtualGraph(1):
        y = b.aiOnnx.matmul([b.aiOnnx.add([y, b.aiGraphcore.replicatedallreduce([y])]), own])
        loss = b.aiGraphcore.nllloss([b.aiOnnx.softmax([y]), labels])
    options.enableGradientAccumulation, options.accumulationFactor = True, FACTOR
    options.accumulationAndReplicationReductionType = popart.ReductionType.Mean
    options.automaticLossScalingSettings.enabled = True
    device = popart.DeviceManager().createCpuDevice()
    if form == "pipelined":
        ipus = {"numIPUs": 2 * options.replicatedGraphCount}
        device = popart.DeviceManager().createIpuModelDevice(ipus)
        options.enablePipelining, options.virtualGraphMode = True, popart.VirtualGraphMode.Manual
        sharded = popart.TensorLocation(
            popart.TensorStorage.OffChip, popart.ReplicatedTensorSharding.On
        )
        options.optimizerStateTensorLocationSettings = popart.TensorLocationSettings(sharded, 0, 0)
    optimizer = popart.Adam({"lossScaling": (4096, False)}, mode=popart.AdamMode.Lamb)
    flow = popart.DataFlow(BATCHES, [y, "own", "lossScaling_FLOAT"])
    session = popart.TrainingSession(
        b.getModelProto(), flow, loss, optimizer, device, userOptions=options
    )
    session.prepareDevice()
    session.weightsFromHost()
    session.setRandomSeed(popdist.getInstanceIndex())
    return session


def step(session, replicas, label=1):
    x = np.random.default_rng(1).normal(size=(BATCHES, FACTOR, REPLICAS, 2, 3)).astype("f4")
    x = np.ascontiguousarray(x[:, :, replicas])
    anchors = session.initAnchorArrays()
    session.run(popart.PyStepIO({"x": x, "labels": np.full(x.shape[:-1], label, "i4")}, anchors))
    return anchors


def weights(session):
    shapes = {
        "shared": (3, 3),
        "Accl1___shared": (3, 3),
        "own": (2, 3, 3),
        "Accl2___own": (2, 3, 3),
    }
    arrays = {id: np.empty(shape, np.float32) for id, shape in shapes.items()}
    session.weightsToHost()
    session.readWeights(popart.PyWeightsIO(arrays))
    return arrays


def train_together(_folder):
    os.environ["BENDAY_POPDIST_LOCAL_REPLICAS"] = "2"
    rank, own = (
        popdist.getInstanceIndex(),
        slice(first := popdist.getReplicaIndexOffset(), first + 2),
    )
    outcomes = {}
    for form in FORMS:
        options = popart.SessionOptions()
        popdist.popart.configureSessionOptions(options)
        session = session_of(form, options, start=1 - rank)
        session.broadcastWeights(1)
        with pytest.raises(popart.popart_exception, match="label 9"):
            step(session, own, label=9 * rank)
        session.setRandomSeed(rank)
        outcomes[form] = step(session, own), weights(session)
    return outcomes


def test_processes_train_as_one_does_and_fail_together(tmp_path):
    outcomes = jobs.results(2, train_together, tmp_path)
    for form in FORMS:
        options = popart.SessionOptions()
        options.enableReplicatedGraphs, options.replicatedGraphCount = True, REPLICAS
        session = session_of(form, options)
        for id, expected in step(session, slice(None)).items():
            joined = np.concatenate([each[form][0][id] for each in outcomes], 2)
            np.testing.assert_allclose(joined, expected, rtol=1e-6, err_msg=id)
        for id, expected in weights(session).items():
            np.testing.assert_allclose(outcomes[0][form][1][id], expected, rtol=1e-6, err_msg=id)
            np.testing.assert_array_equal(outcomes[0][form][1][id], outcomes[1][form][1][id])
