"""Progress is not worth a run: what stderr cannot take is dropped."""

import sys
from contextlib import suppress
from typing import Any, TextIO, cast


class _Tolerant:
    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with suppress(OSError, ValueError):
            if self._stream is not None:
                self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError, ValueError):
            if self._stream is not None:
                self._stream.flush()

    def isatty(self) -> bool:
        with suppress(ValueError):
            return self._stream is not None and self._stream.isatty()
        return False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def tolerant_stderr() -> TextIO:
    """Stands for sys.stderr, which may be full, closed or missing."""
    return cast(TextIO, _Tolerant(sys.stderr))
