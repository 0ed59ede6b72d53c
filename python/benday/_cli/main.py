"""Parses the command line, and turns every failure into one sentence."""

import argparse
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stderr
from typing import NoReturn

import benday
from benday._cli import bench, evaluate, generate, inspect, plugins, profile, run, train
from benday._cli.models import TASKS
from benday._cli.output import note, wants_traceback
from benday._printable import printable
from benday._stderr import tolerant_stderr

_COMMANDS = {
    "train": train,
    "run": run,
    "evaluate": evaluate,
    "generate": generate,
    "inspect": inspect,
    "profile": profile,
    "bench": bench,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"benday: {printable(message)}; see '{self.prog} --help'\n")


def _add_shared_arguments(group: argparse._ActionsContainer) -> None:
    group.add_argument("--json", action="store_true", help="print the result as JSON")
    group.add_argument(
        "--plugin", action="append", default=[], metavar="PATH", help="a plugin to load first"
    )


def make_parser(kind: type[argparse.ArgumentParser] = _Parser) -> argparse.ArgumentParser:
    parser = kind(prog="benday", description="Trains and runs ONNX models.")
    parser.add_argument("--version", action="version", version=f"benday {benday.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.add_argument(
            "model", metavar="MODEL", help="an ONNX file, a folder or a Hugging Face id"
        )
        module.add_arguments(command)
        common = command.add_argument_group("every command")
        common.add_argument(
            "--file", metavar="PATH", help="which ONNX file of a folder or a Hugging Face id"
        )
        common.add_argument(
            "--task",
            choices=TASKS,
            help="the job, and the heads that a checkpoint gets (default: inferred)",
        )
        if module is bench:
            common.add_argument("--device", action="append", help="may be repeated (default: cpu)")
        else:
            common.add_argument("--device", default="cpu", help="a backend (default: cpu)")
        common.add_argument(
            "--precision",
            choices=["float32", "bfloat16", "auto"],
            help="of what products read (default: auto to train a pretrained model, else float32)",
        )
        common.add_argument("--threads", type=int, metavar="N", help="default: the physical cores")
        _add_shared_arguments(common)
        command.set_defaults(execute=module.execute)
    listing = commands.add_parser("plugins", help=plugins.__doc__, description=plugins.__doc__)
    listing.add_argument(
        "--passes",
        nargs="?",
        const="cpu",
        metavar="DEVICE",
        help="list a device's passes in their order (default: cpu)",
    )
    _add_shared_arguments(listing)
    listing.set_defaults(execute=plugins.execute)
    return parser


def _explain(error: Exception) -> str:
    if isinstance(error, benday.Error):
        return str(error)
    if isinstance(error, MemoryError):
        return "there is not enough memory; use a smaller batch or less data"
    if isinstance(error, ModuleNotFoundError):
        return f"this needs the Python package '{error.name}', which is not installed"
    if isinstance(error, OSError) and error.strerror:
        return f"'{error.filename}': {error.strerror}" if error.filename else error.strerror
    return f"unexpected {type(error).__name__}: {error} (BENDAY_TRACEBACK=1 shows where)"


def _execute(args: argparse.Namespace) -> int:
    try:
        for path in args.plugin:
            benday.load_plugin(path)
        args.execute(args)
        sys.stdout.flush()
    except KeyboardInterrupt as interrupt:
        note(f"benday: {str(interrupt) or 'interrupted'}")
        return 128 + signal.SIGINT
    except BrokenPipeError:  # The reader has seen enough.
        return 128 + signal.SIGPIPE
    except Exception as error:
        if wants_traceback():
            raise
        note(f"benday: {' '.join(_explain(error).split())}")
        return 1
    return 0


def _open_closed_streams() -> None:
    """Or the next file to be opened would get their numbers, and what is printed."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    sys.stdout = sys.stdout or os.fdopen(1, "w", closefd=False)


def _drop_what_cannot_be_written() -> None:
    """Python would try again at exit, and then change the status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            if stream is not None and not stream.closed:
                stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    _open_closed_streams()
    args = make_parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Texts are echoed, whatever the locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    # A scheduler's request to stop, or a lost terminal, gets a checkpoint as Ctrl-C does.
    stops = [signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
        stops.append(signal.SIGHUP)
    previous = {number: signal.signal(number, signal.default_int_handler) for number in stops}
    try:
        with redirect_stderr(tolerant_stderr()), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(str(message))
            return _execute(args)
    finally:
        _drop_what_cannot_be_written()
        for number, handler in previous.items():
            signal.signal(number, handler)
