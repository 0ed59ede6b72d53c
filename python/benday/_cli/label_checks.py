"""Finds the totals, gaps and slips in a table that would otherwise be learned unnoticed."""

import re
from collections import Counter, defaultdict

from benday._checks import Error
from benday._cli.labels import label_key
from benday._cli.output import counted, listed, note
from benday._cli.tables import Table

_FAILED_FORMULA = re.compile(r"#(N/A|NV|NAME\?|[A-Z/0]+!)|Err:\d+")
_TOTAL = re.compile(r"((grand|sub) ?)?(total|sum|average|mean|count):?", re.IGNORECASE)
# Among words, these may also be the names of classes.
_NO_VALUE = {"n/a", "na", "<na>", "nan", "null", "none", "\\n", "?", "-"}


def _refusal(table: Table, row: int, reason: str) -> Error:
    label = listed([(table.labels or [])[row]])
    return Error(f"line {table.lines[row]} of '{table.path}' has the label {label}, {reason}")


def check_rows(table: Table) -> None:
    labels = table.labels or []
    for row, label in enumerate(labels):
        if _FAILED_FORMULA.fullmatch(label):
            raise _refusal(table, row, "from a formula that failed; correct it or remove the row")
    if _TOTAL.fullmatch(table.texts[-1][0]) and labels.count(labels[-1]) == 1 < len(labels) - 2:
        raise _refusal(table, -1, f"and its text is {listed(table.texts[-1])}; remove the total")


def check_classes(table: Table) -> None:
    labels = table.labels or []
    keys = list(map(label_key, labels))
    counts = Counter(keys)
    words = [row for row, key in enumerate(keys) if isinstance(key, str)]
    gaps = [row for row in words if keys[row] in _NO_VALUE]
    if 0 < len(words) < len(keys) / 5 or 0 < len(gaps) == len(words) < len(keys):
        raise _refusal(
            table, words[0], "where the others are numbers; correct it or remove the row"
        )
    lone = [row for row, key in enumerate(keys) if counts[key] == 1]
    for row in lone:
        if not any(table.texts[row]):
            reason = "which no other row has, and no text; remove it, or join it to its row"
            raise _refusal(table, row, reason)
    if lone:
        examples = [f"{labels[row]} (line {table.lines[row]})" for row in lone]
        note(f"{table.path}: labels that only one row has: {listed(examples)}")
    if gaps:
        note(
            f"{table.path}: {listed([labels[gaps[0]]])} on line {table.lines[gaps[0]]} is taken "
            f"for a class, not for a missing label ({counted(len(gaps), 'such row')})"
        )
    spellings = defaultdict(list)
    for label in dict.fromkeys(labels):
        spellings[label_key(label)].append(label)
    if merged := [f"({listed(group, 4)})" for group in spellings.values() if len(group) > 1]:
        note(f"{table.path}: spellings of one class: {', '.join(merged[:8])}")


def check_numbers(table: Table) -> None:
    """A comma is a decimal one, unless it might as well set off thousands."""
    labels = table.labels or []
    commas = [row for row, label in enumerate(labels) if "," in label]
    if commas and all(re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", labels[row]) for row in commas):
        reason = "whose comma may mark decimals or thousands; write it with a point, or without"
        raise _refusal(table, commas[0], reason)
