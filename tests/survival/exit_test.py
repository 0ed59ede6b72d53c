"""A program ends cleanly while a daemon thread is training."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import PATIENCE

PROGRAM = """
import threading, time
from support import *

trainer, batch = make_trainer(), examples(2)

def train():
    while True:
        {}

threading.Thread(target=train, daemon=True).start()
while trainer.steps < 100:
    time.sleep(0.01)
"""


@pytest.mark.parametrize("call", ["trainer.step(batch)", "trainer.fit(batch, 1, progress=False)"])
def test_exit_is_no_crash(call):
    command = [sys.executable, "-Bc", PROGRAM.format(call)]
    ended = subprocess.run(command, cwd=Path(__file__).parent, timeout=PATIENCE, check=False)
    assert ended.returncode == 0
