"""Finds the row that names a table's columns."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from benday._checks import Error
from benday._cli.columns import LABEL_NAMES, TEXT_NAMES, Layout, name_key, names_text, sample_of
from benday._cli.labels import as_number, label_key
from benday._cli.output import counted, listed, note
from benday._cli.records import Record

_MAX_TITLE_ROWS = 30
_NAME = re.compile(r"[\w.:-]*( \w+){0,3}")
_RULE = re.compile(r"[-=:+]{3,}")


def _given_names(layout: Layout) -> set[str]:
    columns = [*layout.text_columns, layout.label_column]
    return {name_key(name) for name in columns if name and not name.isdecimal()}


def find_named_row(rows: Sequence[Record], layout: Layout) -> int | None:
    """The first with names for both the texts and the labels, or with all that the user gave."""
    given = _given_names(layout)
    found: dict[frozenset[str], int] = {}
    for index, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        keys = frozenset(map(name_key, row.filled()))
        if given <= keys and (len(given) > 1 or (names_text(row) and keys & {*LABEL_NAMES})):
            found.setdefault(keys, index)
    return max(found.values(), default=None)  # A title may have such words too.


def split_header(
    path: Path, rows: list[Record], layout: Layout, classes: Sequence[str]
) -> tuple[list[str], list[Record]]:
    """The names of the columns, if any, and the data. A note names each row that is neither."""
    named = None if layout.header is False else find_named_row(rows, layout)
    start = _count_title_rows(rows) if named is None else named
    title, first, below = rows[:start], rows[start], rows[start + 1 :]
    if named is None and not (
        _is_header(path, first, below, layout, classes) if layout.header is None else layout.header
    ):
        _note_skipped(path, title, "as a title")
        return [], rows[start:]
    data = [row for row in title if len(row.filled()) > 1 and _shares_a_value(row, below)]
    if len(data) > len(title) / 2:
        raise Error(
            f"line {first.line} of '{path}' is a header, but line {data[0].line} above it looks "
            "like data; move the header to the top"
        )
    _note_skipped(path, title, f"above the header on line {first.line}")
    if below and all(map(_RULE.fullmatch, below[0].filled())):
        _note_skipped(path, [below.pop(0)], "under the header")
    names = "".join(first.fields).lower()  # Files that were joined repeat their header.
    repeats = {row.line: row for row in below if "".join(row.fields).lower() == names}
    _note_skipped(path, list(repeats.values()), "equal to the header")
    return list(first.fields), [row for row in below if row.line not in repeats]


def _note_skipped(path: Path, rows: Sequence[Record], reason: str) -> None:
    if rows:
        start = f"from line {rows[0].line}: {listed([' '.join(rows[0].filled())])}"
        note(f"{path}: skipping {counted(len(rows), 'row')} {reason}, {start}")


def _count_title_rows(rows: Sequence[Record]) -> int:
    """Single cells above a blank line, or comments. Any other is a row that lacks its label."""
    head = rows[:_MAX_TITLE_ROWS]
    count = next((i for i, row in enumerate(head) if len(row.filled()) > 1), None)
    if count is None:  # In one column, only a header shows where a title ends.
        return next((i for i, row in enumerate(head[:4]) if names_text(row)), 0)
    set_off = count and head[count].line > head[count - 1].line + 1
    comments = all(row.fields[0].startswith("# ") for row in head[:count])
    return count if set_off or comments or names_text(head[count]) else 0


def _shares_a_value(row: Record, below: Sequence[Record]) -> bool:
    """With its own column of a row that is not its repeat. The value is presumably a label."""
    keys = [label_key(cell) if cell else None for cell in row.fields]
    return any(
        any(key == label_key(cell) for key, cell in zip(keys, other.fields, strict=False))
        for other in sample_of(below)
        if list(map(str.lower, other.fields)) != list(map(str.lower, row.fields))
    )


def _is_header(
    path: Path, row: Record, below: Sequence[Record], layout: Layout, classes: Sequence[str]
) -> bool:
    """For a first row whose names, if they are names, are not the usual pair."""
    cells = row.filled()
    if len(cells) > 1 and cells == [str(index) for index in range(len(cells))]:
        return True  # As pandas names columns.
    keys = set(map(name_key, cells))
    if keys & _given_names(layout):
        return True
    if _is_data(row, below, classes):
        return False
    if keys & set(LABEL_NAMES).union(*TEXT_NAMES):
        return True
    if len(cells) < 2 or not _stands_out(row, below):
        return False
    second, rest = below[0], below[1:]
    second_too = _are_names(second) and not _is_data(second, rest, classes)
    if not _are_names(row) or (second_too and _stands_out(second, rest)):
        raise Error(
            f"line {row.line} of '{path}' has a label that no other row has, so it may be the "
            f"header or data: {listed(cells)}; correct it, or give --header or --no-header"
        )
    note(f"{path}: line {row.line} is the header: {listed(cells)}")
    return True


def _are_names(row: Record) -> bool:
    return all(map(_NAME.fullmatch, row.fields))


def _is_data(row: Record, below: Sequence[Record], classes: Sequence[str]) -> bool:
    known = set(map(label_key, classes))
    labelled = any(as_number(cell) is not None or label_key(cell) in known for cell in row.filled())
    return labelled or _shares_a_value(row, below)


def _stands_out(row: Record, below: Sequence[Record]) -> bool:
    """Whether it has a word of its own over a column of numbers or of recurring labels."""
    for index, name in enumerate(row.fields):
        counts = Counter(cell for r in sample_of(below) for cell in r.fields[index : index + 1])
        usual = sum(n for cell, n in counts.items() if n > 1 or as_number(cell) is not None)
        if name and name not in counts and usual > 0.75 * counts.total():
            return True
    return False
