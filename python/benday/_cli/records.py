"""Splits a table into records, with Python's `csv`."""

import csv
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from benday._checks import Error
from benday._cli.progress import progress

ONE_COLUMN = "\0"  # A delimiter that no decoded text holds.
_DELIMITERS = "\t;|,"
_SAMPLE_ROWS = 200


class Record(NamedTuple):
    line: int
    fields: Sequence[str]  # Without spaces around them.

    def filled(self) -> list[str]:
        return [cell for cell in self.fields if cell]


def usual_width(rows: Sequence[Record]) -> tuple[int, int]:
    """The commonest number of fields, and how many rows have it."""
    return Counter(len(row.fields) for row in rows).most_common(1)[0] if rows else (0, 0)


def find_delimiter(text: str) -> tuple[str, str]:
    """The one under which most rows have the same columns, and the text without a `sep=` line."""
    if stated := re.match(r'"?sep=([^"\n])"?(?=\n)', text, re.IGNORECASE):
        return stated[1], text[stated.end() :]

    def fit(delimiter: str) -> tuple[float, bool, int]:
        rows = first_records(text, delimiter)
        split = [row for row in rows if len(row.fields) > 1]
        width, count = usual_width(split)
        # Where two fit equally, the one is meant that leaves a short column, for the labels.
        columns = zip(*(row.fields for row in split if len(row.fields) == width), strict=True)
        shortest = min((len("".join(column)) for column in columns), default=0)
        cuts_numbers = delimiter == "," and all(
            re.search(r'[;|][\s"]*-?\d+,\d+"?$', ",".join(row.fields)) for row in split
        )
        tabs = delimiter == "\t"
        return count / max(len(rows), 1), not cuts_numbers, 0 if tabs else -shortest

    return max(_DELIMITERS, key=fit), text


def first_records(text: str, delimiter: str) -> list[Record]:
    return list(islice(_records(text, delimiter, Path()), _SAMPLE_ROWS))


def split_lines(text: str) -> list[Record]:
    return list(_records(text, ONE_COLUMN, Path(), quoting=csv.QUOTE_NONE))


def split_table(text: str, delimiter: str, path: Path) -> list[Record]:
    """Quotes are as in RFC 4180. Files that need none, as with tabs, may hold them as text."""

    def read(**dialect: Any) -> list[Record]:
        return list(progress("reading", _records(text, delimiter, path, **dialect)))

    try:
        rows = read(strict=True)
    except Error:
        if delimiter not in ("\t", ONE_COLUMN):
            raise
        return read(quoting=csv.QUOTE_NONE)
    if delimiter == "\t" and '"' in text:
        joined = (row for row in rows if any("\t" in cell and "\n" in cell for cell in row.fields))
        row = next(joined, None)
        if row and usual_width(read(quoting=csv.QUOTE_NONE))[1] > usual_width(rows)[1]:
            raise Error(
                f"the quote on line {row.line} of '{path}' may be text, or may join the lines "
                "below into one row; remove it, or save the file as CSV or JSON Lines"
            )
    return rows


def _records(text: str, delimiter: str, path: Path, **dialect: Any) -> Iterator[Record]:
    """Those that are not blank. Only LF ends a line: texts may hold U+0085."""
    csv.field_size_limit(sys.maxsize)
    lines = map(re.Match.group, re.finditer(".*\n|.+", text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, **dialect)
    line = 1
    try:
        for fields in reader:
            if any(cells := tuple(map(str.strip, fields))):
                yield Record(line, cells)
            line = reader.line_num + 1
    except csv.Error:
        raise Error(
            f"line {line} of '{path}' has a quote that opens a field and does not close it; put "
            'quotes around the whole field, and write each one inside it as ""'
        ) from None
