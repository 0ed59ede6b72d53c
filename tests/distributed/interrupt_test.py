"""A signal that stops one rank's long step stops all ranks, and none hangs."""

import signal

import numpy as np
import onnx
import safetensors.numpy

import benday
import jobs

# The loops take days if x is positive somewhere.
MODEL = """<ir_version: 8, opset_import: ["": 17]> g (float[n, 2] x) => (float[n, 2] y)
    <float[2, 2] w = {1, 2, 3, 4}, float zero = {0}, int64 count = {67108864}, bool yes = {1}> {
    top = ReduceMax<keepdims = 0>(x)
    long = Greater(top, zero)
    found = If(long) <
        then_branch = t () => (float a) {
            a = Loop(count, yes, top) <body = outer
                (int64 i, bool c, float s) => (bool d, float b) {
                d = Identity(c)
                b = Loop(count, yes, s) <body = inner
                    (int64 j, bool e, float u) => (bool f, float v) {
                    f = Identity(e)
                    v = Sin(u)
                }>
            }>
        },
        else_branch = e () => (float same) { same = Identity(zero) }>
    z = MatMul(x, w)
    y = Add(z, found)
}"""
W, X = np.float32([[1, 2], [3, 4]]), -np.float32([[1, 0], [0, 1], [1, 1], [2, 1]])
QUICK = {"x": X, "labels": 0 * X}
ENDLESS = QUICK | {"x": X * np.float32([[1], [1], [-1], [-1]])}  # For the second rank alone.


def interrupt_the_second_rank(folder):
    signal.signal(signal.SIGVTALRM, signal.default_int_handler)

    def batches():
        yield QUICK
        if jobs.rank() == 1:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.3)
        yield ENDLESS

    weights = []
    for accumulate in (1, 2):
        trainer = benday.Trainer(
            onnx.parser.parse_model(MODEL),
            loss="mse",
            optimizer=benday.optim.SGD(0.1),
            train=["w"],
            accumulate=accumulate,
            distributed=True,
        )
        try:
            trainer.fit(batches(), checkpoint=folder / f"run{accumulate}", progress=False)
        except KeyboardInterrupt:
            weights.append(trainer.parameters()["w"])
    return weights


def test_all_ranks_stop_and_save_the_steps_before(tmp_path):
    first, second = jobs.results(2, interrupt_the_second_rank, tmp_path)
    saved = [safetensors.numpy.load_file(tmp_path / f"run{n}")["w"] for n in (1, 2)]
    expected = W - 0.1 * X.T @ (2 * X @ W) / X.size
    np.testing.assert_allclose([first, second, saved], [[expected] * 2] * 3, rtol=1e-5)
