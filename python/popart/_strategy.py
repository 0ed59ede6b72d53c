"""Checks SessionOptions by PopART's rules, and turns them into a Strategy."""

import contextlib
import functools
import re
from collections.abc import Iterator, Mapping

import benday
from popart import _model
from popart._builder_annotations import EXECUTION_PHASE, PIPELINE_STAGE, RECOMPUTE, VIRTUAL_GRAPH
from popart._devices import DeviceInfo
from popart._enums import (
    DeviceType,
    RecomputationType,
    RecomputeType,
    ReductionType,
    ReplicatedTensorSharding,
    TensorStorage,
    VirtualGraphMode,
    reservedGradientPrefix,
)
from popart._errors import popart_exception, translated
from popart._options import SessionOptions
from popart._settings import TensorLocation, TensorLocationSettings
from popart._task import Placing, Recomputation, Storage, Strategy

_REFUSED = (
    "customCodelets",
    "createImplicitPipeliningFwdOnlyProgram",
    "enableLoadAndOffloadRNGState",
    "updatableNamedBuffers",
    "experimentalSettings.customTransformApplierSettings",
)
_MAX_COUNT = 1 << 20

_RECOMPUTATIONS: dict[RecomputationType, Recomputation] = {
    RecomputationType.NoRecompute: "marked",
    RecomputationType.Standard: "segments",
    RecomputationType.NormOnly: "norms",
    RecomputationType.Pipeline: "stages",
    RecomputationType.RecomputeAll: "all",
}


def _read(options: SessionOptions, path: str) -> object:
    return functools.reduce(getattr, path.split("."), options)


def check_options(options: SessionOptions, training: bool) -> None:
    """The rules that need no model."""
    defaults = SessionOptions()
    for path in _REFUSED:
        if _read(options, path) != _read(defaults, path):
            raise popart_exception(
                f"The option {path} is not supported; leave it at {_read(defaults, path)!r}"
            )
    for path, least in (
        ("accumulationFactor", int(options.enableGradientAccumulation)),
        ("replicatedGraphCount", 1),
        ("globalReplicationFactor", 1),
        ("executionPhaseSettings.phases", 0),
        ("executionPhaseSettings.stages", 1),
        ("batchSerializationSettings.factor", 0),
    ):
        if _read(options, path) not in range(least, _MAX_COUNT + 1):
            raise popart_exception(
                f"{path} must be from {least} to {_MAX_COUNT}, not {_read(options, path)}"
            )
    if options.enableGradientAccumulation and not training:
        raise popart_exception("Gradient Accumulation only available when training.")
    if options.automaticLossScalingSettings.enabled and not training:
        raise popart_exception("Automatic loss scaling is only available when training.")
    if options.accumulationFactor > 1 and not options.enableGradientAccumulation:
        raise popart_exception("enableGradientAccumulation is false, but accumulationFactor > 1.")
    if options.replicatedGraphCount > 1 and not options.enableReplicatedGraphs:
        raise popart_exception("enableReplicatedGraphs is false, but replicatedGraphCount > 1.")
    if options.accumulationAndReplicationReductionType == ReductionType.NoReduction:
        raise popart_exception("accumulationAndReplicationReductionType must be Sum or Mean")
    if _phases(options) and options.virtualGraphMode != VirtualGraphMode.ExecutionPhases:
        raise popart_exception(
            "executionPhaseSettings.phases > 1 requires VirtualGraphMode.ExecutionPhases, not "
            f"{options.virtualGraphMode}"
        )
    for name, partials in (
        ("partialsTypeMatMuls", options.partialsTypeMatMuls),
        ("convolutionOptions['partialsType']", options.convolutionOptions.get("partialsType", "")),
    ):
        if str(partials).lower() not in ("", "half", "float"):
            raise popart_exception(f"Bad {name} '{partials}': it must be 'half' or 'float'")


def _phases(options: SessionOptions) -> int:
    phases = options.executionPhaseSettings.phases
    return phases if phases > 1 else 0


def _placement(
    options: SessionOptions, device: DeviceInfo, nodes: list[_model.Node]
) -> tuple[Placing, int]:
    """How nodes get their devices, and how many a replica has."""
    mode, replicas = options.virtualGraphMode, options.replicatedGraphCount
    graphs = _model.marks(nodes, VIRTUAL_GRAPH)
    unlimited = device.type == DeviceType.Cpu
    available = 0 if unlimited else device.numIpus // replicas
    placing: Placing
    if _phases(options):
        placing, devices = "manual" if graphs else "none", options.executionPhaseSettings.stages
        phases = _model.marks(nodes, EXECUTION_PHASE) or range(_phases(options))
        needed = 1 + max(phase % devices for phase in phases)
    elif mode == VirtualGraphMode.Auto:
        placing, devices, needed = "automatic", available or 1 + options.enablePipelining, 1
    elif mode == VirtualGraphMode.Manual or (mode == VirtualGraphMode.ExecutionPhases and graphs):
        placing, devices, needed = "manual", available, 1 + max(graphs, default=0)
    else:
        placing, devices, needed = "none", 0, 1
    if not unlimited and needed > available:
        raise popart_exception(
            f"The model needs {needed * replicas} IPUs ({needed} for each of {replicas} "
            f"replicas), but the device has {device.numIpus}"
        )
    return placing, devices


def _pipelines(
    options: SessionOptions, placing: Placing, devices: int, nodes: list[_model.Node]
) -> bool:
    if not options.enablePipelining:
        return False
    counts = {"none": 1, "automatic": devices, "manual": len(_model.marks(nodes, VIRTUAL_GRAPH))}
    if counts[placing] > 1 or _phases(options):
        return True
    if options.enableExplicitMainLoops and options.useHostCopyOps:
        return len(_model.marks(nodes, PIPELINE_STAGE)) > 1
    raise popart_exception(
        "Pipelining requires more than 1 IPU: place the ops on at least two virtual graphs, and "
        "set virtualGraphMode to Manual or Auto"
    )


def _recomputation(options: SessionOptions, nodes: list[_model.Node]) -> Recomputation:
    mode = options.autoRecomputation
    marked = int(RecomputeType.Recompute) in _model.marks(nodes, RECOMPUTE)
    if marked and mode != RecomputationType.NoRecompute and not _phases(options):
        raise popart_exception(
            "A mixture of auto and manual recomputation is not supported: the model marks ops "
            f"to recompute, and autoRecomputation is {mode.name}"
        )
    return _RECOMPUTATIONS[mode]


def _storage(settings: TensorLocationSettings) -> Storage:
    return Storage(
        settings.location.storage == TensorStorage.OffChip,
        settings.location.replicatedTensorSharding == ReplicatedTensorSharding.On,
        settings.minElementsForOffChip,
        settings.minElementsForReplicatedTensorSharding,
    )


def _overrides(options: SessionOptions, names: Mapping[str, str]) -> dict[str, Storage]:
    overrides = {}
    for id, location in options.tensorLocationSettingsOverride.items():
        if not isinstance(id, str) or not isinstance(location, TensorLocation):
            raise popart_exception(
                "tensorLocationSettingsOverride maps ids to TensorLocations, but has "
                f"{id!r}: {location!r}"
            )
        overrides[names.get(id, id)] = _storage(TensorLocationSettings(location, 0, 0))
    return overrides


def strategy_of(
    options: SessionOptions,
    device: DeviceInfo,
    nodes: list[_model.Node],
    batches: int,
    training: bool,
    names: Mapping[str, str],
) -> Strategy:
    """`names` has the native name of each id of optimizer state and accumulators."""
    placing, devices = _placement(options, device, nodes)
    pipeline = _pipelines(options, placing, devices, nodes)
    slicing = options.batchSerializationSettings
    return Strategy(
        micro_batches=options.getAccumulationFactor(),
        steps=batches if pipeline and not options.enableGradientAccumulation else 1,
        replicas=options.getGlobalReplicationFactor(),
        processes=options.getGlobalReplicationFactor() // options.replicatedGraphCount,
        placing=placing,
        devices=devices,
        pipeline=pipeline,
        phases=_phases(options),
        recomputation=_recomputation(options, nodes) if training else "marked",
        activations=_storage(options.activationTensorLocationSettings),
        weights=_storage(options.weightTensorLocationSettings),
        optimizer_state=_storage(options.optimizerStateTensorLocationSettings),
        accumulators=_storage(options.accumulatorTensorLocationSettings),
        storage_overrides=_overrides(options, names),
        batch_slices=max(slicing.factor, 1),
        join_between_devices=slicing.concatOnVirtualGraphChange,
        join_between_stages=slicing.concatOnPipelineStageChange,
        join_between_phases=slicing.concatOnExecutionPhaseChange,
        outline_threshold=options.outlineThreshold if options.enableOutlining else None,
    )


def missing_anchor(id: str, reason: str) -> str:
    return f"Anchor tensor `{id}' not in Ir Tensors. {reason}"


def _reworded(message: str, options: SessionOptions) -> str:
    if found := re.search(r"a pipeline of (\d+) stages needs at least .*, but has (\d+)", message):
        accumulates = options.enableGradientAccumulation
        depth = "gradient accumulation factor" if accumulates else "batchesPerStep"
        return (
            f"For pipelining, depth ({depth}) must equal or exceed the number of pipeline stages "
            f"({found[1]}), but it is {found[2]}"
        )
    if found := re.search(
        r"cannot cut the (\w+ channels|reducing dim)\w* \((\d+)\) into (-?\d+)", message
    ):
        mode = found[1].replace(" ", "_")
        return (
            f"Invalid serialisation factor {found[3]} for {found[1].removesuffix(' dim')} dim "
            f"{found[2]}. {mode} dim should be a multiple of the serialisation factor ({message})"
        )
    if found := re.search(r"'(.*)' has no gradient: it does not lead to the loss", message):
        return missing_anchor(reservedGradientPrefix() + found[1], found[0])
    if found := re.search(r"the loss '(.*)' must be one float, but it is (.*)", message):
        wanted = "a scalar tensor" + ("" if "float" in found[2] else " of a float type")
        return f"The loss '{found[1]}' is {found[2]}, but it must be {wanted}"
    return message


@contextlib.contextmanager
def in_popart_words(options: SessionOptions) -> Iterator[None]:
    """Turns the compiler's errors into those that PopART programs expect."""
    with translated():
        try:
            yield
        except benday.Error as error:
            raise benday.Error(_reworded(str(error), options)) from None
