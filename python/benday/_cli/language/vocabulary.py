"""A language model's tokenizer, with its template and the tokens at which it stops."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benday._arrays import Array
from benday._checks import Error
from benday._cli.language.rows import Chat, Pair, Row, Text
from benday._cli.language.template import Template
from benday._cli.models import TEMPLATE_KEY, TOKENIZER_KEY, ModelFile
from benday._cli.tokenizer_settings import read_tokenizer

SPECIAL_KEY = "benday.special_tokens"
STOPS_KEY = "benday.stop_tokens"


class Tokens(NamedTuple):
    ids: Array
    scored: Array  # A flag for each.


class Vocabulary:
    def __init__(self, model: ModelFile, path: Path | None) -> None:
        self.tokenizer, path, stated = read_tokenizer(model, path)
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        # A post-processor may also trim the offsets.
        self._bare = type(self.tokenizer).from_str(self.tokenizer.to_str())
        self._bare.post_processor = None
        added = self.tokenizer.get_added_tokens_decoder()
        self._special_ids = {index for index, token in added.items() if token.special}

        if path is None and TEMPLATE_KEY in model.metadata:
            self._source = model.metadata[TEMPLATE_KEY]
            self._special, configured = (
                _stored(model, SPECIAL_KEY, dict),
                _stored(model, STOPS_KEY, list),
            )
        else:
            self._source = _template_source(model, path, stated)
            self._special, configured = _special_tokens(stated), _configured_stops(model)
        self._special_ids |= {*map(self.tokenizer.token_to_id, self._special.values())} - {None}
        self._template = Template(self._source, self._special) if self._source else None

        eos = self._special.get("eos_token")
        own = self.tokenizer.token_to_id(eos) if eos else None
        self._eos = own if own is not None else next(iter(configured), None)
        self.end_of_turn = self._find_end_of_turn()
        self.stops = sorted({*configured, self._eos, self.end_of_turn} - {None})

    def metadata(self) -> dict[str, str]:
        return {
            TOKENIZER_KEY: self.tokenizer.to_str(),
            TEMPLATE_KEY: self._source,
            SPECIAL_KEY: json.dumps(self._special, ensure_ascii=False),
            STOPS_KEY: json.dumps(self.stops),
        }

    def prompt(self, text: str, raw: bool) -> list[int]:
        text = text.encode(errors="replace").decode()
        if raw or not self._template:
            return list(self.tokenizer.encode(text).ids)
        chat = Chat("the prompt", [{"role": "user", "content": text}])
        return list(self._bare.encode(self._template.render(chat, asks=True)).ids)

    def encode(self, row: Row) -> Tokens:
        if isinstance(row, Text):
            ids = self._ended(self.tokenizer.encode_batch_fast([row.text])[0].ids)
            return Tokens(ids, np.ones(len(ids), bool))
        if isinstance(row, Pair) and not self._template:
            asked = self.tokenizer.encode(row.prompt).ids
            ids = self._ended(asked + self._bare.encode(row.completion).ids)
            return Tokens(ids, np.arange(len(ids)) >= len(asked))
        return self._encode_chat(_as_chat(row) if isinstance(row, Pair) else row)

    def _ended(self, ids: list[int]) -> Array:
        if self._eos is None:
            raise Error("the model names no eos_token, so it could not learn where a text ends")
        return np.array(ids if ids[-1:] == [self._eos] else [*ids, self._eos], np.int32)

    def _encode_chat(self, chat: Chat) -> Tokens:
        if not self._template:
            raise Error(
                f"{chat.place} is a chat, and the model has no chat template; use its version "
                "for chats, put a chat_template.jinja beside it, or give 'prompt' and 'completion'"
            )
        text = self._template.render(chat)
        encoding = self._bare.encode(text)
        ids = np.array(encoding.ids, np.int32)
        starts, ends = np.array(encoding.offsets, np.int64).reshape(-1, 2).T
        specials = np.flatnonzero(np.isin(ids, [*self._special_ids]))
        scored = np.zeros(len(ids), bool)
        for start, end, message in self._template.replies(chat, text):
            if (closing := specials[ends[specials] > end][:1]).size:
                between = text[end : starts[closing[0]]]
                if not between.strip() or message.get("tool_calls"):
                    end = ends[closing[0]]
            scored |= (ends > start) & (starts < end)
        return Tokens(ids, scored)

    def _find_end_of_turn(self) -> int | None:
        if not self._template:
            return None
        _, after = self._template.around(_as_chat(Pair("a first exchange", "Hello", "Hello")), 1)
        first = self._bare.encode(after.strip())
        special = (i for i, (start, _) in zip(first.ids, first.offsets, strict=True) if start == 0)
        return next((index for index in special if index in self._special_ids), None)


def _as_chat(pair: Pair) -> Chat:
    turns = [("user", pair.prompt), ("assistant", pair.completion)]
    return Chat(pair.place, [{"role": role, "content": content} for role, content in turns])


def _stored(model: ModelFile, key: str, kind: type) -> Any:
    try:
        if isinstance(value := json.loads(model.metadata[key]), kind):
            return value
    except (KeyError, ValueError):
        pass
    raise Error(f"the metadata {key} of '{model.name}' is missing or damaged")


def _template_source(model: ModelFile, tokenizer: Path | None, stated: dict[str, Any]) -> str:
    name = "chat_template.jinja"
    own = tokenizer.with_name(name) if tokenizer else None
    if file := own if own and own.is_file() else model.beside(name):
        return file.read_text("utf-8-sig")
    source = stated.get("chat_template") or ""
    if isinstance(source, list):
        named = {
            each.get("name"): each.get("template") for each in source if isinstance(each, dict)
        }
        source = named.get("default")
    if not isinstance(source, str):
        raise Error("the chat_template in tokenizer_config.json is no text, and has no default")
    return source


def _special_tokens(stated: dict[str, Any]) -> dict[str, str]:
    tokens = {
        key: value.get("content") if isinstance(value, dict) else value
        for key, value in stated.items()
        if key.endswith("_token")
    }
    return {key: token for key, token in tokens.items() if isinstance(token, str)}


def _configured_stops(model: ModelFile) -> list[int]:
    genai = model.settings("genai_config.json").get("model")
    for settings in model.settings("generation_config.json"), model.settings("config.json"), genai:
        ids = settings.get("eos_token_id") if isinstance(settings, dict) else None
        if ids is not None:
            return [
                i
                for i in (ids if isinstance(ids, list) else [ids])
                if isinstance(i, int) and i >= 0
            ]
    return []
