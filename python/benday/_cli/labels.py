"""Turns labels, as people spell them, into classes."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterable


def as_number(label: str) -> float | None:
    try:
        number = float(label.replace("\N{MINUS SIGN}", "-").replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in label else None


def label_key(label: str) -> float | str:
    """Is equal for spellings of one label, such as "Spam" and "spam.", or "1" and "1.0"."""
    label = unicodedata.normalize("NFKC", label)
    number = as_number(label)
    return " ".join(label.casefold().split()).rstrip(".") or label if number is None else number


def find_classes(labels: Iterable[str]) -> list[str]:
    """Each class in its commonest spelling, sorted: numbers by value, and then words."""
    names: dict[float | str, str] = {}
    for label, _ in Counter(labels).most_common():
        names.setdefault(label_key(label), label)
    return [names[key] for key in sorted(names, key=lambda key: (isinstance(key, str), key))]


def class_indices(classes: list[str]) -> dict[float | str, int]:
    """By label_key(). Classes that are all words also answer to their positions."""
    indices = {label_key(name): index for index, name in enumerate(classes)}
    if all(isinstance(key, str) for key in indices):
        indices.update({float(index): index for index in range(len(classes))})
    return indices
