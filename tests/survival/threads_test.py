"""Trainers in threads."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy
from support import PATIENCE, PopartRun, assert_same_bits, classifier, examples, make_trainer

import benday

WIDTH = 512  # With ROWS, enough work for kernels to use their threads.
ROWS = 256
STEPS = 40


def in_threads(*works):
    with ThreadPoolExecutor(len(works)) as pool:
        return [future.result(PATIENCE) for future in [pool.submit(work) for work in works]]


def train(trainer, steps=STEPS):
    batch = examples(ROWS)
    return [trainer.step(batch) for _ in range(steps)]


def lets_python_run(call):
    """Whether this thread gets a turn while another repeats `call`, which alone can give one."""
    seen, calling, go = [], [], threading.Event()

    def repeat():
        go.wait()
        calling.append(True)
        for _ in range(2000):
            if not seen:
                call()
        calling.clear()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread = threading.Thread(target=repeat)
        thread.start()
        go.set()
        while thread.is_alive() and not calling:
            thread.join(0.001)
        seen.append(bool(calling))
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    return seen[0]


def test_steps_and_runs_release_the_gil():
    model, batch = classifier(WIDTH), examples(ROWS)
    trainer, runner = make_trainer(model), benday.Runner(model, threads=1)
    assert not lets_python_run(lambda: sum(range(1000)))
    assert lets_python_run(lambda: trainer.step(batch))
    assert lets_python_run(lambda: runner.run({"x": batch["x"]}))
    assert lets_python_run(PopartRun(WIDTH, ROWS).step)


@pytest.mark.parametrize("threads", [1, 2])
def test_separate_trainers_give_the_bits_that_they_give_alone(threads):
    def run(seed):
        trainer = make_trainer(classifier(WIDTH), seed=seed, threads=threads)
        train(trainer, 10)
        return trainer.parameters()

    together = in_threads(*[lambda seed=seed: run(seed) for seed in range(4)])
    for seed, weights in enumerate(together):
        assert_same_bits(weights, run(seed))


def test_threads_on_one_trainer_take_turns():
    shared, alone = make_trainer(classifier(WIDTH)), make_trainer(classifier(WIDTH))
    first, second = in_threads(lambda: train(shared), lambda: train(shared))
    assert sorted(first + second) == sorted(train(alone, 2 * STEPS))
    assert_same_bits(shared.parameters(), alone.parameters())


def test_calls_beside_a_step_see_whole_steps_and_disturb_none(tmp_path):
    shared, alone = make_trainer(classifier(WIDTH)), make_trainer(classifier(WIDTH))
    batch, done = examples(), threading.Event()

    def saved(trainer):
        trainer.save(tmp_path / "run")
        return b"".join(map(np.ndarray.tobytes, sorted_values(tmp_path / "run")))

    def sorted_values(path):
        return [array for _, array in sorted(safetensors.numpy.load_file(path).items())]

    def exported(trainer):
        trainer.export(tmp_path / "model")
        return (tmp_path / "model").read_bytes()

    def set_rate(trainer):
        trainer.lr = 0.02
        return trainer.lr

    views = [
        saved,
        exported,
        set_rate,
        lambda trainer: trainer.predict(batch)["y"].tobytes(),
        lambda trainer: trainer.gradients(batch)["first"].tobytes(),
        lambda trainer: b"".join(map(np.ndarray.tobytes, trainer.parameters().values())),
    ]
    possible = {view(alone) for view in views}
    for _ in range(STEPS):
        train(alone, 1)
        possible |= {view(alone) for view in views}

    def step():
        try:
            for _ in range(STEPS):
                train(shared, 1)
                done.wait(0.002)
        finally:
            done.set()

    def watch(view):
        while not done.is_set():
            assert view(shared) in possible

    in_threads(*[lambda view=view: watch(view) for view in views], step)
    assert_same_bits(shared.parameters(), alone.parameters())
