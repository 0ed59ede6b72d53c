"""A model that gives scores for rows, and what those mean."""

import argparse
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

import benday
from benday._arrays import Array, Arrays
from benday._checks import Error
from benday._cli.batches import POOL_BATCHES, RowBatches
from benday._cli.models import MULTI_LABEL, ModelFile, Problem
from benday._cli.progress import progress
from benday._loop import Data, Record
from benday.loss import LossFunction, StockLoss

_Row = TypeVar("_Row")


def make_runner(model: ModelFile, args: argparse.Namespace, device: str) -> benday.Runner:
    model.native.for_inference()
    return benday.Runner(model.native, device, args.threads, precision=args.precision or "float32")


def run_as_arrays(runner: benday.Runner, inputs: Arrays) -> Arrays:
    """A ZipMap's output gets a column for each of its keys."""
    arrays = {}
    for name, output in runner.run(inputs).items():
        if isinstance(output, list) and all(isinstance(row, dict) for row in output):
            output = np.array([list(row.values()) for row in output], np.float32)
        if not isinstance(output, np.ndarray):
            raise Error(f"the output '{name}' is a sequence or an optional; use benday.Runner")
        arrays[name] = output
    return arrays


@dataclass
class Scorer:
    model: ModelFile
    args: argparse.Namespace
    predict: Callable[[Arrays], Arrays]
    output: str
    classes: list[str]
    problem: Problem | None
    activation: str

    @staticmethod
    def of(model: ModelFile, args: argparse.Namespace, output: str) -> "Scorer":
        runner = functools.cache(lambda: make_runner(model, args, args.device))
        value = model.output(output)
        return Scorer(
            model,
            args,
            lambda inputs: run_as_arrays(runner(), inputs),
            value.name,
            model.classes(),
            model.problem(),
            model.activation(value),
        )

    @property
    def is_multi_label(self) -> bool:
        return self.problem == MULTI_LABEL

    def outputs(self, batch: Arrays) -> Arrays:
        """Those that have rows. A batch that is shorter than the model's is filled with copies."""
        whole = {n: a for n, a in batch.items() if n in self.model.inputs_without_rows}
        rows = len(next(array for name, array in batch.items() if name not in whole))
        size = self.model.fixed_batch_size() or rows
        filled = {name: a[np.arange(size) % rows] for name, a in batch.items() if name not in whole}
        outputs = self.predict(whole | filled)
        return {name: array[:rows] for name, array in outputs.items() if array.shape[:1] == (size,)}

    def rows(
        self,
        rows: Sequence[_Row],
        batches_of: Callable[[Sequence[_Row], int], RowBatches],
        size: int,
        quiet: bool = False,
    ) -> Iterator[Array]:
        """The output for each, in order. Only a pool of them is held at a time."""
        size = self.model.fixed_batch_size() or size
        with progress("running", total=len(rows)) as bar:
            bar.disable = bar.disable or quiet
            for start in range(0, len(rows), POOL_BATCHES * size):
                pool = batches_of(rows[start : start + POOL_BATCHES * size], size)
                yield from self.pool(pool, bar.update)

    def pool(self, batches: RowBatches, count: Callable[[int], object] = int) -> list[Array]:
        found = {}
        for group in batches.groups():
            batch = batches.batch(group)
            scores = self.outputs(batch).get(self.output)
            if scores is None:
                raise Error(f"the output '{self.output}' has no row for each of the data's")
            for row, output in zip(group.tolist(), scores, strict=True):
                found[row] = batches.without_padding(row, output, batch)
            count(len(group))
        return [found[row] for row in range(len(found))]

    def losses(self, data: Data, loss: str | StockLoss | LossFunction) -> Record:
        """The trainer's own figures."""
        trainer = benday.Trainer(
            self.model.read_again(),
            loss=loss,
            optimizer=benday.optim.SGD(0),
            device=self.args.device,
            threads=self.args.threads,
            precision=self.args.precision or "float32",
            output=None if getattr(self.args, "num_classes", None) else self.args.output,
        )
        return trainer.evaluate(data, self.args.batch_size if isinstance(data, dict) else None)

    def probabilities(self, scores: Array) -> Array:
        scores = scores.astype(np.float64).ravel()
        if self.activation:
            chances = np.exp(scores) if self.activation.startswith("log_") else scores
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
