"""PopART's enumerations, and the prefixes of the ids that sessions reserve."""

import enum


class _Enum(enum.Enum):
    """As pybind11's: a member converts to an int, and equals only itself."""

    def __int__(self) -> int:
        return int(self.value)

    def __index__(self) -> int:
        return int(self.value)


class DataType(_Enum):
    """The values are ONNX's codes."""

    UNDEFINED = 0
    FLOAT = 1
    UINT8 = 2
    INT8 = 3
    UINT16 = 4
    INT16 = 5
    INT32 = 6
    INT64 = 7
    STRING = 8
    BOOL = 9
    FLOAT16 = 10
    DOUBLE = 11
    UINT32 = 12
    UINT64 = 13
    COMPLEX64 = 14
    COMPLEX128 = 15
    BFLOAT16 = 16


class ReductionType(_Enum):
    Sum = 0
    Mean = 1
    NoReduction = 2


class InitType(_Enum):
    NoInit = 0
    Zero = 1


class ScatterReduction(_Enum):
    Sum = 0
    Max = 1
    Min = 2
    Mul = 3
    NoReduction = 4


class CollectiveOperator(_Enum):
    Add = 0
    Mean = 1
    Mul = 2
    Min = 3
    Max = 4
    LogicalAnd = 5
    LogicalOr = 6
    SquareAdd = 7
    Local = 8


class CommGroupType(_Enum):
    All = 0
    Consecutive = 1
    Orthogonal = 2
    Ungrouped = 3


class ReplicatedStreamMode(_Enum):
    Replicate = 0
    Broadcast = 1


class ExchangeStrategy(_Enum):
    JustInTime = 0
    OverlapInnerLoop = 1
    OverlapLoops = 2
    OverlapStep = 3


class AnchorReturnTypeId(_Enum):
    Final = 0
    EveryN = 1
    All = 2
    Sum = 3


class RecomputeType(_Enum):
    Undefined = 0
    Checkpoint = 1
    Recompute = 2
    Recomputed = 3


class RecomputationType(_Enum):
    NoRecompute = 0
    Standard = 1
    NormOnly = 2
    Pipeline = 3
    RecomputeAll = 4


class VirtualGraphMode(_Enum):
    Off = 0
    Manual = 1
    Auto = 2
    ExecutionPhases = 3


class SyntheticDataMode(_Enum):
    Off = 0
    Zeros = 1
    RandomNormal = 2
    RandomUniform = 3


class MeanReductionStrategy(_Enum):
    Running = 0
    Post = 1


class MergeVarUpdateType(_Enum):
    Off = 0
    All = 1
    AutoLoose = 2
    AutoTight = 3


class TensorStorage(_Enum):
    OnChip = 0
    OffChip = 1


class TileSet(_Enum):
    Compute = 0
    IO = 1


class ReplicatedTensorSharding(_Enum):
    Off = 0
    On = 1


class ExecutionPhaseSchedule(_Enum):
    Interleaving = 0
    Batch = 1
    BatchClusteredIO = 2


class ExecutionPhaseIOSchedule(_Enum):
    Preload = 0
    OnDemand = 1


class BatchSerializationMethod(_Enum):
    UnrollDynamic = 0
    UnrollStatic = 1
    Loop = 2


class BatchSerializationTransformContext(_Enum):
    Fwd = 0
    Bwd = 1
    Forward = 0
    Backward = 1


class BatchSerializationBatchSchedule(_Enum):
    Scheduler = 0
    Isomorphic = 1
    OverlapOnIo = 2
    OverlapOnCompute = 3


class PatternsLevel(_Enum):
    NoPatterns = 0
    Minimal = 1
    Default = 2
    All = 3


class IrSerializationFormat(_Enum):
    JSON = 0


class SyncPattern(_Enum):
    Full = 0
    SinglePipeline = 1
    ReplicaAndLadder = 2


class DeviceType(_Enum):
    Cpu = 0
    IpuModel = 1
    Ipu = 2
    OfflineIpu = 3
    Sim = 4


class DeviceConnectionType(_Enum):
    Always = 0
    OnDemand = 1
    Never = 2


class DeviceSelectionCriterion(_Enum):
    First = 0
    Random = 1


class SGDAccumulatorAndMomentum(_Enum):
    Combined = 0
    Separate = 1


class VariableRetrievalMode(_Enum):
    OnePerGroup = 0
    AllReduceReplicas = 1
    AllReplicas = 2


class AdamMode(_Enum):
    Adam = 0
    AdamNoBias = 1
    AdaMax = 2
    Lamb = 3
    LambNoBias = 4


class AdaptiveMode(_Enum):
    AdaGrad = 0
    RMSProp = 1
    CenteredRMSProp = 2
    AdaDelta = 3


class WeightDecayMode(_Enum):
    Decay = 0
    L2Regularization = 1


def reservedGradientPrefix() -> str:
    return "Gradient___"


def reservedAccumPrefix() -> str:
    return "Accum___"


def reservedAcclPrefix() -> str:
    return "Accl___"


def reservedAccl1Prefix() -> str:
    return "Accl1___"


def reservedAccl2Prefix() -> str:
    return "Accl2___"


def reservedAccl3Prefix() -> str:
    return "Accl3___"


def reservedStepPrefix() -> str:
    return "Step___"


def reservedUpdatedVarPrefix() -> str:
    return "UpdatedVar___"


def reservedStashedPrefix() -> str:
    return "Stashed___"


def reservedRestoredPrefix() -> str:
    return "Restored___"


def reservedRemoteArgPrefix() -> str:
    return "RemoteArg___"


def reservedLossScalingPrefix() -> str:
    return "lossScaling_"


def reservedDefaultScaledLearningRate0Prefix() -> str:
    return "scaledLearningRate0___default___"


def reservedDefaultWeightDecayScaleFactor0Prefix() -> str:
    return "weightDecayScaleFactor0___default___"


def reservedOptimizerStatePrefixes() -> list[str]:
    return [
        reservedAcclPrefix(),
        reservedAccl1Prefix(),
        reservedAccl2Prefix(),
        reservedAccl3Prefix(),
        reservedStepPrefix(),
    ]


def reservedPrefixes() -> list[str]:
    """No id of a model may contain one of these."""
    return [
        *reservedOptimizerStatePrefixes(),
        reservedGradientPrefix(),
        reservedAccumPrefix(),
        reservedUpdatedVarPrefix(),
        reservedStashedPrefix(),
        reservedRestoredPrefix(),
        reservedRemoteArgPrefix(),
        reservedLossScalingPrefix(),
    ]
