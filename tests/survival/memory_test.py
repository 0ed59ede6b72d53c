"""Memory stays flat over many steps and many shapes."""

import ctypes
import gc
import os
from pathlib import Path

import numpy as np
import pytest
from support import PopartRun, classifier, examples, make_trainer, normal, parse

import benday

STEPS = 100_000
SHAPES = 1000
TO_FILL_THE_CACHE = 1000  # With programs of convolutions.


class MallocInfo(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_uint)
        for name in [
            "arena",
            "ordblks",
            "smblks",
            "hblks",
            "mapped",
            "usmblks",
            "fsmblks",
            "used",
            "free",
            "top",
        ]
    ]


def usage():
    """The bytes that malloc has given out, the resident bytes, and the open files."""
    gc.collect()
    libc = ctypes.CDLL(None)
    libc.mallinfo.restype = MallocInfo
    libc.malloc_trim(0)
    info = libc.mallinfo()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
    return np.array([info.used + info.mapped, resident, len(list(Path("/proc/self/fd").iterdir()))])


def assert_flat(work, count, warm_up, slack=500_000):
    """Over 100,000 calls, the default slack is less than any allocation in each."""
    for index in range(warm_up):
        work(index)
    before = usage()
    for index in range(warm_up, warm_up + count):
        work(index)
    allocated, resident, files = usage() - before
    assert allocated < slack
    assert resident < slack + 4_000_000
    assert files == 0


def test_steps_with_a_schedule():
    optimizer = benday.optim.AdamW(benday.optim.cosine(0.01, STEPS))
    trainer, batch = make_trainer(optimizer=optimizer), examples(2)
    assert_flat(lambda _: trainer.step(batch), STEPS, 100)


def test_fit():
    trainer, data = make_trainer(), examples(1000)
    assert_flat(lambda _: trainer.fit(data, 1, progress=False), STEPS // 1000, 1)


def test_runs():
    runner, inputs = benday.Runner(classifier(), threads=1), {"x": normal(2, 4)}
    assert_flat(lambda _: runner.run(inputs), STEPS, 100)


def test_popart_runs():
    run = PopartRun()
    assert_flat(lambda _: run.step(), STEPS, 100)


def test_saving_and_restoring(tmp_path):
    trainer = make_trainer(classifier(2000))
    assert_flat(
        lambda _: (trainer.save(tmp_path / "run"), trainer.restore(tmp_path / "run")), 100, 3
    )


def test_refused_steps():
    trainer, batch = make_trainer(), examples(2) | {"x": np.full((2, 4), np.nan, np.float32)}

    def refused(_):
        with pytest.raises(benday.Error, match="not finite"):
            trainer.step(batch)

    assert_flat(refused, 5000, 10)


CONVOLUTION = parse(
    """(float[n, 2, h, w] x) => (float[n, 3] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, first)
        b = Conv<pads = [1, 1, 1, 1]>(a, second)
        y = ReduceMean<axes = [2, 3], keepdims = 0>(b)
    }""",
    {"first": normal(4, 2, 3, 3), "second": normal(3, 4, 3, 3)},
)


def image(index):
    """Each has another shape. The largest comes first, so that the arena need not grow."""
    return np.ones((1, 2, 50 - index // 46, 50 - index % 46), np.float32)


def test_shapes_of_a_trainer():
    trainer, labels = make_trainer(CONVOLUTION), np.array([0])
    assert_flat(
        lambda i: trainer.step({"x": image(i), "labels": labels}),
        SHAPES,
        TO_FILL_THE_CACHE,
        20_000_000,
    )


def test_shapes_of_a_runner():
    runner = benday.Runner(CONVOLUTION, threads=1)
    assert_flat(lambda i: runner.run({"x": image(i)}), SHAPES, TO_FILL_THE_CACHE, 20_000_000)


def test_batch_sizes_of_a_model_that_fixes_its_own():
    """Each number of parts keeps a description of its task. Its program holds folded tables."""
    model = parse(
        """(float[1, 4] x) => (float[1, 3] y) {
            a = Neg(table) b = Abs(a) c = Sqrt(b) d = Neg(c) e = Floor(d) f = Abs(e) g = Sqrt(f)
            s = ReduceSum(x)
            all = Sum(s, a, b, c, d, e, f, g)
            shift = ReduceMax<keepdims = 0>(all)
            z = MatMul(x, w)
            y = Add(z, shift)
        }""",
        {"w": normal(4, 3), "table": normal(65535)},
    )
    trainer = make_trainer(model, train=["w"])
    assert_flat(lambda i: trainer.fit([examples(250 - i)], progress=False), 90, 150, 4_000_000)


def test_popart_sessions_of_many_shapes():
    assert_flat(lambda i: PopartRun(rows=SHAPES + 50 - i).step(), SHAPES, 50)
