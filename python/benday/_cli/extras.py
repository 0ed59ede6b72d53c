"""Imports what only some jobs need."""

import importlib
from typing import Any

from benday._checks import Error


def missing(what: str, extra: str) -> Error:
    return Error(f"{what} needs more packages; install them with: pip install 'benday[{extra}]'")


def require(module: str, extra: str, what: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise missing(what, extra) from None
