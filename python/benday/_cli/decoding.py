"""Reads a file as text."""

import codecs
import re
import sys
from pathlib import Path

from benday._checks import Error

_ASCII_LINES = re.compile(rb"(?<![^\r\n])[^\r\n\x80-\xff]*+(?:[\r\n]|\Z)")
# What Windows-1252 makes of a word in another alphabet, of Turkish, and of UTF-8.
_GARBLED = re.compile(
    r"\b[\xc0-\xff]{2,}\b|[\xf0\xfe\ufffd]|[\xc2-\xc5][^\0-\x7f\xc0-\xff]|\xe2\u20ac"
)


def read_text(path: Path, encoding: str | None) -> str:
    """The content, with LF line ends. The path "-" is stdin."""
    try:
        content = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    except OSError as error:
        raise Error(f"cannot read '{path}': {error.strerror}") from None
    encoding = encoding or _settled_encoding(content, path)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding, "replace").count("\n") + 1
        raise Error(
            f"line {line} of '{path}' is not valid {encoding}; correct it, or name the file's "
            "encoding with --encoding"
        ) from None
    # Joining files leaves byte-order marks inside, exports pad with NUL, and DOS ends with Ctrl-Z.
    text = re.sub("\r\r\n|\r\n?", "\n", re.sub("[\ufeff\0\x1a]", "", text))
    fenced = re.fullmatch(r"(\s*)```\w*(\n.*\n)```\s*", text, re.DOTALL)  # Pasted from Markdown.
    return fenced[1] + fenced[2] if fenced else text


def _settled_encoding(content: bytes, path: Path) -> str:
    """Unicode or Windows-1252. Among other code pages the detector errs too often to be trusted."""
    import chardet

    # Lines of ASCII would outvote the few that tell. In UTF-16 and UTF-32, every line tells.
    telling = content if b"\0" in content[:8] else _ASCII_LINES.sub(b"", content)
    found = chardet.detect(telling, encoding_era=chardet.EncodingEra.MODERN_WEB)
    if found["encoding"] is None:
        raise Error(
            f"'{path}' is not text but {found['mime_type']}; save it as CSV, TSV or JSON Lines, "
            "or arrays as .npz, or name its encoding with --encoding"
        )
    name = codecs.lookup(found["encoding"]).name
    if name.startswith("utf"):
        return name
    western = telling.decode("cp1252", "replace")
    if telling.decode(name, "replace") == western and not _GARBLED.search(western):
        return "cp1252"
    raise Error(
        f"'{path}' is not all UTF-8, and its bytes do not settle what it is; save it as UTF-8, or "
        f"name its encoding with --encoding, such as {'cp1251' if name == 'cp1252' else name}"
    )
