"""Results go to stdout, and everything else to stderr."""

import json
import math
import os
import re
import sys
from collections.abc import Sequence

import numpy as np

from benday._printable import printable


def note(message: str) -> None:
    print(printable(message), file=sys.stderr)


def wants_traceback() -> bool:
    return os.environ.get("BENDAY_TRACEBACK") == "1"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], limit: int = 8) -> str:
    """The first few names, quoted, for a message."""
    shown = ", ".join(
        repr(name if len(name) <= 40 else f"{name[:37]}...") for name in names[:limit]
    )
    return shown + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(result: object) -> None:
    """Arrays become lists, and numbers that JSON cannot spell become null."""
    print(json.dumps(_plain(result)))


def print_table(title: str, rows: Sequence[Sequence[str]]) -> None:
    print(printable(title))
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(f"  {'  '.join(map(str.ljust, row, widths))}".rstrip())
    print()


def print_row(cells: Sequence[str]) -> None:
    """A line of TSV, whose cells a spreadsheet takes for neither formulas nor quotations."""

    def as_text(cell: str) -> str:
        cell = printable(" ".join(cell.split()))
        if cell.startswith(("=", "+", "-", "@")) and not re.fullmatch(r"[+-][0-9.]+", cell):
            return f"'{cell}"
        return '"' + cell.replace('"', '""') + '"' if cell.startswith('"') else cell

    print(*map(as_text, cells), sep="\t")
