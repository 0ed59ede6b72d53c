"""Tables of numbers. Their columns are standardised inside the model's graph."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benday import _native
from benday._arrays import Array, Arrays
from benday._checks import Error
from benday._cli import label_checks, records, tables
from benday._cli.batches import RowBatches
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
from benday._cli.jobs import splits
from benday._cli.jobs.base import SAMPLE_ROWS, Task
from benday._cli.jobs.labelled import TABLE_FLAGS, LabelledJob
from benday._cli.jobs.scoring import Scorer
from benday._cli.labels import as_number
from benday._cli.models import REGRESSION, ModelFile
from benday._cli.output import counted, listed, note
from benday._cli.records import Record
from benday._cli.tables import Table, Text
from benday._cli.text_labels import Targets

COLUMNS_KEY = "benday.columns"

_LABELS = [*LABEL_NAMES, "y", "outcome"]
_SCALES = {"Scaler", "Normalizer", "BatchNormalization", "Sub", "Div", "Mul"}
_PASSES_ON = {"Cast", "Identity", "Imputer", "Reshape", "Flatten"}
_STANDARD_ERRORS = 4  # That a trained model is ahead of a constant guess.


def _parse(rows: Sequence[Text]) -> Array:
    """With NaN for what is no number."""
    try:
        return np.array(rows, np.float64)
    except ValueError:
        return np.array([[as_number(cell) for cell in row] for row in rows], np.float64)


class _NumberBatches(RowBatches):
    def __init__(self, name: str, rows: Sequence[Text], size: int) -> None:
        super().__init__(rows, None, size)
        self.name, self.numbers = name, _parse(rows)

    def settings(self) -> object:
        return self.name

    def inputs(self, group: Array, random: np.random.Generator | None) -> Arrays:
        return {self.name: self.numbers[group]}


class NumbersJob(LabelledJob):
    what = "a table of numbers"
    flags = TABLE_FLAGS
    json_key = "row"

    def __init__(self, model: ModelFile, args: argparse.Namespace) -> None:
        super().__init__(model, args)
        self._input = model.inputs[0]
        self._names = [str(name) for name in model.stored(COLUMNS_KEY) or ()]

    def read(
        self, data: DataFile, layout: Layout, classes: Sequence[str], predicting: bool
    ) -> Table:
        names, rows = _split(data, layout)
        names, width = tables.line_up(names, rows)
        try:
            columns = self._columns(names, rows, width, layout, predicting)
        except Error as error:
            raise Error(f"'{data.path}': {error}") from None
        table = tables.select(data.path, names, rows, width, columns, predicting, "numbers")
        self._names = self._names or list(table.text_names)
        _check_numbers(table)
        return table

    def _columns(
        self, names: list[str], rows: list[Record], width: int, layout: Layout, predicting: bool
    ) -> Columns:
        keys, wanted = list(map(name_key, names)), self._input.fixed_size(1)
        given = layout.text_columns or (self._names if names else ())
        exact = all(names.count(name) == 1 for name in given)
        chosen = [names.index(name) if exact else position(name, names, width) for name in given]
        weight = weight_position(layout, names, width)
        label = position(layout.label_column, names, width) if layout.label_column else None
        free = [index for index in range(width) if index not in (weight, label, *chosen)]
        if names and (chosen or len(free) - (label is None) != wanted):
            free = [index for index in free if keys[index] not in ("", *ID_NAMES)]
        has_label = not predicting or len(free) > (0 if chosen else wanted or len(free))
        if label is None and has_label:
            label = _find_label(free, keys, rows, must=not predicting)
        chosen = chosen or [index for index in free if index != label]
        if wanted not in (None, len(chosen)) or not chosen:
            beside = (
                ""
                if label is None
                else f" beside the labels in {listed([names[label]]) if names else label + 1}"
            )
            raise Error(
                f"the model takes {counted(wanted or 1, 'number')}, and there are {len(chosen)} "
                f"columns{beside}; choose them with --text-column and --label-column"
            )
        return Columns(chosen, label, weight)

    def targets(self, table: Table) -> tuple[Table, Targets]:
        table, targets = super().targets(table)
        head = self.head()
        if head.classes or targets.choice.new_width != head.width:
            return table, targets
        # Its scores have no names to differ by, and a table's model is never an encoder.
        return table, replace(targets, choice=replace(targets.choice, new_width=None))

    def batches(self, rows: Sequence[Text], size: int) -> _NumberBatches:
        return _NumberBatches(self._input.name, rows, size)

    def table_to_run(self, data: DataFile | list[str], scorer: Scorer) -> Table:
        if isinstance(data, list):  # Each is a row.
            rows = [tuple(row.replace(",", " ").split()) for row in data]
            if {len(row) for row in rows} != {wanted := self._input.fixed_size(1) or len(rows[0])}:
                raise Error(
                    f"give a table or an .npz file, or {counted(wanted, 'number')} for each row"
                )
            return _check_numbers(Table(Path(), [], rows, None))
        return super().table_to_run(data, scorer)

    def prepare(self, task: Task, table: Table, labels: Array) -> None:
        """Scales what the model neither scales itself nor has been trained on as it is."""
        assert isinstance(task.data, _NumberBatches)
        model, numbers = self.model, task.data.numbers
        is_ours = COLUMNS_KEY in model.metadata
        task.metadata[COLUMNS_KEY] = json.dumps(self._names)
        task.data = {self._input.name: numbers.astype(np.float32), **task.data.targets}
        if isinstance(task.validation, _NumberBatches):
            task.validation = {self._input.name: task.validation.numbers, **task.validation.targets}
        if is_ours or self._is_trained(task, table, labels):
            return
        if not self._scales_its_input():
            model.native = model.native.with_standard_input(self._input.name, *_statistics(numbers))
            note("the model now standardises its columns")
        if task.problem == REGRESSION and not (task.num_classes or self.head().activation):
            scale = _statistics(labels.reshape(len(labels), -1))
            model.native = model.native.with_rescaled_output(self.output().name, *scale)

    def _scales_its_input(self) -> bool:
        reached = {self._input.name}
        for op, _, inputs, outputs, _ in _native.needed_nodes(
            self.model.native, [self.output().name]
        ):
            if reached.intersection(inputs):
                if op.rpartition(".")[2] not in _PASSES_ON:
                    return op.rpartition(".")[2] in _SCALES
                reached.update(outputs)
        return False

    def _is_trained(self, task: Task, table: Table, labels: Array) -> bool:
        """Whether it already beats a constant guess, by more than chance."""
        if task.num_classes or task.loss == "loss":
            return False
        rows = splits.spread(len(labels), SAMPLE_ROWS)
        fresh = ModelFile(self.args.model, file=self.args.file)
        scorer = Scorer.of(fresh, self.args, self.output().name)
        scorer.classes, scorer.problem = task.classes, task.problem
        found, wanted = self.judge(table.take(rows), scorer).measures, labels[rows]
        if task.problem == REGRESSION:
            return bool(found["rmse"] < 0.8 * wanted.std(0).mean())
        guess = np.unique(wanted, axis=0, return_counts=True)[1].max() / len(rows)
        margin = _STANDARD_ERRORS * np.sqrt(guess * (1 - guess) / len(rows))
        # Random weights on columns that tell much may well be right on two classes of three.
        return bool(found["accuracy"] > max(guess + margin, (1 + guess) / 2))


def _statistics(columns: Array) -> tuple[list[float], list[float]]:
    deviations = columns.std(0, dtype=np.float64)
    varies = deviations > 1e-7 * np.abs(columns).max(0)
    return columns.mean(0, dtype=np.float64).tolist(), np.where(varies, deviations, 1).tolist()


def _split(data: DataFile, layout: Layout) -> tuple[list[str], list[Record]]:
    """The header is the last row before the numbers begin."""
    if data.has_objects:
        return tables.split_rows(data, layout)
    delimiter, text = records.find_delimiter(data.text)
    rows = records.split_table(text, delimiter, data.path)
    if records.usual_width(rows)[0] == 1:  # As numpy.savetxt writes them.
        rows = [Record(row.line, row.fields[0].removeprefix("# ").split()) for row in rows]
    width = records.usual_width(rows)[0]

    def is_data(row: Record) -> bool:
        numbers = sum(as_number(cell) is not None for cell in row.fields)
        return 2 * numbers >= width and row.filled() != [str(i) for i in range(len(row.filled()))]

    start = next((index for index, row in enumerate(rows) if is_data(row)), len(rows))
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


def _find_label(free: list[int], keys: list[str], rows: list[Record], must: bool) -> int | None:
    """By its name, by being the only one of words, or else the last."""
    named = [index for name in _LABELS for index in free if keys and keys[index] == name]
    words = [
        i
        for i in free
        if all(as_number("".join(row.fields[i : i + 1])) is None for row in rows[:50])
    ]
    if named or len(words) == 1:
        return (named or words)[0]
    return free[-1] if free and (must or len(free) == 1 or not keys) else None


def _check_numbers(table: Table) -> Table:
    numbers = _parse(table.texts)
    for row, column in np.argwhere(~(np.abs(numbers) <= np.finfo(np.float32).max))[:1].tolist():
        cell = table.texts[row][column]
        name = listed([table.text_names[column]]) if table.text_names else f"column {column + 1}"
        fault = (
            f"{listed([cell])} for {name}, which is not a number"
            if cell
            else f"no value for {name}"
        )
        raise Error(f"{table.place(row) if table.lines else 'a row'} has {fault}")
    for cells in zip(*table.texts, strict=True):
        if doubtful := label_checks.doubtful_comma(cells):
            raise Error(
                f"{table.place(cells.index(doubtful))} has {listed([doubtful])}, whose comma may "
                "mark decimals or thousands; write it with a point, or without"
            )
    return table
