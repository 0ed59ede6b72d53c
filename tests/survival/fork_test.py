"""A forked child has copies that work, or that say why they cannot."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support import (
    PATIENCE,
    PopartRun,
    assert_same_bits,
    classifier,
    examples,
    make_trainer,
    normal,
    parse,
    run_forked,
)

import benday
import popart

PROGRAM = """
import os, signal
from support import *

trainer, batch = make_trainer(classifier(4096), threads=2), examples(256)
trainer.step(batch)
if os.fork() == 0:
    signal.alarm(PATIENCE // 2)
    print(trainer.step(batch), flush=True)
    os._exit(0)
os.wait()
print(trainer.step(batch))
"""


def test_child_and_parent_make_the_same_step():
    command = [sys.executable, "-Bc", PROGRAM]
    output = subprocess.check_output(command, cwd=Path(__file__).parent, timeout=PATIENCE)
    child, parent = output.split()
    assert child == parent


def test_a_child_leaves_its_parents_scratch_file_alone():
    model, batch = classifier(1 << 15), examples(2)
    budget = make_trainer(model).plan(batch).peak_bytes * 3 // 4
    parent, unforked = (make_trainer(model, memory_budget=budget) for _ in range(2))
    for trainer in (parent, unforked):
        trainer.step(batch)
    assert parent.plan(batch).streamed_bytes > 0

    def child():
        for call in (lambda: parent.step(batch), parent.parameters):
            with pytest.raises(benday.Error, match=r"forked.*scratch file"):
                call()
        make_trainer(model, memory_budget=budget).step(batch)

    assert run_forked(child) == 0
    for trainer in (parent, unforked):
        trainer.step(batch)
    assert_same_bits(parent.parameters(), unforked.parameters())


IMAGES = parse(
    "(float[n, 4, h, w] x) => (float[n, 4, h, w] y) { y = Conv<pads = [1, 1, 1, 1]>(x, filters) }",
    {"filters": normal(4, 4, 3, 3)},
)


def calls_of(kind):
    """A runner compiles for each call, and so is often in the libraries that the process shares."""
    if kind == "popart":
        run = PopartRun(512, 512)
        return lambda _: run.step()
    if kind == "runner":
        runner = benday.Runner(IMAGES, threads=2)
        return lambda index: runner.run({"x": normal(1, 4, 20 + index % 40, 20 + index // 40 % 40)})
    trainer, batch = make_trainer(classifier(512), threads=2), examples(512)
    return lambda _: trainer.step(batch)


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
@pytest.mark.parametrize("kind", ["trainer", "runner", "popart"])
def test_a_fork_during_another_threads_call(kind):
    call, started, done = calls_of(kind), threading.Event(), threading.Event()
    refused = 3

    def repeat():
        for index in range(1 << 60):
            call(index)
            started.set()
            if done.is_set():
                return

    def child():
        calls_of(kind)(0)
        try:
            call(0)
        except (benday.Error, popart.popart_exception) as error:
            sys.exit(refused if "forked while another thread" in str(error) else 1)

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        assert started.wait(PATIENCE)
        assert {run_forked(child) for _ in range(20)} <= {0, refused}
    finally:
        done.set()
        thread.join()
    assert run_forked(child) == 0
