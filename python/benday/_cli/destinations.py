"""Finds out before the work whether its results can be written, and harm nothing."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from benday import _native
from benday._checks import Error


def reserve(path: Path, size: int = 0) -> _native.Room:
    """Holds room for the file until that is released. Fails if it cannot be written."""
    return _native.Room(bytes(path), size)


def are_same(first: Path, second: Path) -> bool:
    """Through any links, and also if neither exists yet."""
    try:
        return first.samefile(second)
    except OSError:
        return first.resolve() == second.resolve()


def check(outputs: Mapping[str, Path | None], sources: Iterable[Path | None] = ()) -> None:
    """`outputs` are by flag. None may be one of the `sources`, or another output."""
    read = [source for source in sources if source is not None]
    written: dict[str, Path] = {}
    for flag, path in outputs.items():
        if path is None:
            continue
        for source in read:
            if are_same(path, source):
                raise Error(f"{flag} would overwrite '{source}', which the command reads")
        for other_flag, other in written.items():
            if are_same(path, other):
                raise Error(f"{flag} would overwrite the file of {other_flag}, '{other}'")
        reserve(path).release()
        written[flag] = path
