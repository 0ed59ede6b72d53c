"""How a model did on some data, and how that is printed."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from benday._cli.output import counted, print_table
from benday._loop import Record, describe

WORST_ROWS = 25
_SHOWN = 5


class ClassResult(NamedTuple):
    name: str
    precision: float
    recall: float
    f1: float
    rows: int


class Confusion(NamedTuple):
    label: str
    predicted: str
    rows: int


class Miss(NamedTuple):
    text: str
    label: str
    predicted: str
    image: Path | None = None


@dataclass
class Evaluation:
    rows: int
    measures: Record
    classes: list[ClassResult] = field(default_factory=list)  # The worst come first.
    confusions: list[Confusion] = field(default_factory=list)  # The commonest come first.
    worst: list[Miss] = field(default_factory=list)

    def mistakes(self) -> list[Confusion]:
        return [each for each in self.confusions if each.label != each.predicted]

    def as_json(self) -> dict[str, Any]:
        details = {
            "by_class": [each._asdict() for each in self.classes],
            "confusions": [each._asdict() for each in self.mistakes()],
            "worst": [dict(zip(Miss._fields[:3], each, strict=False)) for each in self.worst],
        }
        return {"rows": self.rows, **self.measures, **{k: v for k, v in details.items() if v}}

    def print(self) -> None:
        print(f"on {counted(self.rows, 'row')}: {describe(self.measures)}")
        worst = [each for each in self.classes[:_SHOWN] if each.f1 < 1]
        if worst:
            rows = [[c.name, *(f"{share:.1%}" for share in c[1:4]), f"{c.rows:,}"] for c in worst]
            print()
            print_table("Worst classes", [["class", "precision", "recall", "F1", "rows"], *rows])
        if mistakes := self.mistakes()[:_SHOWN]:
            rows = [[each.label, each.predicted, f"{each.rows:,}"] for each in mistakes]
            print_table("Commonest confusions", [["label", "predicted", "rows"], *rows])
