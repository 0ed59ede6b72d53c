"""Works out what the labels of a table ask a model to learn, and turns them into numbers."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from benday._arrays import Array
from benday._checks import Error
from benday._cli import label_checks, label_lists
from benday._cli.columns import SCORE_NAMES, name_key
from benday._cli.heads import IGNORED, Choice, Head, choose_classes, marks_no_label
from benday._cli.label_lists import Lists
from benday._cli.labels import ClassIndex, as_number, label_key
from benday._cli.models import MULTI_LABEL, REGRESSION, SINGLE_LABEL, Problem
from benday._cli.output import counted, listed, note
from benday._cli.tables import Table

REGRESSION_LOSSES = ("mse", "l1")
_BINARY = "binary_cross_entropy"
_MOST_GRADES = 20


@dataclass(frozen=True)
class Targets:
    problem: Problem
    loss: str
    choice: Choice

    def encode(self, table: Table) -> Array:
        """A row for each of the table's, in the form that the loss takes."""
        distinct = {label: row for row, label in enumerate(dict.fromkeys(table.labels or ()))}
        rows = np.array([distinct[label] for label in table.labels or ()])
        if self.problem == REGRESSION:
            return np.take(_numbers(table), rows, axis=0)
        members, index = members_of(table, self.choice.classes), ClassIndex(self.choice.classes)
        positions = [[index.get(name) for name in members[label]] for label in distinct]
        for label, found in zip(distinct, positions, strict=True):
            if None in found or (len(found) != 1 and self.problem == SINGLE_LABEL):
                raise table.refusal(label, f"not one of the classes {listed(self.choice.classes)}")
        if self.choice.one_score or (self.loss != _BINARY and self.problem == SINGLE_LABEL):
            return np.take(np.array(positions, np.int64), rows)
        flags = np.zeros((len(distinct), len(self.choice.classes)), np.uint8)
        for row, found in enumerate(positions):
            flags[row, np.array(found, np.int64)] = 1
        return np.take(flags, rows, axis=0)


def members_of(table: Table, classes: list[str]) -> Lists:
    """The names in each label. It has several if it is a list, or joins some of the `classes`."""
    known = ClassIndex(classes)
    members = {label: [label] for label in dict.fromkeys(table.labels or ()) if label}
    unknown = [label for label in members if label not in known]
    if unknown and (lists := label_lists.bracketed(table)):
        return label_lists.as_sets(table, lists)[0]
    for separator in ";|, ":
        for label, parts in label_lists.separated(unknown, separator).items():
            if parts and all(part in known for part in parts):
                members[label] = parts
    return members


def is_no_label(label: str, classes: ClassIndex) -> bool:
    return not label or (label_key(label) in (-1, IGNORED) and label not in classes)


def without_unlabelled(table: Table, classes: list[str]) -> Table:
    """Leaves out the rows that -1 marks, unless it is one of the `classes`."""
    index, labels = ClassIndex(classes), table.labels or []
    marks = {label for label in set(labels) if is_no_label(label, index)}
    if not marks:
        return table
    keep = [label not in marks for label in labels]
    if not any(keep):
        raise Error(f"every row of '{table.path}' has the label {labels[0]}, which stands for none")
    note(
        f"{table.path}: {listed(sorted(marks))} stands for no label, so "
        f"{counted(keep.count(False), 'row')} will not count"
    )
    return table.take(list(compress(range(len(keep)), keep)))


def find_targets(
    table: Table, head: Head, loss: str | None, wanted: int | None, stated: Problem | None = None
) -> tuple[Table, Targets]:
    """The rows that have labels, and what these are. The last three come from the user's flags."""
    labels = dict.fromkeys(table.labels or ())
    lists = label_lists.bracketed(table)
    classifies = loss in ("cross_entropy", _BINARY) or stated in (SINGLE_LABEL, MULTI_LABEL)
    inferred = not classifies and _is_regression(table, head, [*labels], lists)
    if loss in REGRESSION_LOSSES or stated == REGRESSION or inferred:
        return table, _regression(table, head, loss or "mse")
    if stated == MULTI_LABEL:
        head = replace(Head() if head.width == 1 else head, problem=stated)
    is_multi = head.problem == MULTI_LABEL and loss != "cross_entropy"
    if not lists and loss != "cross_entropy" and (stated != SINGLE_LABEL or is_multi):
        lists = _separated_lists(table, head, asked=is_multi or loss == _BINARY)
    if lists:
        lists, width = label_lists.as_sets(table, lists)
        names = [name for label in table.labels or () for name in lists[label]]
        names += map(str, range(width or 0))
        if several := next((label for label in lists if len(lists[label]) != 1), None):
            if loss == "cross_entropy":
                raise table.refusal(several, f"a list of labels, which needs {_BINARY}")
            choice = choose_classes(Head() if head.width == 1 else head, names, wanted, table.path)
            return table, Targets(MULTI_LABEL, loss or _BINARY, choice)
    else:
        if marks_no_label(head, labels, wanted, table.path) is not None:
            table = without_unlabelled(table, [])
        names, known = table.labels or [], ClassIndex(head.classes)
        if not all(name in known for name in set(names)):
            label_checks.check_classes(table, stated=classifies)

    if loss == "cross_entropy" and head.width == 1:
        head = Head(activation=head.activation)
    choice = choose_classes(head, names, wanted, table.path)
    stays = not choice.new_width or bool(choice.kept)
    is_multi = is_multi and not choice.one_score and (stays or stated == MULTI_LABEL)
    if loss == _BINARY and not (choice.one_score or is_multi):
        if len(choice.classes) != 2:
            raise Error(f"{loss} is for two classes, and '{table.path}' has {len(choice.classes)}")
        if choice.new_width and not choice.kept:
            choice = Choice(choice.classes, 1, one_score=True)
    independent = choice.one_score or is_multi or head.ends_in("sigmoid")
    loss = loss or (_BINARY if independent else "cross_entropy")
    return table, Targets(MULTI_LABEL if is_multi else SINGLE_LABEL, loss, choice)


def _separated_lists(table: Table, head: Head, asked: bool) -> Lists | None:
    """Of labels such as "art|fun". Unless lists were `asked` for, that may be a class's name."""
    known = ClassIndex(head.classes)
    labels = dict.fromkeys(table.labels or ())
    if all(label in known for label in labels):
        return None
    found = label_lists.find_separator([*labels, *head.classes])
    if found and found[1] in labels and not asked:
        raise table.refusal(
            found[1],
            f"which may be several labels or one; give --loss {_BINARY} for multi-label "
            "training, or --loss cross_entropy",
        )
    if asked and (len(labels) > 2 or head.problem == MULTI_LABEL):
        plain = (mark for mark in ";|," if any(mark in label for label in labels))
        if separator := found[0] if found else next(plain, None):
            return label_lists.separated(labels, separator)
    return None


def _is_regression(table: Table, head: Head, labels: list[str], lists: Lists | None) -> bool:
    """As in transformers, a single score predicts a number; but two labels are two classes."""
    values = [value for each in lists.values() for value in each] if lists else labels
    numbers = {as_number(value) for value in values}
    if head.problem == REGRESSION:
        return numbers != {None}
    known = len(numbers - {None})
    has_gaps = numbers in ({-1, 0, 1}, {IGNORED, 0, 1})
    if head.width == 1 or lists or has_gaps or known < 3:
        return head.width == 1 and not (head.classes or lists or has_gaps) and known > 2
    return _are_quantities(table, head, labels)


def _are_quantities(table: Table, head: Head, labels: list[str]) -> bool:
    """Rather than the numbers of classes. A few words among them are slips, for later to name."""
    numbers = {number for number in map(as_number, labels) if number is not None}
    known = ClassIndex(head.classes)
    spellings = {label_key(label) for label in labels if as_number(label) is not None}
    codes = len(spellings) > len(numbers) and len(numbers) <= _MOST_GRADES  # Such as 1.1 and 1.10.
    if codes or 2 * len(numbers) < len(labels) or all(label in known for label in labels):
        return False
    name = name_key(table.label_name)
    is_named = name.endswith(tuple(SCORE_NAMES))
    if any(number % 1 for number in numbers):
        return is_named or len(numbers) > _MOST_GRADES
    are_positions = max(numbers) - min(numbers) < 1.2 * len(numbers)
    is_sparse = 4 * len(numbers) > len(table.texts) and not are_positions
    may_measure = name in ("target", "y") or len(table.texts[0]) > 2  # A table of numbers.
    return len(numbers) > _MOST_GRADES and (is_named or (may_measure and is_sparse))


def _regression(table: Table, head: Head, loss: str) -> Targets:
    numbers = _numbers(table)
    width = numbers[0].size
    outside = head.ends_in("sigmoid") and (numbers.min() < 0 or numbers.max() > 1)
    if outside or (head.ends_in("softmax") and width == 1):
        raise Error(
            f"the model ends in a {head.activation}, and cannot give the numbers in "
            f"'{table.path}'; export it without that function"
        )
    if head.problem == REGRESSION and head.width not in (None, width) and head.gives_scores:
        raise Error(
            f"the model predicts {counted(head.width or 0, 'number')}, and a label of "
            f"'{table.path}' has {width}; give --num-classes {width} --loss {loss} for a new layer"
        )
    stays = head.width == width and (width == 1 or head.gives_scores)
    return Targets(REGRESSION, loss, Choice([], None if stays else width))


def _numbers(table: Table) -> Array:
    """For each distinct label, in the order of the table."""
    lists = label_lists.bracketed(table)
    if not lists:
        label_checks.check_numbers(table)
    rows: list[list[float | None]] = []
    for label in dict.fromkeys(table.labels or ()):
        rows.append(list(map(as_number, lists[label] if lists else [label])))
        if None in rows[-1] or not rows[-1] or len(rows[-1]) != len(rows[0]):
            wanted = f"a list of {len(rows[0])} numbers" if lists else "a number"
            raise table.refusal(label, f"not {wanted}")
    numbers = np.array(rows, np.float32)
    return numbers[:, 0] if numbers.shape[1] == 1 else numbers
