"""Report where the time and the memory of inference or of a training step go."""

import argparse
from pathlib import Path

from benday._checks import Error
from benday._cli import options
from benday._cli.output import check_writable, note, print_json
from benday._cli.programs import report_on


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="FILE", help="write the report as a web page")
    parser.add_argument("--trace", type=Path, metavar="FILE", help="write a trace for Perfetto")
    options.add_shape_argument(parser)
    options.add_trainer_arguments(parser)


def execute(args: argparse.Namespace) -> None:
    paths = [path for path in (args.out, args.trace) if path]
    for path in paths:
        check_writable(path)
    files = [path.resolve() for path in (*paths, Path(args.model))]
    if len(set(files)) < len(files):
        raise Error("the model, --out and --trace must be different files")
    report = report_on(args, args.device)
    for path, write in [(args.out, report.write_html), (args.trace, report.write_trace)]:
        if path:
            write(path)
            note(f"wrote {path}")
    if args.json:
        print_json(report.data)
    else:
        print(report)
