"""Writes files that appear whole or not at all."""

from benday import _checks, _native


def write_file(path: _checks.Path, content: bytes) -> None:
    _native.write_file(_checks.path("path", path), content)
