"""Turns batches, as loaders give them, into dicts of a model's inputs."""

import warnings
from collections.abc import Mapping
from typing import Any

from benday._arrays import Batch
from benday._checks import Error

AnyBatch = Batch | tuple[Any, ...] | list[Any]


def is_tuple_of_arrays(value: object) -> bool:
    return isinstance(value, tuple) and bool(value) and all(hasattr(v, "shape") for v in value)


class InputNames:
    """`required` are in the order that a tuple has them. The rest are the model's alone."""

    def __init__(self, required: list[str], inputs: list[str], initializers: list[str]) -> None:
        self.required = required
        self._to_predict = set(required).intersection(inputs) - {"labels"}
        self._accepted = {*required, *inputs, *initializers}
        self._dropped: set[str] = set()

    def named(self, batch: Any, *, whole: bool = True) -> Any:
        """Unless it must be `whole`, a tuple may end early. What is no batch passes unchanged."""
        if type(batch) is dict and batch.keys() <= self._accepted:
            return batch
        if isinstance(batch, tuple | list) and batch and not isinstance(batch[0], int | float):
            batch = self._from_tuple(batch, whole)
        if not isinstance(batch, Mapping):
            return batch
        kept = {name: batch[name] for name in batch if name in self._accepted}
        extra = batch.keys() - kept.keys()
        if "label" in extra and "labels" in self.required and "labels" not in kept:
            kept["labels"] = batch["label"]  # As data sets of Hugging Face have it.
            extra.remove("label")
        if not kept.keys() >= (set(self.required) if whole else self._to_predict):
            return batch  # One of the others may be misspelt, and the error lists them.
        if new := sorted(map(repr, extra - self._dropped)):
            warnings.warn(f"the model and the loss do not read {', '.join(new)}", stacklevel=2)
            self._dropped |= extra
        return kept

    def _from_tuple(self, parts: tuple[Any, ...] | list[Any], whole: bool) -> dict[str, Any]:
        named = {k: v for part in parts if isinstance(part, Mapping) for k, v in part.items()}
        arrays = [part for part in parts if not isinstance(part, Mapping)]
        names = [name for name in self.required if name not in named]
        if len(arrays) > len(names) or (whole and len(arrays) < len(names)):
            raise Error(
                f"a batch has {len(arrays)} unnamed arrays for the inputs {names}; give one for "
                "each in that order, or a dict"
            )
        return named | dict(zip(names, arrays, strict=False))
