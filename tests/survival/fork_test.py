"""A forked child trains although its parent has used threads."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import PATIENCE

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

# Other packages bring their own, and whichever is loaded first serves all.
RUNTIMES = set(re.findall(r"/\S*/libg?omp[.-]\S*", Path("/proc/self/maps").read_text()))


@pytest.mark.parametrize("runtime", sorted(RUNTIMES), ids=os.path.basename)
def test_child_and_parent_make_the_same_step(runtime):
    output = subprocess.check_output(
        [sys.executable, "-Bc", PROGRAM],
        cwd=Path(__file__).parent,
        env=os.environ | {"LD_PRELOAD": runtime},
        timeout=PATIENCE,
    )
    child, parent = output.split()
    assert child == parent
