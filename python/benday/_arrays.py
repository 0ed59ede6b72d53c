"""Conversions that the extension leaves to Python, since most batches need none."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benday import _checks
from benday._checks import Error

Array = NDArray[Any]
Arrays = dict[str, Array]
Batch = Mapping[str, Any]

_TEXT_KINDS = ("O", "S", "T", "U")


def as_dict(batch: object) -> dict[str, Any]:
    if not isinstance(batch, Mapping):
        _checks.refuse("a batch", "a dict of arrays by input name", batch)
    return dict(batch)


def as_texts(name: str, value: Any) -> tuple[tuple[int, ...], list[bytes]] | None:
    """The shape and the UTF-8 of an array or a nested list of strings; None for any other."""
    first = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if (
        not isinstance(first, str)
        and getattr(getattr(value, "dtype", None), "kind", "") not in _TEXT_KINDS
    ):
        return None
    array = np.asarray(value, object)
    if not all(isinstance(text, str | bytes) for text in array.flat):
        return None
    try:
        return array.shape, [t.encode() if isinstance(t, str) else bytes(t) for t in array.flat]
    except UnicodeEncodeError as error:
        raise Error(f"input '{name}' has a string that is not valid text: {error}") from None


def as_maps(keys: Array, rows: Array) -> list[dict[Any, float]]:
    names = keys.tolist()
    return [dict(zip(names, row, strict=True)) for row in rows.tolist()]


def as_dense(name: str, value: Any) -> Array:
    """Any array, nested list or CPU tensor as a contiguous, aligned array in native order."""
    if isinstance(value, np.ma.MaskedArray) and np.any(value.mask):
        raise Error(f"input '{name}' has masked elements; give them values with filled()")
    try:
        if hasattr(value, "detach"):  # A PyTorch tensor.
            value = value.detach()
            value = value.float() if str(value.dtype).endswith("bfloat16") else value
            value = value.numpy()
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"input '{name}' is not an array of numbers: {error}") from None
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)  # Exact, and converted back as the model requires.
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        raise Error(
            f"input '{name}' has the type {array.dtype}, and must hold numbers, bools or strings"
        )
    return np.require(array, array.dtype.name, ["C", "A"]).view(array.dtype.name)


def as_bfloat16(bits: Array) -> Array:
    """As ml_dtypes' bfloat16 if that package is installed, else widened to float32."""
    try:
        import ml_dtypes
    except ImportError:
        return np.asarray(bits.astype(np.uint32) << 16).view(np.float32)
    return bits.view(ml_dtypes.bfloat16)
