"""Runs the manual's Python and shell samples: each page's in order, in a folder of its own.

workspace.py has the files and the variables that they start with. A Python sample whose first line
is a command, such as "# mpirun -n 2 python train.py", is written to that file and run so.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest
import workspace
from pages import PAGES, samples

# Patterns of the commands, and of the Python samples, that cannot run here.
EXEMPT = {
    r"\btools/bazel ": "builds, and Bazel cannot run inside its own test",
    r"\bbazel-bin/": "needs the result of such a build; tests/plugins loads these libraries",
    r"^tools/lint |^\.ci/run": "is what CI runs around this test",
    r"^tools/emulate ": "needs an emulator and a build",
    r"\bmpirun .*--host": "needs other machines",
    r"\bpip install |\bvenv\b": "installs",
    r"\btests/benchmarks/": "is a benchmark",
}

ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def steps(page):
    """A sample's commands, or the whole of a Python sample, each with its sample."""
    for sample in samples(page):
        if sample.language == "sh":
            yield sample, sample.code.replace("\\\n", "").splitlines()
        elif sample.language == "python":
            yield sample, [sample.code]


def runnable(page):
    for sample, parts in steps(page):
        kept = [part for part in parts if not any(re.search(each, part) for each in EXEMPT)]
        if any(kept):
            yield sample, "\n".join(kept)


def run_commands(commands):
    subprocess.run(["bash", "-euxo", "pipefail", "-c", commands], check=True, timeout=200)


@pytest.mark.filterwarnings("ignore:.*these weights are new")
@pytest.mark.parametrize("page", [page for page in PAGES if any(runnable(page))])
def test_samples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("HOME", str(tmp_path))  # Bazel sets none, and Open MPI needs one.
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    workspace.write_files(tmp_path)
    variables = workspace.variables(page)
    for sample, code in runnable(page):
        if sample.language == "sh":
            run_commands(code)
        elif command := re.match(r"# (.*\bpython (\w+\.py).*)", code):
            start = f"import workspace; globals().update(workspace.variables({page!r}))\n"
            Path(command[2]).write_text(start + code)
            run_commands(command[1])
        else:
            exec(compile("\n" * sample.line + code, page, "exec"), variables)


@pytest.mark.parametrize("pattern", EXEMPT)
def test_exemption_is_still_needed(pattern):
    parts = [part for page in PAGES for _, parts in steps(page) for part in parts]
    assert any(re.search(pattern, part) for part in parts)
