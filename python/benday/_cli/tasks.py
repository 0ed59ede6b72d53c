"""Works out from a model and its data what `benday train` is to learn."""

import argparse
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from benday._arrays import Array, Arrays
from benday._checks import Error
from benday._cli import array_labels, label_checks, options
from benday._cli.arrays import check_alike, count_rows, is_arrays, read_arrays
from benday._cli.labels import as_number, class_indices, find_classes, label_key
from benday._cli.models import CLASSES_KEY, TOKENIZER_KEY, ModelFile, Value
from benday._cli.output import listed, note
from benday._cli.tables import Table, read_table
from benday._cli.text import Encoder, TextBatches, layout_of
from benday.loss import Builder, LossFunction, cross_entropy

_REGRESSION_LOSSES = ("mse", "l1")
_STOCK_LOSSES = ("cross_entropy", "binary_cross_entropy", *_REGRESSION_LOSSES)

# Outputs of BERT's that train together: the labels of each, and the weight of its cross entropy.
_JOINT_LOSSES = [
    {"start_logits": ("start_positions", 0.5), "end_logits": ("end_positions", 0.5)},
    {"prediction_logits": ("labels", 1.0), "seq_relationship_logits": ("next_sentence_label", 1.0)},
]


@dataclass
class Task:
    data: Arrays | TextBatches
    validation: Arrays | TextBatches | None
    rows: int
    validation_rows: int
    loss: str
    num_classes: int | None  # If the model needs a new last layer.
    classes: list[str] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)
    loss_function: LossFunction | None = None  # If `loss` only describes it.
    kept_classes: list[int | None] | None = None  # For each new class, the old one that it is.

    def trainer_options(self) -> dict[str, Any]:
        """The keyword arguments of Trainer that the data decides."""
        kept = {} if self.kept_classes is None else {"kept_classes": self.kept_classes}
        return {"loss": self.loss_function or self.loss, "num_classes": self.num_classes, **kept}


def find_task(model: ModelFile, args: argparse.Namespace, batch_size: int) -> Task:
    if args.validation and is_arrays(args.validation) != is_arrays(args.data):
        raise Error("the data and the validation data must both be arrays, or both be text")
    task = _array_task(model, args) if is_arrays(args.data) else _text_task(model, args, batch_size)
    # Names from an earlier run must not outlive the layer that they describe.
    if task.classes or (task.num_classes and CLASSES_KEY in model.metadata):
        task.metadata[CLASSES_KEY] = json.dumps(task.classes, ensure_ascii=False)
    return task


def _trained_output(model: ModelFile, args: argparse.Namespace) -> Value:
    return model.output(args.output or model.outputs[0].name)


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
    task = Task(
        data,
        None,
        count_rows(data, args.data),
        0,
        args.loss or _own_loss(model) or "",
        args.num_classes,
    )
    files = {args.data: data}
    if args.validation:
        task.validation = files.setdefault(args.validation, read_arrays(args.validation))
        task.validation_rows = count_rows(task.validation, args.validation)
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
        _settle_labels(task, files, model, _trained_output(model, args))
    return task


def _settle_labels(task: Task, files: dict[Path, Arrays], model: ModelFile, output: Value) -> None:
    """Chooses the loss and the last layer, and gives the labels the form that these need."""
    path, data = next(iter(files.items()))
    rank, width = len(output.shape or ()), task.num_classes or output.fixed_size(-1)
    if data["labels"].dtype.kind in "SU":
        present = [] if task.num_classes else model.classes()
        task.classes = array_labels.find_names(data["labels"], present)
        if task.num_classes not in (None, len(task.classes)):
            raise Error(
                f"--num-classes is {task.num_classes}, but these labels need {len(task.classes)}"
            )
        if task.loss not in ("", "cross_entropy"):
            raise Error(f"the labels in '{path}' are words, and {task.loss} needs numbers")
        if task.classes != present and (present or width != len(task.classes)):
            task.num_classes = width = len(task.classes)
        task.loss = "cross_entropy"
    for each, arrays in files.items():
        arrays["labels"] = array_labels.as_numbers(arrays["labels"], each, task.classes)

    labels = data["labels"]
    one_for_each_row = labels.shape[1:] in ((), (1,))
    needs_layer = (rank == 3 or model.has_new_classifier()) and labels.ndim == 1
    # Float labels for several scores can only be class indices, which numpy.loadtxt reads so.
    has_classes = (width or 0) > 1 and (task.num_classes or (rank == 2 and not needs_layer))
    if not task.loss:
        indices = has_classes and one_for_each_row
        task.loss = "cross_entropy" if indices else _loss_for(labels, width)
    if needs_layer and not task.num_classes:
        task.num_classes = max(int(labels.max()) + 1, 2) if task.loss == "cross_entropy" else 1
    if task.loss == "cross_entropy" and one_for_each_row and (has_classes or needs_layer):
        count = task.num_classes or output.fixed_size(-1) or 0
        for each, arrays in files.items():
            arrays["labels"] = array_labels.as_indices(arrays["labels"], each, count)


def _loss_for(labels: Array, width: int | None) -> str:
    if labels.dtype.kind == "f" and not array_labels.are_classes(labels, width):
        return "mse"
    if width == 1 or (labels.ndim > 1 and labels.shape[-1] == width and labels.max() <= 1):
        return "binary_cross_entropy" if labels.max() <= 1 else "mse"
    return "cross_entropy"


def _text_task(model: ModelFile, args: argparse.Namespace, batch_size: int) -> Task:
    if model.checkpoint and len(model.outputs) > 1 and "logits" in model.outputs[0].name:
        raise Error(
            f"'{model.outputs[0].name}' scores each token, and the labels are of whole texts; "
            "use --task classification, or give arrays in an .npz file"
        )
    encoder = Encoder(model, args.tokenizer, args.max_length)
    table = read_table(args.data, layout_of(args))
    label_checks.check_rows(table)

    loss = args.loss or _own_loss(model) or "cross_entropy"
    output = _trained_output(model, args)
    width = output.fixed_size(1) if len(output.shape or ()) == 2 else None
    classes: list[str] = []
    if loss in _REGRESSION_LOSSES:
        needed, keep = 1, width == 1 and not model.classes()
    else:
        classes, keep = _choose_classes(table, model.classes(), width, args.num_classes)
        needed = 1 if loss == "binary_cross_entropy" else len(classes)
        if needed == 1 and len(classes) != 2:
            raise Error(f"{loss} is for two classes, and '{table.path}' has {len(classes)}")
        keep = keep and width == needed
    if args.num_classes not in (None, needed):
        raise Error(f"--num-classes is {args.num_classes}, but these labels need {needed}")
    new_layer = args.num_classes or (loss in _STOCK_LOSSES and not keep)

    held_out = read_table(args.validation, layout_of(args), classes) if args.validation else None
    if held_out:
        label_checks.check_rows(held_out)
        if len(held_out.texts[0]) != len(table.texts[0]):
            raise Error(f"only one of '{table.path}' and '{held_out.path}' has pairs of texts")

    def batches(source: Table) -> TextBatches:
        return TextBatches(encoder, source.texts, _encode_labels(source, classes), batch_size)

    return Task(
        batches(table),
        batches(held_out) if held_out else None,
        len(table.texts),
        len(held_out.texts) if held_out else 0,
        loss,
        needed if new_layer else None,
        classes,
        {TOKENIZER_KEY: encoder.to_json()},
    )


def _choose_classes(
    table: Table, present: list[str], width: int | None, wanted: int | None
) -> tuple[list[str], bool]:
    """The classes, and whether the model's last layer is already for them."""
    found = find_classes(table.labels or ())
    keys = [label_key(name) for name in found]
    if present and not wanted:
        by_name = set(keys) <= set(map(label_key, present))
        if by_name or keys == list(range(len(present))):
            return present, True
    if wanted and set(keys) < set(range(wanted)):  # Some classes have no rows.
        return [str(index) for index in range(wanted)], False
    if len(found) < 2:
        raise Error(f"every row of '{table.path}' has the label {listed(found)}; two are needed")
    if len(found) > max(20, 0.9 * len(table.texts)):
        raise Error(
            f"nearly every row of '{table.path}' has a label of its own ({listed(found, 3)}); "
            "use --label-column for another column, or --loss mse to predict a number"
        )
    label_checks.check_classes(table)
    note(f"classes: {listed(found, 20)}")
    return found, not present and keys == list(range(width or 0))


def _encode_labels(table: Table, classes: list[str]) -> Array:
    """The indices of the classes or, without any, the numbers that the labels spell."""
    if not classes:
        label_checks.check_numbers(table)
    indices = class_indices(classes)
    values = []
    for line, label in zip(table.lines, table.labels or (), strict=True):
        values.append(indices.get(label_key(label)) if classes else as_number(label))
        if values[-1] is None:
            wanted = f"one of the classes {listed(classes)}" if classes else "a number"
            raise Error(f"line {line} of '{table.path}' has the label '{label}', not {wanted}")
    return np.array(values, np.int64 if classes else np.float32)
