"""The operators of the domain ai.graphcore."""

import dataclasses
import enum
from collections.abc import Sequence
from typing import Any

from benday import _native
from popart import _arguments
from popart._arguments import Attribute, converted, integer
from popart._enums import (
    CollectiveOperator,
    CommGroupType,
    DataType,
    ReductionType,
    ScatterReduction,
)
from popart._errors import popart_exception
from popart._operator import UNBOUNDED, Operator, Opset, Parameter, add_node, parameter
from popart._tensor_info import to_data_type

DOMAIN = "ai.graphcore"


@dataclasses.dataclass(init=False)
class CommGroup:
    """The replicas that a collective combines: runs of `replicaGroupSize`, or strided groups."""

    type: CommGroupType = CommGroupType.All
    replicaGroupSize: int = 0

    def __init__(
        self, type: CommGroupType = CommGroupType.All, size: int = 0, *, replicaGroupSize: int = 0
    ) -> None:
        self.type, self.replicaGroupSize = type, size or replicaGroupSize


def _choice(name: str, attribute: str, default: enum.Enum, lower: bool = False) -> Parameter:
    def encode(value: Any) -> dict[str, Attribute]:
        if not isinstance(value, type(default)):
            raise TypeError(f"must be a {type(default).__name__}, not {type(value).__name__}")
        text = "None" if value.name == "NoReduction" else value.name
        return {attribute: ("string", text.lower() if lower else text)}

    return Parameter(name, encode, default)


def _group(value: Any) -> dict[str, Attribute]:
    if not isinstance(value, CommGroup) or not isinstance(value.type, CommGroupType):
        raise TypeError(f"must be a CommGroup, not {value!r}")
    return {
        "group_type": ("string", value.type.name),
        "group_size": ("int", integer(value.replicaGroupSize)),
    }


def _result_type(value: Any) -> dict[str, Attribute]:
    type = to_data_type(value)
    return {} if type == DataType.UNDEFINED else {"to": ("int", int(type))}


def _full_sequence(value: Any) -> dict[str, Attribute]:
    return {"output_full_sequence": ("int", integer(value))}


def _op(
    op_type: str,
    *parameters: Parameter,
    method: str = "",
    inputs: int | tuple[int, int] = 1,
    outputs: int | tuple[int, int] = 1,
    trailing: int = 0,
) -> Operator:
    def bounds(count: int | tuple[int, int]) -> tuple[int, int]:
        return (count, count) if isinstance(count, int) else count

    return Operator(
        method or op_type.lower(),
        DOMAIN,
        op_type,
        parameters,
        bounds(inputs),
        bounds(outputs),
        trailing,
    )


_REDUCTION = _choice("reduction", "reduction", ReductionType.Mean)
_SHAPE = parameter("shape", "ints")
_WINDOW = (parameter("axes", "ints"), parameter("sizes", "ints"))
_NO_OVERLAP = parameter("noOverlap", "int", 0)
_COLLECTIVE = (
    _choice("collectiveOperator", "operator", CollectiveOperator.Add),
    Parameter("commGroup", _group, None),
)
_STYLE = (
    parameter("title", "string", ""),
    parameter("summariseThreshold", "int", 1000),
    parameter("edgeItems", "int", 3),
    parameter("maxLineWidth", "int", 75),
    parameter("digits", "int", 8),
    parameter("floatFormat", "int", 0),
    parameter("separator", "string", " "),
    parameter("openBracket", "string", "["),
    parameter("closeBracket", "string", "]"),
)
_UNARY = "BitwiseNot Detach Expm1 Gelu GeluErf Log1p NearbyInt Nop Round Swish"
_BINARY = "Atan2 BitwiseAnd BitwiseOr BitwiseXnor BitwiseXor Fmod Remainder"

_TABLE = [
    *(_op(op_type) for op_type in _UNARY.split()),
    *(_op(op_type, inputs=2) for op_type in _BINARY.split()),
    _op(
        "BatchNormalization",
        parameter("epsilon", "float", 1e-5),
        parameter("momentum", "float", 0.9),
        inputs=5,
        outputs=(1, 5),
    ),
    _op("Bucketize", parameter("right", "int", False), inputs=2),
    _op("Call", parameter("callee", "graph"), inputs=(0, UNBOUNDED), outputs=(1, UNBOUNDED)),
    _op("CopyVarUpdate", inputs=2),
    _op(
        "CtcBeamSearchDecoder",
        parameter("blank", "int", 0),
        parameter("beam_width", "int", 100),
        parameter("top_paths", "int", 1),
        inputs=2,
        outputs=3,
    ),
    _op(
        "Ctc",
        _REDUCTION,
        parameter("blank", "int", 0),
        Parameter("outDataType", _result_type, "UNDEFINED"),
        parameter("zeroInfinity", "int", False),
        method="ctcloss",
        inputs=4,
    ),
    _op("DepthToSpace", parameter("blocksize", "int"), parameter("mode", "string", "DCR")),
    _op("DynamicAdd", *_WINDOW, inputs=3),
    _op("DynamicSlice", *_WINDOW, _NO_OVERLAP, inputs=(2, 3)),
    _op("DynamicUpdate", *_WINDOW, _NO_OVERLAP, inputs=3),
    _op("DynamicZero", *_WINDOW, inputs=2),
    _op(
        "GroupNormalization",
        parameter("num_groups", "int"),
        parameter("epsilon", "float", 1e-5),
        inputs=3,
        outputs=3,
    ),
    _op("GroupedGather", parameter("axis", "int", 0), parameter("group_size", "int", 1), inputs=2),
    _op("IdentityLoss", _REDUCTION),
    _op("IncrementMod", parameter("increment", "float"), parameter("modulus", "float")),
    _op(
        "Init",
        _SHAPE,
        parameter("data_type", "int"),
        parameter("init_type", "int"),
        parameter("batch_axis", "int", None),
        inputs=0,
    ),
    _op("L1", parameter("lambda", "float"), _REDUCTION, method="l1loss"),
    _op("LSTM", Parameter("outputFullSequence", _full_sequence, 1), inputs=(2, 5), outputs=2),
    _op(
        "Nll",
        _REDUCTION,
        parameter("ignoreIndex", "int", None),
        parameter("inputIsLogProbability", "int", False),
        method="nllloss",
        inputs=2,
    ),
    _op("NormalizeImage", parameter("scale", "float", 1.0), method="normalize_image", inputs=3),
    _op(
        "PackedDataBlock",
        parameter("maxSequenceLengths", "ints"),
        parameter("resultSize", "int"),
        parameter("callbackBatchSize", "int"),
        parameter("callback", "graph"),
        method="packedDataBlock",
        inputs=(5, UNBOUNDED),
    ),
    _op("PrintTensor", parameter("print_gradient", "int", 1), *_STYLE, trailing=len(_STYLE)),
    _op(
        "ReduceMedian", parameter("axes", "ints", None), parameter("keepdims", "int", 1), outputs=2
    ),
    _op("ReplicatedAllReduce", *_COLLECTIVE),
    _op("ReplicatedReduceScatter", *_COLLECTIVE),
    _op("Reshape", _SHAPE),
    _op("Reverse", parameter("dimensions", "ints")),
    _op("Scale", parameter("scale", "float")),
    _op(
        "ScaledAdd",
        parameter("scale0", "float", 1.0),
        parameter("scale1", "float", 1.0),
        inputs=(2, 4),
    ),
    _op(
        "ScatterReduce",
        parameter("axis_size", "int"),
        parameter("axis", "int", -1),
        _choice("reduction", "reduction", ScatterReduction.Sum, lower=True),
        inputs=(2, 3),
    ),
    _op("SequenceSlice", parameter("zeroUnused", "int", 0), inputs=5),
    _op("ShapedDropout", _SHAPE, parameter("ratio", "float", 0.5)),
    _op(
        "Slice",
        parameter("ends", "ints"),
        parameter("starts", "ints"),
        parameter("axes", "ints", []),
    ),
    _op(
        "Sort",
        parameter("axis", "int", -1),
        parameter("descending", "int", False),
        parameter("stable", "int", False),
        outputs=2,
    ),
    _op("Subsample", parameter("strides", "ints")),
    _op("TensorRemap", parameter("remap_type", "int", 0)),
]
OPERATORS = {each.method: each for each in _TABLE}


class GraphcoreOpset(Opset):
    """Three of its methods do not follow the common form."""

    def __init__(self, graph: _native.ModelBuilder) -> None:
        super().__init__(graph, "AiGraphcore", 1, OPERATORS)

    def reshape(self, args: str, *positional: Any, **named: Any) -> Any:
        """reshape(args, shape, debugContext=""), where `args` is one id."""
        inputs = [args] if isinstance(args, str) else args
        return OPERATORS["reshape"].add(self._graph, (inputs, *positional), named)

    def init(self, *positional: Any, **named: Any) -> Any:
        """init(shape, data_type, init_type[, batch_axis], debugContext="")"""
        if len(positional) == 4 and isinstance(positional[3], str):
            positional = (*positional[:3], None, positional[3])
        return OPERATORS["init"].add(self._graph, positional, named)

    def multiconv(
        self,
        args: Sequence[Sequence[str]],
        dilations: Sequence[Sequence[int]] = (),
        inDilations: Sequence[Sequence[int]] = (),
        pads: Sequence[Sequence[int]] = (),
        outPads: Sequence[Sequence[int]] = (),
        strides: Sequence[Sequence[int]] = (),
        availableMemoryProportions: Sequence[float] = (),
        partialsTypes: Sequence[str] = (),
        planType: str | None = None,
        perConvReservedTiles: int | None = None,
        cycleBackOff: float | None = None,
        enableConvDithering: Sequence[int] = (),
        debugContext: str = "",
    ) -> list[str]:
        """A Conv for each list of inputs. What follows `strides` are hints for Poplar."""
        method = "multiconv"
        each_inputs = converted(method, "args", _arguments.list_of(_arguments.texts), args)
        name = converted(method, "debugContext", _arguments.text, debugContext)
        if not each_inputs or any(len(inputs) not in (2, 3) for inputs in each_inputs):
            raise popart_exception(
                "MultiConv has invalid number of inputs. It must have lists of 2 or 3"
            )

        def lists(key: str, value: object) -> list[list[int]]:
            given = converted(method, key, _arguments.list_of(_arguments.integers), value)
            if given and len(given) != len(each_inputs):
                raise popart_exception(
                    f"MultiConv has {len(each_inputs)} convolutions, but {len(given)} {key}"
                )
            return given or [[] for _ in each_inputs]

        for key, value, neutral in (("inDilations", inDilations, 1), ("outPads", outPads, 0)):
            if any(size != neutral for sizes in lists(key, value) for size in sizes):
                raise popart_exception(f"MultiConv's {key} must all be {neutral}")
        windows = {"dilations": dilations, "pads": pads, "strides": strides}
        sizes = {key: lists(key, value) for key, value in windows.items()}
        outputs = []
        for index, inputs in enumerate(each_inputs):
            attributes: dict[str, Attribute] = {
                key: ("ints", value[index]) for key, value in sizes.items() if value[index]
            }
            attributes["group"] = "int", self._groups(*inputs[:2])
            outputs += add_node(self._graph, "", "Conv", inputs, 1, attributes, name)
        return outputs

    def _groups(self, data: str, kernel: str) -> int:
        """As the two numbers of channels imply, where they are known."""
        shapes = [(self._graph.type_of(id) or ("", None))[1] or [] for id in (data, kernel)]
        channels, each = (shape[1] if len(shape) > 1 else 0 for shape in shapes)
        return channels // each if channels >= each > 0 else 1
