"""Runs clang-format, clang-tidy, buildifier, ruff and mypy.

A check that passed is remembered under a hash of all that it read, in the user's cache, so
unchanged files cost nothing, in any checkout.
"""

import argparse
import functools
import hashlib
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from checkout import ROOT, compiler_flags, environment, repository_files

INCLUDE = re.compile(r'^#include "([^"]+)"', re.MULTILINE)
# Bazel 7 has the shell rules built in, and rules_shell would be a download.
BUILDIFIER_WARNINGS = "-warnings=-native-sh-binary,-native-sh-test"


@functools.cache
def digest(file: str) -> str:
    return hashlib.sha256((ROOT / file).read_bytes()).hexdigest()


@dataclass(frozen=True)
class Check:
    command: Sequence[str | Path]
    reads: Sequence[str]

    def run(self, use_cache: bool) -> bool:
        # The command holds the tool's path, which changes with its version.
        state = [list(map(str, self.command)), [(file, digest(file)) for file in self.reads]]
        key = hashlib.sha256(repr(state).encode()).hexdigest()
        passed = environment("lint").parent.parent / "lint-passed" / key
        if use_cache and passed.exists():
            return True
        result = subprocess.run(
            self.command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        if result.returncode != 0:
            print(result.stdout or f"{self.command[0]} failed", flush=True)
        elif use_cache:
            passed.parent.mkdir(exist_ok=True)
            passed.touch()
        return result.returncode == 0


def with_includes(source: str) -> list[str]:
    """`source` and the repository's headers that it reaches."""
    found = [source]
    for file in found:
        for header in INCLUDE.findall((ROOT / file).read_text()):
            if header not in found and (ROOT / header).is_file():
                found.append(header)
    return found


def formatters(files: list[str], fix: bool) -> Iterator[Check]:
    lint, test = environment("lint") / "bin", environment("test") / "bin"
    for file in files:
        name = Path(file).name
        if name.endswith((".cc", ".h")):
            mode = ["-i"] if fix else ["--dry-run", "-Werror"]
            yield Check([lint / "clang-format", *mode, file], [file, ".clang-format"])
        elif name.endswith(("BUILD", "WORKSPACE", ".bzl")):
            mode = ["-lint=fix"] if fix else ["-mode=diff", "-diff_command=diff -u", "-lint=warn"]
            yield Check([lint / "buildifier", *mode, BUILDIFIER_WARNINGS, file], [file])
    if python := [file for file in files if file.endswith((".py", ".pyi"))]:
        reads = [*python, "pyproject.toml"]
        yield Check([test / "ruff", "check", *(["--fix-only"] if fix else []), *python], reads)
        yield Check([test / "ruff", "format", *([] if fix else ["--diff"]), *python], reads)


def analysers(files: list[str]) -> Iterator[Check]:
    if any(file.endswith((".py", ".pyi")) for file in files):
        typed = [
            file
            for file in repository_files()
            if file.endswith((".py", ".pyi"))
            and not file.startswith("tests/")
            and not file.endswith("_test.py")
        ]
        yield Check([environment("test") / "bin/mypy", *typed], [*typed, "pyproject.toml"])
    for file in files:
        if file.endswith(".cc"):  # Headers are checked where they are included.
            command = [environment("lint") / "bin/clang-tidy", "--quiet", file, "--"]
            yield Check(
                [*map(str, command), *compiler_flags()], [*with_includes(file), ".clang-tidy"]
            )


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/lint", description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="files or folders (default: all)")
    parser.add_argument("--fix", action="store_true", help="reformat the files first")
    parser.add_argument("--quick", action="store_true", help="leave out clang-tidy and mypy")
    args = parser.parse_args()
    if missing := [path for path in args.paths if not path.exists()]:
        parser.error(f"there is no {missing[0]}")
    wanted = [path.resolve() for path in args.paths] or [ROOT]
    files = [name for name in repository_files() if any(map((ROOT / name).is_relative_to, wanted))]

    if args.fix:
        for check in formatters(files, fix=True):
            check.run(use_cache=False)
        digest.cache_clear()
    checks = [*formatters(files, fix=False), *([] if args.quick else analysers(files))]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(lambda check: check.run(use_cache=True), checks)).count(False)
    print(f"lint: {failures} of {len(checks)} checks found problems")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
