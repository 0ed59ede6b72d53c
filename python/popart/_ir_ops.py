"""The ops that `_serializeIr` lists, and how the parts of a model's node become one of them."""

import collections
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from benday import _native
from popart import _model

VIEWS = {"broadcast", "mark", "reshape", "stop_gradient", "transpose"}
TRANSFERS = {"all_gather", "copy", "load", "restore", "shard", "stash", "store", "zeros"}

# Programs look for the products in these, or for their subgraphs.
_SHOWN_IN_PARTS = {"Call", "Conv", "ConvTranspose", "Einsum", "Gemm", "If", "Loop", "MatMul"}

# PopART has one op for the gradient of each. For arithmetic it has more arithmetic.
_WITH_GRADIENT_OPS = """AveragePool BatchNormalization Clip Dropout Elu Erf Gather Gelu GeluErf
    GlobalAveragePool GlobalMaxPool GroupNormalization HardSigmoid IdentityLoss
    InstanceNormalization L1 LRN LeakyRelu LogSoftmax MaxPool Nll ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum Relu Selu Sigmoid Slice Softmax Softplus Softsign Swish Tanh TopK"""


class Value(NamedTuple):
    id: int
    name: str
    dtype: str
    shape: list[int]
    is_constant: bool
    is_used: bool


class Node(NamedTuple):
    op: str
    inputs: list[Any]
    outputs: list[Any]
    attributes: dict[str, Any]
    regions: list[_native.Graph]
    role: str
    tensor: str
    placement: tuple[int, int]  # The device, and the stage or else the phase.


@dataclass(eq=False)
class Tensor:
    """A value, across the regions that it passes through."""

    stem: str
    id: str = ""  # Empty for a temporary, which gets a number after its stem.
    gradient: bool = False
    hidden: bool = False
    constant: bool = False
    returned: bool = False


Operand = tuple[Tensor, Value]


@dataclass(eq=False)
class Op:
    node: Node
    inputs: list[Operand]
    outputs: list[Tensor]
    type: str
    callees: list[str] = field(default_factory=list)


def nodes_of(graph: _native.Graph) -> Iterable[Node]:
    return itertools.starmap(Node, graph.nodes())


def count_parts(graph: _native.Graph, outlined: bool = True) -> dict[tuple[str, str], int]:
    """How many nodes each node of the model has in each role; in callees only if `outlined`."""
    counts: collections.Counter[tuple[str, str]] = collections.Counter()
    for node in nodes_of(graph):
        if not node.regions and node.op not in VIEWS | TRANSFERS:
            counts[node.tensor, node.role] += 1
        for region in node.regions if outlined or node.op != "call" else ():
            counts.update(count_parts(region, outlined))
    return counts


def join(ops: list[Op], parts: list[Op], source: _model.Node) -> None:
    """Shows `parts`, which are all that `source` became in one role, as one op of its type.

    They stay apart if the schedule has no one place for them.
    """
    backward = parts[0].node.role == "backward"
    if source.op_type in _SHOWN_IN_PARTS or any(op.node.regions for op in parts):
        return
    if backward and source.op_type not in _WITH_GRADIENT_OPS.split():
        return
    type = source.op_type + ("Grad" if backward else "")
    if len(parts) == 1:
        parts[0].type = type
        return

    made = [tensor for op in parts for tensor in op.outputs]
    inside = set(made)
    inputs = {tensor: value for op in parts for tensor, value in op.inputs if tensor not in inside}
    # Constants beyond the node's own inputs belong to its formula, and are mostly scalars.
    constants = [tensor for tensor in inputs if tensor.constant]
    own = 0 if backward else max(len(source.inputs) - len(inputs) + len(constants), 0)
    for tensor in sorted(constants, key=lambda each: -math.prod(inputs[each].shape))[own:]:
        del inputs[tensor]
    others = [op for op in ops if op not in parts]
    earliest, latest, read = 0, len(others), set()
    for position, op in enumerate(others):
        if not inputs.keys().isdisjoint(op.outputs):
            earliest = position + 1
        if taken := inside.intersection(tensor for tensor, _ in op.inputs):
            latest = min(latest, position)
            read |= taken
    if earliest > latest:
        return

    def ordered(tensors: Iterable[Tensor], ids: list[str]) -> list[Tensor]:
        return sorted(tensors, key=lambda each: ids.index(each.id) if each.id in ids else len(ids))

    outputs = [each for each in made if each in read or each.returned or each.id]
    attributes = {name: each for name, each in source.attributes.items() if name[:2] != "__"}
    whole = Op(
        parts[-1].node._replace(op="", attributes=attributes),
        [(each, inputs[each]) for each in ordered(inputs, [] if backward else source.inputs)],
        ordered(outputs, source.outputs),
        type,
    )
    others.insert(max(earliest, min(latest, ops.index(parts[-1]) - len(parts) + 1)), whole)
    ops[:] = others
