"""Print a model's predictions."""

import argparse
import os
import sys
from pathlib import Path

import numpy as np

import benday
from benday._arrays import Arrays
from benday._checks import Error
from benday._cli import destinations, label_checks, options, tables
from benday._cli.arrays import count_rows, is_arrays, read_arrays, write_arrays
from benday._cli.models import ModelFile, describe_type
from benday._cli.output import listed, print_json
from benday._cli.predictions import Classifier, Predictions
from benday._cli.programs import make_runner
from benday._cli.progress import progress
from benday._cli.text import POOL_BATCHES, Encoder, TextBatches, layout_of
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
    model = ModelFile(args.model, file=args.file, task=args.task)
    if args.out:
        destinations.check({"--out": args.out}, [*files, *model.files(), *map(Path, args.plugin)])
    fixed = model.fixed_batch_size()
    if fixed and args.batch_size not in (None, fixed):
        raise Error(f"--batch-size is {args.batch_size}, but the model fixes it at {fixed}")
    if files and is_arrays(files[0]):
        _run_arrays(model, files[0], args)
    elif any(value.name.startswith("past_key_values.") for value in model.inputs):
        raise Error(f"'{model.name}' is a language model; 'benday generate' gives it a text")
    else:
        _run_text(model, files[0] if files else None, args)


def _run(runner: benday.Runner, inputs: Arrays) -> Arrays:
    """With every output as an array: a ZipMap's has a column for each of its keys."""
    arrays = {}
    for name, output in runner.run(inputs).items():
        if isinstance(output, list) and all(isinstance(row, dict) for row in output):
            output = np.array([list(row.values()) for row in output], np.float32)
        if not isinstance(output, np.ndarray):
            raise Error(f"the output '{name}' is a sequence or an optional; use benday.Runner")
        arrays[name] = output
    return arrays


def _run_rows(runner: benday.Runner, batch: Arrays, whole: Arrays, fixed: int | None) -> Arrays:
    """Fills a batch that is shorter than the `fixed` size with copies of its rows."""
    rows = len(next(iter(batch.values())))
    size = fixed or rows
    outputs = _run(runner, whole | {name: a[np.arange(size) % rows] for name, a in batch.items()})
    return {name: array[:rows] for name, array in outputs.items() if array.shape[:1] == (size,)}


def _works_row_by_row(model: ModelFile) -> bool:
    """Whether the outputs, and the inputs that have rows, are declared with one first axis."""
    inputs = [value for value in model.inputs if value.name not in model.inputs_without_rows]
    axes = {value.shape[0] if value.shape else "" for value in [*inputs, *model.outputs]}
    return bool(inputs) and len(axes) == 1 and axes != {""}


def _run_in_batches(
    model: ModelFile, inputs: Arrays, path: Path, args: argparse.Namespace
) -> Arrays:
    fixed, runner = model.fixed_batch_size(), make_runner(model, args, args.device)
    size = args.batch_size or fixed or _BATCH_SIZE
    rows = count_rows(inputs, path, model.inputs_without_rows)
    whole = {name: inputs.pop(name) for name in model.inputs_without_rows if name in inputs}
    outputs: Arrays = {}
    with progress("running", total=rows) as bar:
        for start in range(0, rows, size):
            batch = {name: array[start : start + size] for name, array in inputs.items()}
            results = _run_rows(runner, batch, whole, fixed)
            for name in (value.name for value in model.outputs):
                part = results.get(name)
                if part is not None and name not in outputs:
                    outputs[name] = np.empty((rows, *part.shape[1:]), part.dtype)
                if part is None or part.shape[1:] != outputs[name].shape[1:]:
                    raise Error(f"'{name}' has no row for each input, so it cannot run in batches")
                outputs[name][start : start + size] = part
            bar.update(min(size, rows - start))
    return outputs


def _run_arrays(model: ModelFile, path: Path, args: argparse.Namespace) -> None:
    options.refuse_text_arguments(args)
    inputs = read_arrays(path)
    if len(inputs) > 1 and all(value.name != "labels" for value in model.inputs):
        inputs.pop("labels", None)  # The file that trained the model will do.
    if args.batch_size or _works_row_by_row(model):
        outputs = _run_in_batches(model, inputs, path, args)
    else:
        outputs = _run(make_runner(model, args, args.device), inputs)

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


def _run_text(model: ModelFile, path: Path | None, args: argparse.Namespace) -> None:
    options.refuse_given(args, ["out"], "is for arrays; redirect what is printed instead")
    encoder, classifier = Encoder(model, args.tokenizer, args.max_length), Classifier(model)
    if path:
        table = tables.read_table(path, layout_of(args), classifier.classes, predicting=True)
        if table.labels:
            label_checks.check_rows(table)
    else:
        flags = ["text_column", "label_column", "header", "encoding"]
        options.refuse_given(args, flags, "is for a file")
        table = tables.Table(Path(), [], [(text,) for text in args.data], None)

    fixed, name = model.fixed_batch_size(), model.output().name
    size = args.batch_size or fixed or _BATCH_SIZE
    predictions, runner = (
        Predictions(classifier, table, args.json),
        make_runner(model, args, args.device),
    )
    with progress("running", total=len(table.texts)) as bar:
        bar.disable = bar.disable or sys.stdout.isatty()  # There the rows show the progress.
        for start in range(0, len(table.texts), POOL_BATCHES * size):
            pool = TextBatches(
                encoder, table.texts[start : start + POOL_BATCHES * size], None, size
            )
            found = {}
            for group in pool.groups():
                batch = pool.batch(group)
                outputs = _run_rows(runner, batch, {}, fixed)
                if name not in outputs:
                    raise Error(f"the output '{name}' has no row for each text")
                width = next(iter(batch.values())).shape[1]
                for index, output in zip(group, outputs[name], strict=True):
                    if output.ndim > 1 and len(output) == width and not classifier.classes:
                        first = width - pool.lengths[index] if encoder.settings.pads_left else 0
                        output = output[first : first + pool.lengths[index]]
                    found[index] = output
                bar.update(len(group))
            for index in range(len(found)):
                predictions.add(found[index])
    encoder.note_cuts()
    predictions.finish()
