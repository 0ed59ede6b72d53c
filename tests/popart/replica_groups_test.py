"""Weights that differ between groups of replicas, against SGD in NumPy."""

import numpy as np
import onnx
import pytest
from builder_support import normal
from session_support import assert_close, inference, on_each_device, ready, refused, run, training

import popart
from popart import CommGroup, CommGroupType, VariableRetrievalMode, VariableSettings

RATE, REPLICAS = 0.1, 4
GROUPS = {
    (CommGroupType.All, 0): [[0, 1, 2, 3]],
    (CommGroupType.Consecutive, 4): [[0, 1, 2, 3]],
    (CommGroupType.Consecutive, 2): [[0, 1], [2, 3]],
    (CommGroupType.Orthogonal, 2): [[0, 2], [1, 3]],
    (CommGroupType.Ungrouped, 0): [[0], [1], [2], [3]],
}
PAIRS = CommGroupType.Orthogonal, 2


def experts(kind, mode=VariableRetrievalMode.OnePerGroup):
    """The loss is the sum of x * own * shared."""
    b, count = popart.Builder(), len(GROUPS[kind])
    start = normal(count, 3)
    settings = VariableSettings(CommGroup(*kind), mode)
    own = b.addInitializedInputTensor(start if count > 1 else start[0], settings, "own")
    shared = b.addInitializedInputTensor(np.ones(3, np.float32), "shared")
    y = b.aiOnnx.mul([b.aiOnnx.mul([b.addInputTensor("FLOAT", [3], "x"), own]), shared])
    loss = b.aiGraphcore.identityloss([y], popart.ReductionType.Sum)
    return b.getModelProto(), y, loss, start


def for_replicas(kind, values):
    return np.stack([values[[r in group for group in GROUPS[kind]].index(True)] for r in range(4)])


def follow(kind, own, x, momentum=0.0, bound=np.inf):
    shared, velocities = np.ones(3), [0, 0]
    for batch in x.sum(1):
        slopes = [
            np.stack([batch[group].sum(0) for group in GROUPS[kind]]) * shared,
            (batch * for_replicas(kind, own)).sum(0),
        ]
        clip = min(1, bound / np.sqrt(sum(np.square(each).sum() for each in slopes)))
        velocities = [momentum * v + clip * g for v, g in zip(velocities, slopes, strict=True)]
        own, shared = own - RATE * velocities[0], shared - RATE * velocities[1]
    return own, shared


def sgd(momentum=0.5, **settings):
    values = {"defaultLearningRate": (RATE, True), "defaultMomentum": (momentum, True)}
    return popart.SGD(values, **settings)


def read(session, id, *shape):
    array = np.empty(shape, np.float32)
    session.weightsToHost()
    session.readWeights(popart.PyWeightsIO({id: array}))
    return array


@pytest.mark.parametrize(("kind", "groups"), GROUPS.items())
def test_the_settings_know_their_groups(kind, groups):
    settings = VariableSettings(CommGroup(*kind))
    assert settings.groups(4) == groups
    assert settings.getSharedVariableDomain() == CommGroup(*kind)
    assert (settings.getGroupCount(4), settings.getRealGroupSize(4)) == np.shape(groups)
    assert settings.getGroupRepresentative(len(groups) - 1) == groups[-1][0]
    assert settings.numReplicasReturningVariable(4) == len(groups)
    assert VariableSettings(VariableRetrievalMode.AllReplicas).numReplicasReturningVariable(4) == 4


@on_each_device
@pytest.mark.parametrize("kind", GROUPS)
@pytest.mark.parametrize("stored_apart", [False, True])
def test_gradients_are_summed_within_a_group(device, kind, stored_apart):
    model, _, loss, start = experts(kind)
    location = popart.TensorLocation(
        popart.TensorStorage.OffChip, popart.ReplicatedTensorSharding.On
    )
    apart = popart.TensorLocationSettings(location, 0, 0)
    kinds = ["weight", "optimizerState", "accumulator"] * stored_apart
    places = {f"{each}TensorLocationSettings": apart for each in kinds}
    anchors = {"own": popart.AnchorReturnType("Final")}
    session = training(model, loss, anchors, 3, sgd(), device(), factor=2, replicas=4, **places)
    x = normal(3, 2, REPLICAS, 3)
    anchored = run(ready(session), {"x": x})["own"]
    own, shared = follow(kind, start, x, 0.5)
    assert_close(anchored, for_replicas(kind, own))
    assert_close(read(session, "own", *own.shape), own)
    assert_close(read(session, "shared", 3), shared)


def test_clipping_takes_one_norm_over_all_groups():
    model, _, loss, start = experts(PAIRS)
    optimizer = sgd(0, clip_norm_settings=[popart.ClipNormSettings.clipAllWeights(0.5)])
    session, x = ready(training(model, loss, [], 2, optimizer, replicas=4)), normal(2, 1, 4, 3)
    run(session, {"x": x})
    own, shared = follow(PAIRS, start, x, bound=0.5)
    assert_close(read(session, "own", 2, 3), own)
    assert_close(read(session, "shared", 3), shared)


def test_a_saved_model_resumes_with_its_groups(tmp_path):
    model, _, loss, start = experts(PAIRS, VariableRetrievalMode.AllReplicas)
    x = normal(2, 1, 4, 3)
    for batch in x:
        session = ready(training(model, loss, optimizer=sgd(), replicas=4))
        session.profile()
        run(session, {"x": batch})
        session.modelToHost(tmp_path / "saved.onnx")
        model = popart.Builder(tmp_path / "saved.onnx").getModelProto()
    assert_close(read(session, "own", 4, 3), for_replicas(PAIRS, follow(PAIRS, start, x, 0.5)[0]))
    shapes = {each.name: each.dims for each in onnx.load(tmp_path / "saved.onnx").graph.initializer}
    assert shapes["own"] == shapes["Accl___own"] == [2, 3]


@pytest.mark.parametrize("constant", [True, False])
def test_inference_gives_each_replica_its_own(constant):
    model, y, _, start = experts(PAIRS)
    session, x = ready(inference(model, [y], replicas=4, constantWeights=constant)), normal(4, 3)
    assert_close(run(session, {"x": x})[y], x * for_replicas(PAIRS, start))
    if not constant:
        session.writeWeights(popart.PyWeightsIO({"own": 2 * start}))
        session.weightsFromHost()
        assert_close(run(session, {"x": x})[y], 2 * x * for_replicas(PAIRS, start))


def test_the_replicas_must_suit_the_groups():
    model, _, loss, _ = experts(PAIRS)
    with refused(has="cannot be divided into groups of 2"):
        training(model, loss, replicas=3)
    with refused(has="needs a first axis of that size"):
        training(model, loss, replicas=6)
    b = popart.Builder()
    b.embedReplicationFactor(4)
    own = b.addInitializedInputTensor(normal(2, 3), VariableSettings(CommGroup(*PAIRS)))
    assert b.isInitializer(own)
    assert b.getTensorShape(own) == [3]
