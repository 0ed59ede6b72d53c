"""Fits a new last layer on the frozen model's features, before anything else trains.

A random layer sends noise into the pretrained weights, and with few examples never catches up.
"""

import numpy as np

import benday
from benday._arrays import Array
from benday._cli.batches import WEIGHTS_INPUT, RowBatches, split
from benday._cli.heads import IGNORED
from benday._cli.jobs.base import Task
from benday._cli.models import ModelFile
from benday._cli.output import counted, note
from benday._cli.progress import progress
from benday._cli.training.linear_fit import fit_linear
from benday.loss import StockLoss

# With more rows than this the layer has time to learn, and a sample gives it a start.
_ALL_ROWS_UP_TO = 10_000
_SAMPLE_OPERATIONS = 2e12
_MOST_LABELS = 20_000


def fit_last_layer(trainer: benday.Trainer, task: Task, model: ModelFile, seed: int) -> bool:
    """Returns whether the model and the task allow it."""
    layer = trainer._native.last_layer()
    if layer is None or task.start is None:
        return False
    features, weight, bias, classes_first = layer
    rows = _sample(task.start, sum(model.size), seed)
    found = _features(trainer, task.start, rows, features, model.fixed_batch_size())
    if found is None:
        return False
    x, labels, weights = found
    shapes = {name: shape for name, _, shape, *_ in trainer._native.choices()}
    width = shapes[weight][0 if classes_first else 1]
    if len(x) < width or not np.isfinite(x).all():
        return False
    loss = task.loss_function if isinstance(task.loss_function, StockLoss) else StockLoss(task.loss)
    matrix, offsets = fit_linear(x, labels, weights, width, loss)
    trainer.set_parameters(
        {weight: matrix.T if classes_first else matrix, bias: offsets.reshape(shapes[bias])}
    )
    note(f"the new last layer starts from a fit to {counted(len(x), 'label')}")
    return True


def _sample(batches: RowBatches, parameters: int, seed: int) -> Array:
    rows = np.random.default_rng(seed % 2**64).permutation(batches.count)[:_ALL_ROWS_UP_TO]
    if batches.count <= _ALL_ROWS_UP_TO:
        return rows
    costs = 2 * parameters * batches.tokens_in(rows).cumsum().astype(np.float64)
    return rows[: max(np.searchsorted(costs, _SAMPLE_OPERATIONS), 1)]


def _features(
    trainer: benday.Trainer, batches: RowBatches, rows: Array, name: str, fixed: int | None
) -> tuple[Array, Array, Array] | None:
    """With their labels and weights. None unless there is one vector for each label."""
    parts, count = [], 0
    with progress("features", total=len(rows)) as bar:
        for pool in split(rows, 16 * batches.size):
            for group in (
                part
                for whole in batches.groups(pool)
                for part in split(whole, fixed or batches.size)
            ):
                batch = batches.batch(np.resize(group, fixed or len(group)))
                x = trainer.predict(batch, [name])[name]
                x, labels = x[: len(group)], batch["labels"][: len(group)]
                if x.ndim == 3 and labels.shape != x.shape[:2]:
                    return None
                x = x.reshape(-1, x.shape[-1]).astype(np.float32)
                labels = labels.reshape(len(x), -1)
                weights = (
                    batch[WEIGHTS_INPUT][: len(x)] if WEIGHTS_INPUT in batch else np.ones(len(x))
                )
                counted_ones = (labels != IGNORED).all(1)
                parts.append((x[counted_ones], labels[counted_ones], weights[counted_ones]))
                count += int(counted_ones.sum())
                bar.update(len(group))
            if count >= _MOST_LABELS:
                break
    x, labels, weights = map(np.concatenate, zip(*parts, strict=True))
    return x, labels, weights
