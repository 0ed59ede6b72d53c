"""Teaches an encoder to give texts that belong together vectors that are close."""

import argparse
import sys
from collections.abc import Iterator, Sequence

import numpy as np

from benday._arrays import Array, Arrays
from benday._checks import Error
from benday._cli import options
from benday._cli.batches import RowBatches
from benday._cli.data_files import DataFile
from benday._cli.jobs import measures, splits
from benday._cli.jobs.base import SAMPLE_ROWS, Job, Task, Validation
from benday._cli.jobs.evaluation import Evaluation, Miss
from benday._cli.jobs.matches import Matches, read_matches
from benday._cli.jobs.pooling import WEIGHTS_INPUT, Pooling, pooling_of
from benday._cli.jobs.recipe import Tuning
from benday._cli.jobs.scoring import Scorer
from benday._cli.jobs.texts import TEXT_FLAGS
from benday._cli.models import CLASSES_KEY, OUTPUT_KEY, TOKENIZER_KEY, ModelFile, Value
from benday._cli.output import print_row
from benday._cli.predictions import JsonRows, for_json
from benday._cli.tables import Text
from benday._cli.text import Encoder, TextBatches
from benday.loss import Builder

_OUTPUTS = ["sentence_embedding", "last_hidden_state", "token_embeddings"]
_SCALE = 20.0  # Of a cosine, as a logit.
_HIDDEN = -1e4
_RECALL_AT = (1, 10)


def _prompted(matches: Matches, pooling: Pooling) -> list[Text]:
    width = len(matches.table.texts[0])
    prompts = [pooling.query_prompt, *[pooling.document_prompt] * (width - 1)]
    if matches.has_classes or matches.scores is not None:
        prompts = [pooling.prompt] * width
    return [
        (p + text,) for row in matches.table.texts for p, text in zip(prompts, row, strict=True)
    ]


class _MatchBatches(RowBatches):
    """The texts of some rows as one batch, with what the loss needs to know of them."""

    def __init__(self, matches: Matches, encoder: Encoder, pooling: Pooling, size: int) -> None:
        super().__init__(matches.table.texts, None, size)
        self._matches, self._pooling = matches, pooling
        self._texts = TextBatches(encoder, _prompted(matches, pooling), None, size)
        self._order = np.argsort(matches.topics, kind="stable") if matches.has_classes else None

    def settings(self) -> object:
        return [self._texts.settings(), self._pooling.metadata(), self._matches.table.labels]

    def inputs(self, group: Array, random: np.random.Generator | None) -> Arrays:
        matches, count = self._matches, len(group)
        width = matches.ids.shape[1]
        texts = (group * width + np.arange(width)[:, None]).ravel()
        if matches.has_classes:
            texts = np.concatenate([group, self._partners(group, random)])
        batch = self._texts.batch(texts)
        if self._pooling.mode:
            weights = np.zeros((len(texts), 1, next(iter(batch.values())).shape[1]), np.float32)
            for row, text in enumerate(texts.tolist()):
                own = self._pooling.weights(self._texts.lengths[text])
                weights[row, 0, self._texts.span(text, batch)] = own
            batch[WEIGHTS_INPUT] = weights
        if matches.scores is not None:
            hidden = matches.scores[group, None] >= matches.scores[group]
            hidden[0, 0] = False  # Its difference of 0 is the 1 in log(1 + sum(exp(...))).
            batch["diagonal"] = np.arange(count) * (count + 1)
        else:
            others = matches.ids.ravel()[texts[count:]].tolist()
            related = map(matches.related, group.tolist())
            hidden = np.array([[text in own for text in others] for own in related])
            hidden[np.arange(count), np.arange(count)] = False
            batch["labels"] = np.arange(count)
        return batch | {
            "anchors": np.arange(count),
            "others": np.arange(count, len(texts)),
            "hidden": np.where(hidden, _HIDDEN, 0).astype(np.float32),
        }

    def _partners(self, group: Array, random: np.random.Generator | None) -> Array:
        """For each row another of its class, or itself if there is none."""
        assert self._order is not None
        topics, ordered = self._matches.topics, self._matches.topics[self._order]
        first, end = (np.searchsorted(ordered, topics[group], side) for side in ("left", "right"))
        picks = (random or np.random.default_rng(0)).integers(first, np.maximum(end - 1, first + 1))
        return np.asarray(self._order[np.where(self._order[picks] == group, end - 1, picks)])


class EmbeddingJob(Job):
    what = "embeddings"
    flags = (*TEXT_FLAGS, "text_column", "label_column", "header", "encoding")
    tuning = Tuning(
        rate=5e-5, rate_at_base_size=2e-5, batch_size_for_few=32, epochs=2, most_epochs=5
    )

    def __init__(self, model: ModelFile, args: argparse.Namespace) -> None:
        super().__init__(model, args)
        unused = ["loss", "num_classes", "accumulate", "replicas", "save_pretrained"]
        options.refuse_given(args, unused, "does not apply to embeddings")
        output = self.output()
        if "logits" in output.name or len(output.shape or "...") not in (2, 3):
            raise Error(f"'{output.name}' of '{model.name}' holds no vectors of texts or of tokens")
        self._pooling = pooling_of(model, gives_vectors=len(output.shape or "...") == 2)
        stated = model.settings("sentence_bert_config.json").get("max_seq_length")
        usual = None if TOKENIZER_KEY in model.metadata or not isinstance(stated, int) else stated
        self._encoder = Encoder(model, args.tokenizer, args.max_length or usual)

    def output(self) -> Value:
        names = {value.name for value in self.model.outputs}
        usual = next((name for name in _OUTPUTS if name in names), None)
        return self.model.output(getattr(self.args, "output", None) or usual)

    def task(self, data: DataFile, validation: Validation) -> Task:
        if self.args.distributed or self.model.fixed_batch_size():
            raise Error(
                "embeddings need a whole batch at once: one process, and no fixed batch size"
            )
        layout, held_out = options.layout_of(self.args), None
        matches = read_matches(data, layout)
        if isinstance(validation, float):
            kept, held = splits.hold_out(*_division(matches), validation, self.args.seed, data.path)
            matches, held_out = matches.take(kept), matches.take(held)
        elif validation:
            held_out = read_matches(validation, layout)
        rows, is_scored = len(matches.table.texts), matches.scores is not None
        size = self.batch_size(rows)
        kinds = matches.topics if matches.scores is None else matches.scores
        if matches.ids.shape[1] < 3 and min(size, len(np.unique(kinds))) < 2:
            raise Error(f"a batch of '{data.path}' would have no texts to tell apart")
        judged = held_out or matches.take(list(range(min(rows, SAMPLE_ROWS))))
        by_order = judged.scores is not None
        return Task(
            name="embedding",
            data=_MatchBatches(matches, self._encoder, self._pooling, size),
            rows=rows,
            batch_size=size,
            loss="the order of the scores" if is_scored else "in-batch negatives",
            loss_function=lambda builder, _: self._loss(builder, is_scored),
            validation_rows=len(held_out.table.texts) if held_out else 0,
            judge=lambda scorer: self._judge(judged, scorer),
            watched="spearman" if by_order else "mrr",
            output=self.output().name,
            metadata=self._encoder.metadata()
            | self._pooling.metadata()
            | {CLASSES_KEY: "[]", OUTPUT_KEY: self.output().name},
        )

    def _loss(self, builder: Builder, is_scored: bool) -> str:
        vectors = self._pooling.build(builder, self.output().name)
        anchors, others = (
            builder.op("Gather", vectors, builder.input(name, np.int64))
            for name in ("anchors", "others")
        )
        cosines = builder.op("MatMul", anchors, builder.op("Transpose", others))
        if is_scored:  # CoSENT: each pair's cosine should be below those of pairs with more.
            flat = builder.op("Flatten", cosines, axis=0)
            own = builder.op("Gather", flat, builder.input("diagonal", np.int64), axis=1)
            cosines = builder.op("Sub", builder.op("Transpose", own), own)
        logits = builder.op("Add", builder.op("Mul", cosines, _SCALE), builder.input("hidden"))
        if is_scored:
            return builder.op("ReduceLogSumExp", logits, keepdims=0)
        return builder.loss("cross_entropy", logits)

    def _vectors(
        self, texts: Sequence[Text], scorer: Scorer, quiet: bool = False
    ) -> Iterator[Array]:
        def batches(rows: Sequence[Text], size: int) -> TextBatches:
            return TextBatches(self._encoder, rows, None, size)

        return map(
            self._pooling.vector, scorer.rows(texts, batches, self.batch_size(len(texts)), quiet)
        )

    def _judge(self, matches: Matches, scorer: Scorer) -> Evaluation:
        texts, ids = matches.table.texts, matches.ids
        vectors = np.array(list(self._vectors(_prompted(matches, self._pooling), scorer)))
        vectors = vectors.reshape(*ids.shape, -1)
        if matches.scores is None:
            return _search(matches, vectors)
        cosines = (vectors[:, 0] * vectors[:, 1]).sum(1).astype(np.float64)
        gaps = np.abs(measures.ranks(cosines) - measures.ranks(matches.scores))
        worst = [
            Miss(" | ".join(texts[row]), f"{matches.scores[row]:g}", f"{cosines[row]:.3f}")
            for row in measures.worst_of(gaps)
        ]
        found = measures.correlations(cosines[:, None], matches.scores[:, None].astype(np.float64))
        return Evaluation(len(texts), found, worst=worst)

    def evaluate(self, data: DataFile, scorer: Scorer) -> Evaluation:
        return self._judge(read_matches(data, options.layout_of(self.args)), scorer)

    def run(self, data: DataFile | list[str], scorer: Scorer) -> None:
        if isinstance(data, list):
            matches = Matches(options.table_of_arguments(self.args, data))
        else:
            matches = read_matches(data, options.layout_of(self.args), predicting=True)
        vectors = self._vectors(_prompted(matches, self._pooling), scorer, sys.stdout.isatty())
        printed = JsonRows()
        for texts in matches.table.texts:
            first, *others = (next(vectors) for _ in texts)
            numbers = np.array([first @ other for other in others]) if others else first
            if not self.args.json:
                shown = " ".join(f"{number:.4f}" for number in numbers)
                print_row([shown if len(numbers) == 1 else f"[{shown}]", *texts])
            elif others:
                printed.add({"text": texts, "similarities": for_json(numbers)})
            else:
                printed.add({"text": texts[0], "embedding": for_json(numbers)})
        if self.args.json:
            printed.finish({})
        self._encoder.note_cuts()


def _division(matches: Matches) -> tuple[Array, Array | None]:
    """The strata and the groups to split by."""
    if matches.scores is not None:
        return splits.strata_of(matches.scores), splits.duplicates(matches.table.texts)
    if matches.has_classes:
        return matches.topics, splits.duplicates(matches.table.texts)
    return np.zeros_like(matches.topics), matches.topics


def _search(matches: Matches, vectors: Array) -> Evaluation:
    """Each anchor looks among all the other columns' texts, or all labelled texts, but itself."""
    first = 0 if matches.has_classes else 1
    found, places = np.unique(matches.ids[:, first:], return_index=True)
    corpus = vectors[:, first:].reshape(-1, vectors.shape[2])[places]
    texts = [text for row in matches.table.texts for text in row[first:]]
    ranks, misses = [], []
    for row in np.sort(np.unique(matches.ids[:, 0], return_index=True)[1]).tolist():
        scores = np.where(found == matches.ids[row, 0], -np.inf, corpus @ vectors[row, 0])
        relevant = np.isin(found, list(matches.related(row))) & np.isfinite(scores)
        if relevant.any():
            ranks.append(measures.first_relevant(scores, relevant))
            best = np.where(relevant, scores, -np.inf).argmax()
            misses.append(
                Miss(
                    matches.table.texts[row][0],
                    *(texts[places[i]] for i in (best, scores.argmax())),
                )
            )
    if not ranks:
        raise Error(f"no text that is held out of '{matches.table.path}' has another to find")
    at = np.array(ranks)
    recalls = {f"recall_at_{k}": float(np.mean(at <= k)) for k in _RECALL_AT}
    worst = [misses[index] for index in measures.worst_of(at - 1)]
    return Evaluation(len(matches.ids), recalls | {"mrr": float(np.mean(1 / at))}, worst=worst)
