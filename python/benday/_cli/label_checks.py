"""Finds the totals, gaps and slips in a table that would otherwise be learned unnoticed."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from benday._checks import Error
from benday._cli.labels import Key, as_number, label_key
from benday._cli.output import listed, note
from benday._cli.tables import Table

_FAILED_FORMULA = re.compile(r"#(N/A|NV|NAME\?|[A-Z/0]+!)|Err:\d+")
_TOTAL = re.compile(r"((grand|sub) ?)?(total|sum|average|mean|count):?", re.IGNORECASE)
_NO_VALUE = {"<na>", "nan", "null", "\\n"}  # As programs write it.
_NO_NUMBER = {*_NO_VALUE, "n/a", "na", "none", "?", "-"}  # Among words, these name classes.
_MANY_CLASSES = 20


def check_rows(table: Table) -> None:
    labels = table.labels or []
    rows = Counter(labels)
    for label, text in zip(labels, table.texts, strict=True):
        if label and not any(text) and rows[label] == 1:
            reason = "which no other row has, and no text; remove the row, such as a total"
            raise table.refusal(label, reason)
    for label in rows:
        if _FAILED_FORMULA.fullmatch(label):
            raise table.refusal(label, "from a formula that failed; correct it or remove the row")
    if (
        labels[-1]
        and _TOTAL.fullmatch(table.texts[-1][0])
        and rows[labels[-1]] == 1 < len(labels) - 2
    ):
        reason = f"and its text is {listed(table.texts[-1])}; remove the total"
        raise table.refusal(labels[-1], reason)


def check_classes(table: Table, stated: bool) -> None:
    """It is `stated` if the user has said that the labels are classes."""
    rows = Counter(table.labels or ())
    spellings: dict[Key, list[str]] = defaultdict(list)
    for label in rows:
        spellings[label_key(label)].append(label)
    words = [label for label in rows if as_number(label) is None]
    gaps = [label for label in words if label_key(label) in _NO_NUMBER]
    few_words = 0 < sum(rows[label] for label in words) < rows.total() / 5
    if len(spellings) > max(_MANY_CLASSES, 0.9 * rows.total()):
        raise Error(
            f"nearly every row of '{table.path}' has a label of its own ({listed([*rows], 3)}); "
            "use --label-column for another column, or --loss mse to predict a number"
        )
    if few_words or 0 < len(gaps) == len(words) < len(rows):
        raise table.refusal(words[0], "where the others are numbers; correct it or remove the row")
    for label in gaps:
        if label_key(label) in _NO_VALUE and not stated:
            reason = "which may stand for none; remove the row, or give --loss cross_entropy"
            raise table.refusal(label, reason)
    fractions = [key for key in spellings if isinstance(key, str)]
    if not words and fractions and len(spellings) > _MANY_CLASSES and not stated:
        reason = f"one of {len(spellings)} numbers; give --loss mse, or cross_entropy for classes"
        raise table.refusal(spellings[fractions[0]][0], reason)
    if lone := [group[0] for group in spellings.values() if sum(map(rows.__getitem__, group)) == 1]:
        note(f"{table.path}: labels that only one row has: {listed(lone)}")
    if merged := [f"({listed(group, 4)})" for group in spellings.values() if len(group) > 1]:
        note(f"{table.path}: spellings of one class: {', '.join(merged[:8])}")


def doubtful_comma(cells: Iterable[str]) -> str | None:
    """A comma is a decimal one, unless it might as well set off thousands."""
    commas = [cell for cell in cells if "," in cell]
    is_doubtful = all(re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", cell) for cell in commas)
    return commas[0] if commas and is_doubtful else None


def check_numbers(table: Table) -> None:
    if label := doubtful_comma(table.labels or ()):
        reason = "whose comma may mark decimals or thousands; write it with a point, or without"
        raise table.refusal(label, reason)
