"""The session options that carry out a config's execution mode."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from benday import _checks

if TYPE_CHECKING:
    import popart


@dataclass(frozen=True)
class Layout:
    """What the placements of a model's nodes ask of a session, for one replica."""

    mode: str
    ipus: int
    stages: int
    phases: int

    def session_options(
        self,
        *,
        training: bool = True,
        accumulation: int | None = None,
        replicas: int = 1,
        batch_serialization: int = 1,
    ) -> "popart.SessionOptions":
        """Options for a device of `ipus * replicas` IPUs.

        Args:
            training: Whether they are for a TrainingSession.
            accumulation: The micro-batches of one update; by default as few as the mode allows.
            replicas: Copies of the model. Gradients are averaged over them and the micro-batches.
            batch_serialization: Computes each micro-batch in this many slices.
        """
        import popart  # Only those who call this need it.

        if accumulation is None:
            accumulation = 2 * self.stages - 1 if training else 1
        options = popart.SessionOptions()
        options.accumulationFactor = _checks.integer("accumulation", accumulation, 1)
        options.enableGradientAccumulation = accumulation > 1
        options.replicatedGraphCount = _checks.integer("replicas", replicas, 1)
        options.enableReplicatedGraphs = replicas > 1
        options.accumulationAndReplicationReductionType = popart.ReductionType.Mean
        slices = _checks.integer("batch_serialization", batch_serialization, 1)
        options.batchSerializationSettings.factor = slices
        if self.stages > 1:
            options.enablePipelining = True
            options.virtualGraphMode = popart.VirtualGraphMode.Manual
            options.autoRecomputation = popart.RecomputationType.Pipeline
        if self.mode == "phased":
            options.virtualGraphMode = popart.VirtualGraphMode.ExecutionPhases
            options.executionPhaseSettings.phases = self.phases
            options.executionPhaseSettings.stages = self.ipus
            options.autoRecomputation = popart.RecomputationType.RecomputeAll
            for settings in (
                options.weightTensorLocationSettings,
                options.optimizerStateTensorLocationSettings,
                options.accumulatorTensorLocationSettings,
                options.activationTensorLocationSettings,
            ):
                settings.location.storage = popart.TensorStorage.OffChip
        return options
