"""Has Hatchling put Benday's native libraries into the wheel."""

import os
import platform
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The C library that tools/environments/build.yml links against.
GLIBC = (2, 28)
PLATFORM = "manylinux_{}_{}_x86_64".format(*GLIBC)


def refuse_unsupported_interpreter() -> None:
    library, version = platform.libc_ver()
    if (
        sysconfig.get_platform() != "linux-x86_64"
        or sys.maxsize < 2**32
        or library != "glibc"
        or tuple(map(int, version.split(".")[:2])) < GLIBC
    ):
        sys.exit(
            "Benday needs x86-64 Linux with glibc {}.{} or later, ".format(*GLIBC)
            + f"and this is {platform.platform()}."
        )
    if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        sys.exit("Benday needs CPython, and not its free-threaded build.")


class NativeLibraries(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            sys.exit("Benday has no editable install: tools/python runs the checkout in place.")
        refuse_unsupported_interpreter()
        stable_abi = sys.version_info >= (3, 12)
        self.staging = tempfile.TemporaryDirectory(prefix="benday-wheel-")
        command = [sys.executable, "-B", str(Path(__file__).with_name("native.py"))]
        # pip isolates a build through PYTHONPATH, which would hide conda's modules from conda.
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        flags = ["--stable-abi"] if stable_abi else []
        if subprocess.run([*command, *flags, self.staging.name], env=variables).returncode != 0:
            sys.exit("Benday's native libraries were not built: the cause is above.")
        build_data["force_include"][self.staging.name] = "benday"
        build_data["pure_python"] = False
        build_data["tag"] = f"{'cp312-abi3' if stable_abi else 'cp311-cp311'}-{PLATFORM}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.staging.cleanup()
