"""What the jobs share whose rows each have a class, several classes or a number."""

import sys
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from benday._arrays import Array
from benday._checks import Error
from benday._cli import label_checks, options
from benday._cli.batches import WEIGHTS_INPUT, RowBatches
from benday._cli.columns import Layout
from benday._cli.data_files import DataFile
from benday._cli.heads import Choice, check_trainable
from benday._cli.jobs import measures, splits, weighting
from benday._cli.jobs.base import SAMPLE_ROWS, Job, Task, Validation, own_loss
from benday._cli.jobs.evaluation import Evaluation, Miss
from benday._cli.jobs.scoring import Scorer
from benday._cli.models import MULTI_LABEL, REGRESSION, SINGLE_LABEL, Problem
from benday._cli.predictions import Predictions
from benday._cli.tables import Table, Text
from benday._cli.text_labels import Targets, find_targets, without_unlabelled

PROBLEMS: dict[str | None, Problem] = {
    "classification": SINGLE_LABEL,
    "multi-label": MULTI_LABEL,
    "regression": REGRESSION,
}
TABLE_FLAGS = ("text_column", "label_column", "header", "encoding", *weighting.FLAGS)


def task_name(problem: Problem | None) -> str:
    return next((str(name) for name, each in PROBLEMS.items() if each == problem), "classification")


class LabelledJob(Job):
    json_key = "text"  # For the inputs of a row.

    @abstractmethod
    def read(
        self, data: DataFile, layout: Layout, classes: Sequence[str], predicting: bool
    ) -> Table:
        """`classes` help to find the labels."""

    @abstractmethod
    def batches(self, rows: Sequence[Text], size: int) -> RowBatches: ...

    def prepare(self, task: Task, table: Table, labels: Array) -> None:
        """Completes the task, given the rows that train."""

    def miss(self, text: Text, label: str, predicted: str) -> Miss:
        return Miss(" | ".join(text), label, predicted)

    def targets(self, table: Table) -> tuple[Table, Targets]:
        args, head = self.args, self.head()
        own = None if args.loss in weighting.STOCK_LOSSES else args.loss or own_loss(self.model)
        stated = PROBLEMS.get(args.task)
        table, targets = find_targets(table, head, own or args.loss, args.num_classes, stated)
        check_trainable(head, targets.loss)
        choice = targets.choice
        if args.num_classes not in (None, choice.new_width):
            raise Error(
                f"--num-classes is {args.num_classes}, but these labels need {choice.new_width}"
            )
        if own and not args.num_classes and not choice.kept:
            if head.width and choice.new_width not in (None, head.width):
                raise Error(
                    f"the model's own loss is for {head.width} scores, and '{table.path}' has "
                    f"{choice.new_width} classes; give --num-classes {choice.new_width}"
                )
            targets = replace(targets, choice=replace(choice, new_width=None))
        return table, targets

    def division(self, table: Table, labels: Array) -> tuple[Array, Array | None]:
        """The strata to split by, and the groups of rows that must stay on one side."""
        return splits.strata_of(labels), splits.duplicates(table.texts)

    def task(self, data: DataFile, validation: Validation) -> Task:
        table = self.read(data, options.layout_of(self.args), (), predicting=False)
        label_checks.check_rows(table)
        table, targets = self.targets(table)
        table, held_out = self._divide(table, targets, validation)
        size = self.batch_size(len(table.texts))
        rows = self._with_targets(table, targets, size)
        labels = rows.targets["labels"]
        judged = held_out or table.take(splits.spread(len(table.texts), SAMPLE_ROWS))
        task = Task(
            name=task_name(targets.problem),
            data=rows,
            rows=rows.count,
            batch_size=size,
            loss=targets.loss,
            loss_function=weighting.weighted_loss(
                self.args, targets.loss, targets.choice.classes, labels
            ),
            validation=self._with_targets(held_out, targets, size) if held_out else None,
            validation_rows=len(held_out.texts) if held_out else 0,
            judge=lambda scorer: self.judge(judged, scorer),
            watched="macro_f1" if self.args.class_weights else None,
            output=self.output().name,
            start=rows,
        )
        task.adopt(targets.choice, targets.problem, self.model)
        self.prepare(task, table, labels)
        return task

    def _divide(
        self, table: Table, targets: Targets, validation: Validation
    ) -> tuple[Table, Table | None]:
        if isinstance(validation, float):
            strata, groups = self.division(table, targets.encode(table))
            kept, held = splits.hold_out(strata, groups, validation, self.args.seed, table.path)
            return table.take(kept), table.take(held)
        if validation is None:
            return table, None
        held_out = self._read_labelled(validation, targets.choice.classes)
        if len(held_out.texts[0]) != len(table.texts[0]):
            raise Error(f"only one of '{table.path}' and '{held_out.path}' has pairs of texts")
        return table, held_out

    def _read_labelled(self, data: DataFile, classes: list[str]) -> Table:
        layout = replace(options.layout_of(self.args), needs_weights=False)
        table = self.read(data, layout, classes, predicting=False)
        label_checks.check_rows(table)
        return without_unlabelled(table, classes) if classes else table

    def _with_targets(self, table: Table, targets: Targets, size: int) -> RowBatches:
        batches = self.batches(table.texts, size)
        batches.targets["labels"] = targets.encode(table)
        if self.args.row_weights:
            ones = np.ones(batches.count, np.float32)
            batches.targets[WEIGHTS_INPUT] = ones if table.weights is None else table.weights
        return batches

    def scores(self, table: Table, scorer: Scorer, quiet: bool = False) -> Iterator[Array]:
        return scorer.rows(table.texts, self.batches, self.batch_size(len(table.texts)), quiet)

    def judge(self, table: Table, scorer: Scorer) -> Evaluation:
        def describe(row: int, label: str, predicted: str) -> Miss:
            return self.miss(table.texts[row], label, predicted)

        if not scorer.classes:
            numbers = Targets(REGRESSION, "mse", Choice([])).encode(table)
            return measures.of_numbers(self.scores(table, scorer), numbers, describe)
        problem = MULTI_LABEL if scorer.is_multi_label else SINGLE_LABEL
        labels = Targets(problem, "cross_entropy", Choice(scorer.classes)).encode(table)
        return measures.of_classes(self.scores(table, scorer), labels, scorer, describe)

    def evaluate(self, data: DataFile, scorer: Scorer) -> Evaluation:
        width = self.output().width()
        if not scorer.classes and scorer.problem != REGRESSION and width != 1:
            if not (width and self.head().gives_scores):
                raise Error(f"'{self.model.name}' has no classes to measure; train it first")
            scorer = replace(scorer, classes=[str(index) for index in range(width)])
        return self.judge(self._read_labelled(data, scorer.classes), scorer)

    def table_to_run(self, data: DataFile | list[str], scorer: Scorer) -> Table:
        if isinstance(data, list):
            return options.table_of_arguments(self.args, data)
        table = self.read(data, options.layout_of(self.args), scorer.classes, predicting=True)
        if table.labels:
            label_checks.check_rows(table)
        return table

    def run(self, data: DataFile | list[str], scorer: Scorer) -> None:
        table = self.table_to_run(data, scorer)
        predictions = Predictions(scorer, table, self.args.json, self.json_key)
        # On a terminal, the rows show the progress.
        for output in self.scores(table, scorer, quiet=sys.stdout.isatty()):
            predictions.add(output)
        predictions.finish()
