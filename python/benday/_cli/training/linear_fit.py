"""A linear layer that minimises a stock loss, with the penalty that does best on unseen rows."""

from collections import deque
from collections.abc import Callable

import numpy as np

from benday._arrays import Array
from benday.loss import StockLoss

Objective = Callable[[Array], tuple[float, Array]]  # Gives the value and the gradient.

_PENALTIES = [1.0, 0.2, 0.04, 8e-3, 1.6e-3, 3e-4, 6e-5]
_USUAL_PENALTY = 8e-3
_CAUTION = 5  # A somewhat larger penalty than that of the least loss is right more often.
# A layer that fits every row leaves the others nothing to learn from, and magnifies their moves.
_LOSS_LEFT = 0.15  # Of a constant guess's.
_HELD_OUT_ONE_IN = 5
_STEPS, _REMEMBERED, _LEAST_GAIN = 80, 10, 1e-4


def fit_linear(
    x: Array, labels: Array, weights: Array, width: int, loss: StockLoss
) -> tuple[Array, Array]:
    """The matrix, as [features, width], and the bias. `labels` has a row for each of x."""
    # Features that hardly vary must not get weights so large that training upsets them.
    means, spreads = x.mean(0), x.std(0)
    spreads = np.maximum(spreads, max(float(np.median(spreads)), 1e-6))
    x = np.concatenate([(x - means) / spreads, np.ones((len(x), 1), np.float32)], axis=1)
    targets, weights = _targets(labels, weights, width, loss)
    offset, scale = np.zeros(width, np.float32), np.ones(width, np.float32)
    if not loss.name.endswith("cross_entropy"):
        offset, scale = targets.mean(0), np.maximum(targets.std(0), 1e-12)
        targets = (targets - offset) / scale

    def objective(rows: Array | slice, penalty: float) -> Objective:
        return _objective(x[rows], targets[rows], weights[rows], loss.name, penalty)

    held = _held_out(labels, loss)
    matrix, penalty, least = np.zeros((x.shape[1], width), np.float32), _USUAL_PENALTY, np.inf
    for tried in _PENALTIES if held.any() else []:
        fitted = _minimise(objective(~held, tried), matrix)
        if (value := objective(held, 0)(fitted)[0]) >= least:
            break
        matrix, penalty, least = fitted, tried, value
    matrix = _minimise(objective(slice(None), _CAUTION * penalty), matrix) * scale
    if loss.name.endswith("cross_entropy"):
        guess = _objective(x[:, -1:], targets, weights, loss.name, 0)
        floor = _LOSS_LEFT * guess(_minimise(guess, np.zeros((1, width), np.float32)))[0]
        while objective(slice(None), 0)(matrix)[0] < floor:
            matrix *= 0.8  # Which changes no answer.
    slopes = matrix[:-1] / spreads[:, None]
    return slopes, matrix[-1] + offset - means @ slopes


def _targets(labels: Array, weights: Array, width: int, loss: StockLoss) -> tuple[Array, Array]:
    """One for each score, and a weight for each row or for each score."""
    weights, of_classes = (
        weights.astype(np.float32)[:, None],
        np.array(loss.class_weights or 1, np.float32),
    )
    is_binary, share = loss.name == "binary_cross_entropy", loss.label_smoothing
    targets = labels.astype(np.float32)
    if loss.name == "cross_entropy":
        targets = (labels == np.arange(width)).astype(np.float32)
        weights = weights * (targets * of_classes).sum(1, keepdims=True)
    elif is_binary:
        weights = weights * (1 + (of_classes - 1) * targets)
    return targets * (1 - share) + share / (2 if is_binary else width), weights


def _held_out(labels: Array, loss: StockLoss) -> Array:
    """Evenly from each class, and never its only row."""
    order = np.argsort(labels[:, 0], kind="stable")
    held = np.zeros(len(labels), bool)
    held[order[_HELD_OUT_ONE_IN // 2 :: _HELD_OUT_ONE_IN]] = True
    if loss.name == "cross_entropy":
        held &= np.bincount(labels[:, 0])[labels[:, 0]] > 1
    return held


def _objective(x: Array, targets: Array, weights: Array, loss: str, penalty: float) -> Objective:
    shares = weights / max(float(weights.mean(1).sum()), 1e-12)

    def evaluate(matrix: Array) -> tuple[float, Array]:
        scores = x @ matrix
        if loss == "cross_entropy":
            scores -= scores.max(1, keepdims=True)
            chances = np.exp(scores)
            total = chances.sum(1, keepdims=True)
            losses, slopes = targets * (np.log(total) - scores), chances / total - targets
        elif loss == "binary_cross_entropy":
            softplus = np.logaddexp(np.float32(0), scores)
            losses, slopes = softplus - targets * scores, np.exp(scores - softplus) - targets
        else:
            slopes = scores - targets
            losses = np.square(slopes) / 2
        gradient = x.T @ (slopes * shares)
        gradient[:-1] += penalty * matrix[:-1]
        size = np.square(matrix[:-1]).sum(dtype=np.float64)
        return float((losses * shares).sum(dtype=np.float64) + penalty * size / 2), gradient

    return evaluate


def _minimise(objective: Objective, point: Array) -> Array:
    """L-BFGS, halving each step until it gains."""
    value, gradient = objective(point)
    past: deque[tuple[Array, Array, float]] = deque(maxlen=_REMEMBERED)
    for _ in range(_STEPS):
        direction, factors = -gradient, []
        for move, change, curvature in reversed(past):
            factors.append(float(np.vdot(move, direction)) / curvature)
            direction -= factors[-1] * change
        if past:
            direction *= past[-1][2] / float(np.vdot(past[-1][1], past[-1][1]))
        for (move, change, curvature), factor in zip(past, reversed(factors), strict=True):
            direction += (factor - float(np.vdot(change, direction)) / curvature) * move
        for _ in range(30):
            new_value, new_gradient = objective(point + direction)
            if new_value <= value + 1e-4 * float(np.vdot(gradient, direction)):
                break
            direction /= 2
        else:
            break
        change, gain = new_gradient - gradient, value - new_value
        if (curvature := float(np.vdot(direction, change))) > 1e-12:
            past.append((direction, change, curvature))
        point, value, gradient = point + direction, new_value, new_gradient
        if gain <= _LEAST_GAIN * value:
            break
    return point
