"""Builds the binding with Bazel, and copies it to a folder with the libraries that it needs."""

import argparse
import contextlib
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from vendor import Tools, vendor

ROOT = Path(__file__).resolve().parents[2]
TARGET = "//python:wheel_libraries"
BUILD_FLAGS = [
    "--experimental_convenience_symlinks=ignore",  # The checkout's links stay as they are.
    "--remote_download_outputs=all",  # Else the libraries that it links stay in the disk cache.
]


def run(*command: str | Path) -> str:
    """The command's output. If it fails, it has said why on stderr."""
    result = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    if result.returncode != 0:
        sys.exit(result.returncode)
    return result.stdout.strip()


def environment(name: str) -> Path:
    return Path(run(ROOT / "tools/environment", name))


class Bazel:
    """A server with outputs of its own, which shares only the disk cache with the checkout's."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.output_base = folder / "output"

    def __call__(self, *arguments: str) -> str:
        # The server outlives a build that is killed only briefly.
        startup = [f"--output_base={self.output_base}", "--max_idle_secs=120"]
        return run(ROOT / "tools/bazel", *startup, *arguments)


@contextlib.contextmanager
def temporary_bazel() -> Iterator[Bazel]:
    with tempfile.TemporaryDirectory(prefix="benday-bazel-") as folder:
        bazel = Bazel(Path(folder))
        try:
            yield bazel
        finally:
            if bazel.output_base.exists():
                bazel("shutdown")


def stable_abi_flags(bazel: Bazel) -> list[str]:
    """Swap the toolchain's Python headers for those of 3.12, and keep to its stable ABI."""
    bazel("query", "@build_environment//:nanobind")  # Creates the repository.
    repository = bazel.folder / "build_environment"
    shutil.copytree(bazel.output_base / "external/build_environment", repository, symlinks=True)
    (repository / "python").unlink()
    (repository / "python").symlink_to(environment("wheel") / "include/python3.12")
    return [
        f"--override_repository=build_environment={repository}",
        "--per_file_copt=python/native/,nanobind@-DPy_LIMITED_API=0x030C0000",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", type=Path, help="the folder that becomes benday/")
    parser.add_argument("--stable-abi", action="store_true", help="for Python 3.12 and later")
    args = parser.parse_args()

    binutils = environment("build") / "bin/x86_64-conda-linux-gnu"
    tools = Tools(
        patchelf=environment("wheel") / "bin/patchelf",
        nm=Path(f"{binutils}-nm"),
        strip=Path(f"{binutils}-strip"),
    )
    with temporary_bazel() as bazel:
        flags = stable_abi_flags(bazel) if args.stable_abi else []
        flags += BUILD_FLAGS
        bazel("build", *flags, TARGET)
        files = bazel("cquery", "--output=files", *flags, TARGET).splitlines()
        plugins = [bazel.output_base / "execroot/benday" / file for file in files]
        (binding,) = [file for file in plugins if file.name == "_native.so"]
        plugins.remove(binding)
        name = "_native.abi3.so" if args.stable_abi else "_native.cpython-311-x86_64-linux-gnu.so"
        notices = (ROOT / "THIRD_PARTY_NOTICES.md").read_text(encoding="utf-8")
        vendor(binding, plugins, args.package / name, tools, notices)


if __name__ == "__main__":
    main()
