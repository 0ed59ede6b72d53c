"""Checks the labels of an .npz file, and turns words and whole floats into class indices."""

from pathlib import Path

import numpy as np

from benday._arrays import Array
from benday._checks import Error
from benday._cli.labels import class_indices, find_classes, label_key
from benday._cli.output import listed, note

_IGNORED = -100


def _words(labels: Array) -> list[str]:
    words = labels.ravel().tolist()
    return [word.decode(errors="replace") if isinstance(word, bytes) else word for word in words]


def _refuse_any(wrong: Array, labels: Array, path: Path, reason: str) -> None:
    if wrong.any():
        place = tuple(np.argwhere(wrong)[0])
        label = labels[place].item()
        raise Error(f"'{path}' has the label {label!r} at index {place[0]}, {reason}")


def find_names(labels: Array, present: list[str]) -> list[str]:
    """The classes of labels that are words: those that are `present`, if they cover them."""
    found = find_classes(word for word in _words(labels) if word.strip())
    if set(map(label_key, found)) <= set(map(label_key, present)):
        return present
    if len(found) < 2:
        raise Error(f"every row has the label {listed(found)}; two are needed")
    note(f"classes: {listed(found, 20)}")
    return found


def as_numbers(labels: Array, path: Path, classes: list[str]) -> Array:
    """Words become their positions among the `classes`."""
    if labels.dtype.kind in "SU" and classes:
        indices = class_indices(classes)
        found = np.reshape(
            [indices.get(label_key(word), -1) for word in _words(labels)], labels.shape
        )
        _refuse_any(found < 0, labels, path, f"not one of the classes {listed(classes)}")
        return found
    if labels.dtype.kind not in "biuf" or not labels.size:
        raise Error(
            f"the labels in '{path}' must be numbers, not {labels.dtype}{list(labels.shape)}"
        )
    _refuse_any(~np.isfinite(labels), labels, path, "which is not finite")
    return labels


def are_classes(floats: Array, width: int | None) -> bool:
    """Whether they are 0, 1 and so on for each row, or 0 and 1 for each of `width` scores."""
    values = np.unique(floats)
    fits = floats.ndim == 1 or (floats.shape[1:] == (width,) and len(values) == 2)
    return fits and len(values) > 1 and np.array_equal(values, np.arange(len(values)))


def as_indices(labels: Array, path: Path, count: int) -> Array:
    """For one label in each row, of any type of number."""
    labels = labels.reshape(-1)
    values = labels.astype(np.float64)
    wrong = (values % 1 != 0) | (values >= count) | ((values < 0) & (values != _IGNORED))
    _refuse_any(wrong, labels, path, f"but the classes are 0 to {count - 1}")
    return labels.astype(np.int64)
