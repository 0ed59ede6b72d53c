"""Copies a binding's libraries beside it, so that they clash with no other package's.

A private file name is not enough. The loader prefers the symbols of a library that was opened
globally, as PyTorch opens its own, and it merges "unique" symbols across the whole process, such as
those behind libstdc++'s locales. So a private library's symbols are renamed as well.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from symbol_versions import rename_versions

FOLDER = "_libs"

# Every Linux has the first of these. MPI is the user's own, if it is used at all.
NOT_CARRIED = re.compile(r"(ld-linux-x86-64|lib(c|dl|gcc_s|m|pthread|rt|mpi))\.so")
# It is opened globally before the plugin that calls it, so the wheel need not ask for it.
MPI = "libmpi.so.40"
# Highway needs a conversion of halves that came with GCC 12, and so gets a private libgcc. All else
# must share the system's, which unwinds the stack.
LIBGCC, PRIVATE_LIBGCC, HIGHWAY = "libgcc_s.so.1", "libgcc_s-benday.so.1", "libhwy.so.1"
OURS = re.compile(r"libbenday(_\w+)?\.so")
# An outside plugin asks for these by name, and must get the copy that the core uses. Abseil's names
# hold its version.
SHARED = re.compile(r"libabsl_")
# These hold no state, and a plugin's linker may take them from libbenday.so.
STRING_MEMBER = re.compile(r"_ZNK?St7__cxx1112basic_stringIc")


@dataclass(frozen=True)
class Tools:
    patchelf: Path
    nm: Path
    strip: Path


def lines(*command: str | Path) -> list[str]:
    return subprocess.check_output(command, text=True).splitlines()


def dependencies(roots: Sequence[Path], tools: Tools) -> dict[str, Path]:
    """All that `roots` need and the wheel must carry, by the name that they ask for."""
    found: dict[str, Path] = {}
    waiting = list(roots)
    while waiting:
        library = waiting.pop()
        (rpath,) = lines(tools.patchelf, "--print-rpath", library)
        origin = str(library.resolve().parent)
        folders = [Path(folder.replace("$ORIGIN", origin)) for folder in rpath.split(":") if folder]
        for name in lines(tools.patchelf, "--print-needed", library):
            if name in found or NOT_CARRIED.match(name):
                continue
            paths = [folder / name for folder in folders if (folder / name).exists()]
            if not paths:
                sys.exit(f"{library.name} needs {name}, which is not in the toolchain.")
            found[name] = paths[0]
            waiting.append(paths[0])
    return found


def defined_symbols(libraries: Iterable[Path], tools: Tools) -> set[str]:
    options = ["--dynamic", "--defined-only", "--without-symbol-versions", "--portability"]
    rows = (line.split() for file in libraries for line in lines(tools.nm, *options, file))
    return {name for name, kind, *_ in rows if kind != "A"}  # Those name versions.


def require_notices(names: Iterable[str], notices: str) -> None:
    patterns = re.findall(r"`(lib[^`]+)`", notices)
    for name in names:
        stem = Path(name.partition(".so")[0])
        if not OURS.match(name) and not any(map(stem.match, patterns)):
            sys.exit(f"The wheel would carry {name}, which THIRD_PARTY_NOTICES.md does not name.")


def vendor(
    binding: Path, plugins: Sequence[Path], destination: Path, tools: Tools, notices: str
) -> None:
    """Copies `binding` to `destination`, and `plugins` and all libraries to a folder beside it."""
    libraries = dependencies([binding, *plugins], tools) | {path.name: path for path in plugins}
    require_notices([*libraries, LIBGCC], notices)
    shared = [name for name in libraries if SHARED.match(name)]
    private = {
        name: name.replace(".so", "-benday.so", 1)
        for name in libraries
        if name not in shared and not OURS.match(name)
    }
    symbols = defined_symbols(map(libraries.__getitem__, private), tools)
    symbols -= defined_symbols(map(libraries.__getitem__, shared), tools)

    with tempfile.NamedTemporaryFile("w") as renames:
        renames.writelines(f"{s} {s}.benday\n" for s in symbols if not STRING_MEMBER.match(s))
        renames.flush()

        def copy(source: Path, target: Path, rpath: str, *edits: str) -> None:
            shutil.copyfile(source, target)
            target.chmod(0o755)
            lines(tools.strip, "--strip-unneeded", target)
            lines(tools.patchelf, "--rename-dynamic-symbols", renames.name, target)
            replacements = [
                word for pair in private.items() for word in ("--replace-needed", *pair)
            ]
            lines(tools.patchelf, *replacements, *edits, target)
            lines(tools.patchelf, "--remove-needed", MPI, target)
            if source.name == HIGHWAY:
                lines(tools.patchelf, "--replace-needed", LIBGCC, PRIVATE_LIBGCC, target)
            # As RPATH, which unlike RUNPATH comes before LD_LIBRARY_PATH.
            lines(tools.patchelf, "--force-rpath", "--set-rpath", rpath, target)
            rename_versions(target, {*private.values(), PRIVATE_LIBGCC})

        folder = destination.parent / FOLDER
        folder.mkdir(parents=True)
        copy(binding, destination, f"$ORIGIN/{FOLDER}")
        for name, source in libraries.items():
            soname = private.get(name, name)
            copy(source, folder / soname, "$ORIGIN", "--set-soname", soname)
        libgcc = libraries[HIGHWAY].with_name(LIBGCC)
        copy(libgcc, folder / PRIVATE_LIBGCC, "$ORIGIN", "--set-soname", PRIVATE_LIBGCC)
