"""The part of Builder that annotates nodes: scopes, attributes and hints."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, overload

from benday import _native
from popart import _arguments
from popart._arguments import Attribute, converted
from popart._enums import CommGroupType, RecomputeType, TensorStorage
from popart._errors import popart_exception

Ids = str | Iterable[str]

VIRTUAL_GRAPH = "__ipu_number"
PIPELINE_STAGE = "__pipeline_stage"
EXECUTION_PHASE = "__execution_phase"
RECOMPUTE = "__recompute_output_in_backward_pass"
_LOCATION = "__output_tensor_location"
_OUTLINE = "__outline_attributes"
_PARTIALS = "__partials_type"

_SERIALIZATION_MODES = ("input_channels", "reducing_dim", "output_channels", "none")


class Scope(contextlib.AbstractContextManager[None]):
    """Applies a change when it is entered, and undoes it when it is left. It can be reused."""

    def __init__(self, apply: Callable[[], Callable[[], None]]) -> None:
        self._apply = apply
        self._undo: list[Callable[[], None]] = []

    def __enter__(self) -> None:
        self._undo.append(self._apply())

    def __exit__(self, *exception: object) -> None:
        self._undo.pop()()


def _int(value: Any) -> Attribute:
    return "int", _arguments.integer(value)


def _location(value: Any) -> Attribute:
    if isinstance(value, TensorStorage):
        return "ints", [int(value), 0, 0, 0]
    fields = ("storage", "loadTileSet", "storageTileSet", "replicatedTensorSharding")
    if not all(hasattr(value, field) for field in fields):
        raise TypeError(f"must be a TensorLocation, not {type(value).__name__}")
    return "ints", [int(getattr(value, field)) for field in fields]


class _Stamp:
    """A method that is a scope when given a value, and marks a node when given its id too."""

    def __init__(
        self, owner: "Annotations", method: str, name: str, encode: Callable[[Any], Attribute]
    ) -> None:
        self._owner, self._method, self._name, self._encode = owner, method, name, encode

    @overload
    def __call__(self, value: Any, /) -> Scope: ...
    @overload
    def __call__(self, *, value: Any) -> Scope: ...
    @overload
    def __call__(self, nodeOutputNames: Ids, value: Any) -> None: ...
    def __call__(self, nodeOutputNames: Any = None, value: Any = None) -> Scope | None:
        if value is None:
            nodeOutputNames, value = None, nodeOutputNames
        attribute = converted(self._method, "value", self._encode, value)
        if nodeOutputNames is None:
            return self._owner._scope(self._name, attribute)
        self._owner._set(self._method, nodeOutputNames, {self._name: attribute})
        return None


class Annotations:
    """A node is picked by one of its output ids, or by the set of them."""

    def __init__(self, graph: _native.ModelBuilder) -> None:
        self._graph = graph
        self.virtualGraph = _Stamp(self, "virtualGraph", VIRTUAL_GRAPH, _int)
        self.pipelineStage = _Stamp(self, "pipelineStage", PIPELINE_STAGE, _int)
        self.executionPhase = _Stamp(self, "executionPhase", EXECUTION_PHASE, _int)
        self.recomputeOutput = _Stamp(self, "recomputeOutput", RECOMPUTE, _int)
        self.outputTensorLocation = _Stamp(self, "outputTensorLocation", _LOCATION, _location)

    def nameScope(self, name: str) -> Scope:
        name = converted("nameScope", "name", _arguments.text, name)

        def apply() -> Callable[[], None]:
            outer = self._graph.name_prefix
            self._graph.name_prefix = f"{outer}{name}/"
            return lambda: setattr(self._graph, "name_prefix", outer)

        return Scope(apply)

    def getNameScope(self, name: str = "") -> str:
        return self._graph.name_prefix + name

    def schedulePriority(self, value: float) -> Scope:
        value = converted("schedulePriority", "value", _arguments.real, value)
        return self._scope("__schedule_priority", ("float", value))

    def commGroup(self, type: CommGroupType | int = 0, groupSize: int = 0) -> Scope:
        """The group of the collectives that name none."""
        group = converted("commGroup", "type", _arguments.integers, [type, groupSize])
        return self._scope("__collectiveCommGroup", ("ints", group))

    def outlineAttributes(self, attributes: Mapping[str, str]) -> Scope:
        """Ops are outlined together only if these agree. Nested scopes add theirs."""
        if not isinstance(attributes, Mapping):
            _arguments.incompatible("outlineAttributes", "'attributes' must be a dict")
        given = [text for pair in attributes.items() for text in pair]
        given = converted("outlineAttributes", "attributes", _arguments.texts, given)

        def apply() -> Callable[[], None]:
            texts = (self._graph.scope_attribute(_OUTLINE) or ("", []))[1] + given
            merged = sorted(dict(zip(texts[::2], texts[1::2], strict=True)).items())
            return self._scope(_OUTLINE, ("strings", [t for pair in merged for t in pair]))._apply()

        return Scope(apply)

    def excludePatterns(self, nodeOutputName: Ids, patternNames: Iterable[str]) -> None:
        names = converted("excludePatterns", "patternNames", _arguments.texts, patternNames)
        self._set("excludePatterns", nodeOutputName, {"__exclude_patterns": ("strings", names)})

    def setEnableConvDithering(self, nodeOutputName: Ids, enableConvDithering: int) -> None:
        method = "setEnableConvDithering"
        value = converted(method, "enableConvDithering", _int, enableConvDithering)
        if value[1] not in (0, 1):
            raise popart_exception(f"enableConvDithering must be a bool value, not {value[1]}")
        self._set(method, nodeOutputName, {"__enable_conv_dithering": value}, ["Conv"])

    def hasVirtualGraph(self) -> bool:
        return self._graph.scope_attribute(VIRTUAL_GRAPH) is not None

    def hasPipelineStage(self) -> bool:
        return self._graph.scope_attribute(PIPELINE_STAGE) is not None

    def hasExecutionPhase(self) -> bool:
        return self._graph.scope_attribute(EXECUTION_PHASE) is not None

    def getVirtualGraph(self, nodeOutputNames: Ids | None = None) -> int:
        """That of the current scope, or of a node."""
        return self._placement(VIRTUAL_GRAPH, nodeOutputNames)

    def getPipelineStage(self, nodeOutputNames: Ids | None = None) -> int:
        return self._placement(PIPELINE_STAGE, nodeOutputNames)

    def getExecutionPhase(self, nodeOutputNames: Ids | None = None) -> int:
        return self._placement(EXECUTION_PHASE, nodeOutputNames)

    def recomputeOutputInBackwardPass(
        self, nodeOutputNames: Ids, value: RecomputeType = RecomputeType.Recompute
    ) -> None:
        self.recomputeOutput(nodeOutputNames, value)

    def getRecomputeOutputInBackwardPass(self, nodeOutputNames: Ids) -> bool:
        return self._attributes(nodeOutputNames).get(RECOMPUTE) == _int(RecomputeType.Recompute)

    def setSerializeMatMul(
        self, nodeOutputNames: Ids, mode: str, factor: int = 0, keep_precision: bool = False
    ) -> None:
        method = "setSerializeMatMul"
        if mode not in _SERIALIZATION_MODES:
            raise popart_exception(
                f"Unsupported mat mul serialization mode '{mode}'. Supported modes are "
                "'input_channels', 'reducing_dim', 'output_channels' or 'none'"
            )
        attributes = {
            "__serialize_matmul_mode": ("string", mode),
            "__serialize_matmul_factor": converted(method, "factor", _int, factor),
            "__serialize_matmul_precision": ("int", int(bool(keep_precision))),
        }
        cleared = dict.fromkeys(attributes)
        self._set(method, nodeOutputNames, cleared if mode == "none" else attributes, ["MatMul"])

    def setPartialsType(self, nodeOutputName: Ids, partialsType: str) -> None:
        name = converted("setPartialsType", "partialsType", _arguments.text, partialsType)
        if name.upper() not in ("FLOAT", "HALF"):
            raise popart_exception(f"The partials type must be FLOAT or HALF, not '{name}'")
        attributes = {_PARTIALS: ("string", name)}
        self._set("setPartialsType", nodeOutputName, attributes, ["Conv", "MatMul"])

    def getPartialsType(self, nodeOutputName: Ids) -> str:
        return str(self._attributes(nodeOutputName).get(_PARTIALS, ("string", "FLOAT"))[1])

    def setAvailableMemoryProportion(
        self, nodeOutputName: Ids, availableMemoryProportion: float
    ) -> None:
        method = "setAvailableMemoryProportion"
        share = converted(method, "proportion", _arguments.real, availableMemoryProportion)
        if not 0 < share <= 1:
            raise popart_exception(f"availableMemoryProportion must be in (0,1], not {share}")
        self._set(method, nodeOutputName, {"__available_memory_proportion": ("float", share)})

    def setInplacePreferences(self, nodeOutputName: Ids, prefs: Mapping[str, float]) -> None:
        method = "setInplacePreferences"
        if not isinstance(prefs, Mapping):
            _arguments.incompatible(method, "'prefs' must be a dict")
        names = converted(method, "prefs", _arguments.texts, prefs.keys())
        priorities = converted(method, "prefs", _arguments.reals, prefs.values())
        attributes = {
            "__inplace_op_names": ("strings", names),
            "__inplace_op_priorities": ("floats", priorities),
        }
        self._set(method, nodeOutputName, attributes)

    def addNodeAttribute(
        self, attributeName: str, attributeValue: Any, nodeOutputNames: Ids
    ) -> None:
        method = "addNodeAttribute"
        name = converted(method, "attributeName", _arguments.text, attributeName)
        value = converted(method, "attributeValue", _arguments.attribute, attributeValue)
        if self.nodeHasAttribute(name, nodeOutputNames):
            raise popart_exception(f"Node already has attribute {name}.")
        self._set(method, nodeOutputNames, {name: value})

    def removeNodeAttribute(self, attributeName: str, nodeOutputNames: Ids) -> None:
        if not self.nodeHasAttribute(attributeName, nodeOutputNames):
            raise popart_exception(f"Cannot remove attribute {attributeName} as it does not exist.")
        self._set("removeNodeAttribute", nodeOutputNames, {attributeName: None})

    def nodeHasAttribute(self, attributeName: str, nodeOutputNames: Ids) -> bool:
        return attributeName in self._attributes(nodeOutputNames)

    def getAllNodeAttributeNames(self, nodeOutputNames: Ids) -> list[str]:
        return list(self._attributes(nodeOutputNames))

    def getInt64NodeAttribute(self, attributeName: str, nodeOutputNames: Ids) -> int:
        return int(self._get(attributeName, nodeOutputNames, "int"))

    def getInt64VectorNodeAttribute(self, attributeName: str, nodeOutputNames: Ids) -> list[int]:
        return list(self._get(attributeName, nodeOutputNames, "ints"))

    def getFloatNodeAttribute(self, attributeName: str, nodeOutputNames: Ids) -> float:
        return float(self._get(attributeName, nodeOutputNames, "float"))

    def getFloatVectorNodeAttribute(self, attributeName: str, nodeOutputNames: Ids) -> list[float]:
        return list(self._get(attributeName, nodeOutputNames, "floats"))

    def getStringNodeAttribute(self, attributeName: str, nodeOutputNames: Ids) -> str:
        return str(self._get(attributeName, nodeOutputNames, "string"))

    def getStringVectorNodeAttribute(self, attributeName: str, nodeOutputNames: Ids) -> list[str]:
        return list(self._get(attributeName, nodeOutputNames, "strings"))

    def _scope(self, name: str, value: Attribute) -> Scope:
        def apply() -> Callable[[], None]:
            outer = self._graph.scope_attribute(name)
            self._graph.set_scope_attribute(name, value)
            return lambda: self._graph.set_scope_attribute(name, outer)

        return Scope(apply)

    def _placement(self, name: str, ids: Ids | None) -> int:
        if ids is not None:
            return self.getInt64NodeAttribute(name, ids)
        value = self._graph.scope_attribute(name)
        if value is None:
            raise popart_exception(f"Attribute {name} is not set in the current scope")
        return int(value[1])

    def _node(self, ids: Ids, method: str = "Builder") -> tuple[str, str, dict[str, Attribute]]:
        """One of its outputs, its type and its attributes."""
        names = converted(method, "ids", _arguments.texts, [ids] if isinstance(ids, str) else ids)
        found = self._graph.producer(names[0]) if names else None
        if found is None or not set(names) <= set(found[1]):
            raise popart_exception(f"Could not find a node with outputs {', '.join(names)}.")
        return names[0], found[0], found[2]

    def _attributes(self, ids: Ids) -> dict[str, Attribute]:
        return self._node(ids)[2]

    def _get(self, name: str, ids: Ids, kind: str) -> Any:
        found = self._attributes(ids).get(name)
        if found is None:
            raise popart_exception(f"Node does not have an attribute {name}.")
        # An empty list is of every kind.
        if found[0] != kind and not (found[1] == [] and kind.endswith("s")):
            raise popart_exception(f"Attribute {name} is not of the kind {kind}, but {found[0]}.")
        return found[1]

    def _set(
        self,
        method: str,
        ids: Ids,
        attributes: Mapping[str, Attribute | None],
        only: list[str] | None = None,
    ) -> None:
        output, op_type, _ = self._node(ids, method)
        if only and op_type not in only:
            raise popart_exception(
                f"Builder::{method} should only be called on {' or '.join(only)}, not {op_type}"
            )
        for name, value in attributes.items():
            self._graph.set_node_attribute(output, name, value)
