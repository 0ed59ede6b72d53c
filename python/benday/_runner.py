"""Loading models and plugins, and inference."""

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

from benday import _checks, _native
from benday._arrays import Arrays, Batch
from benday._report import Report, parse_report
from benday.models.bert._model import Model as LibraryModel

if TYPE_CHECKING:
    import onnx

ModelSource: TypeAlias = "_checks.Path | bytes | onnx.ModelProto | _native.Model"


def load_plugin(path: _checks.Path) -> None:
    """Adds a shared library's ops, passes, optimizers and backends, for the whole process."""
    _native.load_plugin(_checks.path("path", path))


def load_model(model: ModelSource, *, training: bool = False) -> _native.Model:
    if isinstance(model, _native.Model):
        # A model of the library outlives its users. Any other is taken over.
        return model._lend(training) if isinstance(model, LibraryModel) else model
    if isinstance(model, str | os.PathLike):
        return _native.Model.read(_checks.path("model", model))
    if isinstance(model, bytes | bytearray | memoryview):
        return _native.Model.parse(bytes(model))
    if type(model).__name__ != "ModelProto":
        _checks.refuse("model", "a path, bytes or an onnx.ModelProto", model)
    try:
        content = model.SerializeToString()
    except Exception as error:  # Its class depends on the build of protobuf.
        raise _checks.Error(f"cannot serialise the model ({error}); save it to a file") from None
    return _native.Model.parse(content)


@dataclass(frozen=True)
class Plan:
    """The memory that one run takes. It prints as a table."""

    peak_bytes: int
    weight_bytes: int
    optimizer_bytes: int
    constant_bytes: int
    arena_bytes: int
    streamed_bytes: int
    _table: str = field(repr=False)

    def __str__(self) -> str:
        return self._table


class Runner:
    """Runs a model as its file gives it. Threads may share a runner; their calls take turns."""

    def __init__(self, model: ModelSource, device: str = "cpu", threads: int | None = None) -> None:
        device, count = _checks.text("device", device), _checks.threads(threads)
        self._native = _native.Runner(load_model(model), device, count)

    def run(self, inputs: Batch) -> Arrays:
        """Every output by name, in the model's order."""
        return self._native.run(inputs)

    def plan(self, inputs: Batch) -> Plan:
        """Compiles for inputs of these shapes, without running."""
        return Plan(*self._native.plan(inputs))

    def profile(self, inputs: Batch) -> Report:
        """Where the time and the memory of a run go: measured, or on a simulator estimated."""
        return parse_report(self._native.report(inputs), "Inference")
