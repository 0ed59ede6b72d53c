"""Cuts tokenised rows to a length, and puts them into batches."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benday._arrays import Arrays
from benday._checks import Error
from benday._cli.batches import POOL_BATCHES, padded_length
from benday._cli.language.rows import Row, Text
from benday._cli.language.vocabulary import Tokens, Vocabulary
from benday._cli.models import ModelFile
from benday._cli.output import counted, note
from benday._cli.progress import progress
from benday._loop import ShuffledBatches

IGNORED = -100


def tokenise(rows: Sequence[Row], vocabulary: Vocabulary, length: int, path: Path) -> list[Tokens]:
    """Long texts become windows that overlap by a token. Other rows lose their ends."""
    kept, cut, dropped = [], 0, 0
    for row in progress("tokenising", rows):
        ids, scored = vocabulary.encode(row)
        is_text = isinstance(row, Text)
        cut += not is_text and len(ids) > length
        starts = range(0, len(ids) - 1, length - 1) if is_text else [0]
        windows = [Tokens(ids[i : i + length], scored[i : i + length]) for i in starts]
        windows = [window for window in windows if window.scored[1:].any()]
        dropped += not windows
        kept += windows
    if not kept:
        raise Error(
            f"no row of '{path}' has a token to learn among its first {length}; see --max-length"
        )
    if cut:
        note(f"{counted(cut, 'row')} of '{path}' cut to {length} tokens; see --max-length")
    if dropped:
        note(f"{counted(dropped, 'row')} of '{path}' dropped, with no token to learn")
    return kept


class TokenBatches(ShuffledBatches):
    """Rows of similar length, padded on the right. Masks and labels go by length, never by id."""

    def __init__(self, rows: list[Tokens], size: int, model: ModelFile, length: int) -> None:
        self.rows, self.size, self._length = rows, size, length
        self._has_mask = any(value.name == "attention_mask" for value in model.inputs)
        self._fixed_length = fixed_length(model)
        self._lengths = np.array([len(row.ids) for row in rows])

    def __len__(self) -> int:
        return -(-len(self.rows) // self.size)

    def __iter__(self) -> Iterator[Arrays]:
        """The longest come first."""
        order = np.argsort(-self._lengths, kind="stable")
        return (self.batch(order[i : i + self.size]) for i in range(0, len(order), self.size))

    def shuffled(self, key: int) -> Iterator[Arrays]:
        random = np.random.default_rng(key)
        order = random.permutation(len(self.rows))
        pools = np.arange(len(order)) // (POOL_BATCHES * self.size)
        sizes = np.array(list(map(padded_length, self._lengths[order].tolist())))
        order = order[np.lexsort((sizes, pools))]
        for index in random.permutation(len(self)):
            yield self.batch(order[index * self.size : (index + 1) * self.size])

    def fingerprint(self) -> str:
        digest = hashlib.sha256(f"{self.size} {self._length}".encode() + self._lengths.tobytes())
        for row in self.rows:
            digest.update(row.ids.tobytes() + row.scored.tobytes())
        return digest.hexdigest()

    def scored_tokens(self) -> int:
        return sum(int(row.scored[1:].sum()) for row in self.rows)

    def batch(self, group: Sequence[int] | np.ndarray) -> Arrays:
        lengths = self._lengths[group]
        length = self._fixed_length or min(padded_length(int(lengths.max())), self._length)
        mask = np.arange(length) < lengths[:, None]
        ids, scored = np.zeros(mask.shape, np.int64), np.zeros(mask.shape, bool)
        ids[mask], scored[mask] = map(
            np.concatenate, zip(*(self.rows[i] for i in group), strict=True)
        )
        batch = {"input_ids": ids, "labels": np.where(scored, ids, IGNORED)}
        return batch | {"attention_mask": mask.astype(np.int64)} if self._has_mask else batch


def fixed_length(model: ModelFile) -> int | None:
    return next((value.fixed_size(1) for value in model.inputs if value.name == "input_ids"), None)
