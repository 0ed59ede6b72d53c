"""Reads texts and their labels from CSV, TSV or JSON Lines. No row is left out in silence."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benday._checks import Error
from benday._cli import records
from benday._cli.columns import Columns, Layout, find_columns, find_header, names_text
from benday._cli.labels import class_indices, label_key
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


def read_table(path: Path, layout: Layout, classes: list[str] | None = None) -> Table:
    """Every row must have a label, unless the `classes` of a model that is to predict are given."""
    text = records.read_text(path)
    if records.is_json(text, path):
        names, rows = records.split_json(text, path)
        return _Reader(path, names, rows, "").read(layout, classes)

    delimiter = records.find_delimiter(text)
    rows = records.split_fields(text, delimiter)
    if not rows:
        raise Error(f"'{path}' has no rows")
    if classes is not None and layout == Layout() and _is_plain(path, rows, delimiter, classes):
        return _Reader(path, [], records.split_lines(text), "").read(layout, classes)
    header = find_header(rows, layout)
    if header is None:
        return _Reader(path, [], rows, delimiter).read(layout, classes)
    if header > 0:
        note(f"{path}: skipping {counted(header, 'row')} above the header")
    names = [name.strip() for name in rows[header].fields]
    # Files that were joined repeat their header.
    body = [row for row in rows[header + 1 :] if row.fields != rows[header].fields]
    return _Reader(path, names, body, delimiter).read(layout, classes)


def _is_plain(path: Path, rows: list[Record], delimiter: str, classes: list[str]) -> bool:
    """Whether the file is a text on each line, whose commas are only punctuation."""
    split = [row.fields for row in rows if len(row.fields) > 1]
    known = class_indices(classes)
    labelled = [row for row in split if label_key(row[0]) in known or label_key(row[-1]) in known]
    if 2 * len(split if delimiter == "\t" else labelled) > len(rows) or names_text(rows[0]):
        return False
    if path.suffix.lower() not in (".csv", ".tsv"):
        return True
    # In a table, all rows have delimiters, and no spaces follow them.
    spaced = sum(row[1].startswith(" ") for row in split)
    return bool(split) and 2 * (len(split) - spaced) <= len(rows)


class _Reader:
    def __init__(self, path: Path, names: list[str], rows: list[Record], delimiter: str) -> None:
        if not rows:
            raise Error(f"'{path}' has no rows")
        self._path, self._names, self._rows, self._delimiter = path, names, rows, delimiter
        if delimiter:
            for fields in [names, *(row.fields for row in rows)]:
                while fields and not fields[-1].strip():
                    fields.pop()
        self._width = len(names) or self._usual_width()

    def _usual_width(self) -> int:
        widths = Counter(len(row.fields) for row in self._rows)
        usual, count = widths.most_common(1)[0]
        # Widths that vary come from texts with unquoted delimiters.
        return usual if count >= 0.9 * len(self._rows) or 2 not in widths else 2

    def read(self, layout: Layout, classes: list[str] | None) -> Table:
        try:
            columns = find_columns(self._rows, self._names, self._width, layout, classes)
        except Error as error:
            raise Error(f"'{self._path}': {error}") from None
        label = columns.label
        filled = label is not None and any(self._cell(row, label) for row in self._rows)
        if classes is not None and not filled:  # A column that awaits the predictions.
            columns, label = Columns(columns.texts, None), None
        rows = list(self._repaired(columns))
        texts = [tuple(self._cell(row, index) for index in columns.texts) for row in rows]
        table = Table(self._path, [row.line for row in rows], texts, None)
        summary = f"text from {' and '.join(map(self._describe, columns.texts))}"
        if label is not None:
            table.labels = [self._label(row, label) for row in rows]
            summary += f", labels from {self._describe(label)}"
        note(f"{self._path}: {counted(len(rows), 'row')}, {summary}")
        if empty := [row.line for row, text in zip(rows, texts, strict=True) if not any(text)]:
            note(f"{self._path}: no text in {counted(len(empty), 'row')}, from line {empty[0]}")
        return table

    def _describe(self, index: int) -> str:
        return f"'{self._names[index]}'" if self._names else f"column {index + 1}"

    @staticmethod
    def _cell(row: Record, index: int) -> str:
        return row.fields[index].strip() if index < len(row.fields) else ""

    def _label(self, row: Record, index: int) -> str:
        label = self._cell(row, index)
        if not label:
            raise Error(
                f"line {row.line} of '{self._path}' has no label in {self._describe(index)}: "
                f"{listed([(self._delimiter or ' ').join(row.fields)])}"
            )
        if not self._delimiter and label.startswith(("[", "{")):
            raise Error(f"line {row.line} of '{self._path}' must have one label, not {label}")
        return label

    def _repaired(self, columns: Columns) -> Iterator[Record]:
        """The rows, with stray quotes and delimiters taken for the text that they are."""
        label = columns.label
        whole = [row for row in self._rows if len(row.fields) == self._width]
        known = set() if label is None else {label_key(self._cell(row, label)) for row in whole}

        def fitted(row: Record) -> Record | None:
            extra = len(row.fields) - self._width
            if extra <= 0:
                return row
            if len(columns.texts) > 1 or (label is None and self._width > 1):
                return None
            at = columns.texts[0]
            joined = self._delimiter.join(row.fields[at : at + extra + 1])
            row = Record(row.line, [*row.fields[:at], joined, *row.fields[at + extra + 1 :]])
            return row if label is None or label_key(self._cell(row, label)) in known else None

        def stands_alone(line: Record) -> bool:
            if self._delimiter == "\t" and len(line.fields) == self._width > 1:
                return True
            row = fitted(line)
            if row is None or label is None or len(row.fields) < self._width:
                return False
            return label_key(self._cell(row, label)) in known

        for record in self._rows:
            stray = record.lines and all(map(stands_alone, [record.lines[0], record.lines[-1]]))
            for line in record.lines if stray else [record]:
                if (row := fitted(line)) is None:
                    raise Error(
                        f"line {line.line} of '{self._path}' has {len(line.fields)} fields, not "
                        f"{self._width}; put quotes around a text that holds {self._delimiter!r}"
                    )
                yield row
