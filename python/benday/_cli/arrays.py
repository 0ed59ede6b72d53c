"""Reads and writes .npz files."""

import math
import os
import shutil
import warnings
import zipfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from benday._arrays import Array, Arrays
from benday._checks import Error
from benday._cli.models import Value, describe_type
from benday._cli.output import listed
from benday._units import size

_ADVICE = "write it with numpy.savez(file, NAME=array, ...), with an array for each input"


def read_arrays(path: Path) -> Arrays:
    """Nothing is unpickled, and nothing is allocated that the file does not go on to fill."""
    try:
        with path.open("rb") as file:
            if not zipfile.is_zipfile(file):
                raise Error(f"'{path}' is truncated or not an .npz file; {_ADVICE}")
            with zipfile.ZipFile(file) as archive:
                members = _members(archive, path)
                return {name: _read(archive, member, path) for name, member in members.items()}
    except (Error, MemoryError):
        raise
    except Exception as error:  # Each decompressor and parser on the way has classes of its own.
        if isinstance(error, OSError) and error.filename:
            raise Error(f"cannot read '{path}': {error.strerror}") from None
        raise Error(f"cannot read '{path}', which is damaged: {error or 'it ends early'}") from None


def _members(archive: zipfile.ZipFile, path: Path) -> dict[str, zipfile.ZipInfo]:
    members: dict[str, zipfile.ZipInfo] = {}
    for member in archive.infolist():
        name = member.filename.removesuffix(".npy")
        if member.is_dir() or name.startswith("__MACOSX/"):  # What Finder adds to an archive.
            continue
        if name == member.filename:
            raise Error(f"'{path}' holds {listed([name])}, which is not an array; {_ADVICE}")
        if name in members:
            raise Error(f"'{path}' has two arrays named '{name}'")
        members[name] = member
    if not members:
        raise Error(f"'{path}' has no arrays; {_ADVICE}")
    total = sum(member.file_size for member in members.values())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if total > memory:
        raise Error(
            f"'{path}' unpacks to {size(total)}, and this machine has {size(memory)} of memory; "
            "split it, or give Trainer.fit one batch at a time"
        )
    return members


def _read(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path) -> Array:
    where = f"cannot read '{path}': '{member.filename.removesuffix('.npy')}'"
    with archive.open(member) as file, warnings.catch_warnings(action="ignore"):
        shape, dtype = _header(file)
        if dtype.hasobject:
            raise Error(
                f"{where} holds pickled Python objects, such as a dict or rows of unequal "
                "length, and loading those could run code; save plain arrays of numbers"
            )
        declared, present = math.prod(shape) * dtype.itemsize, member.file_size - file.tell()
        if declared != present or not dtype.itemsize:
            raise Error(
                f"{where} is damaged: {describe_type(dtype.name, shape)} takes {declared:,} bytes, "
                f"and it has {present:,}"
            )
        file.seek(0)
        array: Array = npy.read_array(file, allow_pickle=False)
    return array


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    first = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)
    return shape, dtype


def write_arrays(path: Path, arrays: Arrays) -> None:
    """As numpy.savez, which cannot write an array that is named like one of its arguments."""
    target = path.resolve()
    partial = target.with_name(f"{target.name}.{os.getpid()}.partial")
    try:
        with zipfile.ZipFile(partial, "x") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    # The format has no name for the types of ml_dtypes.
                    plain = array if array.dtype.isbuiltin == 1 else array.astype(np.float32)
                    npy.write_array(member, plain, allow_pickle=False)
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    except OSError as error:
        raise Error(f"cannot write '{path}': {error.strerror}") from None
    finally:
        partial.unlink(missing_ok=True)


def count_rows(arrays: Arrays, path: Path, without_rows: Collection[str]) -> int:
    arrays = {name: array for name, array in arrays.items() if name not in without_rows}
    if not arrays:
        raise Error(f"'{path}' has only arrays for inputs without rows")
    first = next(iter(arrays))
    for name, array in arrays.items():
        if array.ndim == 0 or len(array) == 0:
            raise Error(f"'{name}' in '{path}' has no rows")
        if len(array) != len(arrays[first]):
            raise Error(
                f"'{first}' in '{path}' has {len(arrays[first])} rows, "
                f"but '{name}' has {len(array)}"
            )
    return len(arrays[first])


def check_alike(validation: Arrays, path: Path, data: Arrays, inputs: Sequence[Value]) -> None:
    """Finds now what would otherwise stop the run after its first epoch."""
    if validation.keys() != data.keys():
        raise Error(
            f"'{path}' has the arrays {listed(list(validation))}, "
            f"but the training data has {listed(list(data))}"
        )
    for name, array in validation.items():
        kinds = {
            "i" if each.dtype.kind in "biu" else each.dtype.kind for each in (array, data[name])
        }
        if array.ndim != data[name].ndim or (len(kinds) > 1 and name != "labels"):
            raise Error(
                f"'{name}' in '{path}' is {describe_type(array.dtype.name, array.shape)}, but in "
                f"the training data {describe_type(data[name].dtype.name, data[name].shape)}"
            )
    for value in inputs:
        shape = validation[value.name].shape if value.name in validation else ()
        if any(value.fixed_size(axis) not in (None, shape[axis]) for axis in range(1, len(shape))):
            raise Error(
                f"'{value.name}' in '{path}' is {describe_type(value.dtype, shape)}, "
                f"but the model expects {describe_type(value.dtype, value.shape)}"
            )
