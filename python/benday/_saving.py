"""When `fit` saves a checkpoint."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from benday import _checks

_DEFAULT_SECONDS = 600.0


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
def exit_on_sigterm(*, saves: bool) -> Iterator[None]:
    """Turns the signal into an exception, on which the loop saves, unless it has a handler."""
    in_main = threading.current_thread() is threading.main_thread()
    if not saves or not in_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, _exit)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGTERM) is _exit:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
