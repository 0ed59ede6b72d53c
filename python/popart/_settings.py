"""The nested settings of SessionOptions."""

import copy
import enum
import numbers
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from popart._enums import (
    BatchSerializationBatchSchedule,
    BatchSerializationMethod,
    BatchSerializationTransformContext,
    ExecutionPhaseIOSchedule,
    ExecutionPhaseSchedule,
    ReplicatedTensorSharding,
    TensorStorage,
    TileSet,
    _Enum,
)
from popart._graphcore import CommGroup

_NUMBERS: dict[type, type | tuple[type, ...]] = {
    bool: (numbers.Integral, np.bool_),
    int: numbers.Integral,
    float: numbers.Real,
}


def _converted(kind: Any, value: Any) -> Any:
    """A copy of `value` as the annotation `kind`. Raises TypeError if it is of another kind."""
    container = typing.get_origin(kind)
    if kind is Any:
        return value
    if container is dict and isinstance(value, Mapping):
        return dict(value)
    if container in (list, set) and isinstance(value, list | tuple | set | frozenset):
        return container(value)
    if kind in _NUMBERS and isinstance(value, _NUMBERS[kind]):
        return kind(value)
    if container is None and isinstance(value, kind):
        return value if isinstance(value, enum.Enum) else copy.deepcopy(value)
    raise TypeError(f"must be {(container or kind).__name__}, not {value!r}")


class Settings:
    """A dataclass that refuses unknown fields and values of the wrong type."""

    __dataclass_fields__: typing.ClassVar[dict[str, Any]]

    def __setattr__(self, name: str, value: Any) -> None:
        owner = type(self).__name__
        if name not in self.__dataclass_fields__:
            raise AttributeError(f"'{owner}' object has no attribute '{name}'")
        try:
            value = _converted(self.__dataclass_fields__[name].type, value)
        except TypeError as error:
            raise TypeError(f"{owner}.{name} {error}") from None
        super().__setattr__(name, value)


class AccumulateOuterFragmentSchedule(_Enum):
    Scheduler = 0
    Serial = 1
    OverlapCycleOptimized = 2
    OverlapMemoryOptimized = 3


class AutodiffStitchStrategy(_Enum):
    RecomputeMinimal = 0
    RecomputeAllNonInputs = 1
    AddFwdOutputs = 2
    SafeAddFwdOutputs = 3


class GradientTensorTrackingMethod(_Enum):
    AllNonViewChangingGradientTensors = 0
    ConvAndMatmulGradients = 1
    GradientsOfUserSpecifiedTensors = 2


class Instrumentation(_Enum):
    Outer = 0
    Inner = 1


class SubgraphCopyingStrategy(_Enum):
    OnEnterAndExit = 0
    JustInTime = 1


@dataclass(init=False)
class TensorLocation(Settings):
    """`(storage)`, `(storage, replicatedTensorSharding)`, or all four fields in their order."""

    storage: TensorStorage = TensorStorage.OnChip
    loadTileSet: TileSet = TileSet.Compute
    storageTileSet: TileSet = TileSet.Compute
    replicatedTensorSharding: ReplicatedTensorSharding = ReplicatedTensorSharding.Off
    shardingDomain: CommGroup = field(default_factory=CommGroup)

    def __init__(self, *values: Any, **named: Any) -> None:
        self.shardingDomain = CommGroup()
        names = list(self.__dataclass_fields__)
        if len(values) > 1 and isinstance(values[1], ReplicatedTensorSharding):
            del names[1:3]
        if len(values) > len(names):
            raise TypeError(f"TensorLocation() takes at most {len(names)} such arguments")
        for name, value in (dict(zip(names, values, strict=False)) | named).items():
            setattr(self, name, value)


@dataclass
class TensorLocationSettings(Settings):
    """A tensor with fewer elements than a threshold stays on the chip, or whole."""

    location: TensorLocation = field(default_factory=TensorLocation)
    minElementsForOffChip: int = 2
    minElementsForReplicatedTensorSharding: int = 8192

    def __init__(
        self,
        location: TensorLocation | TensorStorage = TensorStorage.OnChip,
        minElementsForOffChip: int = 2,
        minElementsForReplicatedTensorSharding: int = 8192,
        *,
        storage: TensorStorage | None = None,
    ) -> None:
        location = storage or location
        bare = isinstance(location, TensorStorage)
        self.location = TensorLocation(location) if bare else typing.cast(TensorLocation, location)
        self.minElementsForOffChip = minElementsForOffChip
        self.minElementsForReplicatedTensorSharding = minElementsForReplicatedTensorSharding


@dataclass
class ExecutionPhaseSettings(Settings):
    phases: int = 0
    stages: int = 2
    weightIOSchedule: ExecutionPhaseIOSchedule = ExecutionPhaseIOSchedule.Preload
    activationIOSchedule: ExecutionPhaseIOSchedule = ExecutionPhaseIOSchedule.Preload
    optimizerStateIOSchedule: ExecutionPhaseIOSchedule = ExecutionPhaseIOSchedule.OnDemand
    accumulatorIOSchedule: ExecutionPhaseIOSchedule = ExecutionPhaseIOSchedule.Preload
    schedule: ExecutionPhaseSchedule = ExecutionPhaseSchedule.Interleaving


@dataclass
class BatchSerializationSettings(Settings):
    factor: int = 0
    concatOnVirtualGraphChange: bool = True
    concatOnExecutionPhaseChange: bool = True
    concatOnPipelineStageChange: bool = True
    transformContext: BatchSerializationTransformContext = BatchSerializationTransformContext.Fwd
    method: BatchSerializationMethod = BatchSerializationMethod.UnrollDynamic
    batchSchedule: BatchSerializationBatchSchedule = BatchSerializationBatchSchedule.Isomorphic


@dataclass
class AutomaticLossScalingSettings(Settings):
    enabled: bool = False
    toTrackTensors: Any = None
    binEdgeLocation: float = 0.125
    thresholdUpperCountProportion: float = 1e-7
    updatePeriod: int = 1
    gradientTensorTrackingMethod: GradientTensorTrackingMethod = (
        GradientTensorTrackingMethod.AllNonViewChangingGradientTensors
    )


@dataclass
class AccumulateOuterFragmentSettings(Settings):
    schedule: AccumulateOuterFragmentSchedule = AccumulateOuterFragmentSchedule.Serial
    excludedVirtualGraphs: list[int] = field(default_factory=list)


@dataclass
class AutodiffSettings(Settings):
    stitchStrategy: AutodiffStitchStrategy = AutodiffStitchStrategy.RecomputeAllNonInputs


@dataclass
class ReplicatedCollectivesSettings(Settings):
    prepareScheduleForMergingCollectives: bool = False
    mergeAllReduceCollectives: bool = False
    mergeReduceScatterCollectives: bool = False
    mergeAllGatherCollectives: bool = False


@dataclass
class DeveloperSettings(Settings):
    timePartitionLoggerThresholdPercentage: float = 1.0


@dataclass
class ExperimentalSettings(Settings):
    customTransformApplierSettings: dict[str, list[str]] = field(default_factory=dict)
    createHostTransferableTensorWithOffset: bool = False
