"""Writes files that appear whole or not at all."""

import os

from benday import _checks, _native


def write_file(path: _checks.Path, content: bytes) -> None:
    _native.write_file(os.fsencode(_checks.path("path", path)), content)
