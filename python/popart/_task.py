"""What the native session is told. The fields mirror core/plugin/{strategy,optimizer}.h."""

from dataclasses import dataclass, field
from typing import Literal

from popart._optimizers import OptimizerPlan

Placing = Literal["none", "manual", "automatic"]
Recomputation = Literal["marked", "segments", "norms", "stages", "all"]


@dataclass(frozen=True)
class Storage:
    off_chip: bool = False
    sharded: bool = False
    min_off_chip: int = 0
    min_sharded: int = 0


@dataclass(frozen=True)
class Strategy:
    micro_batches: int = 1
    steps: int = 1
    replicas: int = 1
    processes: int = 1
    weight_groups: dict[str, tuple[int, int]] = field(default_factory=dict)
    placing: Placing = "none"
    devices: int = 0
    pipeline: bool = False
    phases: int = 0
    recomputation: Recomputation = "marked"
    activations: Storage = Storage()
    weights: Storage = Storage()
    optimizer_state: Storage = Storage()
    accumulators: Storage = Storage()
    storage_overrides: dict[str, Storage] = field(default_factory=dict)
    batch_slices: int = 1
    join_between_devices: bool = True
    join_between_stages: bool = True
    join_between_phases: bool = True
    outline_threshold: float | None = None

    @property
    def rounds(self) -> int:
        """The micro-batches that each replica sees in one native run."""
        return self.steps * self.micro_batches

    @property
    def local_replicas(self) -> int:
        return self.replicas // self.processes

    @property
    def parts(self) -> int:
        return self.rounds * self.local_replicas


@dataclass(frozen=True)
class Training:
    """Without an optimizer, the gradients of `weights` are results."""

    loss: str
    optimizer: OptimizerPlan | None = None
    weights: list[str] = field(default_factory=list)
    mean: bool = False
    watched: list[str] = field(default_factory=list)
    shown: list[str] = field(default_factory=list)
    tracked: list[str] = field(default_factory=list)
    large_gradient: float = 0
