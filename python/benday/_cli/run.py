"""Print a model's predictions."""

import argparse
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

import benday
from benday._arrays import Array, Arrays
from benday._checks import Error
from benday._cli import options, tables
from benday._cli.arrays import count_rows, is_arrays, read_arrays, write_arrays
from benday._cli.labels import class_indices, label_key
from benday._cli.models import ModelFile, describe_type
from benday._cli.output import check_writable, counted, listed, note, print_json, print_row
from benday._cli.text import Encoder, TextBatches, layout_of
from benday._printable import printable

_BATCH_SIZE = 32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "data",
        nargs="+",
        metavar="DATA",
        help=".npz; or CSV, TSV, JSON Lines or a text on each line (- is stdin); or the texts",
    )
    add("--out", type=Path, metavar="FILE", help="write the outputs for arrays to an .npz file")
    add("--batch-size", type=options.positive, metavar="N", help=f"default: {_BATCH_SIZE}")
    options.add_text_arguments(parser)


def _is_file(argument: str) -> bool:
    """A mistyped path must not be classified as if it were a sentence."""
    if argument == "-" or os.access(argument, os.F_OK):
        return not Path(argument).is_dir() or os.sep in argument
    path = Path(argument)
    return " " not in path.name and (is_arrays(path) or path.suffix.lower() in tables.SUFFIXES)


def execute(args: argparse.Namespace) -> None:
    files = [Path(argument) for argument in args.data if _is_file(argument)]
    if files and len(args.data) > 1:
        raise Error(f"give one file or any number of texts, not '{files[0]}' among others")
    if args.out:
        check_writable(args.out)
        if args.out.resolve() in [path.resolve() for path in (*files, Path(args.model))]:
            raise Error(f"--out would overwrite the data or the model, '{args.out}'")
    model = ModelFile(args.model, task=args.task)
    fixed = model.fixed_batch_size()
    if fixed and args.batch_size not in (None, fixed):
        raise Error(f"--batch-size is {args.batch_size}, but the model fixes it at {fixed}")
    if files and is_arrays(files[0]):
        _run_arrays(model, files[0], args)
    else:
        _run_text(model, files[0] if files else None, args)


def _with_progress(batches: list[Any]) -> Iterable[Any]:
    if not sys.stderr.isatty():
        return batches
    from tqdm import tqdm

    bar: Iterable[Any] = tqdm(batches, unit="batch", leave=False, delay=1)
    return bar


def _run_rows(runner: benday.Runner, batch: Arrays, fixed: int | None) -> Arrays:
    """Fills a batch that is shorter than the `fixed` size with copies of its rows."""
    rows = len(next(iter(batch.values())))
    size = fixed or rows
    outputs = runner.run({name: array[np.arange(size) % rows] for name, array in batch.items()})
    return {name: array[:rows] for name, array in outputs.items() if array.shape[:1] == (size,)}


def _works_row_by_row(model: ModelFile) -> bool:
    """Whether all inputs and outputs are declared with one and the same first axis."""
    axes = {value.shape[0] if value.shape else "" for value in [*model.inputs, *model.outputs]}
    return len(axes) == 1 and axes != {""}


def _run_arrays(model: ModelFile, path: Path, args: argparse.Namespace) -> None:
    options.refuse_text_arguments(args)
    inputs = read_arrays(path)
    if len(inputs) > 1 and all(value.name != "labels" for value in model.inputs):
        inputs.pop("labels", None)  # The file that trained the model will do.
    fixed = model.fixed_batch_size()
    runner = benday.Runner(model.native, args.device, args.threads)
    if args.batch_size or _works_row_by_row(model):
        size = args.batch_size or fixed or _BATCH_SIZE
        parts = [
            _run_rows(runner, {name: a[start : start + size] for name, a in inputs.items()}, fixed)
            for start in _with_progress(list(range(0, count_rows(inputs, path), size)))
        ]
        if lost := [v.name for v in model.outputs if any(v.name not in part for part in parts)]:
            raise Error(f"{listed(lost)} has no row for each input, so it cannot run in batches")
        outputs = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    else:
        outputs = runner.run(inputs)

    if args.out:
        write_arrays(args.out, outputs)
    if args.json:
        print_json({"out": str(args.out)} if args.out else {"outputs": outputs})
    elif args.out:
        print(f"wrote {args.out}: {listed(list(outputs))}")
    else:
        for name, array in outputs.items():
            print(f"{printable(name)}: {describe_type(array.dtype.name, array.shape)}\n{array}")


def _probabilities(scores: Array) -> Array:
    scores = scores.astype(np.float64)
    if len(scores) == 1:  # The logit of the second of two classes.
        scores = np.array([0, scores[0]])
    elif scores.min() >= 0 and abs(scores.sum() - 1) < 1e-5:  # The model has its own Softmax.
        return scores
    weights: Array = np.exp(scores - scores.max())
    weights /= weights.sum()
    return weights


def _prediction(text: tables.Text, output: Array, classes: list[str]) -> dict[str, Any]:
    result: dict[str, Any] = {"text": text[0] if len(text) == 1 else text}
    if not classes:
        return result | {"output": output}
    chances = _probabilities(output.ravel())
    if len(chances) != len(classes):
        raise Error(f"the model names {len(classes)} classes, but gives {output.size} scores")
    by_class = dict(zip(classes, chances, strict=True))
    return result | {"label": classes[chances.argmax()], "probabilities": by_class}


def _accuracy(table: tables.Table, predicted: list[str], classes: list[str]) -> float | None:
    """Over the rows that have a label."""
    indices = class_indices(classes)
    labels = table.labels or []
    wanted = {row: indices.get(label_key(label)) for row, label in enumerate(labels) if label}
    unknown = [row for row, index in wanted.items() if index is None]
    if classes and unknown:
        note(
            f"{table.path}: {counted(len(unknown), 'row')} with a label that the model does not "
            f"have, from {listed([labels[unknown[0]]])} on line {table.lines[unknown[0]]}"
        )
    if len(unknown) == len(wanted):
        return None
    right = sum(indices[label_key(predicted[row])] == index for row, index in wanted.items())
    note(f"accuracy {right / len(wanted):.1%} on {counted(len(wanted), 'row')}")
    return right / len(wanted)


def _run_text(model: ModelFile, path: Path | None, args: argparse.Namespace) -> None:
    options.refuse_given(args, ["out"], "is for arrays; redirect what is printed instead")
    encoder = Encoder(model, args.tokenizer, args.max_length)
    classes = model.classes()
    if path:
        table = tables.read_table(path, layout_of(args), classes, predicting=True)
    else:
        options.refuse_given(args, ["text_column", "label_column", "header"], "is for a file")
        table = tables.Table(Path(), [], [(text,) for text in args.data], None)

    fixed, name = model.fixed_batch_size(), model.output().name
    batches = TextBatches(encoder, table.texts, None, args.batch_size or fixed or _BATCH_SIZE)
    runner = benday.Runner(model.native, args.device, args.threads)
    found = {}
    for group in _with_progress(batches.groups()):
        outputs = _run_rows(runner, batches.batch(group), fixed)
        if name not in outputs:
            raise Error(f"the output '{name}' has no row for each text")
        for index, output in zip(group, outputs[name], strict=True):
            unpadded = output[: batches.lengths[index]] if output.ndim > 1 else output
            found[index] = _prediction(table.texts[index], unpadded, classes)
    predictions = [found[index] for index in range(len(found))]

    result: dict[str, Any] = {"predictions": predictions}
    accuracy = _accuracy(table, [row.get("label", "") for row in predictions], classes)
    if accuracy is not None:
        result["accuracy"] = accuracy
    if args.json:
        print_json(result)
        return
    for text, row in zip(table.texts, predictions, strict=True):
        if classes:
            cells = [row["label"], f"{row['probabilities'][row['label']]:.3f}"]
        else:
            cells = [np.array2string(row["output"].squeeze(), threshold=16)]
        print_row([*cells, *text])
