"""The simulated IPU's halves, integers and traps."""

import numpy as np
import pytest

import benday
import popart

COUNT = 1 << 16


def start(builder, output, device=None, loss=None, batches=1, **fields):
    options = popart.SessionOptions()
    for name, value in fields.items():
        setattr(options, name, value)
    common = {
        "fnModel": builder.getModelProto(),
        "dataFlow": popart.DataFlow(batches, [output]),
        "deviceInfo": device or popart.DeviceManager().createIpuModelDevice({"numIPUs": 2}),
        "userOptions": options,
    }
    if loss is None:
        session = popart.InferenceSession(**common)
    else:
        session = popart.TrainingSession(loss=loss, optimizer=popart.ConstSGD(1.0), **common)
    session.prepareDevice()
    session.weightsFromHost()
    return session


def run(session, x, seed=None):
    if seed is not None:
        session.setRandomSeed(seed)
    anchors = session.initAnchorArrays()
    session.run(popart.PyStepIO({"x": x}, anchors))
    return next(iter(anchors.values()))


def unary(dtype, shape, make):
    builder = popart.Builder()
    return builder, make(builder.aiOnnx, builder.addInputTensor(dtype, shape, "x"))


def to_half(size=COUNT):
    return unary("FLOAT", [size], lambda ops, x: ops.cast([x], "FLOAT16"))


@pytest.mark.parametrize(("low", "spacing"), [(1.0, 2**-10), (-1000.0, -0.5), (0.0, 2**-24)])
@pytest.mark.parametrize("share", [0, 0.125, 0.5, 0.875])
def test_stochastic_rounding_is_unbiased(low, spacing, share):
    session = start(*to_half(), enableStochasticRounding=True)
    rounded = run(session, np.full(COUNT, low + share * spacing, np.float32), seed=0)
    went_up = (rounded.astype(np.float64) - low) / spacing
    assert set(went_up) <= {0, 1}
    assert abs(went_up.mean() - share) <= 4 * np.sqrt(share * (1 - share) / COUNT)


def test_stochastic_rounding_repeats_from_a_seed_and_only_from_it():
    x = np.random.default_rng(0).normal(size=COUNT).astype(np.float32)
    first, second = (start(*to_half(), enableStochasticRounding=True) for _ in range(2))
    sequence = [run(first, x, seed=7), run(first, x)]
    np.testing.assert_array_equal([run(second, x, seed=7), run(second, x)], sequence)
    assert (sequence[0] != sequence[1]).mean() > 0.25
    assert (sequence[0] != run(second, x, seed=8)).mean() > 0.25


def test_without_the_flag_or_an_ipu_halves_round_to_the_nearest():
    x = np.random.default_rng(0).normal(size=COUNT).astype(np.float32)
    cpu = popart.DeviceManager().createCpuDevice()
    for session in [start(*to_half()), start(*to_half(), cpu, enableStochasticRounding=True)]:
        np.testing.assert_array_equal(run(session, x), x.astype(np.float16))


def drifting_weight():
    """The gradient of w is x, and the anchor is each replica's own -w."""
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT16", [4096], "x")
    w = builder.addInitializedInputTensor(np.full(4096, 1.5, np.float16), "w")
    product = builder.aiOnnx.mul([x, w])
    loss = builder.aiGraphcore.identityloss([product], popart.ReductionType.Sum)
    return {"builder": builder, "output": builder.aiOnnx.neg([w]), "loss": loss}


def test_updates_too_small_for_a_half_add_up_alike_on_every_replica():
    replicated = {"enableReplicatedGraphs": True, "replicatedGraphCount": 2, "batches": 33}
    x = np.full((33, 2, 4096), 2**-14, np.float16)
    stuck = run(start(**drifting_weight(), **replicated), x)[-1]
    moved = run(start(**drifting_weight(), **replicated, enableStochasticRounding=True), x, 1)[-1]

    np.testing.assert_array_equal(stuck, -1.5)
    np.testing.assert_array_equal(moved[0], moved[1])
    assert len(set(moved[0])) > 3
    assert 1.5 + moved[0].astype(np.float64).mean() == pytest.approx(32 * 2 * 2**-14, rel=0.05)


def test_each_micro_batch_rounds_afresh():
    x = np.full((2, 65, 4096), 2**-14, np.float16)
    x[:, 0] = 0.5  # The sum is then too coarse for any later term.
    accumulated = {"enableGradientAccumulation": True, "accumulationFactor": 65, "batches": 2}
    session = start(**drifting_weight(), **accumulated, enableStochasticRounding=True)
    moved = run(session, x, seed=1)[1, 0].astype(np.float64)
    assert 1 + moved.mean() == pytest.approx(64 * 2**-14, rel=0.05)


def doubled():
    return unary("FLOAT16", [5], lambda ops, x: ops.add([x, x]))


def test_a_half_saturates_but_infinities_and_nans_pass():
    x = np.float16([40000, -40000, np.inf, np.nan, 3])
    np.testing.assert_array_equal(run(start(*doubled()), x), [65504, -65504, np.inf, np.nan, 6])


def test_the_overflow_bit_gives_nan():
    builder, y = doubled()
    builder.addOutputTensor(y)
    runner = benday.Runner(builder.getModelProto(), "ipu_sim:mk1,nan_on_overflow=1")
    found = runner.run({"x": np.float16([40000, -40000, np.inf, 32752, 3])})[y]
    np.testing.assert_array_equal(found, [np.nan, np.nan, np.inf, 65504, 6])


@pytest.mark.parametrize(
    ("dtype", "op", "bad"),
    [("FLOAT16", "exp", 12), ("FLOAT", "reciprocal", 0), ("FLOAT", "sqrt", -1)],
)
def test_checks_trap_what_goes_wrong_on_the_chip(dtype, op, bad):
    model = unary(dtype, [2], lambda ops, x: getattr(ops, op)([x]))
    session = start(*model, enableFloatingPointChecks=True)
    kind = np.float16 if dtype == "FLOAT16" else np.float32
    assert np.isnan(run(session, kind([1, np.nan]))[1])
    with pytest.raises(popart.popart_exception, match="floating-point exception"):
        run(session, kind([1, bad]))


def test_types_that_the_chip_lacks_are_refused():
    with pytest.raises(popart.popart_exception, match="an IPU has no float64"):
        start(*unary("DOUBLE", [2], lambda ops, x: ops.neg([x])))
    session = start(*unary("INT64", [2], lambda ops, x: ops.neg([x])))
    np.testing.assert_array_equal(run(session, np.int64([1, 2**31 - 1])), [-1, 1 - 2**31])
    with pytest.raises(popart.popart_exception, match="'x' has a value that does not fit"):
        run(session, np.int64([1, 2**31]))


@pytest.mark.parametrize(
    ("device", "message"),
    [
        ("ipu_sim:mk3", "mk3"),
        ("ipu_sim:tile=3", "no setting 'tile'; it has ipus, tiles"),
        ("ipu_sim:bow,tiles=0", "'tiles' of ipu_sim must be an integer from 1"),
        ("ipu_sim:mk1,mk2", "not of the form NAME=NUMBER"),
    ],
)
def test_a_bad_device_is_refused_with_the_cause(device, message):
    builder, y = doubled()
    builder.addOutputTensor(y)
    with pytest.raises(benday.Error, match=message):
        benday.Runner(builder.getModelProto(), device)
