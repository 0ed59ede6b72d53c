"""Stock losses, and the builder for losses of your own.

A stock loss is PyTorch's, mean-reduced, between an output and the input named `labels`. The two
cross entropies work on logits, so they bypass a model's final activation, and ignore label -100.
`row_weights` names an input with a weight for each row, which makes the mean a weighted one.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from benday import _checks, _native

__all__ = [
    "Builder",
    "LossFunction",
    "OutputGradients",
    "StockLoss",
    "binary_cross_entropy",
    "cross_entropy",
    "l1",
    "mse",
    "next_token",
    "sens",
]


@dataclass(frozen=True)
class StockLoss:
    """What the losses of this module return."""

    name: str
    labels: str = "labels"
    axis: int | None = None
    row_weights: str | None = None
    class_weights: Sequence[float] = ()
    label_smoothing: float = 0.0

    def __post_init__(self) -> None:
        _checks.text("the name of a loss", self.name)
        _checks.text("labels", self.labels)
        if self.axis is not None:
            _checks.integer("axis", self.axis, -64, 64)
        if self.row_weights is not None:
            _checks.text("row_weights, the name of an input,", self.row_weights)
        given: Any = self.class_weights
        given = given.tolist() if hasattr(given, "tolist") else given
        if not isinstance(given, list | tuple):
            _checks.refuse("class_weights", "a list of numbers", given)
        weights = tuple(_checks.number("each class weight", weight) for weight in given)
        object.__setattr__(self, "class_weights", weights)
        smoothing = _checks.number("label_smoothing", self.label_smoothing)
        object.__setattr__(self, "label_smoothing", smoothing)


def cross_entropy(
    axis: int | None = None,
    *,
    labels: str = "labels",
    row_weights: str | None = None,
    class_weights: Sequence[float] = (),
    label_smoothing: float = 0.0,
) -> StockLoss:
    """Labels are class indices, or else probabilities. By default `axis` is inferred."""
    return StockLoss("cross_entropy", labels, axis, row_weights, class_weights, label_smoothing)


def binary_cross_entropy(
    *,
    labels: str = "labels",
    row_weights: str | None = None,
    class_weights: Sequence[float] = (),
    label_smoothing: float = 0.0,
) -> StockLoss:
    """For independent yes-or-no answers. Labels are between 0 and 1.

    `class_weights` weight the yeses of each score, as PyTorch's `pos_weight` does.
    """
    name = "binary_cross_entropy"
    return StockLoss(name, labels, None, row_weights, class_weights, label_smoothing)


def mse(*, labels: str = "labels", row_weights: str | None = None) -> StockLoss:
    """The mean squared error."""
    return StockLoss("mse", labels, row_weights=row_weights)


def l1(*, labels: str = "labels", row_weights: str | None = None) -> StockLoss:
    """The mean absolute error."""
    return StockLoss("l1", labels, row_weights=row_weights)


def next_token(*, labels: str = "labels", row_weights: str | None = None) -> StockLoss:
    """For language models. Labels are not shifted: each position is scored against the next."""
    return StockLoss("next_token", labels, row_weights=row_weights)


@dataclass(frozen=True)
class OutputGradients:
    """What `sens` returns."""

    inputs: Mapping[str, str]

    def __post_init__(self) -> None:
        for output, name in _checks.mapping("inputs", self.inputs).items():
            _checks.text(f"inputs['{output}']", name)


def sens(inputs: Mapping[str, str] | None = None) -> OutputGradients:
    """In place of a loss, each batch brings a gradient for each output, in that output's shape.

    The weights get the gradients of the sum of every `output * gradient`, with no averaging.

    Args:
        inputs: The key in a batch, by output. By default, "sens/NAME" for each float output.
    """
    return OutputGradients({} if inputs is None else inputs)


class Builder:
    """Adds ONNX nodes to a model, inside a loss function. Tensors are named by strings."""

    def __init__(self, native: _native.Builder) -> None:
        self._native = native

    @property
    def opset(self) -> int:
        """The model's, which decides the form that ops take."""
        return self._native.opset()

    def input(self, name: str, dtype: DTypeLike = np.float32) -> str:
        """An input that batches must have, of any shape. It is added unless the model has it."""
        try:
            element = np.dtype(dtype)
        except TypeError:
            _checks.refuse("dtype", "a NumPy type", dtype)
        if element.kind not in "biuf" or element.itemsize > 8:
            _checks.refuse("dtype", "a float, integer or bool type", dtype)
        short = "bool" if element.kind == "b" else f"{element.kind}{8 * element.itemsize}"
        return self._native.input(_checks.text("name", name), short)

    def constant(self, value: Any) -> str:
        """An array keeps its type; Python's floats become float32, and its integers int64."""
        plain = not hasattr(value, "dtype") and np.asarray(value).dtype == np.float64
        if value is None:
            _checks.refuse("a constant", "a number or an array", value)
        return self._native.constant(np.asarray(value, np.float32) if plain else value)

    def op(self, op_type: str, *inputs: Any, **attributes: Any) -> str:
        """An ONNX op's first output. Inputs that are not names become constants."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        values = {k: int(v) if isinstance(v, bool) else v for k, v in attributes.items()}
        return self._native.op(_checks.text("op_type", op_type), names, values)

    def loss(self, loss: str | StockLoss, output: str) -> str:
        """A stock loss of the tensor `output`, as a scalar."""
        stock = loss if isinstance(loss, StockLoss) else StockLoss(loss)
        return self._native.loss(stock, _checks.text("output", output))


LossFunction = Callable[[Builder, list[str]], str]
"""Takes a builder and the names of the model's outputs, and returns the name of the loss."""
