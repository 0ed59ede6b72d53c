"""What every job provides, and what it gives the training loop."""

import argparse
import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from benday._arrays import Arrays
from benday._cli import options
from benday._cli.batches import RowBatches
from benday._cli.data_files import DataFile
from benday._cli.heads import Choice, Head, find_head
from benday._cli.jobs.evaluation import Evaluation
from benday._cli.jobs.recipe import Tuning, choose_batch_size
from benday._cli.jobs.scoring import Scorer
from benday._cli.models import CLASSES_KEY, PROBLEM_KEY, REGRESSION, ModelFile, Problem, Value
from benday._cli.output import listed, note
from benday._loop import ShuffledBatches
from benday._trainer import Trainer
from benday.loss import LossFunction, StockLoss

Validation = DataFile | float | None  # A number is the share of the data to hold out.
Judge = Callable[[Scorer], Evaluation]

SAMPLE_ROWS = 1000  # Of the training data, which are judged if there is no other.


@dataclass(kw_only=True)
class Task:
    name: str  # As --task has it.
    data: Arrays | ShuffledBatches
    rows: int
    batch_size: int
    loss: str
    loss_function: StockLoss | LossFunction | None = None  # If `loss` does not say it all.

    validation: Arrays | ShuffledBatches | None = None  # If the trainer is to evaluate it.
    validation_rows: int = 0
    judge: Judge  # On the validation data, or else on some of the training data.
    watched: str | None = None  # The judge's measure that picks the best epoch, if any does.
    judges_by_loss: bool = False  # Whether it has no measures but the trainer's.

    output: str | None = None  # That holds the scores, unless a new layer gives them.
    num_classes: int | None = None  # If the model needs a new last layer.
    kept_classes: list[int | None] | None = None  # For each new class, the old one that it is.
    pooling: str | None = None
    classes: list[str] = field(default_factory=list)
    problem: Problem | None = None
    start: RowBatches | None = None  # To fit a new layer on.

    metadata: dict[str, str] = field(default_factory=dict)
    epochs: int | None = None  # If the data decides the default.
    figures: dict[str, int] = field(default_factory=dict)  # For --json.

    def trainer(self, model: ModelFile, settings: dict[str, Any]) -> Trainer:
        return Trainer(model.native, **settings)

    def adopt(self, choice: Choice, problem: Problem | None, model: ModelFile) -> None:
        self.classes, self.kept_classes = choice.classes, choice.kept
        self.num_classes, self.problem = choice.new_width, problem
        if self.classes:
            note(f"classes: {listed(self.classes, 20)}")
        # Names from an earlier run or a config.json must not outlive the layer that they describe.
        if self.classes or self.num_classes or problem == REGRESSION:
            self.metadata[CLASSES_KEY] = json.dumps(self.classes, ensure_ascii=False)
        elif known := model.classes():
            self.metadata[CLASSES_KEY] = json.dumps(known, ensure_ascii=False)
        if stated := problem or model.problem():
            self.metadata[PROBLEM_KEY] = stated

    def trainer_options(self) -> dict[str, Any]:
        """The keyword arguments of Trainer that the data decides."""
        return {
            "loss": self.loss_function or self.loss,
            "num_classes": self.num_classes,
            "kept_classes": self.kept_classes,
            "pooling": self.pooling,
        }


class Job(ABC):
    what: str  # That it reads, for messages.
    flags: tuple[str, ...]  # Those of options.JOB_ARGUMENTS that it takes.
    tuning = Tuning()

    def __init__(self, model: ModelFile, args: argparse.Namespace) -> None:
        self.model, self.args = model, args
        others = [name for name in options.JOB_ARGUMENTS if name not in self.flags]
        options.refuse_given(args, others, f"does not apply to {self.what}")

    @abstractmethod
    def task(self, data: DataFile, validation: Validation) -> Task: ...

    @abstractmethod
    def evaluate(self, data: DataFile, scorer: Scorer) -> Evaluation: ...

    @abstractmethod
    def run(self, data: DataFile | list[str], scorer: Scorer) -> None:
        """Prints the result for each row of a file, or for each argument."""

    def output(self) -> Value:
        """That which is read or trained."""
        model, wanted = self.model, getattr(self.args, "output", None)
        if self.args.command != "train":
            return model.output(wanted)
        floats = (v for v in model.outputs if "float" in (v.dtype or "float") and v.name != "loss")
        return model.output(wanted or next(floats, model.outputs[0]).name)

    def head(self) -> Head:
        replaced = bool(getattr(self.args, "num_classes", None))
        return find_head(self.model, self.output(), replaced)

    def batch_size(self, rows: int) -> int:
        return choose_batch_size(self.model, self.args, self.tuning, rows)


def own_loss(model: ModelFile) -> str | None:
    return "loss" if any(value.name == "loss" for value in model.outputs) else None


def default_loss(model: ModelFile, args: argparse.Namespace) -> str | None:
    """As far as it is known without the data."""
    given = {name: getattr(args, name, None) for name in ("loss", "num_classes", "output")}
    is_as_it_is = not (given["num_classes"] or given["output"] or own_loss(model))
    generates = args.task == "generation" or (not args.task and model.predicts_tokens())
    return given["loss"] or ("next_token" if is_as_it_is and generates else None)
