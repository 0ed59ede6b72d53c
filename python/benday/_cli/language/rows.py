"""Reads chats, prompts with completions, and plain texts."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benday._checks import Error
from benday._cli import json_records, records
from benday._cli.data_files import DataFile
from benday._cli.output import listed

Message = dict[str, Any]

_PAIRS = [
    ("prompt", "completion"),
    ("question", "answer"),
    ("prompt", "response"),
    ("instruction", "response"),
    ("instruction", "output"),
]
_ROLES = {name: name for name in ["system", "developer", "user", "assistant", "tool", "ipython"]}
_ROLES |= {"human": "user", "gpt": "assistant"}
_WANTED = "'messages', 'prompt' and 'completion', 'question' and 'answer', or 'text'"


class Chat(NamedTuple):
    place: str
    messages: list[Message]
    tools: Any = None


class Pair(NamedTuple):
    place: str
    prompt: str
    completion: str


class Text(NamedTuple):
    place: str
    text: str


Row = Chat | Pair | Text


def read_rows(data: DataFile) -> list[Row]:
    path = data.path
    if data.has_objects:
        found = data.objects()
    elif path.suffix.lower() in (".csv", ".tsv"):
        found = _table_rows(data.text, path)
    else:
        found = iter([(1, {"text": data.text})] if data.text.strip() else [])
    rows = [_row(f"line {line} of '{path}'", fields) for line, fields in found]
    if not rows:
        raise Error(f"'{path}' has no rows")
    return rows


def _table_rows(content: str, path: Path) -> Iterator[tuple[int, object]]:
    delimiter, content = records.find_delimiter(content)
    table = records.split_table(content, delimiter, path)
    for row in table[1:]:
        if len(row.fields) != len(names := table[0].fields):
            raise Error(
                f"line {row.line} of '{path}' has {len(row.fields)} fields, not {len(names)}"
            )
        yield row.line, dict(zip(names, row.fields, strict=True))


def _row(place: str, given: object) -> Row:
    if not isinstance(given, dict):
        given = {"messages" if isinstance(given, list) else "text": given}
    fields = {key.strip().lower(): value for key, value in given.items() if value is not None}
    if (turns := fields.get("messages", fields.get("conversations"))) is not None:
        if not isinstance(turns, list):
            raise Error(f"the messages on {place} are not a list")
        return Chat(place, [_message(place, turn) for turn in turns], _plain(fields.get("tools")))
    for asked, answered in _PAIRS:
        if asked in fields and answered in fields:
            # What the question is about, in Alpaca's and Dolly's layouts.
            parts = [_text(place, key, fields.get(key, "")) for key in (asked, "input", "context")]
            answer = _text(place, answered, fields[answered])
            if not answer.strip():
                raise Error(f"the {answered} on {place} is empty")
            return Pair(place, "\n\n".join(filter(None, parts)), answer)
    if "text" not in fields:
        raise Error(
            f"{place} has {listed([*fields]) or 'nothing'}, and a language model needs {_WANTED}"
        )
    if "label" in fields or "labels" in fields:
        raise Error(
            f"{place} has a label, but this model predicts tokens; remove the labels, or name the "
            "fields 'prompt' and 'completion' to teach it to write them"
        )
    return Text(place, _text(place, "text", fields["text"]))


def _message(place: str, turn: object) -> Message:
    if not isinstance(turn, dict):
        raise Error(f"a message on {place} is not like {{'role': ..., 'content': ...}}")
    fields = {key.strip().lower(): value for key, value in turn.items()}
    role = str(fields.pop("role", fields.pop("from", ""))).strip().lower()
    if role not in _ROLES:
        raise Error(
            f"a message on {place} has the role {listed([role])}, and not user, assistant or system"
        )
    content = fields.pop("content", fields.pop("value", None))
    if isinstance(content, list) and all(isinstance(p, dict) and "text" in p for p in content):
        content = "".join(_text(place, "content", part["text"]) for part in content)
    if content is None and not fields.get("tool_calls"):
        raise Error(f"a message on {place} has no content")
    others = {key: _plain(value) for key, value in fields.items() if value is not None}
    return {"role": _ROLES[role], "content": _text(place, "content", content or ""), **others}


def _text(place: str, key: str, value: object) -> str:
    if not isinstance(value, str):
        raise Error(f"the {key} on {place} is not text")
    return value.encode(errors="replace").decode()  # Tokenizers refuse lone surrogates.


def _plain(value: object) -> Any:
    """With numbers as numbers, which is how a template writes a tool's arguments."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return json.loads(value) if isinstance(value, json_records.Number) else value
