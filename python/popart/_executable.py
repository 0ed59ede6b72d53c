"""The file of compileAndExport. Compiling is quick, so it holds only a fingerprint."""

import hashlib
import json
import os
from pathlib import Path

from benday._files import write_file
from popart._errors import popart_exception, translated

_KEY = "benday_popart_executable"


def _content(description: str) -> bytes:
    return json.dumps({_KEY: hashlib.sha256(description.encode()).hexdigest()}).encode()


@translated()
def export(filename: str | os.PathLike[str], description: str) -> None:
    try:
        Path(filename).parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise popart_exception(
            f"Cannot make the folder of '{filename}': {error.strerror}"
        ) from None
    write_file(filename, _content(description))


def check(filename: str | os.PathLike[str], description: str) -> None:
    wanted = _content(description)
    try:
        with Path(filename).open("rb") as file:
            found = file.read(len(wanted) + 1)
    except OSError as error:
        raise popart_exception(f"Cannot read '{filename}': {error.strerror}") from None
    if _KEY.encode() not in found:
        raise popart_exception(f"'{filename}' was not written by Benday's compileAndExport")
    if found != wanted:
        raise popart_exception(
            f"'{filename}' was compiled for another model, other anchors or other options, or by "
            "another release; export it again"
        )
