"""Report where the time and the memory of inference or of a training step go."""

import argparse
from pathlib import Path

from benday._cli import destinations, options
from benday._cli.output import note, print_json
from benday._cli.programs import read_model, report_on


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="FILE", help="write the report as a web page")
    parser.add_argument("--trace", type=Path, metavar="FILE", help="write a trace for Perfetto")
    options.add_shape_argument(parser)
    options.add_trainer_arguments(parser)


def execute(args: argparse.Namespace) -> None:
    model = read_model(args)
    destinations.check(
        {"--out": args.out, "--trace": args.trace}, [*model.files(), *map(Path, args.plugin)]
    )
    report = report_on(model, args, args.device)
    for path, write in [(args.out, report.write_html), (args.trace, report.write_trace)]:
        if path:
            write(path)
            note(f"wrote {path}")
    if args.json:
        print_json(report.data)
    else:
        print(report)
