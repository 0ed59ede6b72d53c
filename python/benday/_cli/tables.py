"""Reads texts and their labels from CSV, TSV or JSON Lines. No row is left out in silence."""

import gc
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benday._checks import Error
from benday._cli import records
from benday._cli.columns import Columns, Layout, find_columns, names_text
from benday._cli.decoding import read_text
from benday._cli.header import find_named_row, split_header
from benday._cli.json_records import Absent, Nested, is_json, split_json
from benday._cli.labels import ClassIndex
from benday._cli.output import counted, listed, note
from benday._cli.records import Record

SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson")

Text = tuple[str, ...]  # One text, or a pair.


@dataclass
class Table:
    path: Path
    lines: list[int]
    texts: list[Text]
    labels: list[str] | None

    def refusal(self, label: str, reason: str) -> Error:
        line = self.lines[(self.labels or []).index(label)]
        return Error(f"line {line} of '{self.path}' has the label {listed([label])}, {reason}")


def read_table(
    path: Path, layout: Layout, classes: Sequence[str] = (), *, predicting: bool = False
) -> Table:
    """Every row must have a label, unless `predicting`. Known `classes` help to find the labels."""
    gc.disable()  # It would go through all rows so far, again and again.
    try:
        names, rows = _split(read_text(path, layout.encoding), path, layout, classes, predicting)
        if not rows:
            raise Error(f"'{path}' has no rows")
        names, width = _line_up(names, rows)
        try:
            columns = find_columns(rows, names, width, layout, classes, predicting)
        except Error as error:
            raise Error(f"'{path}': {error}") from None
        return _select(path, names, rows, width, columns, predicting)
    finally:
        gc.enable()


def _split(
    text: str, path: Path, layout: Layout, classes: Sequence[str], predicting: bool
) -> tuple[list[str], list[Record]]:
    if is_json(text, path):
        return split_json(text, path)
    delimiter, text = records.find_delimiter(text)
    is_table = path.suffix.lower() in (".csv", ".tsv")
    head = records.first_records(text, delimiter)
    if not predicting or _has_columns(head, is_table or delimiter == "\t", layout, classes):
        rows = records.split_table(text, delimiter, path)
    elif is_table:
        rows = records.split_table(text, records.ONE_COLUMN, path)
    else:
        rows = records.split_lines(text)
        if layout.header is None and not (rows and names_text(rows[0])):
            return [], rows
    return split_header(path, rows, layout, classes) if rows else ([], [])


def _has_columns(head: list[Record], likely: bool, layout: Layout, classes: Sequence[str]) -> bool:
    """Rather than a text on each line, whose commas are only punctuation."""
    split = [row for row in head if len(row.fields) > 1]
    if not split or find_named_row(head, layout) is not None or layout.label_column:
        return bool(split)
    if named := next((row for row in head[:4] if names_text(row)), None):
        return len(named.fields) > 1
    known = ClassIndex(classes)
    labelled = [row for row in split if row.fields[0] in known or row.fields[-1] in known]
    return 2 * len(split if likely or layout.text_columns else labelled) > len(head)


def _line_up(names: list[str], rows: list[Record]) -> tuple[list[str], int]:
    """A name for each column, if there are names, and the number of columns."""
    width, count = records.usual_width(rows)
    if not names:
        return names, width
    if width == len(names) + 1 and count == len(rows) > 2:
        numbers = {row.fields[0] for row in rows if row.fields[0].isdecimal() and row.fields[-1]}
        if len(numbers) == len(rows):  # R gives the numbers of its rows no place in the header.
            return ["", *names], width
    return names, len(names)


def _select(
    path: Path, names: list[str], rows: list[Record], width: int, columns: Columns, predicting: bool
) -> Table:
    def describe(index: int) -> str:
        return f"'{names[index]}'" if names and names[index] else f"column {index + 1}"

    def cells(index: int) -> list[str]:
        return [row.fields[index] if index < len(row.fields) else Absent() for row in rows]

    def refuse_first(column: list[str], kinds: tuple[type, ...], fault: str) -> None:
        if not set(map(type, column)).isdisjoint(kinds):
            row = next(row for row, cell in zip(rows, column, strict=True) if type(cell) in kinds)
            raise Error(f"line {row.line} of '{path}' has {fault}: {listed(row.filled())}")

    for row in rows:
        if len(row.fields) > width and any(row.fields[width:]):
            raise Error(
                f"line {row.line} of '{path}' has {len(row.fields)} fields, not {width}; put "
                "quotes around a text that holds the delimiter"
            )
    parts = list(map(cells, columns.texts))
    source = " and ".join(map(describe, columns.texts))
    labels = None if columns.label is None else cells(columns.label)
    if labels and not predicting and not all(labels):
        row = rows[labels.index("")]
        is_title = row is rows[0] and not names
        raise Error(
            f"line {row.line} of '{path}' has no label in {describe(columns.label or 0)}: "
            f"{listed(row.filled())}{'; if it is a title, put a blank line under it' * is_title}"
        )
    for index, part in zip(columns.texts, parts, strict=True):
        refuse_first(part, (Absent,), f"nothing for {describe(index)}")
        refuse_first(part, (Nested,), f"a list or an object for {describe(index)}")
    texts = list(zip(*parts, strict=True))
    table = Table(path, [row.line for row in rows], texts, labels if any(labels or ()) else None)
    empty = [line for line, text in zip(table.lines, texts, strict=True) if not any(text)]
    if len(empty) == len(rows):
        raise Error(f"'{path}' has no text in {source}; --text-column names another")
    from_labels = f", labels from {describe(columns.label or 0)}" if table.labels else ""
    note(f"{path}: {counted(len(rows), 'row')}, text from {source}{from_labels}")
    if empty:
        note(f"{path}: no text in {counted(len(empty), 'row')}, from line {empty[0]}")
    return table
