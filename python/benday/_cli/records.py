"""Splits a text file into records, however it was saved.

Python's `csv` is of no use here: a quote that opens a field and never closes makes it swallow the
rows that follow, and turning quotes off breaks the files that rely on them.
"""

import codecs
import json
import re
import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from benday._checks import Error
from benday._cli.output import note

_DELIMITERS = "\t,;|"
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),  # Begins as UTF-16's does, so it comes first.
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


@dataclass
class Record:
    line: int
    fields: list[str]
    # If a quoted field spans lines: those lines as records, in case the quotes are stray.
    lines: list["Record"] = field(default_factory=list)


def read_text(path: Path) -> str:
    """The content, with LF line ends. The path "-" is stdin."""
    try:
        content = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    except OSError as error:
        raise Error(f"cannot read '{path}': {error.strerror}") from None
    text = _decode(content, path)
    # Joining files leaves byte-order marks inside, exports pad with NUL, and DOS ends with Ctrl-Z.
    return re.sub("\r+\n|\r", "\n", re.sub("[\ufeff\0\x1a]", "", text))


def _decode(content: bytes, path: Path) -> str:
    encoding = next((name for mark, name in _MARKS if content.startswith(mark)), "utf-8")
    even, odd = content[0:400:2].count(0), content[1:400:2].count(0)
    if encoding == "utf-8" and max(even, odd) > max(len(content[:400]) / 4, 8 * min(even, odd)):
        encoding = "utf-16-le" if odd > even else "utf-16-be"
    if encoding == "utf-8" and len(re.findall(b"[\1-\6]", content[:4096])) > 2:
        raise Error(f"'{path}' is not text; save it as CSV, TSV or JSON Lines, or arrays as .npz")
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding).count("\n") + 1
    # Other encodings all but never spell valid UTF-8 by chance, so such a file is damaged.
    if encoding != "utf-8" or not content.decode(errors="ignore").isascii():
        raise Error(f"line {line} of '{path}' is not valid {encoding.upper()}; save it as UTF-8")
    note(f"{path}: line {line} is not UTF-8, so the file is read as Windows-1252")
    return content.decode("cp1252", errors="replace")


def is_json(text: str, path: Path) -> bool:
    return path.suffix.lower() in (".json", ".jsonl", ".ndjson") or bool(
        re.match(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', text)
    )


def split_json(text: str, path: Path) -> tuple[list[str], list[Record]]:
    """The keys and the objects of JSON Lines, or of one array."""
    decoder, gap = json.JSONDecoder(strict=False), re.compile(r"[\s,]*")
    if re.match(r"\s*\[\s*\{", text) and text.rstrip().endswith("]"):
        text = text.replace("[", " ", 1).rstrip()[:-1]
    objects: list[tuple[int, dict[str, object]]] = []
    line, start, end = 1, 0, 0
    while (space := gap.match(text, end)) and space.end() < len(text):
        line += text.count("\n", start, space.end())
        start = space.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise Error(f"line {line} of '{path}' is not valid JSON: {error.msg}") from None
        if not isinstance(value, dict):
            raise Error(f'line {line} of \'{path}\' is not like {{"text": ..., "label": ...}}')
        objects.append((line, {key.strip().lower(): item for key, item in value.items()}))
    keys = list({key: None for _, value in objects for key in value})
    return keys, [Record(line, [_cell(row.get(key)) for key in keys]) for line, row in objects]


def _cell(value: object) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)


def split_lines(text: str) -> list[Record]:
    """A record for each line that is not blank. Only LF ends a line: texts may hold U+0085."""
    lines = enumerate(text.split("\n"), 1)
    return [Record(number, [line]) for number, line in lines if line.strip()]


def find_delimiter(text: str) -> str:
    """The one that splits the first rows most evenly, with a short field at one end."""
    sample = "\n".join(text.split("\n", 200)[:200])

    def merit(delimiter: str) -> tuple[float, float]:
        rows = [record.fields for record in split_fields(sample, delimiter)]
        widths = Counter(len(fields) for fields in rows if len(fields) > 1)
        if not widths:
            return 0, 0
        if delimiter == "\t" and 2 * widths.total() > len(rows):  # Tabs are rare in prose.
            return 3, 0
        ends = [min(len(fields[0]), len(fields[-1])) for fields in rows]
        return (widths.total() + max(widths.values())) / len(rows), -sum(ends) / len(rows)

    return max(_DELIMITERS, key=merit)


def split_fields(text: str, delimiter: str, first_line: int = 1) -> list[Record]:
    """Records that are not blank. Quotes are plain text unless they enclose a whole field."""
    stop = re.escape(delimiter)
    pattern = re.compile(rf'(?: *"((?:[^"]|"")*+)" *|([^{stop}\n]*))({stop}|\n|\Z)')
    records: list[Record] = []
    fields: list[str] = []
    line, start = first_line, 0
    for match in pattern.finditer(text):
        quoted, plain, ending = match.groups()
        fields.append(plain if quoted is None else quoted.replace('""', '"'))
        if ending == delimiter:
            continue
        source = text[start : match.start(3)].split("\n")
        if any(cell.strip() for cell in fields):
            records.append(Record(line, fields))
            if len(source) > 1:
                for number, part in enumerate(source, line):
                    records[-1].lines += split_fields(part, delimiter, number)
        fields, line, start = [], line + len(source), match.end()
    return records
