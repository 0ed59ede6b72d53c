"""The usual measures of classes, numbers and rankings."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from benday._arrays import Array
from benday._checks import Error
from benday._cli.jobs.evaluation import WORST_ROWS, ClassResult, Confusion, Evaluation, Miss
from benday._cli.jobs.scoring import Scorer

Describe = Callable[[int, str, str], Miss]  # From a row, its label and its prediction.


def share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


def by_class(names: Sequence[str], right: Array, wanted: Array, said: Array) -> list[ClassResult]:
    """From counts for each class. One that is neither a label nor predicted is left out."""
    results = [
        ClassResult(
            name,
            share(hits, guesses),
            share(hits, rows),
            share(2 * hits, rows + guesses),
            int(rows),
        )
        for name, hits, rows, guesses in zip(names, right, wanted, said, strict=True)
        if rows or guesses
    ]
    return sorted(results, key=lambda each: (each.f1, -each.rows))


def macro_f1(classes: list[ClassResult]) -> float:
    return share(sum(each.f1 for each in classes), len(classes))


def worst_of(badness: Array) -> list[int]:
    """The rows where it is highest, and above 0."""
    return [
        int(row) for row in np.argsort(-badness, kind="stable")[:WORST_ROWS] if badness[row] > 0
    ]


def of_classes(
    outputs: Iterable[Array], labels: Array, scorer: Scorer, describe: Describe
) -> Evaluation:
    """The labels are positions or, for several classes in a row, flags."""
    names, count = scorer.classes, len(scorer.classes)
    right, wanted, said = np.zeros((3, count))
    badness, chosen, pairs = np.zeros(len(labels)), [], Counter[tuple[int, int]]()
    truths = [np.flatnonzero(row).tolist() if row.ndim else [int(row)] for row in labels]
    for row, (output, truth) in enumerate(zip(outputs, truths, strict=True)):
        chances = scorer.probabilities(output)
        chosen.append(answer := scorer.choose(chances))
        right[[index for index in answer if index in truth]] += 1
        wanted[truth] += 1
        said[answer] += 1
        if answer != truth:
            chances[truth] -= 1
            badness[row] = np.abs(chances).sum()
        if len(truth) == len(answer) == 1 and not scorer.is_multi_label:
            pairs[truth[0], answer[0]] += 1
    classes = by_class(names, right, wanted, said)
    measures = {"accuracy": share(sum(map(list.__eq__, chosen, truths)), len(labels))}
    if scorer.is_multi_label:
        measures["f1"] = share(2 * right.sum(), wanted.sum() + said.sum())

    def spelled(indices: list[int]) -> str:
        return ", ".join(names[index] for index in indices)

    return Evaluation(
        len(labels),
        measures | {"macro_f1": macro_f1(classes)},
        classes,
        [Confusion(names[a], names[b], rows) for (a, b), rows in pairs.most_common()],
        [describe(row, spelled(truths[row]), spelled(chosen[row])) for row in worst_of(badness)],
    )


def of_numbers(outputs: Iterable[Array], labels: Array, describe: Describe) -> Evaluation:
    wanted = labels.reshape(len(labels), -1).astype(np.float64)
    given = np.array([output.ravel() for output in outputs], np.float64)
    if given.shape != wanted.shape:
        raise Error(f"the model gives {given.shape[1]} numbers, and a label has {wanted.shape[1]}")
    errors = np.abs(given - wanted)
    measures = {"mae": float(errors.mean()), "rmse": float(np.sqrt(np.square(errors).mean()))}

    def spelled(numbers: Array) -> str:
        return ", ".join(f"{number:.4g}" for number in numbers)

    worst = [describe(i, spelled(wanted[i]), spelled(given[i])) for i in worst_of(errors.sum(1))]
    return Evaluation(len(labels), measures | correlations(given, wanted), worst=worst)


def correlations(given: Array, wanted: Array) -> dict[str, float]:
    """Their means over the columns. They are 0 for a constant."""

    def pearson(x: Array, y: Array) -> float:
        x, y = x - x.mean(), y - y.mean()
        return share(float(x @ y), np.sqrt((x @ x) * (y @ y)))

    columns = list(zip(given.T, wanted.T, strict=True))
    return {
        "pearson": float(np.mean([pearson(x, y) for x, y in columns])),
        "spearman": float(np.mean([pearson(ranks(x), ranks(y)) for x, y in columns])),
    }


def ranks(values: Array) -> Array:
    """From 1 for the lowest. Equal values share the mean of theirs."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - (counts - 1) / 2)[inverse])


def auc(scores: Array, relevant: Array) -> float:
    yes, no = int(relevant.sum()), int((~relevant).sum())
    return share(ranks(scores)[relevant].sum() - yes * (yes + 1) / 2, yes * no)


def first_relevant(scores: Array, relevant: Array) -> int:
    """Its rank, from 1. It loses any tie."""
    return 1 + int((scores[~relevant] >= scores[relevant].max()).sum())
