"""What a run of `benday train` has come to."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benday._cli.jobs.evaluation import Evaluation
from benday._loop import Record, describe, figures_of
from benday._printable import printable
from benday._units import size


@dataclass
class Quantised:
    path: Path
    bytes: int
    float_bytes: int
    measures: Record
    float_measures: Record


@dataclass
class Outcome:
    out: Path
    facts: dict[str, Any]
    history: list[Record]
    exported: Record  # Of the epoch that the file holds.
    steps: list[tuple[int, float]] = field(default_factory=list)  # With their losses.
    evaluation: Evaluation | None = None
    is_held_out: bool = False  # Whether the evaluation is of validation data.
    quantised: Quantised | None = None

    def as_json(self) -> dict[str, Any]:
        result = {"out": str(self.out), **self.facts, **figures_of(self.exported)}
        if self.evaluation and self.is_held_out:
            result["validation"] = self.evaluation.as_json()
        if self.quantised:
            result["quantized"] = vars(self.quantised) | {"path": str(self.quantised.path)}
        return result | {"epochs": self.history}

    def print(self) -> None:
        figures = figures_of(self.exported)
        print(printable(f"wrote {self.out}") + (f": {describe(figures)}" if figures else ""))
        if self.evaluation and self.is_held_out:
            self.evaluation.print()
        if small := self.quantised:
            data = "validation" if self.is_held_out else "training"
            print(f"int8 takes {size(small.bytes)}, not {size(small.float_bytes)}. On {data} data:")
            print(
                f"  floats  {describe(small.float_measures)}\n  int8    {describe(small.measures)}"
            )
