"""Writes files that appear whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from benday import _checks


@contextmanager
def replacing(path: _checks.Path) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` if the block ends without an error."""
    name = os.fsdecode(_checks.path("path", path))
    target = Path(os.path.realpath(name))
    partial = target.parent / f".{secrets.token_hex(8)}.partial"
    try:
        if target.exists() and not target.is_file():
            raise _checks.Error(f"cannot write '{name}': it is not a regular file")
        file = partial.open("xb")
        try:
            with file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise _checks.Error(f"cannot write '{name}': {error.strerror}") from None
