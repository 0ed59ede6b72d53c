"""The operators of the domain ai.graphcore."""

import dataclasses
import enum
from typing import Any

from benday import _native
from popart._arguments import Attribute, integer
from popart._enums import CollectiveOperator, CommGroupType, ReductionType, ScatterReduction
from popart._operator import UNBOUNDED, Operator, Opset, Parameter, parameter

DOMAIN = "ai.graphcore"


@dataclasses.dataclass
class CommGroup:
    """The replicas that a collective combines: runs of `replicaGroupSize`, or strided groups."""

    type: CommGroupType = CommGroupType.All
    replicaGroupSize: int = 0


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


def _op(
    op_type: str,
    *parameters: Parameter,
    method: str = "",
    inputs: int | tuple[int, int] = 1,
    outputs: int | tuple[int, int] = 1,
) -> Operator:
    def bounds(count: int | tuple[int, int]) -> tuple[int, int]:
        return (count, count) if isinstance(count, int) else count

    return Operator(
        method or op_type.lower(), DOMAIN, op_type, parameters, bounds(inputs), bounds(outputs)
    )


_REDUCTION = _choice("reduction", "reduction", ReductionType.Mean)
_SHAPE = parameter("shape", "ints")
_WINDOW = (parameter("axes", "ints"), parameter("sizes", "ints"))
_NO_OVERLAP = parameter("noOverlap", "int", 0)
_COLLECTIVE = (
    _choice("collectiveOperator", "operator", CollectiveOperator.Add),
    Parameter("commGroup", _group, None),
)
_UNARY = "BitwiseNot Detach Expm1 Gelu GeluErf Log1p NearbyInt Nop Round Swish"
_BINARY = "Atan2 BitwiseAnd BitwiseOr BitwiseXnor BitwiseXor Fmod Remainder"

_TABLE = [
    *(_op(op_type) for op_type in _UNARY.split()),
    *(_op(op_type, inputs=2) for op_type in _BINARY.split()),
    _op("Bucketize", parameter("right", "int", False), inputs=2),
    _op("Call", parameter("callee", "graph"), inputs=(0, UNBOUNDED), outputs=(1, UNBOUNDED)),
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
    _op("IdentityLoss", _REDUCTION),
    _op(
        "Init",
        _SHAPE,
        parameter("data_type", "int"),
        parameter("init_type", "int"),
        parameter("batch_axis", "int", None),
        inputs=0,
    ),
    _op("L1", parameter("lambda", "float"), _REDUCTION, method="l1loss"),
    _op(
        "Nll",
        _REDUCTION,
        parameter("ignoreIndex", "int", None),
        parameter("inputIsLogProbability", "int", False),
        method="nllloss",
        inputs=2,
    ),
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
]
OPERATORS = {each.method: each for each in _TABLE}


class GraphcoreOpset(Opset):
    """Two of its methods do not follow the common form."""

    def __init__(self, graph: _native.ModelBuilder) -> None:
        super().__init__(graph, 1, OPERATORS)

    def reshape(self, args: str, *positional: Any, **named: Any) -> Any:
        """reshape(args, shape, debugContext=""), where `args` is one id."""
        inputs = [args] if isinstance(args, str) else args
        return OPERATORS["reshape"].add(self._graph, (inputs, *positional), named)

    def init(self, *positional: Any, **named: Any) -> Any:
        """init(shape, data_type, init_type[, batch_axis], debugContext="")"""
        if len(positional) == 4 and isinstance(positional[3], str):
            positional = (*positional[:3], None, positional[3])
        return OPERATORS["init"].add(self._graph, positional, named)
