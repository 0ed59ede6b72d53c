"""Turns labels, as people spell them, into classes."""

import functools
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal

from benday._checks import Error
from benday._cli.output import listed

Key = int | str

# Full-width forms become ASCII, as does the minus sign.
_PLAIN = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | str.maketrans("\N{MINUS SIGN}", "-")
_WHOLE = re.compile(r"([+-]?(?:0|[1-9][0-9]{0,99}))(?:\.0*|,00?)?")
_EXPONENT = re.compile(r"[+-]?[0-9](?:[.,][0-9]+)?e[+-][0-9]{1,2}")


def _name(label: str) -> str:
    """Without invisible marks, and what makes a spreadsheet keep a cell as text."""
    label = unicodedata.normalize(
        "NFC", re.sub("[\u200b\u200e\u200f\u2060\xad]", "", label)
    ).strip()
    return kept[1] if (kept := re.fullmatch(r'="(.+)"', label)) else label


def as_number(label: str) -> float | None:
    try:
        number = float(_name(label).translate(_PLAIN).replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in label else None


@functools.lru_cache(maxsize=4096)
def label_key(label: str) -> Key:
    """Is equal for spellings of one label, such as "Spam" and "spam.", or "1" and "1.0".

    Only whole numbers count by their value: "1.10" and "007" may well be codes.
    """
    key = " ".join(_name(label).translate(_PLAIN).lower().split())
    if _EXPONENT.fullmatch(key):
        key = format(Decimal(key.replace(",", ".")), "f")
        key = key.rstrip("0") if "." in key else key
    if whole := _WHOLE.fullmatch(key):
        return int(whole[1])
    if re.fullmatch(r"-?[0-9]+,[0-9]{1,2}", key):
        return key.replace(",", ".")
    return re.sub(r"(?<=[^\W\d]{2})\.$", "", key)


def find_classes(labels: Iterable[str]) -> list[str]:
    """Each class in its commonest spelling, sorted: numbers by value, and then words."""
    names: dict[Key, str] = {}
    for label, _ in Counter(labels).most_common():
        name, key = _name(label), label_key(label)
        other = names.setdefault(key, name)
        if len(name) == 1 and name != other == name.swapcase():
            raise Error(
                f"the labels {listed([other, name])} may be one class or two; spell them alike, "
                "or give them names that differ in more than case"
            )
    if all(isinstance(key, int) for key in names):
        return [str(key) for key in sorted(names)]

    def order(key: Key) -> tuple[float, str]:
        number = as_number(str(key))
        return math.inf if number is None else number, str(key)

    return [names[key] for key in sorted(names, key=order)]


class ClassIndex:
    """The positions of classes, by any spelling. If all are words, they also answer to numbers."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._exact = {name: index for index, name in enumerate(classes)}
        self._by_key = {label_key(name): index for name, index in self._exact.items()}
        # A class that was appended to named ones may have its position for a name.
        in_place = all(as_number(name) in (None, index) for index, name in enumerate(classes))
        self._positions = range(len(classes) if in_place else 0)

    def by_name(self, label: str) -> int | None:
        return self._exact.get(label, self._by_key.get(label_key(label)))

    def get(self, label: str) -> int | None:
        index, key = self.by_name(label), label_key(label)
        return key if index is None and isinstance(key, int) and key in self._positions else index

    def __contains__(self, label: str) -> bool:
        return self.get(label) is not None
