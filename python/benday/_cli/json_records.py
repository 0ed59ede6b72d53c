"""Splits JSON Lines, or one JSON array, into records."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path

from benday._checks import Error
from benday._cli.output import listed
from benday._cli.records import Record

_GAP = re.compile(r"[\s,]*")
_EXAMPLE = '{"text": ..., "label": ...}'


def is_json(text: str, path: Path) -> bool:
    return path.suffix.lower() in (".json", ".jsonl", ".ndjson") or bool(
        re.match(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', text)
    )


def split_json(text: str, path: Path) -> tuple[list[str], list[Record]]:
    """The keys and the rows. Rows that are lists or bare strings have no keys."""
    rows = list(_values(text, path))
    for line, row in rows:
        if not isinstance(row, dict | list | str):
            raise Error(f"line {line} of '{path}' is not like {_EXAMPLE}")
        if type(row) is not type(rows[0][1]):
            raise Error(f"line {line} of '{path}' has another form than line {rows[0][0]}")
    objects = [(line, _by_key(row, line, path)) for line, row in rows]
    keys = list({key: None for _, row in objects for key in row})
    names = keys if rows and isinstance(rows[0][1], dict) else []
    return names, [_record(line, row, keys) for line, row in objects]


def _is_one_array(text: str) -> bool:
    """Rather than lines that are each an array."""
    text = text.strip()
    return (
        text.startswith("[")
        and text.endswith("]")
        and (text[1:].lstrip().startswith(("{", "[")) or not re.search(r"\]\s*\n\s*\[", text))
    )


def _values(text: str, path: Path) -> Iterator[tuple[int, object]]:
    """Each with its line."""
    if _is_one_array(text):
        text = text.replace("[", " ", 1).rstrip()[:-1]
    decoder = json.JSONDecoder(strict=False)
    line, start, end = 1, 0, 0
    while (gap := _GAP.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise Error(f"line {line} of '{path}' is not valid JSON: {error.msg}") from None
        except (ValueError, RecursionError):
            raise Error(
                f"line {line} of '{path}' has too long a number or nests too deep"
            ) from None
        yield line, value


def _by_key(row: object, line: int, path: Path) -> dict[str, object]:
    if not isinstance(row, dict):
        return {str(i): item for i, item in enumerate(row if isinstance(row, list) else [row])}
    items = {key.strip().lower(): item for key, item in row.items()}
    if len(items) < len(row):
        raise Error(f"line {line} of '{path}' has one key in two spellings: {listed(list(row))}")
    return items


def _record(line: int, row: dict[str, object], keys: list[str]) -> Record:
    faults = {
        index: "a list or an object" if key in row else "nothing"
        for index, key in enumerate(keys)
        if key not in row or isinstance(row[key], dict | list)
    }
    return Record(line, [_cell(row.get(key)) for key in keys], faults=faults)


def _cell(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return value.replace("\0", "") if isinstance(value, str) else json.dumps(value)
