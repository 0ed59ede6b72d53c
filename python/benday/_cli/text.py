"""Turns texts into batches of tokens."""

import argparse
import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benday._arrays import Array, Arrays
from benday._checks import Error
from benday._cli.columns import Layout
from benday._cli.models import TOKENIZER_KEY, ModelFile, Value
from benday._cli.output import counted, listed, note
from benday._cli.tables import Text
from benday._loop import ShuffledBatches

# What an input holds, by its name. The first match counts.
_ROLES = {"mask": "mask", "types": "type|segment", "positions": "position", "ids": "ids|tokens"}
_USUAL_MAX_LENGTH = 512
# Lengths are sorted only within so many batches, so that an epoch stays well mixed.
_POOL_BATCHES = 50
_ENCODING_ROWS = 4096


def layout_of(args: argparse.Namespace) -> Layout:
    return Layout(tuple(args.text_column), args.label_column, args.header)


def padded_length(length: int) -> int:
    """8, 16, 24, 32, 48, 64, 96, 128 and so on: each new shape has to be compiled."""
    step = max(8, 1 << max((length - 1).bit_length() - 2, 0))
    return max(8, -(-length // step) * step)


def _load_tokenizer(model: ModelFile, path: Path | None) -> Any:
    from tokenizers import Tokenizer

    if path is None and TOKENIZER_KEY not in model.metadata:
        path = model.beside("tokenizer.json")
        if path is None:
            raise Error(
                f"text needs a tokenizer, and '{model.name}' has no tokenizer.json; "
                "use --tokenizer, or give arrays in an .npz file"
            )
    content = path.read_bytes() if path else model.metadata[TOKENIZER_KEY].encode()
    try:
        return Tokenizer.from_buffer(content)
    except Exception as error:  # The library has no class of its own.
        raise Error(f"cannot read the tokenizer in '{path or model.name}': {error}") from None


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


class Encoder:
    """A tokenizer, set up for the inputs of a model."""

    def __init__(self, model: ModelFile, tokenizer: Path | None, max_length: int | None) -> None:
        self._roles = _find_roles(model)
        self._tokenizer = _load_tokenizer(model, tokenizer)
        fixed = next((size for value, _ in self._roles if (size := value.fixed_size(1))), None)
        self._max_length = max_length or fixed or self._default_length(model)
        if fixed and self._max_length > fixed:
            raise Error(f"--max-length is {max_length}, but the model takes {fixed} tokens")
        if self._max_length <= self._tokenizer.num_special_tokens_to_add(True):
            raise Error(f"a length of {self._max_length} tokens leaves no room for text")
        # Without a mask, padding affects the result, so every row must get the same.
        masked = any(role == "mask" for _, role in self._roles)
        self._length = fixed or (None if masked else self._max_length)

        names = [(self._tokenizer.padding or {}).get("pad_token", "[PAD]"), "<pad>"]
        ids = [self._tokenizer.token_to_id(name) for name in names]
        self._pad_id = next((index for index in ids if index is not None), 0)
        self._tokenizer.enable_truncation(self._max_length)
        self._tokenizer.no_padding()

    def _default_length(self, model: ModelFile) -> int:
        if self._tokenizer.truncation:
            return int(self._tokenizer.truncation["max_length"])
        limits = [
            model.settings("tokenizer_config.json").get("model_max_length"),
            model.settings("config.json").get("max_position_embeddings"),
        ]
        return min([_USUAL_MAX_LENGTH, *(limit for limit in limits if isinstance(limit, int))])

    def to_json(self) -> str:
        """A tokenizer.json that cuts and pads as is done here."""
        copy = type(self._tokenizer).from_str(self._tokenizer.to_str())
        token = copy.id_to_token(self._pad_id) or "[PAD]"
        copy.enable_padding(pad_id=self._pad_id, pad_token=token, length=self._length)
        return str(copy.to_str())

    def encode(self, texts: Sequence[Text]) -> list[Array]:
        """For each text, its tokens above their types."""
        rows: list[Array] = []
        cut = 0
        for start in range(0, len(texts), _ENCODING_ROWS):
            chunk = [
                tuple(part.encode(errors="replace").decode() for part in text)
                for text in texts[start : start + _ENCODING_ROWS]
            ]
            for row in self._tokenizer.encode_batch([t[0] if len(t) == 1 else t for t in chunk]):
                rows.append(np.array([row.ids, row.type_ids], np.int32))
                cut += bool(row.overflowing)
        if cut:
            note(f"{counted(cut, 'row')} cut to {self._max_length} tokens; see --max-length")
        return rows

    def inputs(self, rows: Sequence[Array]) -> Arrays:
        longest = max(row.shape[1] for row in rows)
        shape = len(rows), self._length or min(padded_length(longest), self._max_length)
        arrays = {
            "ids": np.full(shape, self._pad_id, np.int64),
            "types": np.zeros(shape, np.int64),
            "mask": np.zeros(shape, np.int64),
            "positions": np.tile(np.arange(shape[1]), (shape[0], 1)),
        }
        for index, row in enumerate(rows):
            used = index, slice(row.shape[1])
            arrays["ids"][used], arrays["types"][used], arrays["mask"][used] = *row, 1
        return {
            value.name: arrays[role].astype("float32" if "float" in value.dtype else "int64")
            for value, role in self._roles
        }


class TextBatches(ShuffledBatches):
    """Batches of texts of similar length, so that little of the work is on padding."""

    def __init__(
        self, encoder: Encoder, texts: Sequence[Text], labels: Array | None, batch_size: int
    ) -> None:
        self._encoder, self._labels, self._size = encoder, labels, batch_size
        self._rows = encoder.encode(texts)
        self.lengths = np.array([row.shape[1] for row in self._rows])

    def __len__(self) -> int:
        return -(-len(self._rows) // self._size)

    def __iter__(self) -> Iterator[Arrays]:
        return map(self.batch, self.groups())

    def fingerprint(self) -> str:
        """A digest of everything that decides the batches."""
        digest = hashlib.sha256(f"{self._size} {self._encoder.to_json()}".encode())
        for array in [self.lengths, *self._rows, *([] if self._labels is None else [self._labels])]:
            digest.update(array.tobytes())
        return digest.hexdigest()

    def groups(self) -> list[Array]:
        """The rows of each batch. The longest come first, so a lack of memory shows at once."""
        return _split(np.argsort(-self.lengths, kind="stable"), self._size)

    def shuffled(self, key: int) -> Iterator[Arrays]:
        random = np.random.default_rng(key)
        groups: list[Array] = []
        for pool in _split(random.permutation(len(self._rows)), _POOL_BATCHES * self._size):
            sizes = [padded_length(int(length)) for length in self.lengths[pool]]
            groups += _split(pool[np.argsort(sizes, kind="stable")], self._size)
        return (self.batch(groups[index]) for index in random.permutation(len(groups)))

    def batch(self, group: Array) -> Arrays:
        inputs = self._encoder.inputs([self._rows[index] for index in group])
        return inputs if self._labels is None else {**inputs, "labels": self._labels[group]}


def _split(rows: Array, size: int) -> list[Array]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
