"""Reads a table whose columns are numbers, beside its labels."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from benday._arrays import Array
from benday._checks import Error
from benday._cli import label_checks, records, tables
from benday._cli.columns import (
    ID_NAMES,
    LABEL_NAMES,
    Columns,
    Layout,
    name_key,
    position,
    weight_position,
)
from benday._cli.data_files import DataFile
from benday._cli.labels import as_number
from benday._cli.output import counted, listed, note
from benday._cli.records import Record
from benday._cli.tables import Table, Text

_LABELS = [*LABEL_NAMES, "y", "outcome"]
_SAMPLE_ROWS = 50
_NUMERAL = re.compile(r"[+\N{MINUS SIGN}-]?[.,]?\d[\d.,'\s]*([eE][+-]?\d+)?")
# For each mark that may set off thousands, a cell that shows that it does.
_GROUPING = {
    ",": re.compile(r"[+-]?\d{1,3}(,\d{3})+(\.\d+|,\d{3})"),
    ".": re.compile(r"[+-]?\d{1,3}(\.\d{3})+(,\d+|\.\d{3})|[+-]?\d+,(\d{1,2}|\d{4,})"),
    **{mark: re.compile(rf"[+-]?\d{{1,3}}({mark}\d{{3}})+([.,]\d+)?") for mark in " '\xa0\u202f"},
}


def read_numbers(
    data: DataFile, layout: Layout, wanted: int | None, known: Sequence[str], predicting: bool
) -> Table:
    """With `wanted` columns, which are those of the `known` names if the table has a header."""
    names, rows = _split(data, layout)
    names, width = tables.line_up(names, rows)
    given = layout.text_columns or (known if names else ())
    try:
        columns = _columns(
            names, rows, width, replace(layout, text_columns=given), wanted, predicting
        )
    except Error as error:
        raise Error(f"'{data.path}': {error}") from None
    return checked(tables.select(data.path, names, rows, width, columns, predicting, "numbers"))


def _columns(
    names: list[str],
    rows: list[Record],
    width: int,
    layout: Layout,
    wanted: int | None,
    predicting: bool,
) -> Columns:
    keys = list(map(name_key, names))
    is_exact = all(names.count(name) == 1 for name in layout.text_columns)
    chosen = [
        names.index(name) if is_exact else position(name, names, width)
        for name in layout.text_columns
    ]
    weight = weight_position(layout, names, width)
    label = position(layout.label_column, names, width) if layout.label_column else None
    free = [index for index in range(width) if index not in (weight, label, *chosen)]
    if names and (chosen or len(free) - (label is None) != wanted):
        free = [index for index in free if keys[index] not in ("", *ID_NAMES)]
    words = [index for index in free if _has_only_words(rows, index)]
    if label is None and (not predicting or len(free) > (0 if chosen else wanted or len(free))):
        named = [index for name in _LABELS for index in free if keys and keys[index] == name]
        last = free[-1:] if not predicting or len(free) == 1 or not names else []
        label = next(iter(named or (words if len(words) == 1 else last)), None)
    if label is None and not predicting:
        raise Error("it has no column of labels beside the model's numbers")
    chosen = chosen or [index for index in free if index != label]
    if len(numeric := [index for index in chosen if index not in words]) == wanted:
        chosen = numeric
    if wanted not in (None, len(chosen)) or not chosen:
        place = "" if label is None else listed([names[label]]) if names else f"column {label + 1}"
        raise Error(
            f"the model takes {counted(wanted or 1, 'number')}, and there are {len(chosen)} columns"
            f"{place and f' beside the labels in {place}'}; choose them with --text-column and "
            "--label-column"
        )
    return Columns(chosen, label, weight)


def _has_only_words(rows: list[Record], index: int) -> bool:
    cells = ("".join(row.fields[index : index + 1]) for row in rows[:_SAMPLE_ROWS])
    return not any(_NUMERAL.fullmatch(cell) for cell in cells)


def _split(data: DataFile, layout: Layout) -> tuple[list[str], list[Record]]:
    """The header is the last row before the numbers begin."""
    if data.has_objects:
        return tables.split_rows(data, layout)
    delimiter, text = records.find_delimiter(data.text)
    rows = records.split_table(text, delimiter, data.path)
    if records.usual_width(rows)[0] == 1:  # As numpy.savetxt writes them.
        rows = [Record(row.line, row.fields[0].removeprefix("# ").split()) for row in rows]
    width = records.usual_width(rows)[0]

    head = rows[:_SAMPLE_ROWS]
    start = next(
        (i for i, row in enumerate(head) if _is_data(row, rows[i + 1 : i + 2000])), len(rows)
    )
    if layout.header is not None:
        start = max(start, 1) if layout.header else 0
    above = [
        row
        for row in rows[:start]
        if 2 * len(row.filled()) > width and any(map(str.isalnum, "".join(row.fields)))
    ]
    names = list(above[-1].fields) if above else []
    if skipped := [row for row in rows[:start] if not above or row is not above[-1]]:
        note(
            f"{data.path}: skipping {counted(len(skipped), 'row')} above the numbers, "
            f"from line {skipped[0].line}"
        )
    rows = [row for row in rows[start:] if list(row.fields) != names]
    if not rows:
        raise Error(f"'{data.path}' has no rows of numbers, which are what the model takes")
    return names, rows


def _is_data(row: Record, below: list[Record]) -> bool:
    """Columns may be named by numbers too: by pandas, or beside a usual name for the labels."""
    cells = row.filled()
    if not any(_NUMERAL.fullmatch(cell) for cell in cells) or cells == [
        *map(str, range(len(cells)))
    ]:
        return False
    names = {cell for cell in cells if name_key(cell) in _LABELS and len(cell) > 1}
    is_title = len(cells) == 1 < records.usual_width(below)[0]
    return not is_title and (not names or any(names.intersection(each.fields) for each in below))


def as_numbers(rows: Sequence[Text]) -> Array:
    """With NaN for what is no number."""
    try:
        return np.array(rows, np.float64)
    except ValueError:
        return np.array([[as_number(cell) for cell in row] for row in rows], np.float64)


def checked(table: Table) -> Table:
    """Refuses a cell that is no number, and takes out the marks between thousands."""
    try:
        numbers = np.array(table.texts, np.float64)
    except ValueError:
        columns = [_ungrouped(table, cells) for cells in zip(*table.texts, strict=True)]
        table = replace(table, texts=list(zip(*columns, strict=True)))
        numbers = as_numbers(table.texts)
    for row, column in np.argwhere(~(np.abs(numbers) <= np.finfo(np.float32).max))[:1].tolist():
        cell = table.texts[row][column]
        name = listed([table.text_names[column]]) if table.text_names else f"column {column + 1}"
        fault = (
            f"{listed([cell])} for {name}, which is not a number"
            if cell
            else f"no value for {name}"
        )
        raise Error(f"{table.place(row) if table.lines else 'a row'} has {fault}")
    return table


def _ungrouped(table: Table, cells: Sequence[str]) -> Sequence[str]:
    for mark, shown in _GROUPING.items():
        if mark in "".join(cells) and any(map(shown.fullmatch, cells)):
            grouped = re.compile(rf"[+-]?[1-9]\d{{0,2}}({re.escape(mark)}\d{{3}})+([.,]\d+)?")
            return [cell.replace(mark, "") if grouped.fullmatch(cell) else cell for cell in cells]
    if doubtful := label_checks.doubtful_comma(cells):
        raise Error(
            f"{table.place(cells.index(doubtful))} has {listed([doubtful])}, whose comma may mark "
            "decimals or thousands; write it with a point, or without"
        )
    return cells
