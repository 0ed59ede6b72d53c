"""Works out from a model and its data what `benday train` is to learn."""

import argparse
import json
from dataclasses import dataclass, field, replace
from typing import Any

from benday._arrays import Array, Arrays
from benday._checks import Error
from benday._cli import label_checks, options
from benday._cli.array_labels import settle_labels
from benday._cli.arrays import check_alike, count_rows, is_arrays, read_arrays
from benday._cli.heads import Choice, Head, check_trainable, find_head
from benday._cli.models import (
    CLASSES_KEY,
    MULTI_LABEL,
    PROBLEM_KEY,
    REGRESSION,
    SINGLE_LABEL,
    ModelFile,
    Problem,
    Value,
)
from benday._cli.output import listed, note
from benday._cli.tables import Table, read_table
from benday._cli.text import Encoder, TextBatches, layout_of
from benday._cli.text_labels import REGRESSION_LOSSES, find_targets, without_unlabelled
from benday._loop import ShuffledBatches
from benday._trainer import Trainer
from benday.loss import Builder, LossFunction, cross_entropy

BATCH_SIZE = 32
_STOCK_LOSSES = ("cross_entropy", "binary_cross_entropy", *REGRESSION_LOSSES)
_ROWS_AHEAD = 50_000  # Tokenised before the first step, to tell the user if rows are cut.

# Outputs of BERT's that train together: the labels of each, and the weight of its cross entropy.
_JOINT_LOSSES = [
    {"start_logits": ("start_positions", 0.5), "end_logits": ("end_positions", 0.5)},
    {"prediction_logits": ("labels", 1.0), "seq_relationship_logits": ("next_sentence_label", 1.0)},
]


@dataclass
class Task:
    data: Arrays | ShuffledBatches
    validation: Arrays | ShuffledBatches | None
    rows: int
    validation_rows: int
    loss: str
    num_classes: int | None = None  # If the model needs a new last layer.
    classes: list[str] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)
    loss_function: LossFunction | None = None  # If `loss` only describes it.
    kept_classes: list[int | None] | None = None  # For each new class, the old one that it is.
    problem: Problem | None = None
    batch_size: int = BATCH_SIZE
    epochs: int | None = None  # If the data decides the default.
    figures: dict[str, int] = field(default_factory=dict)  # For --json.

    def trainer(self, model: ModelFile, settings: dict[str, Any]) -> Trainer:
        return Trainer(model.native, **settings)

    def adopt(self, choice: Choice) -> None:
        self.classes, self.kept_classes = choice.classes, choice.kept
        self.num_classes = choice.new_width

    def trainer_options(self) -> dict[str, Any]:
        """The keyword arguments of Trainer that the data decides."""
        kept = {} if self.kept_classes is None else {"kept_classes": self.kept_classes}
        return {"loss": self.loss_function or self.loss, "num_classes": self.num_classes, **kept}


def find_task(model: ModelFile, args: argparse.Namespace) -> Task:
    if args.validation and is_arrays(args.validation) != is_arrays(args.data):
        raise Error("the data and the validation data must both be arrays, or both be text")
    if default_loss(model, args) == "next_token" and not is_arrays(args.data):
        from benday._cli.language.task import language_task  # Which builds on Task.

        return language_task(model, args)
    batch_size = args.batch_size or BATCH_SIZE
    task = _array_task(model, args) if is_arrays(args.data) else _text_task(model, args, batch_size)
    task.batch_size = batch_size
    if task.classes:
        note(f"classes: {listed(task.classes, 20)}")
    # Names from an earlier run or a config.json must not outlive the layer that they describe.
    if task.classes or task.num_classes or task.problem == REGRESSION:
        task.metadata[CLASSES_KEY] = json.dumps(task.classes, ensure_ascii=False)
    elif known := model.classes():
        task.metadata[CLASSES_KEY] = json.dumps(known, ensure_ascii=False)
    if problem := task.problem or model.problem():
        task.metadata[PROBLEM_KEY] = problem
    return task


def default_loss(model: ModelFile, args: argparse.Namespace) -> str | None:
    """As far as it is known without the data."""
    is_as_it_is = not (args.num_classes or args.output or _own_loss(model))
    return args.loss or ("next_token" if is_as_it_is and model.predicts_tokens() else None)


def _trained_output(model: ModelFile, args: argparse.Namespace) -> Value:
    floats = (v for v in model.outputs if "float" in (v.dtype or "float") and v.name != "loss")
    return model.output(args.output or next(floats, model.outputs[0]).name)


def _head(model: ModelFile, args: argparse.Namespace) -> Head:
    return find_head(model, _trained_output(model, args), replaced=bool(args.num_classes))


def _own_loss(model: ModelFile) -> str | None:
    return "loss" if any(value.name == "loss" for value in model.outputs) else None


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


def _array_task(model: ModelFile, args: argparse.Namespace) -> Task:
    options.refuse_text_arguments(args)
    data = read_arrays(args.data)
    rows = count_rows(data, args.data, model.inputs_without_rows)
    task = Task(
        data, None, rows, 0, default_loss(model, args) or _own_loss(model) or "", args.num_classes
    )
    files = {args.data: data}
    if args.validation:
        task.validation = files.setdefault(args.validation, read_arrays(args.validation))
        task.validation_rows = count_rows(
            task.validation, args.validation, model.inputs_without_rows
        )
        check_alike(task.validation, args.validation, data, model.inputs)
    if not (task.loss or task.num_classes or args.output) and (joint := _joint_loss(model, data)):
        task.loss, task.loss_function = "two cross entropies", joint
    elif task.loss in ("", *_STOCK_LOSSES):
        if "labels" not in data:
            needed = dict.fromkeys([*(value.name for value in model.inputs), "labels"])
            raise Error(
                f"'{args.data}' has no array named 'labels'; it has {listed(list(data))}, "
                f"and training needs {listed(list(needed))}"
            )
        head, output = _head(model, args), _trained_output(model, args)
        task.loss, choice = settle_labels(
            files, head, output, task.loss or None, args.num_classes, model.has_new_classifier()
        )
        if not args.loss:
            check_trainable(head, task.loss)
        task.adopt(choice)
        task.problem = _problem_of(task.loss, data["labels"])
    return task


def _problem_of(loss: str, labels: Array) -> Problem | None:
    """Several numbers for a row may be an encoder's features, which say nothing of a head."""
    if loss in REGRESSION_LOSSES:
        return REGRESSION if labels.size == len(labels) else None
    if loss == "binary_cross_entropy" and labels.size > len(labels):
        return MULTI_LABEL if labels.ndim == 2 else None
    return SINGLE_LABEL


def _text_task(model: ModelFile, args: argparse.Namespace, batch_size: int) -> Task:
    if model.checkpoint and len(model.outputs) > 1 and "logits" in model.outputs[0].name:
        raise Error(
            f"'{model.outputs[0].name}' scores each token, and the labels are of whole texts; "
            "use --task classification, or give arrays in an .npz file"
        )
    encoder = Encoder(model, args.tokenizer, args.max_length)
    head, layout = _head(model, args), layout_of(args)
    table = read_table(args.data, layout)
    label_checks.check_rows(table)
    own_loss = None if args.loss in _STOCK_LOSSES else args.loss or _own_loss(model)
    table, targets = find_targets(table, head, own_loss or args.loss, args.num_classes)
    check_trainable(head, targets.loss)
    choice = targets.choice
    if args.num_classes not in (None, choice.new_width):
        raise Error(
            f"--num-classes is {args.num_classes}, but these labels need {choice.new_width}"
        )
    if own_loss and not args.num_classes and not choice.kept:
        if head.width and choice.new_width not in (None, head.width):
            raise Error(
                f"the model's own loss is for {head.width} scores, and '{table.path}' has "
                f"{choice.new_width} classes; give --num-classes {choice.new_width}"
            )
        choice = replace(choice, new_width=None)

    held_out = read_table(args.validation, layout, choice.classes) if args.validation else None
    if held_out:
        label_checks.check_rows(held_out)
        if len(held_out.texts[0]) != len(table.texts[0]):
            raise Error(f"only one of '{table.path}' and '{held_out.path}' has pairs of texts")
        if choice.classes:
            held_out = without_unlabelled(held_out, choice.classes)

    def batches(source: Table) -> TextBatches:
        return TextBatches(encoder, source.texts, targets.encode(source), batch_size)

    data, validation = batches(table), batches(held_out) if held_out else None
    data.tokenise(_ROWS_AHEAD)
    encoder.note_cuts(f" of the first {_ROWS_AHEAD:,}" if len(table.texts) > _ROWS_AHEAD else "")
    task = Task(data, validation, len(table.texts), len(held_out.texts) if held_out else 0, "")
    task.loss, task.problem, task.metadata = targets.loss, targets.problem, encoder.metadata()
    task.adopt(choice)
    return task
