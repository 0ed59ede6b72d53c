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
from benday._cli.batches import RowBatches
from benday._cli.columns import (
    Layout,
)
from benday._cli.data_files import DataFile
from benday._cli.jobs import splits
from benday._cli.jobs.base import SAMPLE_ROWS, Task
from benday._cli.jobs.labelled import TABLE_FLAGS, LabelledJob
from benday._cli.jobs.number_tables import as_numbers, checked, read_numbers
from benday._cli.jobs.scoring import Scorer
from benday._cli.models import REGRESSION, ModelFile
from benday._cli.output import counted, note
from benday._cli.tables import Table, Text
from benday._cli.text_labels import Targets

COLUMNS_KEY = "benday.columns"

_SCALES = {"Scaler", "Normalizer", "BatchNormalization", "Sub", "Div", "Mul"}
_PASSES_ON = {"Cast", "Identity", "Imputer", "Reshape", "Flatten"}
_STANDARD_ERRORS = 4  # That a trained model is ahead of a constant guess.


class _NumberBatches(RowBatches):
    def __init__(self, name: str, rows: Sequence[Text], size: int) -> None:
        super().__init__(rows, None, size)
        self.name, self.numbers = name, as_numbers(rows)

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
        table = read_numbers(data, layout, self._input.fixed_size(1), self._names, predicting)
        self._names = self._names or list(table.text_names)
        return table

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
            return checked(Table(Path(), [], rows, None))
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
