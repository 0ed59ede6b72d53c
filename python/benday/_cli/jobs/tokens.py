"""Gives each word a tag, such as the kind of entity that it is part of."""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benday._arrays import Array, Arrays
from benday._checks import Error
from benday._cli import options
from benday._cli.batches import POOL_BATCHES
from benday._cli.data_files import DataFile
from benday._cli.heads import IGNORED, Choice, Head, choose_classes
from benday._cli.jobs import entities, splits, tagged, weighting
from benday._cli.jobs.base import SAMPLE_ROWS, Job, Task, Validation
from benday._cli.jobs.evaluation import Evaluation
from benday._cli.jobs.recipe import Tuning
from benday._cli.jobs.scoring import Scorer
from benday._cli.jobs.tagged import ENTITY_TAG, Sentence
from benday._cli.jobs.texts import TEXT_FLAGS
from benday._cli.labels import ClassIndex
from benday._cli.models import SINGLE_LABEL, ModelFile
from benday._cli.output import listed, print_row
from benday._cli.predictions import JsonRows
from benday._cli.progress import progress
from benday._cli.text import Encoder, TextBatches, Tokens
from benday.loss import StockLoss


class _WordBatches(TextBatches):
    """A long sentence takes several rows. A word is scored at its first token."""

    def __init__(self, encoder: Encoder, sentences: Sequence[Sentence], size: int) -> None:
        parts: list[Tokens] = []
        texts, self.firsts = [], []
        for sentence in progress("tokenising", sentences):
            done = 0
            for tokens, firsts in encoder.encode_words(sentence.words):
                parts.append(tokens)
                self.firsts.append(firsts)
                texts.append(tuple(sentence.words[done : (done := done + len(firsts))]))
        super().__init__(encoder, texts, None, size)
        self.store(np.arange(len(parts)), Tokens(*map(np.concatenate, zip(*parts, strict=True))))
        self._starts_of_words = np.cumsum([0, *map(len, self.firsts)])
        self.tags: Array | None = None  # Of all the words.

    def settings(self) -> object:
        return [super().settings(), None if self.tags is None else self.tags.tolist()]

    def inputs(self, group: Array, random: np.random.Generator | None) -> Arrays:
        batch = super().inputs(group, random)
        if self.tags is None:
            return batch
        labels = np.full(next(iter(batch.values())).shape, IGNORED)
        for own, row in zip(labels, group.tolist(), strict=True):
            firsts = self.firsts[row]
            tags = self.tags[self._starts_of_words[row] :][: len(firsts)]
            own[self.span(row, batch)][firsts[firsts >= 0]] = tags[firsts >= 0]
        return batch | {"labels": labels}

    def without_padding(self, row: int, output: Array, batch: Arrays) -> Array:
        """The best class for each word, or -1 for one that has no token."""
        if output.ndim != 2:
            raise Error("the model scores whole texts, and not each token")
        firsts = self.firsts[row]
        best = np.append(output[self.span(row, batch)].argmax(1), -1)
        return np.asarray(best[firsts])


class TokensJob(Job):
    what = "tagged words"
    flags = (
        *TEXT_FLAGS,
        "text_column",
        "label_column",
        "header",
        "encoding",
        "class_weights",
        "label_smoothing",
    )
    tuning = Tuning(
        rate=2e-4, rate_at_base_size=5e-5, batch_size=16, least_steps=300, most_epochs=15
    )

    def __init__(self, model: ModelFile, args: argparse.Namespace) -> None:
        super().__init__(model, args)
        options.refuse_given(args, ["loss", "save_pretrained"], "does not apply to tagged words")
        output = self.output()
        if output.shape is not None and len(output.shape) != 3:
            raise Error(
                f"'{output.name}' of '{model.name}' has no row for each token; use an encoder, or "
                "name its features with --output"
            )
        self._encoder = Encoder(model, args.tokenizer, args.max_length)

    def _choose(self, sentences: list[Sentence], path: Path) -> tuple[Choice, str | None]:
        """With the pooling, if the model is an encoder."""
        tags = [tag for sentence in sentences for tag in sentence.tags or ()]
        head, wanted = self.head(), self.args.num_classes
        is_encoder = "logit" not in self.output().name and not head.classes
        head = Head() if is_encoder else head
        counts, known = Counter(tags), ClassIndex(head.classes)
        odd = [
            tag
            for tag in counts
            if tag != "O" and not ENTITY_TAG.fullmatch(tag) and tag not in known
        ]
        if odd and 2 * len(odd) <= len(counts) and any(map(ENTITY_TAG.fullmatch, counts)):
            _refuse_tag(sentences, odd[0], path, "which is neither O nor like B-NAME")
        if (
            head.classes
            and all(tag in known for tag in counts)
            and not all(map(str.isdecimal, counts))
        ):
            return Choice(head.classes), None
        own = set(head.classes).intersection(counts) <= {"O"} and not all(
            map(str.isdecimal, counts)
        )
        choice = choose_classes(Head() if own else head, tags, wanted, path)
        if wanted not in (None, choice.new_width):
            raise Error(f"--num-classes is {wanted}, but these tags need {choice.new_width}")
        return choice, "none" if is_encoder else None

    def task(self, data: DataFile, validation: Validation) -> Task:
        layout, held_out = options.layout_of(self.args), None
        sentences = tagged.read_sentences(data, layout)
        choice, pooling = self._choose(sentences, data.path)
        if isinstance(validation, float):
            counts = Counter(tag for sentence in sentences for tag in sentence.tags or ())
            rarest = splits.numbered(
                min(each.tags or (), key=counts.__getitem__) for each in sentences
            )
            groups = splits.duplicates(tuple(each.words) for each in sentences)
            sides = splits.hold_out(rarest, groups, validation, self.args.seed, data.path)
            sentences, held_out = ([sentences[row] for row in rows] for rows in sides)
        elif validation:
            held_out = tagged.read_sentences(validation, layout)
        size = self.batch_size(len(sentences))

        def batches(some: list[Sentence], source: Validation) -> _WordBatches:
            path = source.path if isinstance(source, DataFile) else data.path
            found = _WordBatches(self._encoder, some, size)
            found.tags = _positions(some, choice.classes, path)
            return found

        rows = batches(sentences, data)
        assert rows.tags is not None
        judged = held_out or [sentences[row] for row in splits.spread(len(sentences), SAMPLE_ROWS)]
        weighted = weighting.weighted_loss(self.args, "cross_entropy", choice.classes, rows.tags)
        task = Task(
            name="tokens",
            data=rows,
            rows=rows.count,
            batch_size=size,
            loss="cross_entropy",
            loss_function=replace(weighted or StockLoss("cross_entropy"), axis=-1),
            validation=batches(held_out, validation) if held_out else None,
            validation_rows=len(held_out or ()),
            judge=lambda scorer: self._judge(judged, data.path, scorer),
            watched="entity_f1" if entities.are_entities(choice.classes) else None,
            output=self.output().name,
            pooling=pooling,
            start=rows,
            metadata=self._encoder.metadata(),
        )
        task.adopt(choice, SINGLE_LABEL, self.model)
        return task

    def _tags(
        self, sentences: list[Sentence], scorer: Scorer, quiet: bool = False
    ) -> Iterator[list[str]]:
        if not scorer.classes:
            raise Error(f"'{self.model.name}' has no tags to give; train it first")
        names, size = [*scorer.classes, "O"], self.batch_size(len(sentences))
        size = self.model.fixed_batch_size() or size
        with progress("running", total=len(sentences)) as bar:
            bar.disable = bar.disable or quiet
            for start in range(0, len(sentences), POOL_BATCHES * size):
                some = sentences[start : start + POOL_BATCHES * size]
                found = iter(
                    np.concatenate(scorer.pool(_WordBatches(self._encoder, some, size))).tolist()
                )
                yield from ([names[next(found)] for _ in sentence.words] for sentence in some)
                bar.update(len(some))

    def _judge(self, sentences: list[Sentence], path: Path, scorer: Scorer) -> Evaluation:
        wanted = iter(
            _positions(sentences, scorer.classes, path).tolist() if scorer.classes else ()
        )
        rows = [
            (sentence.words, [scorer.classes[next(wanted)] for _ in said], said)
            for sentence, said in zip(sentences, self._tags(sentences, scorer), strict=True)
        ]
        return entities.evaluate(rows, scorer.classes)

    def evaluate(self, data: DataFile, scorer: Scorer) -> Evaluation:
        return self._judge(
            tagged.read_sentences(data, options.layout_of(self.args)), data.path, scorer
        )

    def run(self, data: DataFile | list[str], scorer: Scorer) -> None:
        if isinstance(data, list):
            texts = [text for (text,) in options.table_of_arguments(self.args, data).texts]
            sentences = [Sentence((), tagged.words_of(text), None) for text in texts]
        else:
            sentences = tagged.read_to_tag(data, options.layout_of(self.args))
        if not all(sentence.words for sentence in sentences):
            raise Error("a text has no words to tag")
        printed, of_entities = JsonRows(), entities.are_entities(scorer.classes)
        for (_, words, _), tags in zip(
            sentences, self._tags(sentences, scorer, sys.stdout.isatty()), strict=True
        ):
            found = [
                {"text": " ".join(words[start:end]), "type": kind, "start": start, "end": end}
                for start, end, kind in entities.spans(tags, of_entities)
            ]
            if self.args.json:
                printed.add(
                    {"tokens": words, "tags": tags} | ({"entities": found} if of_entities else {})
                )
            else:
                print_row(
                    [
                        ", ".join(f"{each['text']} ({each['type']})" for each in found),
                        " ".join(words),
                    ]
                )
        if self.args.json:
            printed.finish({})


def _refuse_tag(sentences: list[Sentence], tag: str, path: Path, reason: str) -> None:
    line = next(s.lines[s.tags.index(tag)] for s in sentences if s.tags and tag in s.tags)
    raise Error(f"line {line} of '{path}' has the tag {listed([tag])}, {reason}")


def _positions(sentences: list[Sentence], classes: list[str], path: Path) -> Array:
    """Among the classes, of the tags of all words."""
    tags, index = (
        [tag for sentence in sentences for tag in sentence.tags or ()],
        ClassIndex(classes),
    )
    found = {tag: index.get(tag) for tag in dict.fromkeys(tags)}
    for tag in (tag for tag, place in found.items() if place is None):
        _refuse_tag(sentences, tag, path, f"not one of {listed(classes)}")
    return np.array([found[tag] for tag in tags], np.int64)
