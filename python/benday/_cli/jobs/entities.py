"""Finds the entities that tags mark, and measures them as CoNLL does."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from benday._cli.jobs import measures
from benday._cli.jobs.evaluation import Confusion, Evaluation, Miss
from benday._cli.jobs.tagged import ENTITY_TAG

Span = tuple[int, int, str]  # The first word, the one after the last, and the kind.


def are_entities(tags: Sequence[str]) -> bool:
    return "O" in tags or any(map(ENTITY_TAG.fullmatch, tags))


def spans(tags: Sequence[str], of_entities: bool = True) -> list[Span]:
    """For BIO, BIOES, BILOU and bare kinds. A tag that continues nothing starts an entity."""
    if not of_entities:
        return [(index, index + 1, tag) for index, tag in enumerate(tags)]
    found: list[Span] = []
    is_open = False
    for index, tag in enumerate(tags):
        mark, kind = (tag[0], tag[2:]) if ENTITY_TAG.fullmatch(tag) else ("I", tag)
        if is_open and mark in "IEL" and found[-1][2] == kind:
            found[-1] = (found[-1][0], index + 1, kind)
        elif tag != "O":
            found.append((index, index + 1, kind))
        is_open = tag != "O" and mark in "BI"
    return found


def evaluate(rows: list[tuple[list[str], list[str], list[str]]], tags: list[str]) -> Evaluation:
    """Each row has the words, their tags and the model's."""
    of_entities = are_entities(tags)
    pairs, errors = Counter[tuple[str, str]](), np.zeros(len(rows))
    for row, (_, wanted, said) in enumerate(rows):
        truth, answer = ({s[:2]: s[2] for s in spans(each, of_entities)} for each in (wanted, said))
        own = [(truth.get(place, ""), answer.get(place, "")) for place in truth | answer]
        pairs.update(own)
        errors[row] = sum(label != predicted for label, predicted in own)
    kinds = sorted({kind for pair in pairs for kind in pair} - {""})
    right = np.array([pairs[kind, kind] for kind in kinds])
    labels, answers = (
        np.array(
            [sum(count for pair, count in pairs.items() if pair[side] == kind) for kind in kinds]
        )
        for side in (0, 1)
    )
    classes = measures.by_class(kinds, right, labels, answers)
    if of_entities:
        found = {
            "entity_f1": measures.share(2 * right.sum(), labels.sum() + answers.sum()),
            "precision": measures.share(right.sum(), answers.sum()),
            "recall": measures.share(right.sum(), labels.sum()),
        }
    else:
        found = {"accuracy": measures.share(right.sum(), labels.sum())}

    def spelled(words: list[str], marks: list[str]) -> str:
        return ", ".join(
            f"{' '.join(words[a:b])} ({kind})" for a, b, kind in spans(marks, of_entities)
        )

    return Evaluation(
        len(rows),
        found | {"macro_f1": measures.macro_f1(classes)},
        classes,
        [Confusion(a or "(none)", b or "(none)", count) for (a, b), count in pairs.most_common()],
        [
            Miss(" ".join(words), spelled(words, wanted), spelled(words, said))
            for words, wanted, said in map(rows.__getitem__, measures.worst_of(errors))
        ],
    )
