"""A signal stops a long call, which then has changed nothing."""

import contextlib
import signal
import threading

import numpy as np
import pytest
import safetensors.numpy
from support import PATIENCE, assert_same_bits, make_trainer, normal, parse

import benday
import popart

W = normal(4, 4)
FOR_EVER = 1 << 26


def looping(rows="n"):
    """y = x w + a constant, which takes days to find if x is positive somewhere."""
    return parse(
        f"""(float[{rows}, 4] x) => (float[{rows}, 4] y) {{
            top = ReduceMax<keepdims = 0>(x)
            long = Greater(top, zero)
            found = If(long) <
                then_branch = t () => (float a) {{
                    a = Loop(count, yes, top) <body = outer
                        (int64 i, bool c, float s) => (bool d, float b) {{
                        d = Identity(c)
                        b = Loop(count, yes, s) <body = inner
                            (int64 j, bool e, float u) => (bool f, float v) {{
                            f = Identity(e)
                            v = Sin(u)
                        }}>
                    }}>
                }},
                else_branch = e () => (float same) {{ same = Identity(zero) }}>
            z = MatMul(x, w)
            y = Add(z, found)
        }}""",
        {"w": W, "zero": np.float32(0), "count": np.int64(FOR_EVER), "yes": np.True_},
    )


QUICK = {"x": -np.abs(normal(2, 4)), "labels": np.array([0, 3])}
ENDLESS = QUICK | {"x": np.abs(normal(2, 4))}


@contextlib.contextmanager
def alarm(handler=signal.default_int_handler):
    """Once, when the process has computed for a while."""
    previous = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.3)
    signal.alarm(PATIENCE)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def leave(*_):
    raise SystemExit(143)


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize(
    ("handler", "error"), [(signal.default_int_handler, KeyboardInterrupt), (leave, SystemExit)]
)
def test_runner(device, handler, error):
    runner = benday.Runner(looping(), device)
    with alarm(handler), pytest.raises(error):
        runner.run({"x": ENDLESS["x"]})
    np.testing.assert_allclose(runner.run({"x": QUICK["x"]})["y"], QUICK["x"] @ W, atol=1e-6)


@pytest.mark.parametrize(
    "options", [{}, {"accumulate": 2}, {"replicas": 2}, {"clip_norm": 1.0}], ids=str
)
def test_trainer(options):
    stopped, unbroken = (make_trainer(looping(), **options) for _ in range(2))
    for trainer in (stopped, unbroken):
        trainer.step(QUICK)
    with alarm(), pytest.raises(KeyboardInterrupt):
        stopped.step(ENDLESS)
    assert stopped.step(QUICK) == unbroken.step(QUICK)
    assert_same_bits(stopped.parameters(), unbroken.parameters())


def test_fit_saves_the_steps_before(tmp_path):
    stopped, unbroken = make_trainer(looping()), make_trainer(looping())
    with alarm(), pytest.raises(KeyboardInterrupt):
        stopped.fit([QUICK, ENDLESS], checkpoint=tmp_path / "run", progress=False)
    unbroken.step(QUICK)
    assert_same_bits(
        {"w": safetensors.numpy.load_file(tmp_path / "run")["w"]}, unbroken.parameters()
    )


def test_a_handler_may_save_the_trainer_but_not_use_it(tmp_path):
    trainer = make_trainer(looping())

    def handler(*_):
        trainer.save(tmp_path / "run")
        with pytest.raises(benday.Error, match="signal's handler"):
            trainer.step(QUICK)
        leave()

    with alarm(handler), pytest.raises(SystemExit):
        trainer.step(ENDLESS)
    assert_same_bits({"w": safetensors.numpy.load_file(tmp_path / "run")["w"]}, {"w": W})


def test_a_handler_that_does_not_raise_stops_nothing():
    calls = []

    def handler(*_):
        calls.append(threading.current_thread())
        if len(calls) == 3:
            leave()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)

    with alarm(handler), pytest.raises(SystemExit):
        benday.Runner(looping()).run({"x": ENDLESS["x"]})


def test_popart():
    builder = popart.Builder(looping(rows=2))
    loss = builder.aiGraphcore.l1loss(["y"], 1.0)
    session = popart.TrainingSession(
        builder.getModelProto(),
        popart.DataFlow(1, [loss]),
        loss,
        popart.ConstSGD(0.5),
        popart.DeviceManager().createCpuDevice(),
    )
    session.prepareDevice()
    session.weightsFromHost()
    with alarm(), pytest.raises(KeyboardInterrupt):
        session.run(popart.PyStepIO({"x": ENDLESS["x"]}, session.initAnchorArrays()))
    session.run(popart.PyStepIO({"x": QUICK["x"]}, session.initAnchorArrays()))
    weights = {"w": 0 * W}
    session.weightsToHost()
    session.readWeights(popart.PyWeightsIO(weights))
    x = QUICK["x"]
    np.testing.assert_allclose(weights["w"], W - 0.5 * x.T @ np.sign(x @ W) / 8, atol=1e-6)
