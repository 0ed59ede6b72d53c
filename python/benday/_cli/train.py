"""Train a model, and write it as ONNX."""

import argparse
import os
import signal
from collections.abc import Iterable
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from benday import _job, _native
from benday._checks import Error
from benday._cli import checkpoints, options
from benday._cli.output import print_json, wants_traceback
from benday._cli.training.outcome import Outcome
from benday._cli.training.run import Run
from benday._loop import Callback

# These would show in the trainer only by their effects, such as on the schedule.
_SAME_ON_ALL_RANKS = [
    *["epochs", "batch_size", "lr", "precision", "lora", "patience", "task", "augment"],
    *["max_length", "text_column", "label_column", "encoding", "header", "row_weights"],
]


def _validation(text: str) -> Path | float:
    try:
        share = float(text)
    except ValueError:
        return Path(text)
    if Path(text).exists():
        return Path(text)
    if not 0 < share < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is neither a file nor a share such as 0.1")
    return share


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="a table, CoNLL, a folder of images, chats or .npz")
    add(
        "--validation",
        type=_validation,
        metavar="DATA",
        help="data to pick the best epoch by, or a share to hold out, such as 0.1",
    )
    add(
        "--patience",
        type=options.positive,
        metavar="N",
        help="stop after N epochs that are no better",
    )
    by_job = "default: by the job, the model and the size of the data"
    add("--epochs", type=options.positive, metavar="N", help=by_job)
    add("--batch-size", type=options.positive, metavar="N", help="likewise")
    add("--lr", type=float, metavar="X", help="the peak learning rate; likewise")
    add("--seed", type=int, default=0, metavar="N", help="for shuffling, dropout and a new layer")
    add("--class-weights", action="extend", nargs="+", metavar="NAME=X", help="or 'balanced'")
    add("--row-weights", metavar="COLUMN", help="the column or the array that weights each row")
    add("--label-smoothing", type=float, metavar="X", help="such as 0.1")
    add(
        "--augment",
        action=argparse.BooleanOptionalAction,
        help="crop images a little at random (default: yes)",
    )
    checkpoints.add_arguments(parser)
    add(
        "--distributed",
        action=argparse.BooleanOptionalAction,
        help="train together with the job's other processes (default: under a launcher)",
    )
    add = parser.add_argument_group("what is written").add_argument
    add(
        "--out",
        required=True,
        metavar="PATH",
        help="an ONNX file, or a folder with all that it needs",
    )
    add("--quantize", choices=["int8"], help="store the weights in a quarter of the room")
    add("--report", type=Path, metavar="FILE", help="a web page on how the run went")
    add("--log-dir", type=Path, metavar="FOLDER", help="for TensorBoard's events")
    add(
        "--save-pretrained",
        type=Path,
        metavar="FOLDER",
        help="for a BERT checkpoint: also write a folder that transformers loads",
    )
    add("--save-adapter", type=Path, metavar="FOLDER", help="with --lora: also write PEFT's folder")
    options.add_trainer_arguments(parser)
    options.add_text_arguments(parser)


def train(args: argparse.Namespace, callbacks: Iterable[Callback] = ()) -> Outcome:
    job = _join(args)
    if job is None:
        return Run(args, writes=True).train(callbacks)

    def take_part() -> Outcome:
        for name in _SAME_ON_ALL_RANKS:
            value = getattr(args, name)
            given = "not given" if value in (None, []) else value
            job.agree(f"the start, with --{name.replace('_', '-')} {given}")
        outcome = Run(args, writes=job.rank() == 0).train(callbacks)
        job.agree("the end")
        return outcome

    return _job.together(job, take_part)


def _join(args: argparse.Namespace) -> _native.Job | None:
    if args.distributed is None:
        args.distributed = _job.is_one_of_several()
    try:
        return _job.join() if args.distributed else None
    except Error as error:
        if not _job.is_one_of_several():
            raise
        raise Error(f"{error}, or give --no-distributed to keep them apart") from None


def execute(args: argparse.Namespace) -> None:
    job = _join(args)
    if (
        job
    ):  # mpirun passes this signal on, and unlike after Ctrl-C it leaves time for a checkpoint.
        signal.signal(signal.SIGUSR1, signal.default_int_handler)
    if job is None or job.rank() == 0:
        outcome = train(args)
        if args.json:
            print_json(outcome.as_json())
        else:
            outcome.print()
        return
    try:  # Rank 0 prints this rank's errors too.
        with Path(os.devnull).open("w") as sink, redirect_stdout(sink), redirect_stderr(sink):
            train(args)
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None
    except Exception:
        if wants_traceback():
            raise
        raise SystemExit(1) from None
