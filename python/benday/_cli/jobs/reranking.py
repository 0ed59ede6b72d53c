"""Queries and passages, with a label or a score for how well they match."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benday._arrays import Array
from benday._checks import Error
from benday._cli.data_files import DataFile
from benday._cli.heads import Choice, affirmative_last
from benday._cli.jobs import measures, splits
from benday._cli.jobs.base import Task
from benday._cli.jobs.evaluation import Evaluation, Miss
from benday._cli.jobs.recipe import Tuning
from benday._cli.jobs.scoring import Scorer
from benday._cli.jobs.texts import TextJob
from benday._cli.labels import ClassIndex, as_number, find_classes
from benday._cli.models import REGRESSION, SINGLE_LABEL
from benday._cli.output import listed, print_row
from benday._cli.predictions import JsonRows, for_json
from benday._cli.tables import Table
from benday._cli.text_labels import Targets, find_targets

_BINARY = "binary_cross_entropy"


@dataclass(frozen=True)
class _Grades(Targets):
    """From 0 to the `highest`, taken for chances, so that the model's score stays a logit."""

    highest: float

    def encode(self, table: Table) -> Array:
        return np.asarray(np.clip(super().encode(table) / self.highest, 0, 1))


class RerankingJob(TextJob):
    what = "reranking"
    tuning = Tuning(rate=2e-5, rate_at_base_size=2e-5, epochs=2, most_epochs=5)

    def targets(self, table: Table) -> tuple[Table, Targets]:
        _check_pairs(table)
        head, loss = self.head(), self.args.loss
        wanted = self.args.num_classes or (
            None if head.gives_scores and head.width in (1, 2) else 1
        )
        if len(find_classes(table.labels or ())) <= 2 and loss not in ("mse", "l1"):
            return find_targets(table, head, loss, wanted, SINGLE_LABEL)
        targets = Targets(
            REGRESSION, loss or "mse", Choice([], None if head.width == 1 and not wanted else 1)
        )
        grades = targets.encode(table)
        if loss not in (None, _BINARY) or grades.min() < 0:  # Such as a teacher's logits.
            return table, targets
        return table, _Grades(REGRESSION, _BINARY, targets.choice, max(float(grades.max()), 1))

    def division(self, table: Table, labels: Array) -> tuple[Array, Array | None]:
        return np.zeros(len(labels)), splits.numbered(query for query, _ in table.texts)

    def prepare(self, task: Task, table: Table, labels: Array) -> None:
        super().prepare(task, table, labels)
        task.name, task.watched = "reranking", "auc"

    def _relevance(self, table: Table, scorer: Scorer, quiet: bool = False) -> Array:
        """A logit or a chance for each row."""
        outputs = np.array([row.ravel() for row in self.scores(table, scorer, quiet)], np.float64)
        if outputs.shape[1] > 2:
            raise Error(f"'{self.model.name}' has no single score to rank by; train it first")
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs[:, 1] - outputs[:, 0]

    def judge(self, table: Table, scorer: Scorer) -> Evaluation:
        _check_pairs(table)
        relevant, scores = _relevant(table, scorer.classes), self._relevance(table, scorer)
        ranked = [
            (rows, measures.first_relevant(scores[rows], relevant[rows]))
            for rows in _by_query(table)
            if relevant[rows].any()
        ]
        worst = []
        for index in measures.worst_of(np.array([rank - 1 for _, rank in ranked])):
            rows = ranked[index][0]
            best = table.texts[rows[np.where(relevant[rows], scores[rows], -np.inf).argmax()]]
            top = table.texts[rows[np.where(relevant[rows], -np.inf, scores[rows]).argmax()]]
            worst.append(Miss(best[0], best[1], top[1]))
        mrr = measures.share(sum(1 / rank for _, rank in ranked), len(ranked))
        return Evaluation(
            len(scores), {"auc": measures.auc(scores, relevant), "mrr": mrr}, worst=worst
        )

    def evaluate(self, data: DataFile, scorer: Scorer) -> Evaluation:
        return super().evaluate(
            data, scorer if scorer.classes else replace(scorer, problem=REGRESSION)
        )

    def run(self, data: DataFile | list[str], scorer: Scorer) -> None:
        if isinstance(data, list) and len(data) < 2:
            raise Error("give a query and then the passages to rank, or a file of pairs")
        table = self.table_to_run(data, scorer)
        if isinstance(data, list):
            table = Table(Path(), [], [(data[0], passage) for passage in data[1:]], None)
        _check_pairs(table)
        scores, places = self._relevance(table, scorer), {}
        for rows in _by_query(table):
            for rank, row in enumerate(rows[np.argsort(-scores[rows], kind="stable")].tolist(), 1):
                places[row] = rank
        if not self.args.json:
            for row, rank in places.items():
                print_row([str(rank), f"{scores[row]:.3f}", *table.texts[row]])
            return
        printed = JsonRows()
        for row, (text, score) in enumerate(zip(table.texts, for_json(scores), strict=True)):
            printed.add({"text": text, "score": score, "rank": places[row]})
        printed.finish({})


def _check_pairs(table: Table) -> None:
    if len(table.texts[0]) != 2:
        raise Error(
            f"reranking needs a query and a passage, and '{table.path}' gives one text; name the "
            "columns 'query' and 'passage', or give --text-column twice"
        )


def _by_query(table: Table) -> list[Array]:
    rows = defaultdict(list)
    for row, (query, _) in enumerate(table.texts):
        rows[query].append(row)
    return list(map(np.array, rows.values()))


def _relevant(table: Table, classes: list[str]) -> Array:
    """Of grades, those in the upper half of their range."""
    labels = table.labels or []
    if not classes and None not in map(as_number, set(labels)):
        grades = Targets(REGRESSION, "mse", Choice([])).encode(table)
        return np.asarray(grades > (grades.min() + grades.max()) / 2)
    names = classes or find_classes(labels)
    if len(names) != 2:
        raise Error(f"'{table.path}' needs numbers or two labels, and has {listed(names)}")
    index = ClassIndex(classes or affirmative_last(names))
    if unknown := next((label for label in dict.fromkeys(labels) if label not in index), None):
        raise table.refusal(unknown, f"not one of the classes {listed(names)}")
    return np.array([index.get(label) == 1 for label in labels])
