"""Whole models."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from benday import _checks, _native
from benday._arrays import Arrays
from benday._loading import LibraryModel
from benday.models.bert._config import Config, checked_config
from benday.models.bert._modes import Layout

Weights: TypeAlias = Mapping[str, Any] | Literal["zeros"] | None


def checked_weights(weights: object) -> dict[str, Any] | str | None:
    if weights is None or (isinstance(weights, str) and weights == "zeros"):
        return weights
    if not isinstance(weights, Mapping):
        _checks.refuse("weights", 'a dict of arrays, "zeros" or None', weights)
    return _checks.mapping("weights", weights)


class Model(LibraryModel):
    """An ONNX model, for any number of trainers, runners and `popart` sessions."""

    def __init__(self, model: _native.Model, config: Config, layout: Layout) -> None:
        super().__init__(model)
        self.config = config
        self.layout = layout

    def copy(self) -> "Model":
        """Cheap: the two share their weights until one is trained."""
        return Model(self, self.config, self.layout)

    def weights(self) -> Arrays:
        """A copy of each, by name."""
        return {name: self.initializer(name) for name, _, _ in self.initializers()}

    def save(self, path: _checks.Path | bytes, /) -> None:
        """Writes an ONNX file."""
        super().save(path if isinstance(path, bytes) else _checks.path("path", path))


def build(
    config: Config,
    task: Literal["encoder", "classification", "squad", "pretraining"] = "encoder",
    *,
    num_labels: int | None = None,
    predicted: Literal["all", "listed", "first"] = "all",
    pooler: bool = True,
    loss: bool = False,
    batch_size: int | None = None,
    weights: Weights = None,
    seed: int = 0,
    opset: int = 20,
) -> Model:
    """A model with the inputs and outputs that `transformers` has for `task`.

    Args:
        config: With `config.training`, dropout is active wherever the model is run as it is.
        task: Decides the heads.
        num_labels: The classes of "classification"; by default 2.
        predicted: The tokens that "pretraining" predicts: all, those that the input
            masked_lm_positions lists, or the first `mask_tokens`, as in Graphcore's data.
        pooler: Without it there is no pooler_output, and nothing about the next sentence.
        loss: Adds the inputs of the task's loss, and the output "loss".
        batch_size: By default each batch has its own.
        weights: Arrays by name; those left out are initialised. Or "zeros", for estimates.
        seed: Decides the initial weights.
        opset: At least 13.
    """
    if num_labels is not None and task != "classification":
        raise _checks.Error("num_labels is for the task 'classification'")
    given = checked_weights(weights)
    model, layout = _native.bert_build(
        checked_config(config),
        _checks.text("task", task),
        2 if num_labels is None else _checks.integer("num_labels", num_labels, 1, 1 << 28),
        _checks.text("predicted", predicted),
        _checks.flag("pooler", pooler),
        _checks.flag("loss", loss),
        None if batch_size is None else _checks.integer("batch_size", batch_size, 1),
        given,
        _checks.integer("seed", seed),
        _checks.integer("opset", opset, 13, _native.newest_opset("")),
    )
    names = {name for name, _, _ in model.initializers()}
    if isinstance(given, dict) and (unused := sorted(given.keys() - names)):
        raise _checks.Error(f"the model has no weight {', '.join(map(repr, unused))}")
    return Model(model, config, Layout(config.mode, *layout))
