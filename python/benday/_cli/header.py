"""Works out which row of a table is its header, and which rows are only a title."""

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
SHORT_TITLE_ROWS = 4  # Further down one column of texts, a word such as "review" is one of them.
_RULE = re.compile(r"[-=:+]{3,}")


def split_header(
    path: Path, records: list[Record], layout: Layout, classes: Sequence[str]
) -> tuple[list[str], list[Record]]:
    """The names of the columns, if any, and the data. A note names each row that is neither."""
    position = _find_header(records, layout, classes)
    if position is None:
        title = records[: _count_title_rows(records)]
        _note_skipped(path, title, "as a title")
        first = records[len(title)]
        if layout.header is None and names_text(first):
            note(f"{path}: line {first.line} is taken for data; --header makes it the header")
        return [], records[len(title) :]

    title, header, below = records[:position], records[position], records[position + 1 :]
    sample = sample_of(below)
    data = [
        row for row in title if len(row.fields) == len(header.fields) and _holds_data(row, sample)
    ]
    if len(data) > max(1, len(title) / 2):
        raise Error(
            f"line {header.line} of '{path}' is a header, but line {data[0].line} above it looks "
            "like data; move the header to the top"
        )
    _note_skipped(path, title, f"above the header on line {header.line}")
    if position == 0 and not layout.header and not _known_names(layout) & _keys(header):
        note(f"{path}: line {header.line} is taken for the header; --no-header makes it data")
    if below and all(map(_RULE.fullmatch, below[0].filled())):
        _note_skipped(path, [below.pop(0)], "under the header")
    # Files that were joined repeat their header.
    names = [cell.casefold() for cell in header.filled()]
    repeats = [row for row in below if [cell.casefold() for cell in row.filled()] == names]
    _note_skipped(path, repeats, "equal to the header")
    skipped = {row.line for row in repeats}
    return [name.strip() for name in header.fields], [r for r in below if r.line not in skipped]


def _note_skipped(path: Path, rows: Sequence[Record], reason: str) -> None:
    if rows:
        start = f"from line {rows[0].line}: {listed([' '.join(rows[0].filled())])}"
        note(f"{path}: skipping {counted(len(rows), 'row')} {reason}, {start}")


def _keys(record: Record) -> set[str]:
    return set(map(name_key, record.filled()))


def _given_names(layout: Layout) -> set[str]:
    given = [*layout.text_columns, layout.label_column]
    return {name_key(name) for name in given if name and not name.isdecimal()}


def _known_names(layout: Layout) -> set[str]:
    return _given_names(layout).union(LABEL_NAMES, *TEXT_NAMES)


def _count_title_rows(records: Sequence[Record]) -> int:
    """Without a header, only a blank line or a "# " tells a title from a row that lacks a label."""
    wide = (index for index, row in enumerate(records[:_MAX_TITLE_ROWS]) if len(row.filled()) > 1)
    count = next(wide, 0)
    if count == 0 or len(records) < 2 * count + 1:
        return 0
    comments = all(row.fields[0].startswith("# ") for row in records[:count])
    return count if comments or _ends_title(records, count - 1) else 0


def _ends_title(records: Sequence[Record], index: int) -> bool:
    """Whether a blank line follows this record, and not the next."""
    lines = [row.line for row in records[index : index + 3]]
    return (
        len(lines) == 3 and not records[index].lines and lines[1] - lines[0] > lines[2] - lines[1]
    )


def _find_header(records: Sequence[Record], layout: Layout, classes: Sequence[str]) -> int | None:
    if layout.header is False:
        return None
    numbers = records[0].filled()
    if len(numbers) > 1 and numbers == [str(index) for index in range(len(numbers))]:
        return 0  # As pandas names columns.
    candidates = range(min(len(records), _MAX_TITLE_ROWS))
    given, known = _given_names(layout), _known_names(layout)
    # Names for both the texts and the labels leave no doubt. A title may have such words too.
    named: dict[frozenset[str], int] = {}
    for index in candidates:
        keys = _keys(records[index])
        both = names_text(records[index]) and not keys.isdisjoint(LABEL_NAMES)
        if given <= keys and (both or len(given) > 1):
            named.setdefault(frozenset(keys), index)
    if named:
        return max(named.values())

    def is_data(index: int) -> bool:
        labelled = not set(map(label_key, classes)).isdisjoint(
            map(label_key, records[index].filled())
        )
        return (labelled and len(records[index].filled()) > 1) or _holds_data(
            records[index], sample_of(records[index + 1 :])
        )

    def has_names(index: int) -> bool:
        below = sample_of(records[index + 1 :])
        return bool(below) and not is_data(index) and _looks_like_names(records[index], below)

    for index in candidates:
        if _ends_title(records, index) and has_names(index + 1):
            return index + 1
    for index in candidates:
        if is_data(index):
            break
        below = sample_of(records[index + 1 :])
        one_column = 2 * sum(len(row.filled()) > 1 for row in below) <= len(below)
        alone = one_column and index < SHORT_TITLE_ROWS
        if (len(records[index].filled()) > 1 or alone) and known & _keys(records[index]):
            return index
    first = next((index for index in candidates if len(records[index].filled()) > 1), 0)
    # Under a row that only groups the columns, the names are in the next.
    fuller = first + 1 < len(records) and len(records[first + 1].filled()) > len(
        records[first].filled()
    )
    if fuller and not is_data(first) and has_names(first + 1):
        return first + 1
    return first if layout.header or has_names(first) else None


def _holds_data(record: Record, below: Sequence[Record]) -> bool:
    """Whether it shares a value, presumably a label, with a row below that is not its repeat."""
    cells = record.filled()
    keys = set(map(label_key, cells))
    return len(cells) > 1 and any(
        not keys.isdisjoint(others) and set(others) != keys
        for others in (list(map(label_key, row.filled())) for row in below)
    )


def _looks_like_names(record: Record, below: Sequence[Record]) -> bool:
    cells = record.filled()
    if len(cells) < 2 or any(as_number(cell) is not None for cell in cells):
        return False
    over_numbers = any(
        sum(as_number(row.filled()[end]) is not None for row in below) > 0.75 * len(below)
        for end in (0, -1)
    )
    over_classes = any(
        min(Counter(label_key(row.filled()[end]) for row in below).values()) >= 3 for end in (0, -1)
    )
    # Over classes that all recur, a label of its own is telling, so a name may be a few words.
    name = r"[\w.-]+( \w+){0,3}" if over_classes else r"\w[\w.-]*"
    # A survey names its columns by questions. Any other sentence is data with a faulty label.
    sentence = any(len(cell.split()) > 6 and "?" not in cell for cell in cells)
    if over_numbers and not sentence:
        return True
    # Joined files repeat a header too, but not so often.
    repeats = sum(row.filled() == cells for row in below)
    return repeats <= len(below) / 10 and all(re.fullmatch(name, cell) for cell in cells)
