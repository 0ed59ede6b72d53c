"""Turns the flags for class weights, row weights and label smoothing into a loss."""

import argparse

import numpy as np

from benday._arrays import Array
from benday._checks import Error
from benday._cli import options
from benday._cli.batches import WEIGHTS_INPUT
from benday._cli.labels import ClassIndex, as_number
from benday._cli.output import listed
from benday.loss import StockLoss

FLAGS = ("class_weights", "row_weights", "label_smoothing")
STOCK_LOSSES = ("cross_entropy", "binary_cross_entropy", "mse", "l1")


def weighted_loss(
    args: argparse.Namespace, loss: str, classes: list[str], labels: Array
) -> StockLoss | None:
    """None without any of the flags."""
    if all(getattr(args, flag, None) is None for flag in FLAGS):
        return None
    if loss not in STOCK_LOSSES:
        options.refuse_given(args, FLAGS, f"needs a stock loss, and not '{loss}'")
    if not loss.endswith("cross_entropy"):
        options.refuse_given(
            args, ["class_weights", "label_smoothing"], f"does not apply to {loss}"
        )
    return StockLoss(
        loss,
        row_weights=WEIGHTS_INPUT if args.row_weights else None,
        class_weights=_class_weights(args.class_weights, loss, classes, labels),
        label_smoothing=args.label_smoothing or 0,
    )


def _class_weights(
    given: list[str] | None, loss: str, classes: list[str], labels: Array
) -> list[float]:
    if not given:
        return []
    is_binary = loss == "binary_cross_entropy"
    has_flags = labels.size > len(labels) and (is_binary or labels.dtype.kind == "f")
    if has_flags:
        rows = labels.reshape(-1, labels.shape[-1])
        counts = np.where(rows > 0, rows, 0).sum(0)
    else:
        known = labels[labels >= 0].astype(np.int64)
        counts = np.bincount(known, minlength=max(len(classes), 2))
    if given != ["balanced"]:
        weights = _named(given, classes or [str(index) for index in range(len(counts))])
    elif has_flags and is_binary:
        weights = np.maximum(len(rows) - counts, 1) / np.maximum(counts, 1)
    else:
        weights = counts.sum() / np.count_nonzero(counts) / np.where(counts, counts, counts.max())
    if is_binary and not has_flags:  # One score, for the second class.
        if not weights[0]:
            raise Error("with one score for two classes, the first cannot have the weight 0")
        weights = weights[1:] / weights[0]
    return [float(weight) for weight in weights]


def _named(given: list[str], classes: list[str]) -> Array:
    weights, index = np.ones(len(classes)), ClassIndex(classes)
    for entry in given:
        name, _, number = entry.rpartition("=")
        place, weight = index.get(name), as_number(number)
        if not name or weight is None or weight < 0:
            raise Error(f"--class-weights takes 'balanced', or NAME=WEIGHT, not {listed([entry])}")
        if place is None:
            raise Error(
                f"--class-weights names {listed([name])}; the classes are {listed(classes)}"
            )
        weights[place] = weight
    return weights
