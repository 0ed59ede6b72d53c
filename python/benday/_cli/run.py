"""Print a model's predictions."""

import argparse
import os
from pathlib import Path

from benday._checks import Error
from benday._cli import destinations, options, tables
from benday._cli.data_files import DataFile
from benday._cli.jobs import choice, tagged
from benday._cli.jobs.recipe import BATCH_SIZE
from benday._cli.jobs.scoring import Scorer
from benday._cli.models import ModelFile

_SUFFIXES = (".npz", ".npy", *tables.SUFFIXES, *tagged.SUFFIXES)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "data",
        nargs="+",
        metavar="DATA",
        help="as for training, or a text on each line (- is stdin); or the texts or images",
    )
    add("--out", type=Path, metavar="FILE", help="write the outputs for arrays to an .npz file")
    add("--batch-size", type=options.positive, metavar="N", help=f"default: {BATCH_SIZE}")
    options.add_text_arguments(parser)


def _is_file(argument: str) -> bool:
    """A mistyped path must not be classified as if it were a sentence."""
    if argument == "-" or os.access(argument, os.F_OK):
        return not Path(argument).is_dir() or os.sep in argument
    path = Path(argument)
    return " " not in path.name and path.suffix.lower() in _SUFFIXES


def check_batch_size(model: ModelFile, args: argparse.Namespace) -> None:
    fixed = model.fixed_batch_size()
    if fixed and args.batch_size not in (None, fixed):
        raise Error(f"--batch-size is {args.batch_size}, but the model fixes it at {fixed}")


def execute(args: argparse.Namespace) -> None:
    files = [Path(argument) for argument in args.data if _is_file(argument)]
    model = ModelFile(args.model, file=args.file, task=args.task)
    data = DataFile(files[0], args.encoding) if files else None
    if choice.reads_images(model) and not (data and data.is_arrays):
        data = None
    if data and len(args.data) > 1:
        raise Error(f"give one file or any number of texts, not '{files[0]}' among others")
    if args.out:
        destinations.check({"--out": args.out}, [*files, *model.files(), *map(Path, args.plugin)])
    if not (data and data.is_arrays):
        options.refuse_given(args, ["out"], "is for arrays; redirect what is printed instead")
    check_batch_size(model, args)
    job = choice.choose_job(model, data, choice.hint_of(data, args), args)
    job.run(data or args.data, Scorer.of(model, args, job.output().name))
