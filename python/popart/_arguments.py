"""Checks the arguments of Builder's methods, and turns them into attributes."""

import numbers
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

import numpy as np

# The kind ("int", "floats", "graph" and so on) and the value.
Attribute = tuple[str, Any]


def incompatible(method: str, reason: object) -> NoReturn:
    raise TypeError(f"{method}(): incompatible function arguments: {reason}") from None


def converted(method: str, name: str, convert: Callable[[Any], Any], value: object) -> Any:
    try:
        return convert(value)
    except TypeError as error:
        incompatible(method, f"'{name}' {error}")


def _refuse(wanted: str, value: object) -> NoReturn:
    raise TypeError(f"must be {wanted}, not {type(value).__name__}")


def integer(value: Any) -> int:
    if isinstance(value, np.bool_):
        return int(value)
    try:
        number = operator.index(value)
    except TypeError:
        _refuse("an int", value)
    if not -(2**63) <= number < 2**63:
        _refuse("an int of 64 bits", value)
    return number


def real(value: Any) -> float:
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if not isinstance(value, numbers.Real):
        _refuse("a float", value)
    return float(value)


def text(value: object) -> str:
    if not isinstance(value, str):
        _refuse("a str", value)
    return value


def array(value: Any) -> Any:
    result = np.asarray(value)
    if result.dtype.kind not in "biuf":
        _refuse("an array of numbers", value)
    return result


def list_of(convert: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
    def convert_each(values: object) -> list[Any]:
        if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
            _refuse("a list", values)
        try:
            return [convert(value) for value in values]
        except TypeError as error:
            raise TypeError(f"has an entry that {error}") from None

    return convert_each


integers = list_of(integer)
reals = list_of(real)
texts = list_of(text)

BY_KIND: dict[str, Callable[[Any], Any]] = {
    "int": integer,
    "float": real,
    "string": text,
    "ints": integers,
    "floats": reals,
    "strings": texts,
    "tensor": array,
}


def attribute(value: Any) -> Attribute:
    """Of the first kind that the value has."""
    many = isinstance(value, list | tuple) or np.ndim(value) > 0
    for kind in ("ints", "floats", "strings") if many else ("int", "float", "string"):
        try:
            return kind, BY_KIND[kind](value)
        except TypeError:
            continue
    _refuse("a str, an int, a float or a list of one of them", value)


def debug_name(method: str, context: object, older: Mapping[str, object]) -> str:
    """From `debugContext`, or from `debugPrefix`, as it used to be called."""
    if unknown := older.keys() - {"debugPrefix"}:
        incompatible(method, f"there is no parameter '{min(unknown)}'")
    return str(converted(method, "debugContext", text, older.get("debugPrefix", context)))
