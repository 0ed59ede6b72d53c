"""What a session needs to know about a model before it is compiled."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from benday import _native
from popart._errors import popart_exception
from popart._tensor_info import InputShapeInfo

# The inputs, by op type, whose values must be known when the model is compiled.
_STATIC_INPUTS = {
    "ConstantOfShape": slice(0, 1),
    "Loop": slice(0, 1),
    "OneHot": slice(1, 2),
    "Pad": slice(1, 2),
    "Range": slice(0, 3),
} | dict.fromkeys(
    [
        "CumSum",
        "Dropout",
        "Expand",
        "Reshape",
        "Resize",
        "Slice",
        "Split",
        "Squeeze",
        "Tile",
        "TopK",
        "Unsqueeze",
        "Upsample",
        "ReduceL1",
        "ReduceL2",
        "ReduceLogSum",
        "ReduceLogSumExp",
        "ReduceMax",
        "ReduceMean",
        "ReduceMin",
        "ReduceProd",
        "ReduceSum",
        "ReduceSumSquare",
    ],
    slice(1, None),
)
_INDEX_INPUTS = dict.fromkeys(
    [
        "DynamicAdd",
        "DynamicSlice",
        "DynamicUpdate",
        "DynamicZero",
        "Gather",
        "GatherElements",
        "GatherND",
        "Nll",
        "Scatter",
        "ScatterElements",
        "ScatterND",
        "ScatterReduce",
    ],
    slice(1, 2),
) | {"Ctc": slice(1, 4), "LSTM": slice(4, 5), "GRU": slice(4, 5), "RNN": slice(4, 5)}


@dataclass(frozen=True)
class TensorType:
    dtype: str  # NumPy's name.
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def stacked(self, parts: int) -> "TensorType":
        """Of an input that holds `parts` of these along its first axis."""
        if parts == 1:
            return self
        rows, *rest = self.shape or (1,)
        return TensorType(self.dtype, (parts * rows, *rest))


class Node(NamedTuple):
    op_type: str
    name: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


def nodes_for(model: _native.Model, tensors: list[str]) -> list[Node]:
    """Those that `tensors` depend on, in order, with those of their subgraphs."""
    return [Node(*fields) for fields in _native.needed_nodes(model, tensors)]


def marks(nodes: list[Node], attribute: str) -> set[int]:
    return {node.attributes[attribute] for node in nodes if attribute in node.attributes}


def _leading_to(nodes: list[Node], inputs: dict[str, slice]) -> set[str]:
    found: set[str] = set()
    for node in reversed(nodes):
        if node.op_type not in ("Shape", "Size") and found.intersection(node.outputs):
            found.update(node.inputs)
        found.update(node.inputs[inputs.get(node.op_type, slice(0))])
        found.discard("")
    return found


def static_tensors(nodes: list[Node]) -> set[str]:
    """Those whose values decide a shape or the like. Such an initializer is no variable."""
    return _leading_to(nodes, _STATIC_INPUTS)


def stand_ins(nodes: list[Node]) -> dict[str, int]:
    """Tensors that decide a program but no shape, each with a value that serves until a run."""
    values = {}
    for node in nodes:
        if node.op_type == "CumSum":
            values[node.inputs[-1]] = 0
        elif node.op_type == "Loop" and len(node.outputs) == len(node.inputs) - 2:
            values[node.inputs[0]] = 1
    others = {op: inputs for op, inputs in _STATIC_INPUTS.items() if op not in ("CumSum", "Loop")}
    shaping = _leading_to(nodes, others)
    return {id: value for id, value in values.items() if id not in shaping}


def index_tensors(nodes: list[Node]) -> set[str]:
    """Those whose values decide an index or a label, which a run checks."""
    return _leading_to(nodes, _INDEX_INPUTS)


def input_types(
    model: _native.Model, given: InputShapeInfo, needed: list[str]
) -> dict[str, TensorType]:
    """An input that is not `needed` is left out if its type is not known."""
    types = {}
    for id, dtype, shape in model.inputs():
        sizes = [size for size in shape or () if isinstance(size, int)]
        if dtype and sizes == shape:
            types[id] = TensorType(dtype, tuple(sizes))
        elif given.has(id):
            info = given.get(id)
            if min(info.shape(), default=0) < 0:
                raise popart_exception(f"The InputShapeInfo of '{id}' has a negative size: {info}")
            types[id] = TensorType(dtype or info.data_type_lcase(), tuple(info.shape()))
        elif id in needed:
            raise popart_exception(
                f"Input tensor '{id}' must be specified in InputShapeInfo, as the model leaves "
                f"its type or sizes open: {dtype}{shape}"
            )
    return types
