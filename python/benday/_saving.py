"""When `fit` saves a checkpoint."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NoReturn

from benday import _checks

_DEFAULT_SECONDS = 600.0


@dataclass(frozen=True, kw_only=True)
class Saving:
    """As the fields of FitOptions in C++."""

    checkpoint: bytes
    seconds: float
    resume: bytes
    settings: list[tuple[str, str]] = field(default_factory=list)
    may_differ: list[str] = field(default_factory=list)
    sparingly: bool = False


def period(seconds: float | None, *, saves: bool) -> float:
    if seconds is None:
        return _DEFAULT_SECONDS
    if not saves:
        raise _checks.Error("a period for checkpoints needs a checkpoint to save to")
    if not _checks.number("checkpoint_seconds", seconds) >= 0:
        _checks.refuse("checkpoint_seconds", "at least 0", seconds)
    return float(seconds)


def _exit(number: int, _frame: object) -> NoReturn:
    raise SystemExit(128 + number)


@contextmanager
def exit_on_signals(*, saves: bool) -> Iterator[None]:
    """Turns an unhandled SIGTERM or SIGHUP into an exception, on which the loop saves."""
    applies = saves and threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGHUP) if applies else ()
    for number in numbers:
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _exit)
    try:
        yield
    finally:
        for number in numbers:
            if signal.getsignal(number) is _exit:
                signal.signal(number, signal.SIG_DFL)
