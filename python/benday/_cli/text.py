"""Turns texts into batches of tokens."""

import re
from array import array
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benday._arrays import Array, Arrays
from benday._checks import Error
from benday._cli.batches import ROWS_AT_ONCE, RowBatches, padded_length, split
from benday._cli.long_texts import Shortener
from benday._cli.models import POSITION_KEY, TOKENIZER_KEY, ModelFile, Value
from benday._cli.output import counted, listed, note
from benday._cli.progress import progress
from benday._cli.tables import Text
from benday._cli.tokenizer_settings import load_tokenizer

# What an input holds, by its name. The first match counts.
_ROLES = {"mask": "mask", "types": "type|segment", "positions": "position", "ids": "ids|tokens"}
_CHARACTERS_AT_ONCE = 1 << 18
_LONGEST_WORD = 1000


def _find_roles(model: ModelFile) -> list[tuple[Value, str]]:
    inputs = [value for value in model.inputs if value.name != "labels"]
    if len(inputs) == 1 and "int" in inputs[0].dtype:
        return [(inputs[0], "ids")]
    roles = []
    for value in inputs:
        matches = [role for role, words in _ROLES.items() if re.search(words, value.name.lower())]
        if matches and len(value.shape or "..") == 2:
            roles.append((value, matches[0]))
    if len(roles) < len(inputs) or [role for _, role in roles].count("ids") != 1:
        raise Error(
            f"text cannot fill the inputs {listed([value.name for value in inputs])} of "
            f"'{model.name}', as it can input_ids, attention_mask, token_type_ids and "
            "position_ids; save numbers with numpy.savez(file, NAME=array, ...), and give that file"
        )
    return roles


class Tokens(NamedTuple):
    """The rows, end to end."""

    ids: Array
    types: Array
    lengths: Array


class Encoder:
    """A tokenizer, set up for the inputs of a model."""

    def __init__(self, model: ModelFile, tokenizer: Path | None, max_length: int | None) -> None:
        self._roles = _find_roles(model)
        roles = {role for _, role in self._roles}
        self.mask = next((value.name for value, role in self._roles if role == "mask"), None)
        self._tokenizer, self.settings = load_tokenizer(model, tokenizer, "mask" in roles)
        fixed = next((size for value, _ in self._roles if (size := value.fixed_size(1))), None)
        most = fixed or self.settings.most_tokens
        self._max_length = max_length or fixed or self.settings.max_length
        if most and self._max_length > most:
            raise Error(f"--max-length is {max_length}, but the model takes {most} tokens")
        if self._max_length <= self._tokenizer.num_special_tokens_to_add(True):
            raise Error(f"a length of {self._max_length} tokens leaves no room for text")
        # Without a mask, padding affects the result, so every row must get the same.
        self._length = fixed or (None if "mask" in roles else self._max_length)
        # On the left it may shift the positions, so there is no more than transformers would add.
        self._rounds_up = "positions" in roles or not self.settings.pads_left
        self._shortener = Shortener(self._tokenizer, self._max_length, self.settings.cuts_left)
        self._rows_cut = 0
        self._tokenizer.no_padding()
        self._enable_truncation()

    def _enable_truncation(self) -> None:
        self._tokenizer.enable_truncation(
            self._max_length, direction=_side(self.settings.cuts_left)
        )

    def metadata(self) -> dict[str, str]:
        """With a tokenizer.json that cuts and pads as is done here."""
        copy, settings = type(self._tokenizer).from_str(self._tokenizer.to_str()), self.settings
        copy.enable_padding(
            direction=_side(settings.pads_left),
            pad_id=settings.pad_id,
            pad_token=copy.id_to_token(settings.pad_id) or "[PAD]",
            length=self._length,
        )
        return {TOKENIZER_KEY: copy.to_str(), POSITION_KEY: str(settings.first_position)}

    def encode(self, texts: Sequence[Text]) -> Tokens:
        parts = []
        for chunk in self._chunks(texts):
            rows = self._tokenizer.encode_batch_fast([t[0] if len(t) == 1 else t for t in chunk])
            ids = np.fromiter(chain.from_iterable(row.ids for row in rows), np.int32)
            types = np.fromiter(chain.from_iterable(row.type_ids for row in rows), np.int8)
            lengths = np.fromiter(map(len, rows), np.int64)
            full = np.flatnonzero(lengths == self._max_length)
            self._rows_cut += sum(bool(rows[index].overflowing) for index in full)
            parts.append((ids, types, lengths))
        return Tokens(*map(np.concatenate, zip(*parts, strict=True)))

    def encode_words(self, words: Sequence[str]) -> Iterator[tuple[Tokens, Array]]:
        """In as many rows as it takes, each with the first token of its words, or -1 for none."""
        splitter = self._tokenizer.pre_tokenizer
        if getattr(splitter, "add_prefix_space", None) is False:  # Or a word would continue one.
            splitter.add_prefix_space = True
        self._tokenizer.enable_truncation(self._max_length)
        start = 0
        while start < len(words):
            some = [
                word[:_LONGEST_WORD].encode(errors="replace").decode()
                for word in words[start : start + self._max_length]
            ]
            row = self._tokenizer.encode(some, is_pretokenized=True)
            owners = [(word, at) for at, word in enumerate(row.word_ids) if word is not None]
            count = max(owners[-1][0], 1) if row.overflowing else len(some)
            firsts = np.full(len(some), -1)
            for word, at in reversed(owners):
                firsts[word] = at
            ids, types = np.array(row.ids, np.int32), np.array(row.type_ids, np.int8)
            yield Tokens(ids, types, np.array([len(row)])), firsts[:count]
            start += count

    def _chunks(self, texts: Sequence[Text]) -> Iterator[list[Text]]:
        chunk: list[Text] = []
        size = 0
        for text in texts:
            if not all(map(str.isascii, text)):  # The library refuses lone surrogates.
                text = tuple(part.encode(errors="replace").decode() for part in text)
            if sum(map(len, text)) > self._shortener.longest:
                self._tokenizer.no_truncation()
                text = self._shortener.shorten(text)
                self._enable_truncation()
            chunk.append(text)
            size += sum(map(len, text)) + 16
            if size >= _CHARACTERS_AT_ONCE:
                yield chunk
                chunk, size = [], 0
        if chunk:
            yield chunk

    def note_cuts(self, among: str = "") -> None:
        if self._rows_cut:
            rows = counted(self._rows_cut, "row") + among
            note(f"{rows} cut to {self._max_length} tokens; see --max-length")

    def inputs(self, rows: Tokens) -> Arrays:
        longest, settings = max(int(rows.lengths.max()), 1), self.settings
        rounded = min(padded_length(longest), self._max_length) if self._rounds_up else longest
        mask = np.arange(self._length or rounded) < rows.lengths[:, None]
        mask = mask[:, ::-1] if settings.pads_left else mask
        first = settings.first_position
        arrays = {
            "ids": np.full(mask.shape, settings.pad_id),
            "types": np.zeros(mask.shape, np.int64),
            "mask": mask,
            "positions": np.where(mask, mask.cumsum(1) - 1 + first, max(first - 1, 0)),
        }
        if not first and not settings.pads_left:
            arrays["positions"] = np.broadcast_to(np.arange(mask.shape[1]), mask.shape)
        arrays["ids"][mask], arrays["types"][mask] = rows.ids, rows.types
        return {
            value.name: arrays[role].astype("float32" if "float" in value.dtype else "int64", "C")
            for value, role in self._roles
        }


def _side(is_left: bool) -> str:
    return "left" if is_left else "right"


class TextBatches(RowBatches):
    """A row is tokenised when it is first needed, so that training on many starts at once."""

    def __init__(
        self, encoder: Encoder, texts: Sequence[Text], labels: Array | None, batch_size: int
    ) -> None:
        super().__init__(texts, labels, batch_size)
        self._encoder, self._texts = encoder, texts
        self._ids, self._types = array("i"), array("b")
        self._starts = np.full(len(texts), -1)  # Of each row in those, once it is tokenised.
        self.lengths = np.zeros(len(texts), np.int64)

    def settings(self) -> object:
        return self._encoder.metadata()

    def lengths_of(self, rows: Array) -> Array:
        new = np.unique(rows[self._starts[rows] < 0])
        with progress("tokenising", total=len(new)) as bar:
            for some in split(new, ROWS_AT_ONCE):
                self.store(some, self._encoder.encode([self._texts[row] for row in some.tolist()]))
                bar.update(len(some))
        return self.lengths[rows]

    def store(self, rows: Array, tokens: Tokens) -> None:
        self._starts[rows] = len(self._ids) + tokens.lengths.cumsum() - tokens.lengths
        self.lengths[rows] = tokens.lengths
        self._ids.frombytes(tokens.ids.tobytes())
        self._types.frombytes(tokens.types.tobytes())

    def inputs(self, group: Array, random: np.random.Generator | None) -> Arrays:
        lengths = self.lengths_of(group) if (self._starts[group] < 0).any() else self.lengths[group]
        columns = np.arange(lengths.max())
        places = (self._starts[group, None] + columns)[columns < lengths[:, None]]
        ids, types = np.asarray(self._ids)[places], np.asarray(self._types)[places]
        return self._encoder.inputs(Tokens(ids, types, lengths))

    def span(self, row: int, batch: Arrays) -> slice:
        """Of the row's own tokens."""
        width = next(iter(batch.values())).shape[1]
        first = width - self.lengths[row] if self._encoder.settings.pads_left else 0
        return slice(first, first + self.lengths[row])

    def without_padding(self, row: int, output: Array, batch: Arrays) -> Array:
        of_tokens = output.ndim > 1 and len(output) == next(iter(batch.values())).shape[1]
        return output[self.span(row, batch)] if of_tokens else output
