"""Builds an ONNX model, node by node."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from benday import _native
from benday._arrays import Array
from popart import (
    _arguments,
    _dialect,
    _external,
    _graphcore,
    _operator,
    _opsets,
    _variable_settings,
)
from popart._arguments import converted, debug_name, incompatible
from popart._builder_annotations import RECOMPUTE, Annotations
from popart._enums import CommGroupType, DataType, RecomputeType, ReplicatedStreamMode
from popart._errors import popart_exception, translated
from popart._operator import Opset
from popart._tensor_info import InputSettings, TensorInfo, dtype_name, to_data_type
from popart._variable_settings import VariableSettings

_ONNX = "ai.onnx"
_ML = "ai.onnx.ml"
_DOMAINS = {"aiOnnx": _ONNX, "aiOnnxMl": _ML, "aiGraphcore": _graphcore.DOMAIN}
_DEFAULT_VERSIONS = {
    _ONNX: _opsets.defaultAiOnnxOpset,
    _ML: _opsets.defaultAiOnnxMlOpset,
    _graphcore.DOMAIN: _opsets.defaultAiGraphcoreOpset,
}


def _in_file(domain: str) -> str:
    return "" if domain == _ONNX else domain


def _versions(domain: str) -> range:
    if domain == _graphcore.DOMAIN:
        return range(1, 2)
    oldest = _opsets.OLDEST_OPSET if domain == _ONNX else 1
    return range(oldest, _native.newest_opset(_in_file(domain)) + 1)


@dataclass
class _Shared:
    """What the builders of one model keep beside its graph."""

    places: dict[str, tuple[str, int]] = field(default_factory=dict)
    replicas: int | None = None
    # The graph has these weights as inputs, since it does not see their axis of groups.
    grouped: dict[str, Array] = field(default_factory=dict)


class Builder(Annotations):
    """Starts empty, or from the bytes or the path of a model. Tensors are named by ids.

    The operators are the methods of `aiOnnx`, `aiOnnxMl` and `aiGraphcore`. The first use of a
    domain fixes its version, unless `opsets` has: `aiOnnxOpset11` asks for that version.
    """

    def __init__(
        self,
        modelProtoOrFilename: _dialect.ModelSource | None = None,
        opsets: Mapping[str, int] | None = None,
    ) -> None:
        model = None if modelProtoOrFilename is None else _dialect.load(modelProtoOrFilename)
        self._shared = _Shared()
        if model is not None:
            self._shared.places = _external.places_of(model)
            for id in _variable_settings.saved_in(model):
                self._shared.grouped[id] = model.initializer(id)
                model.make_input(id)
        super().__init__(_native.ModelBuilder(model, _opsets.defaultAiOnnxOpset))
        self._is_subgraph = False
        # The versions that are fixed, which the builders of subgraphs share.
        self._fixed: dict[str, int] = {}
        if model is not None:
            self._fixed = {name or _ONNX: each for name, each in self._graph.opsets().items()}
        if opsets is not None and not isinstance(opsets, Mapping):
            incompatible("Builder", "'opsets' must be a dict of versions by domain")
        for given, number in (opsets or {}).items():
            domain = converted("Builder", "opsets", _arguments.text, given) or _ONNX
            version = converted("Builder", "opsets", _arguments.integer, number)
            loaded = self._fixed.pop(domain, None)
            self._fix(domain, version, f"{domain} {version}")
            if loaded is not None:
                self._graph.set_opset(_in_file(domain), loaded)

    @property
    def aiOnnx(self) -> Opset:
        return self._opset(_ONNX)

    @property
    def aiOnnxMl(self) -> Opset:
        return self._opset(_ML)

    @property
    def aiGraphcore(self) -> Opset:
        return self._opset(_graphcore.DOMAIN)

    def __getattr__(self, name: str) -> Opset:
        match = re.fullmatch(r"(aiOnnx|aiOnnxMl|aiGraphcore)Opset(\d+)", name)
        if match is None or int(match[2]) not in _versions(_DOMAINS[match[1]]):
            raise AttributeError(f"'Builder' object has no attribute '{name}'")
        self._fix(_DOMAINS[match[1]], int(match[2]), name)
        return self._opset(_DOMAINS[match[1]])

    def _fix(self, domain: str, version: int, shown: str) -> None:
        if self._fixed.get(domain) == version:
            return
        if domain in self._fixed:
            raise RuntimeError(
                f"Invalid opset '{shown}' selected. Opset for domain {domain} already defined "
                f"as {self._fixed[domain]}"
            )
        if domain in _DEFAULT_VERSIONS and version not in (known := _versions(domain)):
            raise ValueError(
                f"Unsupported or unrecognized {domain} version: {version}. "
                f"The versions are {known[0]} to {known[-1]}"
            )
        self._fixed[domain] = version
        self._graph.set_opset(_in_file(domain), version)

    def _opset(self, domain: str) -> Opset:
        version = self._fixed.get(domain, _DEFAULT_VERSIONS[domain])
        self._fix(domain, version, domain)
        if domain == _graphcore.DOMAIN:
            return _graphcore.GraphcoreOpset(self._graph)
        return Opset(
            self._graph,
            "AiOnnx" if domain == _ONNX else "AiOnnxMl",
            version,
            _opsets.onnx_operators(_in_file(domain), version),
        )

    def addInputTensor(self, *positional: Any, **named: Any) -> str:
        """Takes `tensorInfo`, or `dataType` and `shape`; then `settings` and `debugContext`."""
        method = "addInputTensor"
        rest = list(positional)

        def take(name: str, present: bool = True) -> Any:
            return rest.pop(0) if rest and present else named.pop(name, None)

        info = take("tensorInfo", bool(rest) and isinstance(rest[0], TensorInfo))
        if not isinstance(info, TensorInfo):
            try:
                info = TensorInfo(
                    to_data_type(take("dataType")), _arguments.integers(take("shape"))
                )
            except TypeError:
                incompatible(method, "give a TensorInfo, or a data type and a shape")
        settings = take("settings", bool(rest) and isinstance(rest[0], InputSettings))
        name = debug_name(method, take("debugContext") or "", named)
        if rest or not isinstance(settings, InputSettings | None):
            incompatible(method, "only InputSettings and a name can follow the type")
        dtype_name(info.dataType())  # Refuses the types that have no elements here.
        added = self._graph.add_input(name or "input", int(info.dataType()), info.shape())
        if settings and settings.replicatedStreamMode() == ReplicatedStreamMode.Broadcast:
            self._graph.set_metadata(_dialect.BROADCAST_KEY + added, "1")
        return added

    def addUntypedInputTensor(self, debugContext: str = "", **older: str) -> str:
        name = debug_name("addUntypedInputTensor", debugContext, older)
        if not self._is_subgraph:
            raise popart_exception("Can only add untyped tensors to subgraphs.")
        return self._graph.add_input(name or "input", int(DataType.UNDEFINED), None)

    @translated()
    def addInputTensorFromParentGraph(self, tensorId: str) -> None:
        method = "addInputTensorFromParentGraph"
        self._graph.add_outer_input(converted(method, "tensorId", _arguments.text, tensorId))

    @translated()
    def addInitializedInputTensor(self, initVal: Any, *positional: Any, **named: Any) -> str:
        """Then takes `variableSettings`, if any, and `debugContext`."""
        method, rest = "addInitializedInputTensor", list(positional)
        is_given = bool(rest) and isinstance(rest[0], VariableSettings)
        settings = rest.pop(0) if is_given else named.pop("variableSettings", None)
        context = rest.pop(0) if rest else named.pop("debugContext", "")
        name = debug_name(method, context, named) or "init_input"
        if rest or not isinstance(settings, VariableSettings | None):
            incompatible(method, "only VariableSettings and a name can follow the array")
        array = converted(method, "initVal", _arguments.array, initVal)
        if settings is None or settings.getSharedVariableDomain().type == CommGroupType.All:
            added = self._graph.add_initializer(name, array)
        else:
            added = self._add_grouped(name, array, settings)
        if settings is not None:
            self._graph.set_metadata(_variable_settings.KEY + added, settings._encoded())
        return added

    def _add_grouped(self, name: str, array: Array, settings: VariableSettings) -> str:
        if self._is_subgraph:
            raise popart_exception("Add a weight with groups of replicas to the main graph")
        shape = None  # Only the number of replicas tells whether it has an axis of groups.
        if self._shared.replicas is not None:
            shape = list(array.shape[settings.getGroupCount(self._shared.replicas) > 1 :])
        added = self._graph.add_input(name, int(to_data_type(array.dtype.name)), shape)
        self._shared.grouped[added] = array.copy()
        return added

    def embedReplicationFactor(self, replicationFactor: int) -> None:
        """Lets the builder know the shapes of weights with groups, from now on."""
        self._shared.replicas = converted(
            "embedReplicationFactor", "replicationFactor", _arguments.integer, replicationFactor
        )

    def saveInitializersExternally(self, ids: Sequence[str], filename: _external.FileName) -> None:
        """Writes their bytes at once. A relative name is relative to the working directory."""
        model = self._model()
        _external.save(model, ids, filename)
        self._shared.places = _external.places_of(model)

    def addOutputTensor(self, outputName: str) -> None:
        self._type_of("addOutputTensor", outputName)
        self._graph.add_output(outputName)

    def createSubgraphBuilder(self) -> "Builder":
        child = Builder.__new__(Builder)
        Annotations.__init__(child, self._graph.child())
        child._is_subgraph, child._fixed, child._shared = True, self._fixed, self._shared
        return child

    def setGraphName(self, name: str) -> None:
        self._graph.set_graph_name(converted("setGraphName", "name", _arguments.text, name))

    def reshape_const(
        self,
        aiOnnx: Opset,
        args: Sequence[str],
        shape: Sequence[float],
        debugContext: str = "",
        **older: str,
    ) -> str:
        name = debug_name("reshape_const", debugContext, older)
        inputs = converted("reshape_const", "args", _arguments.texts, args)
        sizes = converted("reshape_const", "shape", _arguments.array, shape).astype(np.int64)
        constant = aiOnnx.constant(sizes, debugContext=f"{name}_const" if name else "")
        return str(aiOnnx.reshape([*inputs, constant], debugContext=name))

    def checkpointOutput(self, nodeOutputNames: Sequence[str]) -> list[str]:
        ids = converted("checkpointOutput", "nodeOutputNames", _arguments.texts, nodeOutputNames)
        mark = {RECOMPUTE: ("int", int(RecomputeType.Checkpoint))}
        return [
            _operator.add_node(self._graph, "", "Identity", [each], 1, mark, "")[0] for each in ids
        ]

    def customOp(
        self,
        opName: str,
        opVersion: int,
        domain: str,
        inputs: Sequence[str],
        attributes: Mapping[str, Any],
        numOutputs: int = 1,
        name: str = "",
    ) -> list[str]:
        """A node of any type. A plugin must define it by the time that a session is made."""

        def checked(parameter: str, convert: Any, value: object) -> Any:
            return converted("customOp", parameter, convert, value)

        if not isinstance(attributes, Mapping):
            incompatible("customOp", "'attributes' must be a dict")
        encoded = {
            checked("attributes", _arguments.text, key): checked(key, _arguments.attribute, value)
            for key, value in attributes.items()
        }
        domain = _in_file(checked("domain", _arguments.text, domain))
        version = checked("opVersion", _arguments.integer, opVersion)
        if checked("numOutputs", _arguments.integer, numOutputs) < 1:
            raise popart_exception(f"{opName} has invalid number of outputs {numOutputs}")
        if domain not in self._graph.opsets():
            self._graph.set_opset(domain, version)
        return _operator.add_node(
            self._graph,
            domain,
            checked("opName", _arguments.text, opName),
            checked("inputs", _arguments.texts, inputs),
            numOutputs,
            encoded,
            checked("name", _arguments.text, name),
        )

    @translated()
    def getModelProto(self) -> bytes:
        return self._model().serialize_as_popart()

    def saveModelProto(self, filename: str | os.PathLike[str]) -> None:
        _dialect.save(self._model(), filename)

    def _model(self) -> _native.Model:
        if self._is_subgraph:
            raise popart_exception("A subgraph is no model: ask the builder of the main graph")
        model = self._graph.model()
        for id, array in self._shared.grouped.items():
            model.replace_initializer(id, array)
        _external.set_places(model, self._shared.places)
        return model

    def getInputTensorIds(self) -> list[str]:
        """Initializers included."""
        return self._graph.input_names()

    def getOutputTensorIds(self) -> list[str]:
        return [name for name, _, _ in self._graph.model().outputs()]

    def getValueTensorIds(self) -> list[str]:
        """The tensors that nodes compute."""
        return [name for name in self._graph.model().tensor_names() if self._graph.producer(name)]

    def getTrainableTensorIds(self) -> list[str]:
        """The initializers that hold floats."""
        model = self._graph.model() if self._is_subgraph else self._model()
        return [name for name, dtype, _ in model.initializers() if "float" in dtype]

    def isInitializer(self, id: str) -> bool:
        id = converted("isInitializer", "id", _arguments.text, id)
        return id in self._shared.grouped or self._graph.is_initializer(id)

    def getTensorShape(self, id: str) -> list[int]:
        """An axis of unknown size is -1."""
        shape = self._type_of("getTensorShape", id)[1]
        if shape is None:
            raise popart_exception(f"The shape of '{id}' is not known until a session is made")
        return shape

    def getTensorDtypeString(self, id: str) -> str:
        dtype = self._type_of("getTensorDtypeString", id)[0]
        if not dtype:
            raise popart_exception(f"The type of '{id}' is not known until a session is made")
        return dtype

    def getTensorDataType(self, id: str) -> DataType:
        return to_data_type(self.getTensorDtypeString(id))

    def _type_of(self, method: str, id: str) -> tuple[str, list[int] | None]:
        found = self._graph.type_of(converted(method, "id", _arguments.text, id))
        if found is None:
            raise popart_exception(f"{id} is not a known tensor")
        return found
