"""Checks the types of arguments, so that a wrong one is a benday.Error that names it."""

import numbers
import os
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from benday._printable import printable_lines

Path = str | os.PathLike[str]


class Error(Exception):
    """Any failure of Benday's. The message names the cause."""

    __module__ = "benday"

    def __str__(self) -> str:
        return printable_lines(super().__str__())


def refuse(name: str, wanted: str, value: object) -> NoReturn:
    shown = repr(value)
    if len(shown) > 60 or "\n" in shown:
        shown = f"a {type(value).__name__}"
    raise Error(f"{name} must be {wanted}, not {shown}")


def is_pytorch(value: object) -> bool:
    """Whether PyTorch defines it or one of its classes. Imports nothing."""
    modules = [getattr(each, "__module__", None) for each in (value, *type(value).__mro__)]
    return any(str(module).startswith("torch.") for module in modules)


def integer(name: str, value: object, low: int = -(2**63), high: int = 2**63 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        refuse(name, "an integer", value)
    if int(value) < low:
        refuse(name, f"at least {low}", value)
    if int(value) > high:
        refuse(name, f"at most {high}", value)
    return int(value)


def flag(name: str, value: object) -> bool:
    if value not in (False, True):
        refuse(name, "True or False", value)
    return bool(value)


def number(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real):
        refuse(name, "a number", value)
    return float(value)


def text(name: str, value: object) -> str:
    if not isinstance(value, str) or value.encode(errors="replace").decode() != value:
        refuse(name, "a string", value)
    return value


def texts(name: str, values: object) -> list[str]:
    """One string stands for a list of one."""
    if isinstance(values, str):
        values = [values]
    if not isinstance(values, Iterable):
        refuse(name, "a list of strings", values)
    return [text(f"each entry of {name}", value) for value in values]


def mapping(name: str, value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        refuse(name, "a dict", value)
    return {text(f"each key of {name}", key): item for key, item in value.items()}


def path(name: str, value: object) -> bytes:
    if not isinstance(value, str | os.PathLike) or not (encoded := os.fsencode(value)):
        refuse(name, "a path", value)
    if b"\0" in encoded:
        refuse(name, "a path", value)
    return encoded


def threads(value: object) -> int:
    """Zero stands for the default."""
    return 0 if value is None else integer("threads", value, 1, 4096)
