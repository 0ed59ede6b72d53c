"""Reads texts and their labels from a table. No row is left out in silence."""

import gc
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benday._arrays import Array
from benday._checks import Error
from benday._cli import records
from benday._cli.columns import Columns, Layout, find_columns, names_text
from benday._cli.data_files import PARQUET_SUFFIXES, DataFile
from benday._cli.header import find_named_row, split_header
from benday._cli.json_records import Absent, Nested, split_objects
from benday._cli.labels import ClassIndex, as_number
from benday._cli.output import counted, listed, note
from benday._cli.records import Record

SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", *PARQUET_SUFFIXES)

Text = tuple[str, ...]  # One text, or a pair.


@dataclass
class Table:
    path: Path
    lines: list[int]
    texts: list[Text]
    labels: list[str] | None
    weights: Array | None = None
    text_names: Sequence[str] = ()  # Of the columns, if they have names.
    label_name: str = ""

    def place(self, row: int) -> str:
        """Without lines, the rows are files in a folder."""
        return (
            f"line {self.lines[row]} of '{self.path}'" if self.lines else repr(self.texts[row][0])
        )

    def refusal(self, label: str, reason: str) -> Error:
        place = self.place((self.labels or []).index(label))
        return Error(f"{place} has the label {listed([label])}, {reason}")

    def take(self, rows: Sequence[int]) -> "Table":
        return replace(
            self,
            lines=self.lines and [self.lines[row] for row in rows],
            texts=[self.texts[row] for row in rows],
            labels=self.labels and [self.labels[row] for row in rows],
            weights=None if self.weights is None else self.weights[list(rows)],
        )


def read_table(
    data: DataFile,
    layout: Layout,
    classes: Sequence[str] = (),
    *,
    predicting: bool = False,
    noun: str = "text",
) -> Table:
    """Every row must have a label, unless `predicting`. Known `classes` help to find the labels."""
    path = data.path
    gc.disable()  # It would go through all rows so far, again and again.
    try:
        names, rows = split_rows(data, layout, classes, predicting)
        names, width = line_up(names, rows)
        try:
            columns = find_columns(rows, names, width, layout, classes, predicting)
        except Error as error:
            raise Error(f"'{path}': {error}") from None
        return select(path, names, rows, width, columns, predicting, noun)
    finally:
        gc.enable()


def split_rows(
    data: DataFile, layout: Layout, classes: Sequence[str] = (), predicting: bool = False
) -> tuple[list[str], list[Record]]:
    """The names of the columns, if any, and the rows."""
    names, rows = _split(data, layout, classes, predicting)
    if not rows:
        raise Error(f"'{data.path}' has no rows")
    return names, rows


def _split(
    data: DataFile, layout: Layout, classes: Sequence[str], predicting: bool
) -> tuple[list[str], list[Record]]:
    path = data.path
    if data.has_objects:
        return split_objects(data.objects(), path)
    delimiter, text = records.find_delimiter(data.text)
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


def line_up(names: list[str], rows: list[Record]) -> tuple[list[str], int]:
    """A name for each column, if there are names, and the number of columns."""
    width, count = records.usual_width(rows)
    if not names:
        return names, width
    if width == len(names) + 1 and count == len(rows) > 2:
        numbers = {row.fields[0] for row in rows if row.fields[0].isdecimal() and row.fields[-1]}
        if len(numbers) == len(rows):  # R gives the numbers of its rows no place in the header.
            return ["", *names], width
    return names, len(names)


def select(
    path: Path,
    names: list[str],
    rows: list[Record],
    width: int,
    columns: Columns,
    predicting: bool,
    noun: str,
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
    few = len(parts) < 4
    source = " and ".join(map(describe, columns.texts)) if few else counted(len(parts), "column")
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
    if names:
        table.text_names = [names[index] for index in columns.texts]
        table.label_name = "" if columns.label is None else names[columns.label]
    if columns.weight is not None:
        table.weights = _weights(table, cells(columns.weight))
    empty = [line for line, text in zip(table.lines, texts, strict=True) if not any(text)]
    if len(empty) == len(rows):
        raise Error(f"'{path}' has no {noun} in {source}; --text-column names another")
    from_labels = f", labels from {describe(columns.label or 0)}" if table.labels else ""
    note(f"{path}: {counted(len(rows), 'row')}, {noun} from {source}{from_labels}")
    if empty:
        note(f"{path}: no {noun} in {counted(len(empty), 'row')}, from line {empty[0]}")
    return table


def _weights(table: Table, cells: list[str]) -> Array:
    numbers = {cell: as_number(cell) for cell in dict.fromkeys(cells)}
    for cell, number in numbers.items():
        if number is None or number < 0:
            raise Error(
                f"{table.place(cells.index(cell))} has the weight {listed([cell])}, which is not "
                "a number of 0 or more"
            )
    return np.array([numbers[cell] for cell in cells], np.float32)
