"""Reads which texts belong together: pairs, triplets, scored pairs or labelled texts."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from benday._arrays import Array
from benday._checks import Error
from benday._cli import label_checks, tables
from benday._cli.columns import TEXT_NAMES, Columns, Layout, name_key, position
from benday._cli.data_files import DataFile
from benday._cli.heads import Choice, affirmative_last
from benday._cli.jobs import splits
from benday._cli.labels import ClassIndex, as_number, find_classes, label_key
from benday._cli.models import REGRESSION
from benday._cli.output import listed
from benday._cli.tables import Table
from benday._cli.text_labels import Targets

_ANCHORS, _POSITIVES = ["anchor", "query", "question"], ["positive", "pos"]
_NEGATIVE = re.compile(r"(hard)?neg(ative)?\d*")
# A chain of matches through more of the rows than this runs through some stock answer.
_LARGEST_TOPIC = 0.2


def named_columns(names: list[str]) -> list[int]:
    """The anchor, the positive and any negatives; or none."""
    keys = list(map(name_key, names))
    pairs = [(anchor, positive) for anchor in _ANCHORS for positive in _POSITIVES]
    found = next((pair for pair in pairs if set(pair) <= set(keys)), None)
    if not found:
        return []
    return [*map(keys.index, found), *(i for i, key in enumerate(keys) if _NEGATIVE.fullmatch(key))]


@dataclass
class Matches:
    """Without labels, a row is an anchor, its positive and any negatives."""

    table: Table
    scores: Array | None = None  # Of pairs.

    @property
    def has_classes(self) -> bool:
        return len(self.table.texts[0]) == 1

    def take(self, rows: list[int]) -> "Matches":
        return Matches(self.table.take(rows), None if self.scores is None else self.scores[rows])

    @cached_property
    def ids(self) -> Array:
        """A number for each text. Those that differ only in case and spaces share one."""
        keys = (" ".join(text.casefold().split()) for row in self.table.texts for text in row)
        return splits.numbered(keys).reshape(len(self.table.texts), -1)

    @cached_property
    def topics(self) -> Array:
        """A number for each row: its class, or the chain of matches that it is part of."""
        if self.has_classes:
            return splits.numbered(map(label_key, self.table.labels or ()))
        parents = list(range(self.ids.max() + 1))

        def root(text: int) -> int:
            while parents[text] != text:
                parents[text] = parents[parents[text]]
                text = parents[text]
            return text

        for anchor, positive in self.ids[:, :2].tolist():
            parents[root(anchor)] = root(positive)
        chains = np.array([root(anchor) for anchor in self.ids[:, 0].tolist()])
        too_long = np.bincount(chains)[chains] > max(_LARGEST_TOPIC * len(chains), 4)
        return np.where(too_long, len(parents) + self.ids[:, 0], chains)

    @cached_property
    def _texts_by_topic(self) -> dict[int, set[int]]:
        texts = defaultdict(set)
        for topic, ids in zip(self.topics.tolist(), self.ids[:, :2].tolist(), strict=True):
            texts[topic].update(ids)
        return texts

    def related(self, row: int) -> set[int]:
        """The texts that must never count against this row's anchor."""
        return self._texts_by_topic[int(self.topics[row])]


def read_matches(data: DataFile, layout: Layout, predicting: bool = False) -> Matches:
    if table := _read_unlabelled(data, layout):
        return Matches(table)
    table = tables.read_table(data, layout, predicting=predicting)
    if predicting:
        return Matches(table)
    label_checks.check_rows(table)
    if len(table.texts[0]) == 1:
        label_checks.check_classes(table, stated=False)
        return Matches(table)
    labels = table.labels or []
    if None in map(as_number, set(labels)) and len(names := find_classes(labels)) == 2:
        index = ClassIndex(affirmative_last(names))
        return Matches(table, np.array([index.get(label) for label in labels], np.float32))
    return Matches(table, Targets(REGRESSION, "mse", Choice([])).encode(table))


def _read_unlabelled(data: DataFile, layout: Layout) -> Table | None:
    """If the table has matching texts and nothing else to go by."""
    if layout.label_column:
        return None
    named = next((row for row in data.first_rows() if _columns(row)), None)
    if named is None and len(layout.text_columns) < 2:
        return None
    given = layout.text_columns or [(named or [])[index] for index in _columns(named or [])]
    names, rows = tables.split_rows(data, replace(layout, text_columns=given))
    names, width = tables.line_up(names, rows)
    columns = [position(column, names, width) for column in given]
    if named is None and len(columns) == 2 and width > 2:
        return None
    table = tables.select(data.path, names, rows, width, Columns(columns, None), True, "text")
    for row, texts in enumerate(table.texts):
        if not all(texts):
            raise Error(f"{table.place(row)} has an empty text beside {listed([max(texts)])}")
    return table


def _columns(names: list[str]) -> list[int]:
    keys = [name_key(name) for name in names if name]
    is_pair = len(names) == 2 and tuple(keys) in TEXT_NAMES
    return named_columns(names) or ([0, 1] if is_pair else [])
