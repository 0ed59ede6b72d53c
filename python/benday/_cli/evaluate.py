"""Measure how well a model does on labelled data."""

import argparse
from pathlib import Path

from benday._cli import destinations, options
from benday._cli.data_files import DataFile
from benday._cli.jobs import choice
from benday._cli.jobs.evaluation import Evaluation
from benday._cli.jobs.recipe import BATCH_SIZE
from benday._cli.jobs.scoring import Scorer
from benday._cli.models import ModelFile
from benday._cli.output import print_json
from benday._cli.run import check_batch_size
from benday._cli.training.page import write_page


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="as for training")
    add("--report", type=Path, metavar="FILE", help="also write the measures as a web page")
    add("--batch-size", type=options.positive, metavar="N", help=f"default: {BATCH_SIZE}")
    add("--loss", help="for arrays: a tensor of the model, or a stock loss")
    add("--output", metavar="NAME", help="the output that holds the scores")
    options.add_text_arguments(parser)


def measure(args: argparse.Namespace) -> Evaluation:
    data = DataFile.of(args.data, args.encoding)
    if not data.is_arrays:
        options.refuse_given(args, ["loss"], "is for arrays")
    hint = choice.hint_of(data, args)
    model = ModelFile(args.model, file=args.file, task=args.task, hint=hint)
    sources = [data.path, args.tokenizer, *model.files(), *map(Path, args.plugin)]
    destinations.check({"--report": args.report}, sources)
    check_batch_size(model, args)
    job = choice.choose_job(model, data, hint, args)
    evaluation = job.evaluate(data, Scorer.of(model, args, job.output().name))
    if args.report:
        write_page(args.report, f"{args.model} on {data.path}", [], evaluation)
    return evaluation


def execute(args: argparse.Namespace) -> None:
    evaluation = measure(args)
    if args.json:
        print_json(evaluation.as_json())
    else:
        evaluation.print()
