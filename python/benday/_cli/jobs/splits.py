"""Holds out a share of the data."""

from collections.abc import Hashable, Iterable
from pathlib import Path

import numpy as np

from benday._arrays import Array
from benday._checks import Error
from benday._cli.output import counted, note

_BANDS = 10  # That numbers are stratified by.


def numbered(keys: Iterable[Hashable]) -> Array:
    """Equal keys get the same number."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def strata_of(labels: Array) -> Array:
    """A row's class, the rarest of its classes, or the band that its number is in."""
    flat = labels.reshape(len(labels), -1)
    if flat.dtype.kind == "f" and len(np.unique(flat)) > _BANDS:
        return np.argsort(np.argsort(flat[:, 0], kind="stable")) * _BANDS // len(flat)
    if flat.shape[1] == 1:
        return np.unique(flat[:, 0], return_inverse=True)[1]
    if labels.ndim == 2 and np.isin(flat, (0, 1)).all():
        return np.asarray(np.argmax(flat / np.maximum(flat.sum(0), 1), axis=1))
    return np.zeros(len(flat), np.int64)


def duplicates(rows: Iterable[Hashable]) -> Array | None:
    """Groups of equal rows, unless these are so common that new data will repeat them too."""
    groups = numbered(rows)
    return groups if 2 * groups.max() >= len(groups) else None


def hold_out(
    strata: Array, groups: Array | None, share: float, seed: int, path: Path
) -> tuple[list[int], list[int]]:
    """The rows to train on, and the others. A group stays together, and no stratum goes whole."""
    groups = np.arange(len(strata)) if groups is None else groups
    _, firsts, units = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(seed % 2**64).random(len(firsts)), strata[firsts]))
    # Taking every so many from the sorted units gives each stratum its share, to within one.
    taken = np.diff(np.floor(np.arange(len(order) + 1) * share + 0.5)) > 0
    _, starts, sizes = np.unique(strata[firsts][order], return_index=True, return_counts=True)
    taken[starts[np.add.reduceat(taken.astype(np.int64), starts) == sizes]] = False
    held = np.isin(units, order[taken])
    if not held.any():
        raise Error(f"'{path}' has too few rows that differ to hold out {share:g} of them")
    note(f"{path}: holding out {counted(int(held.sum()), 'row')} for validation")
    return np.flatnonzero(~held).tolist(), np.flatnonzero(held).tolist()


def spread(count: int, most: int) -> list[int]:
    """At most so many rows, from all over."""
    return list(range(0, count, -(-count // most)))
