"""Inference, and the memory plan of a run."""

from dataclasses import dataclass, field
from typing import Any

from benday import _checks, _native
from benday._arrays import Batch
from benday._loading import ModelSource, load_model
from benday._report import Report, parse_report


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

    def __init__(
        self,
        model: ModelSource,
        device: str = "cpu",
        threads: int | None = None,
        *,
        precision: str = "float32",
    ) -> None:
        device, count = _checks.text("device", device), _checks.threads(threads)
        precision = _checks.text("precision", precision)
        self._native = _native.Runner(load_model(model), device, count, precision)

    def run(self, inputs: Batch) -> dict[str, Any]:
        """Every output by name, in the model's order.

        Strings are object arrays, a sequence is a list, and an optional without a value is None.
        """
        return self._native.run(inputs)

    def plan(self, inputs: Batch) -> Plan:
        """Compiles for inputs of these shapes, and runs only what decides a shape."""
        return Plan(*self._native.plan(inputs))

    def profile(self, inputs: Batch) -> Report:
        """Where the time and the memory of a run go: measured, or on a simulator estimated."""
        return parse_report(self._native.report(inputs), "Inference")
