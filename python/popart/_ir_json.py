"""Renders the IR in the form of PopART's `_serializeIr`.

The loop over micro-batches and a pipeline's stages appear inline. What PopART has no op for is left
out: arithmetic on indices and on the session's own scalars, and the picking and stacking of parts.
"""

import collections
import itertools
import json
import math
from typing import Any

from benday import _native
from popart import _ir_ops
from popart._builder_annotations import EXECUTION_PHASE, PIPELINE_STAGE, VIRTUAL_GRAPH
from popart._enums import (
    reservedAccumPrefix,
    reservedGradientPrefix,
    reservedStepPrefix,
    reservedUpdatedVarPrefix,
)
from popart._ir_ops import TRANSFERS, VIEWS, Node, Op, Operand, Tensor, Value
from popart._program import Program
from popart._tensor_info import to_data_type

# The others are their keys in CamelCase.
_TYPES = {
    "all_gather": "ReplicatedAllGather",
    "all_reduce": "ReplicatedAllReduce",
    "branch": "If",
    "broadcast": "Expand",
    "conv_filter_grad": "ConvWeightsGrad",
    "conv_input_grad": "ConvDataGrad",
    "copy": "IpuCopy",
    "load": "RemoteLoad",
    "mark": "Identity",
    "matmul": "MatMul",
    "reduce_scatter": "ReplicatedReduceScatter",
    "select": "Where",
    "stop_gradient": "Detach",
    "store": "RemoteStore",
    "unslice": "Pad",
    "update_slice": "DynamicUpdate",
    "zeros": "Init",
}
_MOVES = VIEWS | TRANSFERS | {"cast", "concat", "slice"}


def _text(value: object) -> str:
    return f"[{' '.join(map(str, value))}]" if isinstance(value, list) else str(value)


def _logical(node: Node, operands: list[Operand]) -> list[Operand]:
    """The operands of a product, with rank 3 and already transposed.

    Where a model's Transpose was folded into a product, a gradient comes out as the transpose of
    PopART's, which never transposes the incoming gradient. That one is shown.
    """
    flags = [bool(node.attributes.get(name)) for name in ("transpose_a", "transpose_b")]
    if any(flag and tensor.gradient for flag, (tensor, _) in zip(flags, operands, strict=True)):
        operands, flags = operands[::-1], [not flag for flag in reversed(flags)]
    logical = []
    for (tensor, value), flag in zip(operands, flags, strict=True):
        *batch, rows, columns = value.shape
        shape = [math.prod(batch), *((columns, rows) if flag else (rows, columns))]
        logical.append((tensor, value._replace(shape=shape)))
    return logical


class _Renderer:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._producers = {node.outputs[0]: node for node in program.nodes if node.outputs}
        self._ids = {name: id for id, name in program.variables.items()}
        self._ids |= {id: id for id in program.inputs}
        self._results = {anchor.name: anchor.id for anchor in program.anchors}
        self._sums = {
            _native.accumulator_name(id): reservedAccumPrefix() + id for id in program.trained
        }
        self._graphs: dict[str, list[Op]] = {}
        self._callees: dict[_native.Graph, tuple[str, list[Tensor]]] = {}
        self._calls: dict[_native.Graph, int] = collections.Counter()
        self._numbers: dict[str, int] = collections.Counter()
        self._temporaries = itertools.count()

    def render(self) -> dict[str, list[dict[str, Any]]]:
        scheduled, graph = self._program.shown_ir()
        names = [Value(*value).name for value in graph.parameters()]
        arguments = [self._parameter(name) for name in names]
        ops = self._graphs[_native.graph_name(self._program.model) or "maingraph"] = []
        results = self._walk(graph, arguments, ops)
        for tensor, (_, name, tied) in zip(results, graph.results(), strict=True):
            updated = reservedUpdatedVarPrefix() + self._ids[tied] if tied in self._ids else ""
            tensor.id = tensor.id or self._results.get(name, updated)
        totals = _ir_ops.count_parts(scheduled)
        self._match_model(ops, True, self._whole(graph, totals))
        for region, (name, _) in self._callees.items():
            self._match_model(self._graphs[name], False, self._whole(region, totals))
        return {name: [self._json(op) for op in each] for name, each in self._graphs.items()}

    def _parameter(self, name: str) -> Tensor:
        id = self._ids.get(name, name)
        return Tensor(id, id, hidden=name not in self._ids or id.startswith(reservedStepPrefix()))

    def _walk(self, graph: _native.Graph, arguments: list[Tensor], ops: list[Op]) -> list[Tensor]:
        """Appends the graph's ops, and returns its results."""
        known = {value[0]: each for value, each in zip(graph.parameters(), arguments, strict=True)}

        def tensor(value: Any) -> Tensor:
            return known.setdefault(value[0], Tensor("Constant", constant=True))

        for node in _ir_ops.nodes_of(graph):
            inputs = [tensor(value) for value in node.inputs]
            outputs = self._inlined(node, inputs, ops) or self._shown(node, inputs, ops)
            known.update(zip((value[0] for value in node.outputs), outputs, strict=True))
        results = [tensor(value) for value, _, _ in graph.results()]
        for each in results:
            each.returned = True
        return results

    def _inlined(self, node: Node, inputs: list[Tensor], ops: list[Op]) -> list[Tensor] | None:
        """The outputs of a node that has no op of its own."""
        if node.op == "stage":
            return self._walk(node.regions[0], [inputs[-1], *inputs[:-1]], ops)
        if node.op == "loop" and node.tensor not in self._producers:
            last = self._walk(node.regions[0], [Tensor("index", hidden=True), *inputs], ops)
            self._join_cycles(dict(zip(inputs, last, strict=False)), ops)
            return last
        varying = [each for each in inputs if not each.constant]
        scalars = all(math.prod(Value(*value).shape) == 1 for value in node.outputs)
        own = scalars and varying and all(each.hidden for each in varying)
        if own and node.op not in ("random", "dropout"):
            return [Tensor("index", hidden=True) for _ in node.outputs]
        if node.op == "gather" and inputs[1].hidden:
            return [inputs[0]]
        if node.op == "scatter" and inputs[1].hidden:
            ops[:] = [op for op in ops if op.node.op != "zeros" or op.outputs != inputs[:1]]
            return [inputs[2]]
        return None

    def _join_cycles(self, carried: dict[Tensor, Tensor], ops: list[Op]) -> None:
        """Shows what one cycle of a pipeline hands to the next as one tensor, with no Init."""
        if not self._program.strategy.pipeline:
            return
        kept = {op.inputs[0][0] for op in ops if op.node.op == "stash"}
        handed = {
            start: carried[start]
            for op in ops
            if op.node.op == "zeros" and op.node.tensor not in self._sums
            for start in op.outputs
            if start in carried and start not in kept
        }
        ops[:] = [op for op in ops if op.outputs[0] not in handed]
        for op in ops:
            for index, (tensor, value) in enumerate(op.inputs):
                for _ in handed:  # It may wait for several cycles.
                    if tensor not in handed:
                        break
                    tensor = handed[tensor]
                op.inputs[index] = tensor, value

    def _shown(self, node: Node, inputs: list[Tensor], ops: list[Op]) -> list[Tensor]:
        type = _TYPES.get(node.op, node.op.title().replace("_", ""))
        if (node.op, node.role) == ("add", "accumulate"):
            type = "Accumulate"
        outputs = [self._output(node, inputs) for _ in node.outputs]
        operands = zip(inputs, itertools.starmap(Value, node.inputs), strict=True)
        op = Op(
            node,
            [each for each in operands if node.op == "matmul" or not each[0].hidden],
            outputs,
            type,
        )
        ops.append(op)
        for region in node.regions:
            name, results = self._callee(node, region, inputs)
            op.callees.append(name)
            for output, result in zip(outputs, results, strict=False):
                output.gradient &= result.gradient or any(each.gradient for each in inputs)
        return outputs

    def _callee(
        self, node: Node, region: _native.Graph, inputs: list[Tensor]
    ) -> tuple[str, list[Tensor]]:
        self._calls[region] += 1
        if region not in self._callees:
            kind = _TYPES.get(node.op, node.op).lower()
            name = f"{kind}_subgraph({self._numbers[kind]})"
            self._numbers[kind] += 1
            given = {"loop": [Tensor("iteration"), *inputs], "branch": inputs[1:]}
            arguments = [
                Tensor(each.stem, gradient=each.gradient, hidden=each.hidden)
                for each in given.get(node.op, inputs)
            ]
            ops = self._graphs[name] = []
            self._callees[region] = name, self._walk(region, arguments, ops)
        return self._callees[region]

    def _output(self, node: Node, inputs: list[Tensor]) -> Tensor:
        data = [each for each in inputs if not each.constant and not each.hidden]
        if node.op in _MOVES and data:
            gradient = any(each.gradient for each in data)
            own = node.role == "forward" and node.op not in TRANSFERS and node.tensor
            return Tensor(own or data[-1].stem, gradient=gradient)
        stem = node.tensor or "Tensor"
        if node.role == "accumulate":
            stem = _native.accumulator_name(stem)
        if stem in self._sums:
            return Tensor(self._sums[stem])
        return Tensor(stem, gradient=node.role == "backward")

    def _match_model(self, ops: list[Op], top: bool, whole: set[tuple[str, str]]) -> None:
        """Gives the ops that a node of the model became its output id and, if whole, its type."""
        groups = collections.defaultdict(list)
        for op in ops:
            if op.node.role in ("forward", "recompute", "backward") and op.node.op not in TRANSFERS:
                groups[op.node.tensor, op.node.role].append(op)
        for (tensor, role), group in groups.items():
            if (source := self._producers.get(tensor)) is None:
                continue
            if role == "forward" and top and len(source.outputs) == 1:
                last = group[-1].outputs[0]
                if all(each.id != tensor for op in group for each in op.outputs):
                    last.id = last.id or tensor
            if (tensor, role) in whole or all(op.node.op in VIEWS for op in group):
                _ir_ops.join(ops, group, source)

    def _whole(
        self, graph: _native.Graph, totals: dict[tuple[str, str], int]
    ) -> set[tuple[str, str]]:
        """The model's nodes, by role, that have all their parts here, and each of them once."""
        calls = self._calls[graph] or 1
        return {
            (tensor, role)
            for (tensor, role), count in _ir_ops.count_parts(graph, outlined=False).items()
            if totals[tensor, role] in (count, count * calls)
            and (count == 1 or self._program.strategy.batch_slices == 1)
        }

    def _name(self, tensor: Tensor) -> str:
        if not tensor.id:
            prefix = reservedGradientPrefix() if tensor.gradient else ""
            tensor.id = f"{prefix}{tensor.stem}__t{next(self._temporaries)}"
        return tensor.id

    def _json(self, op: Op) -> dict[str, Any]:
        node = op.node
        attributes = {"recompute": "YES" if node.role == "recompute" else "NO"}
        strategy = self._program.strategy
        for name, place, active in zip(
            (VIRTUAL_GRAPH, PIPELINE_STAGE, EXECUTION_PHASE),
            (*node.placement, node.placement[1]),
            (strategy.placing != "none" or strategy.phases, strategy.pipeline, strategy.phases),
            strict=True,
        ):
            if active and place >= 0:
                attributes[name] = str(place)
        if node.op != "matmul":
            attributes |= {name: _text(value) for name, value in node.attributes.items()}
        if op.callees:
            attributes["callee"] = " ".join(op.callees)
        source = self._producers.get(node.tensor)
        inputs = _logical(node, op.inputs) if node.op == "matmul" else op.inputs
        return {
            "type": op.type,
            "name": source.name if source else "",
            "inputs": [
                {
                    "name": self._name(tensor),
                    "shape": _text(value.shape),
                    "type": to_data_type(value.dtype).name,
                    "index": str(index),
                }
                for index, (tensor, value) in enumerate(inputs)
            ],
            "outputs": [
                {"name": self._name(tensor), "index": str(index)}
                for index, tensor in enumerate(op.outputs)
            ],
            "attributes": attributes,
        }


def render(program: Program) -> str:
    return json.dumps(_Renderer(program).render())
