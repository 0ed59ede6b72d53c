"""Prints what a model makes of a table, a row at a time."""

import json
from typing import Any

import numpy as np

from benday._arrays import Array
from benday._cli.jobs.scoring import Scorer
from benday._cli.labels import ClassIndex
from benday._cli.output import counted, listed, note, print_row
from benday._cli.tables import Table, Text
from benday._cli.text_labels import is_no_label, members_of


def for_json(array: Array) -> Any:
    """With None for the numbers that JSON cannot spell."""
    finite = np.isfinite(array)
    return array.tolist() if finite.all() else np.where(finite, array, np.array(None)).tolist()


class JsonRows:
    """Prints {"predictions": [...]} as its rows come."""

    def __init__(self) -> None:
        self._before = '{"predictions": ['

    def add(self, row: dict[str, Any]) -> None:
        print(self._before, json.dumps(row), sep="", end="")
        self._before = ", "

    def finish(self, figures: dict[str, float]) -> None:
        rest = "".join(f", {json.dumps(key)}: {value}" for key, value in figures.items())
        print(f"]{rest}}}")


class Predictions:
    """Keeps no row once it is printed."""

    def __init__(self, classifier: Scorer, table: Table, as_json: bool, key: str) -> None:
        """`key` is JSON's for the inputs of a row."""
        self._classifier, self._table, self._as_json, self._key = classifier, table, as_json, key
        self._json = JsonRows()
        self._expected = _expected(table, classifier.classes) if classifier.classes else {}
        self._rows = self._judged = self._right = 0

    def add(self, output: Array) -> None:
        """For the table's next row."""
        text, classes = self._table.texts[self._rows], self._classifier.classes
        if not classes:
            self._print_output(text, output)
        else:
            chances = self._classifier.probabilities(output)
            chosen = self._classifier.choose(chances)
            self._print_classes(text, chances, chosen)
            label = self._table.labels[self._rows] if self._table.labels else ""
            if label in self._expected:
                self._judged += 1
                self._right += self._expected[label] == set(chosen)
        self._rows += 1

    def _print_output(self, text: Text, output: Array) -> None:
        if self._as_json:
            self._print_json(text, {"output": for_json(output)})
        else:
            numbers = output.squeeze()
            is_number = numbers.ndim == 0 and numbers.dtype.kind == "f"
            shown = f"{numbers:.6g}" if is_number else np.array2string(numbers, threshold=16)
            print_row([shown, *text])

    def _print_classes(self, text: Text, chances: Array, chosen: list[int]) -> None:
        classes = self._classifier.classes
        names = [classes[index] for index in chosen]
        if self._as_json:
            answer = {"labels": names} if self._classifier.is_multi_label else {"label": names[0]}
            by_class = dict(zip(classes, for_json(chances), strict=True))
            self._print_json(text, {**answer, "probabilities": by_class})
        else:
            print_row([", ".join(names), ", ".join(f"{chances[i]:.3f}" for i in chosen), *text])

    def _print_json(self, text: Text, fields: dict[str, Any]) -> None:
        self._json.add({self._key: text[0] if len(text) == 1 else text, **fields})

    def finish(self) -> None:
        accuracy = self._right / self._judged if self._judged else None
        if self._as_json:
            self._json.finish({} if accuracy is None else {"accuracy": accuracy})
        if accuracy is not None:
            note(f"accuracy {accuracy:.1%} on {counted(self._judged, 'row')}")


def _expected(table: Table, classes: list[str]) -> dict[str, set[int | None]]:
    """The classes that each label stands for. None is one that the model cannot predict."""
    index = ClassIndex(classes)
    expected = {
        label: set(map(index.get, members))
        for label, members in members_of(table, classes).items()
        if not is_no_label(label, index)
    }
    if unknown := {label for label, found in expected.items() if None in found}:
        rows = [row for row, label in enumerate(table.labels or ()) if label in unknown]
        note(
            f"{table.path}: {counted(len(rows), 'row')} with a label that the model does not have, "
            f"from {listed([(table.labels or [])[rows[0]]])} on {table.place(rows[0])}"
        )
    return expected if len(unknown) < len(expected) else {}
