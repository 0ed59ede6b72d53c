"""Reads texts and their labels from CSV, TSV or JSON Lines. No row is left out in silence."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from benday._checks import Error
from benday._cli import json_records, records
from benday._cli.columns import Columns, Layout, find_columns, names_text
from benday._cli.header import SHORT_TITLE_ROWS, split_header
from benday._cli.labels import as_number, class_indices, label_key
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


def read_table(
    path: Path, layout: Layout, classes: Sequence[str] = (), *, predicting: bool = False
) -> Table:
    """Every row must have a label, unless `predicting`. Known `classes` help to find the labels."""
    text = records.read_text(path)
    names: list[str] = []
    if json_records.is_json(text, path):
        delimiter, (names, rows) = "", json_records.split_json(text, path)
    else:
        delimiter, rows = records.split_table(text)
        if rows and predicting and layout == Layout() and _is_plain(path, rows, delimiter, classes):
            is_table = path.suffix.lower() in (".csv", ".tsv")
            rows = records.split_fields(text, "") if is_table else records.split_lines(text)
            delimiter = ""
        elif rows:
            names, rows = split_header(path, rows, layout, classes)
    if not rows:
        raise Error(f"'{path}' has no rows")
    return _Reader(path, names, rows, delimiter).read(layout, classes, predicting)


def _is_plain(path: Path, rows: list[Record], delimiter: str, classes: Sequence[str]) -> bool:
    """Whether the file is a text on each line, whose commas are only punctuation."""
    split = [row.fields for row in rows if len(row.fields) > 1]
    known = class_indices(classes)
    labelled = [row for row in split if label_key(row[0]) in known or label_key(row[-1]) in known]
    if 2 * len(split if delimiter == "\t" else labelled) > len(rows) or names_text(rows[0]):
        return False
    is_table = path.suffix.lower() in (".csv", ".tsv")
    if any(names_text(row) for row in rows[1:SHORT_TITLE_ROWS] if is_table or len(row.fields) > 1):
        return False
    # In a table, all rows have delimiters, and no spaces follow them.
    spaced = sum(row[1].startswith(" ") for row in split)
    return not is_table or (bool(split) and 2 * (len(split) - spaced) <= len(rows))


class _Reader:
    def __init__(self, path: Path, names: list[str], rows: list[Record], delimiter: str) -> None:
        self._path, self._names, self._rows, self._delimiter = path, names, rows, delimiter
        if delimiter:
            for fields in [names, *(row.fields for row in rows)]:
                while fields and not fields[-1].strip():
                    fields.pop()
            if names and self._has_row_names():
                names.insert(0, "")
        self._width = len(names) or self._usual_width()

    def _has_row_names(self) -> bool:
        """R numbers the rows, and gives that column no place in the header."""
        return (
            all(
                len(row.fields) == len(self._names) + 1 and row.cell(0).isdecimal()
                for row in self._rows
            )
            and len({row.cell(0) for row in self._rows}) == len(self._rows) > 2
        )

    def _usual_width(self) -> int:
        widths = Counter(len(row.fields) for row in self._rows)
        usual, count = widths.most_common(1)[0]
        # Widths that vary come from texts with unquoted delimiters.
        return usual if count >= 0.9 * len(self._rows) or 2 not in widths else 2

    def read(self, layout: Layout, classes: Sequence[str], predicting: bool) -> Table:
        try:
            columns = find_columns(
                self._rows, self._names, self._width, layout, classes, predicting
            )
        except Error as error:
            raise Error(f"'{self._path}': {error}") from None
        label = columns.label
        if predicting and label is not None and not any(row.cell(label) for row in self._rows):
            columns, label = Columns(columns.texts, None), None  # It awaits the predictions.
        rows = list(self._repaired(columns, classes))
        texts = [tuple(self._value(row, index) for index in columns.texts) for row in rows]
        table = Table(self._path, [row.line for row in rows], texts, None)
        source = " and ".join(map(self._describe, columns.texts))
        if not any(map(any, texts)):
            raise Error(f"'{self._path}' has no text in {source}; --text-column names another")
        summary = f"{counted(len(rows), 'row')}, text from {source}"
        if label is not None:
            table.labels = [self._label(row, label, predicting) for row in rows]
            summary += f", labels from {self._describe(label)}"
        note(f"{self._path}: {summary}")
        self._note("no text", [row for row, text in zip(rows, texts, strict=True) if not any(text)])
        self._note("no label", [row for row in rows if label is not None and not row.cell(label)])
        self._note("quotes around several lines", [row for row in rows if row.lines])
        return table

    def _note(self, what: str, rows: Sequence[Record]) -> None:
        if rows:
            note(f"{self._path}: {what} in {counted(len(rows), 'row')}, from line {rows[0].line}")

    def _describe(self, index: int) -> str:
        named = self._names and self._names[index]
        return f"'{named}'" if named else f"column {index + 1}"

    def _value(self, row: Record, index: int) -> str:
        if index in row.faults:
            raise Error(
                f"line {row.line} of '{self._path}' has {row.faults[index]} for "
                f"{self._describe(index)}; each row needs one text, and at most one label"
            )
        return row.cell(index)

    def _label(self, row: Record, index: int, optional: bool) -> str:
        if row.cell(index) or optional:
            return row.cell(index) and self._value(row, index)
        is_first = row is self._rows[0] and self._delimiter and not self._names
        raise Error(
            f"line {row.line} of '{self._path}' has no label in {self._describe(index)}: "
            f"{listed([(self._delimiter or ' ').join(row.fields)])}"
            + ("; if it is a title, put a blank line under it" if is_first else "")
        )

    def _repaired(self, columns: Columns, classes: Sequence[str]) -> Iterator[Record]:
        """The rows, with stray quotes and delimiters taken for the text that they are."""
        label = columns.label
        whole = [row for row in self._rows if len(row.fields) == self._width]
        known = set(map(label_key, classes))
        known.update(label_key(row.cell(label)) for row in whole if label is not None)

        def is_label(cell: str) -> bool:
            """Numbers, as for a regression, need not recur."""
            return label_key(cell) in known or (all_numbers and as_number(cell) is not None)

        all_numbers = bool(known) and not any(isinstance(key, str) for key in known)

        def fitted(row: Record) -> Record | None:
            extra, at = len(row.fields) - self._width, columns.texts[0]
            if extra <= 0:
                return row
            if len(columns.texts) > 1 or (label is None and at < self._width - 1):
                return None
            joined = self._delimiter.join(
                row.quoted.get(index, row.fields[index]) for index in range(at, at + extra + 1)
            )
            row = Record(
                row.line, [*row.fields[:at], joined, *row.fields[at + extra + 1 :]], row.lines
            )
            return row if label is None or is_label(row.cell(label)) else None

        def stands_alone(line: Record) -> bool:
            if self._delimiter == "\t" and len(line.fields) == self._width > 1:
                return True
            row = fitted(line)
            if row is None or len(row.fields) < self._width:
                return False
            if label is None:  # Then only an id tells a row from a line of prose.
                return any(
                    row.cell(i).isdecimal() for i in range(self._width) if i not in columns.texts
                )
            return is_label(row.cell(label))

        joined = []
        for record in self._rows:
            stray = record.lines and all(map(stands_alone, [record.lines[0], record.lines[-1]]))
            for line in record.lines if stray else [record]:
                if (row := fitted(line)) is None:
                    raise Error(
                        f"line {line.line} of '{self._path}' has {len(line.fields)} fields, not "
                        f"{self._width}; put quotes around a text that holds {self._delimiter!r}"
                    )
                if row is not line:
                    joined.append(row)
                yield row
        self._note(f"an unquoted {self._delimiter!r} is taken for text", joined)
