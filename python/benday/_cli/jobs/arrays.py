"""Arrays in an .npz file, for any model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benday._arrays import Array, Arrays
from benday._checks import Error
from benday._cli.array_labels import settle_labels
from benday._cli.arrays import check_alike, count_rows, read_arrays, write_arrays
from benday._cli.batches import WEIGHTS_INPUT, RowBatches
from benday._cli.data_files import DataFile
from benday._cli.heads import Choice, check_trainable
from benday._cli.jobs import measures, splits, weighting
from benday._cli.jobs.base import SAMPLE_ROWS, Job, Task, Validation, default_loss, own_loss
from benday._cli.jobs.evaluation import Evaluation, Miss
from benday._cli.jobs.labelled import PROBLEMS, task_name
from benday._cli.jobs.recipe import BATCH_SIZE
from benday._cli.jobs.scoring import Scorer
from benday._cli.models import (
    MULTI_LABEL,
    REGRESSION,
    SINGLE_LABEL,
    ModelFile,
    Problem,
    describe_type,
)
from benday._cli.output import listed, print_json
from benday._cli.progress import progress
from benday._cli.text_labels import REGRESSION_LOSSES
from benday._printable import printable
from benday.loss import Builder, LossFunction, StockLoss, cross_entropy

# Outputs of BERT's that train together: the labels of each, and the weight of its cross entropy.
_JOINT_LOSSES = [
    {"start_logits": ("start_positions", 0.5), "end_logits": ("end_positions", 0.5)},
    {"prediction_logits": ("labels", 1.0), "seq_relationship_logits": ("next_sentence_label", 1.0)},
]


class _ArrayBatches(RowBatches):
    """Of some rows. Training takes the arrays themselves."""

    def __init__(self, job: "ArraysJob", arrays: Arrays, rows: Sequence[int], size: int) -> None:
        super().__init__(rows, None, size)
        self._job, self._places = job, np.array(rows)
        names = [value.name for value in job.model.inputs]
        is_whole = arrays.keys() >= set(names)  # If not, the error names what is there instead.
        self._arrays = {name: arrays[name] for name in (names if is_whole else arrays)}

    def settings(self) -> object:
        return None

    def tokens_in(self, rows: Array) -> Array:
        first = next(iter(self._arrays.values()))
        return np.full(len(rows), first[0].size // (1 if first.dtype.kind in "iu" else 512) + 1)

    def inputs(self, group: Array, random: np.random.Generator | None) -> Arrays:
        return self._job.take(self._arrays, self._places[group])


class ArraysJob(Job):
    what = "arrays"
    flags = weighting.FLAGS

    def take(self, arrays: Arrays, rows: Sequence[int] | Array) -> Arrays:
        whole = self.model.inputs_without_rows
        return {name: a if name in whole else a[np.asarray(rows)] for name, a in arrays.items()}

    def _count(self, arrays: Arrays, path: Path) -> int:
        return count_rows(arrays, path, self.model.inputs_without_rows)

    def _read(self, path: Path, needs_weights: bool) -> Arrays:
        arrays, name = read_arrays(path), getattr(self.args, "row_weights", None)
        ones = np.ones(self._count(arrays, path), np.float32)
        if name and needs_weights and name not in arrays:
            raise Error(f"'{path}' has no array named '{name}'; it has {listed(list(arrays))}")
        if name:
            arrays[WEIGHTS_INPUT] = arrays.pop(name, ones).astype(np.float32)
        return arrays

    def _settle(
        self, files: dict[Path, Arrays]
    ) -> tuple[str, LossFunction | None, Choice, Problem | None]:
        """The loss, and what the labels are. Gives them the form that the loss takes."""
        model, args, (path, data) = self.model, self.args, next(iter(files.items()))
        wanted, stated = getattr(args, "num_classes", None), PROBLEMS.get(args.task)
        loss = default_loss(model, args) or own_loss(model) or ""
        if not (loss or wanted or args.output) and (joint := _joint_loss(model, data)):
            return "two cross entropies", joint, Choice([]), None
        if loss not in ("", *weighting.STOCK_LOSSES):
            return loss, None, Choice([], wanted), None
        if "labels" not in data:
            needed = dict.fromkeys([*(value.name for value in model.inputs), "labels"])
            raise Error(
                f"'{path}' has no array named 'labels'; it has {listed(list(data))}, "
                f"and training needs {listed(list(needed))}"
            )
        head, is_new = self.head(), model.has_new_classifier()
        if stated in (MULTI_LABEL, REGRESSION):
            head = replace(head, problem=stated)
        loss, choice = settle_labels(files, head, self.output(), loss or None, wanted, is_new)
        if not args.loss:
            check_trainable(head, loss)
        return loss, None, choice, _problem_of(loss, data["labels"])

    def task(self, data: DataFile, validation: Validation) -> Task:
        arrays, held_out = self._read(data.path, needs_weights=True), None
        files = {data.path: arrays}
        if isinstance(validation, DataFile):
            held_out = files.setdefault(
                validation.path, self._read(validation.path, needs_weights=False)
            )
            check_alike(held_out, validation.path, arrays, self.model.inputs)
        loss, function, choice, problem = self._settle(files)
        if isinstance(validation, float):
            strata = splits.strata_of(
                arrays.get("labels", np.zeros(self._count(arrays, data.path)))
            )
            sides = splits.hold_out(strata, None, validation, self.args.seed, data.path)
            arrays, held_out = (self.take(arrays, rows) for rows in sides)
        rows, labels = self._count(arrays, data.path), arrays.get("labels", np.zeros(0))
        names = choice.classes or [
            str(i) for i in range(choice.new_width or self.output().width() or 0)
        ]
        weighted = weighting.weighted_loss(self.args, loss, names, labels)
        judged = held_out or self.take(arrays, splits.spread(rows, SAMPLE_ROWS))
        task = Task(
            name="generation" if loss == "next_token" else task_name(problem),
            data=arrays,
            rows=rows,
            batch_size=self.batch_size(rows),
            loss=loss,
            loss_function=weighted or function,
            validation=held_out,
            validation_rows=self._count(held_out, data.path) if held_out else 0,
            judge=lambda scorer: self._judge(judged, weighted or function or loss, problem, scorer),
            judges_by_loss=not self._has_measures(judged, problem),
            output=self.output().name,
        )
        if not task.judges_by_loss:
            task.start = _ArrayBatches(self, arrays, range(rows), task.batch_size)
            task.start.targets = {n: arrays[n] for n in ("labels", WEIGHTS_INPUT) if n in arrays}
            task.watched = "macro_f1" if self.args.class_weights else None
        task.adopt(choice, problem, self.model)
        return task

    def _has_measures(self, arrays: Arrays, problem: Problem | None) -> bool:
        if (
            not problem
            or not _works_row_by_row(self.model)
            or any(v.name == "labels" for v in self.model.inputs)
        ):
            return False
        labels = arrays["labels"]
        if problem == MULTI_LABEL:
            return bool(np.isin(labels, (0, 1)).all())
        return labels.size == len(labels) and (problem == REGRESSION or not (labels % 1).any())

    def _judge(
        self,
        arrays: Arrays,
        loss: str | StockLoss | LossFunction,
        problem: Problem | None,
        scorer: Scorer,
    ) -> Evaluation:
        if not self._has_measures(arrays, problem):
            return Evaluation(self._count(arrays, Path()), scorer.losses(arrays, loss))
        labels = arrays["labels"] if problem == MULTI_LABEL else arrays["labels"].ravel()
        rows = (
            np.flatnonzero((labels >= 0) | (problem == REGRESSION))
            if labels.ndim == 1
            else np.arange(len(labels))
        )
        size = self.args.batch_size or BATCH_SIZE
        outputs = list(
            scorer.rows(rows.tolist(), lambda some, n: _ArrayBatches(self, arrays, some, n), size)
        )

        def describe(row: int, label: str, predicted: str) -> Miss:
            return Miss(f"row {rows[row]}", label, predicted)

        if problem == REGRESSION:
            return measures.of_numbers(outputs, labels, describe)
        names = scorer.classes or [str(index) for index in range(max(outputs[0].size, 2))]
        return measures.of_classes(
            outputs, labels[rows], replace(scorer, classes=names, problem=problem), describe
        )

    def evaluate(self, data: DataFile, scorer: Scorer) -> Evaluation:
        arrays = self._read(data.path, needs_weights=False)
        loss, function, choice, problem = self._settle({data.path: arrays})
        if choice.new_width:
            raise Error(
                f"'{self.model.name}' has no scores for the labels of '{data.path}'; train it first"
            )
        return self._judge(
            arrays,
            function or loss,
            problem,
            replace(scorer, classes=choice.classes or scorer.classes),
        )

    def run(self, data: DataFile | list[str], scorer: Scorer) -> None:
        assert isinstance(data, DataFile)
        args, inputs = self.args, read_arrays(data.path)
        if len(inputs) > 1 and all(value.name != "labels" for value in self.model.inputs):
            inputs.pop("labels", None)  # The file that trained the model will do.
        if args.batch_size or _works_row_by_row(self.model):
            outputs = self._run_in_batches(inputs, data.path, scorer)
        else:
            outputs = scorer.predict(inputs)
        if args.out:
            write_arrays(
                args.out, {n: a.astype(str) if a.dtype == object else a for n, a in outputs.items()}
            )
        if args.json:
            print_json({"out": str(args.out)} if args.out else {"outputs": outputs})
        elif args.out:
            print(printable(f"wrote {args.out}: {listed(list(outputs))}"))
        else:
            for name, array in outputs.items():
                print(f"{printable(name)}: {describe_type(array.dtype.name, array.shape)}\n{array}")

    def _run_in_batches(self, inputs: Arrays, path: Path, scorer: Scorer) -> Arrays:
        size = self.args.batch_size or self.model.fixed_batch_size() or BATCH_SIZE
        rows = self._count(inputs, path)
        outputs: Arrays = {}
        with progress("running", total=rows) as bar:
            for start in range(0, rows, size):
                results = scorer.outputs(self.take(inputs, range(start, min(start + size, rows))))
                for name in (value.name for value in self.model.outputs):
                    part = results.get(name)
                    if part is not None and name not in outputs:
                        outputs[name] = np.empty((rows, *part.shape[1:]), part.dtype)
                    if part is None or part.shape[1:] != outputs[name].shape[1:]:
                        raise Error(
                            f"'{name}' has no row for each input, so it cannot run in batches"
                        )
                    outputs[name][start : start + size] = part
                bar.update(min(size, rows - start))
        return outputs


def _works_row_by_row(model: ModelFile) -> bool:
    """Whether the outputs, and the inputs that have rows, are declared with one first axis."""
    inputs = [value for value in model.inputs if value.name not in model.inputs_without_rows]
    axes = {value.shape[0] if value.shape else "" for value in [*inputs, *model.outputs]}
    return bool(inputs) and len(axes) == 1 and axes != {""}


def _joint_loss(model: ModelFile, data: Arrays) -> LossFunction | None:
    """That of `transformers`, for a checkpoint with two outputs, if both have their labels."""
    outputs = {value.name for value in model.outputs}
    terms = next((each for each in _JOINT_LOSSES if each.keys() == outputs), None)
    if not model.checkpoint or not terms or any(name not in data for name, _ in terms.values()):
        return None

    def build(builder: Builder, _: list[str]) -> str:
        parts = [
            builder.op("Mul", builder.loss(cross_entropy(labels=labels), output), weight)
            for output, (labels, weight) in terms.items()
        ]
        return builder.op("Add", *parts)

    return build


def _problem_of(loss: str, labels: Array) -> Problem | None:
    """Several numbers for a row may be an encoder's features, which say nothing of a head."""
    if loss in REGRESSION_LOSSES:
        return REGRESSION if labels.size == len(labels) else None
    if loss == "binary_cross_entropy" and labels.size > len(labels):
        return MULTI_LABEL if labels.ndim == 2 else None
    return SINGLE_LABEL
