"""SessionOptions. _strategy.py reads them."""

from dataclasses import dataclass, field
from typing import Any

from popart._enums import (
    MeanReductionStrategy,
    MergeVarUpdateType,
    RecomputationType,
    ReductionType,
    SyntheticDataMode,
    VirtualGraphMode,
)
from popart._settings import (
    AccumulateOuterFragmentSettings,
    AutodiffSettings,
    AutomaticLossScalingSettings,
    BatchSerializationSettings,
    DeveloperSettings,
    ExecutionPhaseSettings,
    ExperimentalSettings,
    Instrumentation,
    ReplicatedCollectivesSettings,
    Settings,
    SubgraphCopyingStrategy,
    TensorLocation,
    TensorLocationSettings,
)


@dataclass(kw_only=True)
class SessionOptions(Settings):
    """Assigning to a field that does not exist raises AttributeError."""

    # Honoured.
    enableGradientAccumulation: bool = False
    accumulationFactor: int = 1
    enableReplicatedGraphs: bool = False
    replicatedGraphCount: int = 1
    accumulationAndReplicationReductionType: ReductionType = ReductionType.Sum
    virtualGraphMode: VirtualGraphMode = VirtualGraphMode.Off
    enablePipelining: bool = False
    autoRecomputation: RecomputationType = RecomputationType.NoRecompute
    executionPhaseSettings: ExecutionPhaseSettings = field(default_factory=ExecutionPhaseSettings)
    batchSerializationSettings: BatchSerializationSettings = field(
        default_factory=BatchSerializationSettings
    )
    activationTensorLocationSettings: TensorLocationSettings = field(
        default_factory=TensorLocationSettings
    )
    weightTensorLocationSettings: TensorLocationSettings = field(
        default_factory=TensorLocationSettings
    )
    optimizerStateTensorLocationSettings: TensorLocationSettings = field(
        default_factory=TensorLocationSettings
    )
    accumulatorTensorLocationSettings: TensorLocationSettings = field(
        default_factory=TensorLocationSettings
    )
    tensorLocationSettingsOverride: dict[str, TensorLocation] = field(default_factory=dict)
    enableOutlining: bool = True
    outlineThreshold: float = 1.0
    constantWeights: bool = True
    syntheticDataMode: SyntheticDataMode = SyntheticDataMode.Off
    groupNormStridedChannelGrouping: bool = False
    disableOptimizerStateTensorStreams: bool = False
    instrumentWithHardwareCycleCounter: bool = False
    compilationProgressLogger: Any = None
    compilationProgressTotal: int = 100
    automaticLossScalingSettings: AutomaticLossScalingSettings = field(
        default_factory=AutomaticLossScalingSettings
    )
    enableDistributedReplicatedGraphs: bool = False
    globalReplicationFactor: int = 1
    globalReplicaOffset: int = 0

    # Refused, unless they have these values.
    customCodelets: list[str] = field(default_factory=list)
    createImplicitPipeliningFwdOnlyProgram: bool = False
    enableLoadAndOffloadRNGState: bool = False
    updatableNamedBuffers: list[str] = field(default_factory=list)
    experimentalSettings: ExperimentalSettings = field(default_factory=ExperimentalSettings)

    # Hints about precision.
    partialsTypeMatMuls: str = ""
    enableStochasticRounding: bool = False
    enableFloatingPointChecks: bool = False
    enableNonStableSoftmax: bool = False
    enableStableNorm: bool = False
    ensureFp32LossScaleTensor: bool = False
    enableSupportedDataTypeCasting: bool = True
    throwIfLog2ScaleTensorNotInRange: bool = True
    meanAccumulationAndReplicationReductionStrategy: MeanReductionStrategy = (
        MeanReductionStrategy.Post
    )

    # Hints for PopART's transforms and scheduler.
    enableVirtualGraphs: bool = False
    explicitRecomputation: bool = False
    enableExplicitMainLoops: bool = False
    useHostCopyOps: bool = False
    aliasZeroCopy: bool = False
    decomposeGradSum: bool = False
    delayVarUpdates: bool = True
    scheduleNonWeightUpdateGradientConsumersEarly: bool = False
    mergeVarUpdate: MergeVarUpdateType = MergeVarUpdateType.Off
    mergeVarUpdateMemThreshold: int = 1_000_000
    looseThresholdAtPeak: int = 8000
    enableOutliningCopyCostPruning: bool = True
    outlineSequenceBreakCost: float = 10000.0
    subgraphCopyingStrategy: SubgraphCopyingStrategy = SubgraphCopyingStrategy.OnEnterAndExit
    kahnTieBreaker: str = "greedy"
    swapLimitScheduler: int = 10**9
    timeLimitScheduler: float = 1e9
    transitiveClosureOptimizationThreshold: int = 100_000
    enableConstantFoldingOfMultipleConsumers: bool = True
    enableInplaceAmbiguityChecking: bool = False
    stashAllTensorsInferencePipeline: bool = False
    strictOpVersions: bool = True
    useLoopCandidateCreator: bool = False
    virtualGraphSplitRatios: list[float] = field(default_factory=list)
    accumulateOuterFragmentSettings: AccumulateOuterFragmentSettings = field(
        default_factory=AccumulateOuterFragmentSettings
    )
    autodiffSettings: AutodiffSettings = field(default_factory=AutodiffSettings)
    replicatedCollectivesSettings: ReplicatedCollectivesSettings = field(
        default_factory=ReplicatedCollectivesSettings
    )

    # Hints for Poplar and the hardware.
    engineOptions: dict[str, str] = field(default_factory=dict)
    reportOptions: dict[str, str] = field(default_factory=dict)
    convolutionOptions: dict[str, str] = field(default_factory=dict)
    matmulOptions: dict[str, str] = field(default_factory=dict)
    lstmOptions: dict[str, str] = field(default_factory=dict)
    gclOptions: dict[str, str] = field(default_factory=dict)
    customCodeletCompileFlags: str = ""
    enableFullyConnectedPass: bool = True
    numIOTiles: int = 0
    enablePrefetchDatastreams: bool = True
    defaultBufferingDepth: int = 1
    defaultPrefetchBufferingDepth: int = 1
    bufferingDepthMap: dict[str, int] = field(default_factory=dict)
    prefetchBufferingDepthMap: dict[str, int] = field(default_factory=dict)
    rearrangeAnchorsOnHost: bool = True
    rearrangeStreamsOnHost: bool = False
    groupHostSync: bool = False
    enableMergeExchange: bool = True
    enableEfficientOverlapIOTopoCons: bool = False
    disableGradAccumulationTensorStreams: bool = False
    hardwareInstrumentations: set[Instrumentation] = field(
        default_factory=lambda: {Instrumentation.Outer}
    )
    compileEngine: bool = True
    enableEngineCaching: bool = False
    enableVariablesCaching: bool = True
    cachePath: str = "session_cache"

    # Hints for debugging PopART.
    opxModifyChecking: bool = False
    opxAliasChecking: bool = False
    logDir: str = ""
    dotChecks: set[str] = field(default_factory=set)
    dotOpNames: bool = False
    firstDotOp: int = 0
    finalDotOp: int = 10000
    separateCallOpPdfs: bool = True
    exportPoplarComputationGraph: bool = False
    exportPoplarVertexGraph: bool = False
    serializedPoprithmsShiftGraphsDir: str = ""
    developerSettings: DeveloperSettings = field(default_factory=DeveloperSettings)

    def enableExplicitIR(self, enable: bool) -> None:
        self.useHostCopyOps = self.enableExplicitMainLoops = self.explicitRecomputation = enable

    def getGlobalReplicationFactor(self) -> int:
        if self.enableDistributedReplicatedGraphs:
            return self.globalReplicationFactor
        return self.replicatedGraphCount if self.enableReplicatedGraphs else 1

    def getAccumulationFactor(self) -> int:
        return self.accumulationFactor if self.enableGradientAccumulation else 1
