"""Low-rank adaptation."""

from collections.abc import Iterable
from dataclasses import dataclass

from benday import _checks


@dataclass(frozen=True)
class LoRA:
    """Freezes a model, and gives its linear layers branches that train.

    Each target gains `alpha / rank * dropout(x) @ A.T @ B.T`.

    Args:
        targets: Names of layers, such as "q_proj", or glob patterns. By default, every linear
            layer but the one that gives the scores.
        adapter: A folder of PEFT's to start from, which decides the rank, alpha and targets.
    """

    rank: int = 16
    alpha: float = 32
    dropout: float = 0.0
    targets: Iterable[str] | None = None
    adapter: _checks.Path | None = None

    def __post_init__(self) -> None:
        checked = {
            "rank": _checks.integer("rank", self.rank, 1),
            "alpha": _checks.number("alpha", self.alpha),
            "dropout": _checks.number("dropout", self.dropout),
            "targets": None if self.targets is None else (*_checks.texts("targets", self.targets),),
            "_folder": b"" if self.adapter is None else _checks.path("adapter", self.adapter),
        }
        vars(self).update(checked)
