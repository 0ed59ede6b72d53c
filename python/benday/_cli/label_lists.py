"""Reads labels of which a row may have several."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection

from benday._cli.labels import as_number, label_key
from benday._cli.tables import Table

Lists = dict[str, list[str]]  # The members, by the label as the table spells it.

_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*\'"""
_NUMBER = r"[+-]?[0-9][0-9.eE+-]*"
# As JSON, Python and NumPy print lists, tuples and sets; or words in brackets, between commas.
_LITERAL = re.compile(rf"\s*(?:(?:{_QUOTED}|{_NUMBER}+|[Tt]rue|[Ff]alse)[,\s]*+)*+")
_BRACKETS = ("[]", "()", "{}")
_FLAGS = {0: "0", 1: "1", "false": "0", "true": "1"}


def members_in(label: str) -> list[str] | None:
    inner = label[1:-1]
    if label[:1] + label[-1:] not in _BRACKETS:
        return None
    if _LITERAL.fullmatch(inner):
        items = re.findall(rf"{_QUOTED}|[^,\s]+", inner)
        return [_unquoted(item).strip() for item in items]
    return [part.strip() for part in inner.split(",")] if "," in inner else None


def _unquoted(item: str) -> str:
    if item[0] not in "\"'":
        return item
    return item[1:-1].encode("latin-1", "backslashreplace").decode("unicode_escape", "replace")


def bracketed(table: Table) -> Lists | None:
    """If any label is a list. One that is not then stands for a list of one."""
    labels = dict.fromkeys(filter(None, table.labels or ()))
    for label in labels:
        if re.match(r"""\{\s*["'].*["']\s*:|\[\s*[\[{]""", label):
            raise table.refusal(label, "which is neither one label nor a list of labels")
    found = {label: members_in(label) for label in labels}
    if all(members is None for members in found.values()):
        return None
    bare = {label: label[1:-1] if label[0] + label[-1] == "[]" else label for label in labels}
    return {label: [bare[label]] if each is None else each for label, each in found.items()}


def as_sets(table: Table, lists: Lists) -> tuple[Lists, int | None]:
    """Turns lists of a 0 or 1 for each class into the positions of the 1s, and gives that width."""
    width = len(next(iter(lists.values())))
    if width > 1 and all(
        len(members) == width and all(label_key(member) in _FLAGS for member in members)
        for members in lists.values()
    ):
        return {
            label: [str(i) for i, flag in enumerate(members) if _FLAGS[label_key(flag)] == "1"]
            for label, members in lists.items()
        }, width
    for label, members in lists.items():
        keys = list(map(label_key, members))
        if len(set(keys)) < len(keys):
            raise table.refusal(label, "a list that repeats a class, as for a label on each word")
        if len(keys) > 1 and any(isinstance(k, str) and as_number(k) is not None for k in keys):
            raise table.refusal(label, "a list of scores, not of classes; --loss mse predicts them")
    return lists, None


def separated(labels: Collection[str], separator: str) -> Lists:
    return {label: list(filter(None, map(str.strip, label.split(separator)))) for label in labels}


def find_separator(labels: Collection[str]) -> tuple[str, str] | None:
    """What seems to join several labels in a cell, and such a cell.

    Its parts recur, and not as the levels of a hierarchy do, each in a place of its own.
    """
    labels = [label for label in labels if not isinstance(label_key(label), int) or label.isdigit()]
    for separator in ";|, ":
        lists = separated(labels, separator)
        uses = Counter(part for parts in lists.values() for part in parts)
        places = defaultdict(set)
        for parts in lists.values():
            for place, part in enumerate(parts):
                places[part].add(place if len(parts) > 1 else -1)
        for label, parts in lists.items():
            if len(parts) < 2:
                continue
            if all(part in lists for part in parts) or (
                separator != " "
                and all(uses[part] > 1 for part in parts)
                and any(len(places[part]) > 1 for part in parts)
            ):
                return separator, label
    return None
