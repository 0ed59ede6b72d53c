"""Loads models, and gives them PopART's meaning where that differs from ONNX's."""

import os
from dataclasses import dataclass

import benday
from benday import _checks, _native
from popart import _external, _quirks
from popart._enums import reservedOptimizerStatePrefixes, reservedPrefixes
from popart._errors import popart_exception, translated

ModelSource = bytes | str | os.PathLike[str] | _native.Model

# The start of a key of a model's metadata. The rest is the id of an input.
BROADCAST_KEY = "__broadcast_to_replicas/"


@dataclass(frozen=True)
class Prepared:
    """`statistics` are the initializers that nodes assign to, such as the running mean and variance
    of BatchNormalization. No optimizer may."""

    model: _native.Model
    statistics: list[str]


def load(source: ModelSource) -> _native.Model:
    """From ONNX bytes, a path or one of `benday.models`."""
    if isinstance(source, _native.Model):
        return _native.Model(source)
    if not isinstance(source, bytes | bytearray | memoryview | str | os.PathLike):
        raise TypeError(f"a model is ONNX bytes or a path, not {type(source).__name__}")
    try:
        if isinstance(source, str | os.PathLike):
            return _native.Model.read_as_popart(
                _checks.path("the model", source), _external.named_files()
            )
        return _native.Model.parse_as_popart(bytes(source), _external.named_files())
    except benday.Error as error:
        shown = f" '{os.fspath(source)[:200]}'" if isinstance(source, str | os.PathLike) else ""
        raise popart_exception(
            f"Failed to load a ModelProto from the string{shown}. Give the path of an ONNX "
            f"model, or its bytes: {error}"
        ) from None


@translated()
def save(model: _native.Model, path: str | os.PathLike[str], pairs_halves: bool = False) -> None:
    model.save_as_popart(_checks.path("the file name", path), pairs_halves)


@translated()
def prepare(model: _native.Model, training: bool, *, strided_groups: bool = False) -> Prepared:
    """What a session compiles. `model` is left as it is, and every id keeps its meaning.

    `strided_groups` is the option groupNormStridedChannelGrouping.
    """
    _check_ids(model)
    return Prepared(*model.in_popart_dialect(training, strided_groups, _quirks.enabled()))


def broadcast_inputs(model: _native.Model) -> set[str]:
    """The inputs that were added with ReplicatedStreamMode.Broadcast."""
    keys = model.metadata()
    return {key.removeprefix(BROADCAST_KEY) for key in keys if key.startswith(BROADCAST_KEY)}


def saved_state(model: _native.Model) -> set[str]:
    """The initializers that hold an optimizer's state for another, as modelToHost writes them."""
    stored = {name for name, _, _ in model.initializers()}
    return stored & {
        prefix + name for prefix in reservedOptimizerStatePrefixes() for name in stored
    }


def _check_ids(model: _native.Model) -> None:
    allowed, prefixes = saved_state(model), reservedPrefixes()
    for name in model.tensor_names():
        for prefix in prefixes:
            if prefix in name and name not in allowed:
                raise popart_exception(
                    f"Provided tensor {name} has an invalid name: it clashes with the reserved "
                    f"prefix {prefix}"
                )
