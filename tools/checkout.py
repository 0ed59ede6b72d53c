"""What tools need to know of the checkout and its toolchain."""

import functools
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@functools.cache
def environment(name: str) -> Path:
    return Path(subprocess.check_output([ROOT / "tools/environment", name], text=True).strip())


def repository_files() -> list[str]:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    return sorted({name for name in names if (ROOT / name).is_file()})


def stand_in_headers() -> Path:
    """A folder with the one header that Bazel generates, so that no build is needed."""
    folder = environment("build").parent.parent / "stand-in-headers"
    header = folder / "core/plugin/interface_hash.h"
    if not header.exists():
        header.parent.mkdir(parents=True, exist_ok=True)
        header.write_text('#define BENDAY_INTERFACE_HASH "0"\n')
    return folder


@functools.cache
def compiler_flags() -> list[str]:
    """Those with which Clang reads any of the sources, from the root."""
    build = environment("build")
    target = "x86_64-conda-linux-gnu"
    (gcc,) = (build / "lib/gcc" / target).glob("*/include")
    nanobind = build / "lib/python3.11/site-packages/nanobind"
    system = [
        gcc / "c++",
        gcc / "c++" / target,
        build / "include",
        build / "include/python3.11",
        nanobind / "include",
        stand_in_headers(),
        environment("mpi") / "include",
    ]
    return [
        *["-std=c++20", "-I.", "-DNDEBUG", "-DONNX_ML=1", "-DONNX_NAMESPACE=onnx", "-nostdinc++"],
        "-DHWY_COMPILE_ONLY_STATIC",  # The sources are the same for each instruction set.
        f"--sysroot={build / target / 'sysroot'}",
        f"-idirafter{gcc}",
        *[f"-isystem{folder}" for folder in system],
    ]
