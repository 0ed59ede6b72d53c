"""Decides what becomes of a model's last layer, given the classes of the data."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from benday._checks import Error
from benday._cli.labels import ClassIndex, find_classes, label_key
from benday._cli.models import ModelFile, Problem, Value
from benday._cli.output import listed, note

IGNORED = -100  # The label that the losses leave out.

_DENIAL = re.compile(
    r"(no[tn]?|neg|bad|false|wrong|fail|reject)(ed|ative)?(?![a-z])|(un|irr)[a-z]{4}|different"
)


@dataclass(frozen=True)
class Head:
    """The last layer as it is."""

    width: int | None = None  # Of a row's scores; None if there is no trained layer.
    classes: list[str] = field(default_factory=list)  # Their names, if they are known.
    activation: str = ""
    problem: Problem | None = None
    gives_scores: bool = False  # Whether they are surely not an encoder's features.

    def ends_in(self, function: str) -> bool:
        return self.activation.endswith(function)


@dataclass(frozen=True)
class Choice:
    """The classes to train, and the layer for them."""

    classes: list[str]
    new_width: int | None = None  # Unless the layer stays.
    kept: list[int | None] | None = None  # For each class of a new layer, the old one that it is.
    one_score: bool = False  # That of the second of two classes.


def find_head(model: ModelFile, output: Value, replaced: bool) -> Head:
    activation = model.activation(output)
    if replaced:
        return Head(activation=activation)
    if model.has_new_classifier():
        return Head(problem=model.problem())
    classes = model.classes() if output == model.output() else []
    is_named = re.search("logit|score|prob", output.name, re.IGNORECASE)
    width = output.width() or len(classes) or None
    return Head(width, classes, activation, model.problem(), bool(activation or is_named))


def marks_no_label(
    head: Head, labels: Collection[str], wanted: int | None, path: Path
) -> int | None:
    """The label -1 or -100, if it marks the rows that have none, as in GLUE and SNLI."""
    keys = set(map(label_key, labels))
    negative = [key for key in keys if isinstance(key, int) and key < 0]
    if negative not in ([-1], [IGNORED]) or str(negative[0]) in ClassIndex(head.classes):
        return None
    mark, others = negative[0], keys - {negative[0]}
    if not others:
        raise Error(f"every row of '{path}' has the label {mark}, which stands for none")
    width = wanted or head.width
    count = 2 if width == 1 else width
    numbered = others == set(range(len(others)))
    by_name = set(map(label_key, head.classes)) >= others
    if mark == IGNORED or (wanted and count == len(others)):
        return mark
    if wanted:
        return None
    is_scale = others == {0, 1}  # From -1 to 1.
    if not is_scale and count == len(others) and (numbered or by_name):
        return mark
    if others in ({0}, {1}) or (is_scale and count != 2 and not head.classes):
        return None
    if not numbered and not by_name and all(isinstance(key, int) for key in others):
        return None
    raise Error(
        f"the label -1 in '{path}' may be a class, or may mark rows without a label; remove "
        f"those rows, or give --num-classes {len(keys)} to make it a class"
    )


def choose_classes(head: Head, labels: Collection[str], wanted: int | None, path: Path) -> Choice:
    """Known classes keep their places and weights. `wanted` is --num-classes."""
    known = ClassIndex(head.classes)
    unknown = {label for label in set(labels) if known.by_name(label) is None}
    new = find_classes(filter(unknown.__contains__, labels))
    if head.classes and not new:
        return Choice(head.classes, one_score=head.width == 1)
    if head.classes and not unknown.issuperset(labels):
        if head.width == 1:
            raise Error(
                f"the model has one score, for {listed(head.classes)}, and no place for "
                f"{listed(new)}; give --num-classes to replace its last layer"
            )
        return extended(head.classes, [name for name in new if name not in known])
    if choice := _by_position(head, new, wanted, path):
        return choice
    if len(new) < 2:
        raise Error(f"every row of '{path}' has the label {listed(new)}; two are needed")
    if len(new) == 2 and 1 in (head.width, wanted):
        return Choice(affirmative_last(new), wanted, one_score=True)
    if head.classes:
        note(f"the model's classes, {listed(head.classes, 4)}, are others: it gets a new layer")
    return Choice(new, len(new))


def extended(classes: list[str], new: list[str]) -> Choice:
    if not new:
        return Choice(classes)
    note(f"the model keeps its {len(classes)} classes, and gains {listed(new, 20)}")
    kept: list[int | None] = [*range(len(classes)), *[None] * len(new)]
    return Choice(classes + new, len(kept), kept)


def _by_position(head: Head, found: list[str], wanted: int | None, path: Path) -> Choice | None:
    """For labels that are the positions of the model's scores."""
    numbers = [key for key in map(label_key, found) if isinstance(key, int) and key >= 0]
    width = wanted or head.width or 0
    if len(numbers) < len(found) or width < 2:
        return None
    positions = [str(index) for index in range(width)]
    if wanted:  # Some classes may have no rows.
        return Choice(positions, wanted) if max(numbers) < wanted else None
    beyond = [number for number in numbers if number >= width]
    if beyond != list(range(width, width + len(beyond))):
        return None
    if numbers == list(range(width)):
        return Choice(head.classes or positions)
    appended = list(map(str, beyond))
    if head.classes and head.classes == [f"LABEL_{index}" for index in range(width)]:
        return None if numbers == list(range(1, width + 1)) else extended(head.classes, appended)
    if not (head.classes or head.gives_scores):
        return None
    if numbers == list(range(len(numbers))):
        # A numbering of the data's own need not mean what the model's names say.
        return extended(positions, appended) if beyond else None
    if numbers == list(range(1, len(numbers) + 1)):
        return None
    if head.classes:
        raise Error(
            f"the labels {listed(found)} of '{path}' may be positions among the model's classes, "
            f"{listed(head.classes, 4)}, or other classes; write the names in their place, or "
            f"give --num-classes {len(found)} for a new layer"
        )
    return extended(positions, appended)


def affirmative_last(pair: list[str]) -> list[str]:
    """A single score says yes, so "relevant" comes after "unrelated" and "not relevant"."""
    first, second = (name.casefold() for name in pair)

    def denies(name: str, other: str) -> bool:
        prefixed = re.fullmatch(rf"(i[lmnr]|mis|dis|non|un)\W?{re.escape(other)}", name)
        return bool(prefixed or _DENIAL.match(name))

    ordered = pair[::-1] if denies(second, first) and not denies(first, second) else pair
    note(f"the model's one score is that of {listed(ordered[1:])}")
    return ordered


def check_trainable(head: Head, loss: str) -> None:
    if head.ends_in("softmax") and loss == "binary_cross_entropy":
        raise Error(
            "the model ends in a Softmax, which makes its classes exclude each other, and these "
            "labels need a score of its own for each; export the model without the Softmax"
        )
