"""Prints what a model makes of texts, a row at a time."""

import json
from typing import Any

import numpy as np

from benday._arrays import Array
from benday._checks import Error
from benday._cli.labels import ClassIndex
from benday._cli.models import MULTI_LABEL, ModelFile
from benday._cli.output import counted, listed, note, print_row
from benday._cli.tables import Table, Text
from benday._cli.text_labels import is_no_label, members_of


def _listed(array: Array) -> Any:
    """With None for the numbers that JSON cannot spell."""
    finite = np.isfinite(array)
    return array.tolist() if finite.all() else np.where(finite, array, np.array(None)).tolist()


class Classifier:
    """Reads the scores of a model whose classes are known."""

    def __init__(self, model: ModelFile) -> None:
        self.classes = model.classes()
        self.is_multi_label = model.problem() == MULTI_LABEL
        self._activation = model.activation(model.output())

    def probabilities(self, scores: Array) -> Array:
        scores = scores.astype(np.float64).ravel()
        if self._activation:
            chances = np.exp(scores) if self._activation.startswith("log_") else scores
        elif self.is_multi_label or len(scores) == 1:
            chances = np.exp(-np.logaddexp(0, -scores))
        else:
            chances = np.exp(scores - scores.max())
            chances /= chances.sum()
        if len(chances) == 1 and len(self.classes) == 2:
            return np.array([1 - chances[0], chances[0]])
        if len(chances) != len(self.classes):
            raise Error(
                f"the model names {len(self.classes)} classes, but gives {len(scores)} scores"
            )
        return chances

    def choose(self, chances: Array) -> list[int]:
        chosen = np.flatnonzero(chances > 0.5) if self.is_multi_label else [chances.argmax()]
        return list(map(int, chosen))


class Predictions:
    """Keeps no row once it is printed."""

    def __init__(self, classifier: Classifier, table: Table, as_json: bool) -> None:
        self._classifier, self._table, self._as_json = classifier, table, as_json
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
            self._print_json(text, {"output": _listed(output)})
        else:
            print_row([np.array2string(output.squeeze(), threshold=16), *text])

    def _print_classes(self, text: Text, chances: Array, chosen: list[int]) -> None:
        classes = self._classifier.classes
        names = [classes[index] for index in chosen]
        if self._as_json:
            answer = {"labels": names} if self._classifier.is_multi_label else {"label": names[0]}
            by_class = dict(zip(classes, _listed(chances), strict=True))
            self._print_json(text, {**answer, "probabilities": by_class})
        else:
            print_row([", ".join(names), ", ".join(f"{chances[i]:.3f}" for i in chosen), *text])

    def _print_json(self, text: Text, fields: dict[str, Any]) -> None:
        row = json.dumps({"text": text[0] if len(text) == 1 else text, **fields})
        print(", " if self._rows else '{"predictions": [', row, sep="", end="")

    def finish(self) -> None:
        accuracy = self._right / self._judged if self._judged else None
        if self._as_json:
            print("]}" if accuracy is None else f'], "accuracy": {accuracy}}}')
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
            f"from {listed([(table.labels or [])[rows[0]]])} on line {table.lines[rows[0]]}"
        )
    return expected if len(unknown) < len(expected) else {}
