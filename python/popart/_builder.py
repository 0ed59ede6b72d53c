"""Builds an ONNX model, node by node."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from benday import _native
from popart import _arguments, _dialect, _graphcore, _operator, _opsets
from popart._arguments import converted, debug_name, incompatible
from popart._builder_annotations import RECOMPUTE, Annotations
from popart._enums import DataType, RecomputeType, ReplicatedStreamMode
from popart._errors import popart_exception, translated
from popart._operator import Opset
from popart._tensor_info import InputSettings, TensorInfo, dtype_name, to_data_type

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
        super().__init__(_native.ModelBuilder(model, _opsets.defaultAiOnnxOpset))
        self._is_subgraph = False
        # The versions that are fixed, which the builders of subgraphs share.
        self._fixed: dict[str, int] = {}
        if model is not None:
            self._fixed = {name or _ONNX: each for name, each in self._graph.opsets().items()}
        if opsets is not None and not isinstance(opsets, Mapping):
            incompatible("Builder", "'opsets' must be a dict of versions by domain")
        for domain, version in (opsets or {}).items():
            self._fix(
                converted("Builder", "opsets", _arguments.text, domain) or _ONNX,
                converted("Builder", "opsets", _arguments.integer, version),
                f"{domain} {version}",
            )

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
        if domain in self._fixed and self._fixed[domain] != version:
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
        return Opset(self._graph, version, _opsets.onnx_operators(_in_file(domain), version))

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
    def addInitializedInputTensor(self, initVal: Any, debugContext: str = "", **older: str) -> str:
        method = "addInitializedInputTensor"
        name = debug_name(method, debugContext, older)
        array = converted(method, "initVal", _arguments.array, initVal)
        return self._graph.add_initializer(name or "init_input", array)

    def addOutputTensor(self, outputName: str) -> None:
        self._type_of("addOutputTensor", outputName)
        self._graph.add_output(outputName)

    def createSubgraphBuilder(self) -> "Builder":
        child = Builder.__new__(Builder)
        Annotations.__init__(child, self._graph.child())
        child._is_subgraph, child._fixed = True, self._fixed
        return child

    def setGraphName(self, name: str) -> None:
        self._graph.set_graph_name(converted("setGraphName", "name", _arguments.text, name))

    def reshape_const(
        self,
        aiOnnx: Opset,
        args: Sequence[str],
        shape: Sequence[int],
        debugContext: str = "",
        **older: str,
    ) -> str:
        name = debug_name("reshape_const", debugContext, older)
        inputs = converted("reshape_const", "args", _arguments.texts, args)
        sizes = np.array(converted("reshape_const", "shape", _arguments.integers, shape), np.int64)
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
        return self._model().serialize()

    def saveModelProto(self, filename: str | os.PathLike[str]) -> None:
        _dialect.save(self._model(), filename)

    def _model(self) -> _native.Model:
        if self._is_subgraph:
            raise popart_exception("A subgraph is no model: ask the builder of the main graph")
        return self._graph.model()

    def getInputTensorIds(self) -> list[str]:
        """Initializers included."""
        return self._graph.input_names()

    def getOutputTensorIds(self) -> list[str]:
        return [name for name, _, _ in self._graph.model().outputs()]

    def getValueTensorIds(self) -> list[str]:
        """The tensors that nodes compute, but for the graph's outputs."""
        outputs = set(self.getOutputTensorIds())
        names = self._graph.model().tensor_names()
        return [name for name in names if name not in outputs and self._graph.producer(name)]

    def getTrainableTensorIds(self) -> list[str]:
        """The initializers that hold floats."""
        return [name for name, dtype, _ in self._graph.model().initializers() if "float" in dtype]

    def isInitializer(self, id: str) -> bool:
        return self._graph.is_initializer(converted("isInitializer", "id", _arguments.text, id))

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
