"""Keeps names and texts that came from a file from acting as commands to a terminal."""

import re

# Control codes, the marks that reorder or break a line, and surrogates, which no stream encodes.
_UNSAFE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(line: str) -> str:
    """With such characters spelled as in Python."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], line)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
