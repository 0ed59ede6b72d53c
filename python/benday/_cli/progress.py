"""A bar for work that may take a while."""

from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

from benday._stderr import tolerant_stderr

_QUIET_SECONDS = 1


def progress(what: str, rows: Iterable[Any] | None = None, total: int | None = None) -> Any:
    """A tqdm that counts rows, and appears only if the work lasts."""
    stream = tolerant_stderr()
    return tqdm(
        rows,
        what,
        total,
        file=stream,
        leave=not stream.isatty(),
        unit="row",
        delay=_QUIET_SECONDS,
        mininterval=0.1 if stream.isatty() else 2,  # A log keeps every state of the bar.
    )
