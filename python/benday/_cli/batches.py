"""Cuts the rows of a job into batches."""

import functools
import hashlib
import json
from abc import abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from benday._arrays import Array, Arrays
from benday._loop import ShuffledBatches

# Lengths are sorted only within so many batches, so that an epoch stays well mixed.
POOL_BATCHES = 50
ROWS_AT_ONCE = 2048
WEIGHTS_INPUT = "row_weights"


def padded_length(length: int) -> int:
    """8, 16, 24, 32, 48, 64, 96, 128 and so on: each new shape has to be compiled."""
    step = max(8, 1 << max((length - 1).bit_length() - 2, 0))
    return max(8, -(-length // step) * step)


def split(rows: Array, size: int) -> list[Array]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


class RowBatches(ShuffledBatches):
    """Where rows have lengths, a batch holds similar ones, so that little of it is padding."""

    def __init__(self, rows: Sequence[object], labels: Array | None, size: int) -> None:
        self._rows, self.count, self.size = rows, len(rows), size
        self.targets: Arrays = {} if labels is None else {"labels": labels}

    @abstractmethod
    def inputs(self, group: Array, random: np.random.Generator | None) -> Arrays:
        """Only training has `random`."""

    @abstractmethod
    def settings(self) -> object:
        """What decides the inputs beside the rows, in JSON's types."""

    def lengths_of(self, rows: Array) -> Array:
        return np.ones(len(rows), np.int64)

    def tokens_in(self, rows: Array) -> Array:
        """About how often each row uses every weight of the model."""
        return self.lengths_of(rows)

    def without_padding(self, row: int, output: Array, batch: Arrays) -> Array:
        return output

    def batch(self, group: Array, random: np.random.Generator | None = None) -> Arrays:
        return self.inputs(group, random) | {n: a[group] for n, a in self.targets.items()}

    def groups(self, rows: Array | None = None) -> list[Array]:
        """The rows of each batch. The longest come first, so a lack of memory shows at once."""
        rows = np.arange(self.count) if rows is None else rows
        return split(rows[np.argsort(-self.lengths_of(rows), kind="stable")], self.size)

    def __len__(self) -> int:
        return -(-self.count // self.size)

    def __iter__(self) -> Iterator[Arrays]:
        return map(self.batch, self.groups())

    def shuffled(self, key: int) -> Iterator[Arrays]:
        random = np.random.default_rng(key)
        pools = split(random.permutation(self.count), POOL_BATCHES * self.size)

        @functools.cache
        def groups_of(index: int) -> list[Array]:
            sizes = list(map(padded_length, self.lengths_of(pools[index]).tolist()))
            return split(pools[index][np.argsort(sizes, kind="stable")], self.size)

        for index in random.permutation(len(self)):
            yield self.batch(groups_of(index // POOL_BATCHES)[index % POOL_BATCHES], random)

    def fingerprint(self) -> str:
        digest = hashlib.sha256(json.dumps([self.size, self.settings()]).encode())
        for start in range(0, self.count, ROWS_AT_ONCE):
            digest.update(json.dumps(self._rows[start : start + ROWS_AT_ONCE]).encode())
        for target in self.targets.values():
            digest.update(target.tobytes())
        return digest.hexdigest()
