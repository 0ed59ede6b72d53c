"""Turns labels, as people spell them, into classes."""

import functools
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence


def as_number(label: str) -> float | None:
    try:
        number = float(_bare(label).replace("\N{MINUS SIGN}", "-").replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in label else None


def _bare(label: str) -> str:
    """Without invisible marks, stray quotes, and what makes a spreadsheet keep a cell as text."""
    visible = re.sub("[\u200b\u200e\u200f\u2060\xad]", "", label)
    return visible.removeprefix('="').strip(" \"'\u2018\u2019\u201c\u201d") or label


@functools.lru_cache(maxsize=1024)
def label_key(label: str) -> float | str:
    """Is equal for spellings of one label, such as "Spam" and "spam.", or "1" and "1.0"."""
    label = _bare(unicodedata.normalize("NFKC", label))
    number = as_number(label)
    return " ".join(label.casefold().split()).rstrip(".") or label if number is None else number


def find_classes(labels: Iterable[str]) -> list[str]:
    """Each class in its commonest spelling, sorted: numbers by value, and then words."""
    names: dict[float | str, str] = {}
    for label, _ in Counter(labels).most_common():
        names.setdefault(label_key(label), _bare(label))
    return [names[key] for key in sorted(names, key=lambda key: (isinstance(key, str), key))]


def class_indices(classes: Sequence[str]) -> dict[float | str, int]:
    """By label_key(). Classes that are all words also answer to their positions."""
    indices = {label_key(name): index for index, name in enumerate(classes)}
    if all(isinstance(key, str) for key in indices):
        indices.update({float(index): index for index in range(len(classes))})
    return indices
