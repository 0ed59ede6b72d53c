"""Splits JSON Lines, or one JSON array, into records."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from benday._checks import Error
from benday._cli.output import listed
from benday._cli.progress import progress
from benday._cli.records import Record

_GAP = re.compile(r"(?:[\s,]|//.*)*+")


class Absent(str):
    """The empty cell of a key that a row lacks."""


class Nested(str):
    """The cell of a list or an object, in JSON."""


def is_json(text: str, path: Path) -> bool:
    return path.suffix.lower() in (".json", ".jsonl", ".ndjson") or bool(
        re.match(r'(\s*//.*\n)*\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', text)
    )


def split_objects(
    objects: Iterable[tuple[int, object]], path: Path
) -> tuple[list[str], list[Record]]:
    """The keys and the rows. Rows that are lists or bare strings have no keys."""
    keys: dict[str, None] = {}
    rows: list[Record] = []
    form, absent = None, Absent()
    for line, row in progress("reading", objects):
        form = form or type(row)
        if type(row) is not form:
            raise Error(f"line {line} of '{path}' has another form than line {rows[0].line}")
        if isinstance(row, dict):
            items = {key.strip().lower(): item for key, item in row.items()}
            if len(items) < len(row):
                raise Error(f"line {line} of '{path}' has a key in two spellings: {listed([*row])}")
            keys.update(dict.fromkeys(items))
            row = [items.get(key, absent) for key in keys]
        rows.append(Record(line, tuple(map(_cell, row if isinstance(row, list) else [row]))))
    width = max((len(row.fields) for row in rows), default=0)
    return list(keys), [
        row if len(row.fields) == width else Record(row.line, _padded(row, width)) for row in rows
    ]


def _padded(row: Record, width: int) -> list[str]:
    return [*row.fields, *[Absent()] * (width - len(row.fields))]


class Number(str):
    """As it is spelled, so that 1.10 is not 1.1."""


def values(text: str, path: Path) -> Iterator[tuple[int, object]]:
    """Each with its line."""
    lines_of_arrays = re.search(r"\]\s*\n\s*\[", text)
    if text.lstrip().startswith("[") and text.rstrip().endswith("]") and not lines_of_arrays:
        text = text.replace("[", " ", 1).rstrip()[:-1]
    decoder = json.JSONDecoder(
        strict=False, parse_int=Number, parse_float=Number, parse_constant={"NaN": None}.get
    )
    line, start, end = 1, 0, 0
    while (gap := _GAP.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        if text[start] not in '{["':
            raise Error(f"""line {line} of '{path}' is not like {{"text": ..., "label": ...}}""")
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise Error(f"line {line} of '{path}' is not valid JSON: {error.msg}") from None
        except RecursionError:
            raise Error(f"line {line} of '{path}' nests too deep") from None
        yield line, value


def _cell(value: object) -> str:
    if isinstance(value, Absent):
        return value
    if isinstance(value, str):
        return value.replace("\0", "").strip()
    if isinstance(value, list | dict):
        return Nested(json.dumps(value, ensure_ascii=False))
    return "" if value is None else json.dumps(value)
