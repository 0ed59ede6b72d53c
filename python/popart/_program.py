"""A model, its anchors and its optimizer as one task of a native session."""

import dataclasses
from dataclasses import dataclass

import numpy as np

import benday
from benday import _native
from benday._arrays import Array
from popart import _dialect, _model, _strategy
from popart._anchors import Anchor, Source
from popart._data_flow import DataFlow
from popart._devices import DeviceInfo, backend_of
from popart._enums import (
    ReductionType,
    reservedAccumPrefix,
    reservedGradientPrefix,
    reservedUpdatedVarPrefix,
)
from popart._errors import popart_exception
from popart._model import TensorType
from popart._optimizers import Optimizer, OptimizerPlan
from popart._options import SessionOptions
from popart._task import Strategy, Training
from popart._tensor_info import InputShapeInfo

_FLOATS = ("float16", "bfloat16", "float32", "float64")
_DISABLED = ["widen_halves"]


@dataclass(frozen=True)
class Objective:
    loss: str
    optimizer: Optimizer


@dataclass(frozen=True)
class Printed:
    title: str
    result: str


def _result_types(graph: _native.Graph) -> dict[str, TensorType]:
    return {name: TensorType(value[2], tuple(value[3])) for value, name, _ in graph.results()}


class Program:
    """Making one raises every error that the graph has. Nothing is compiled yet."""

    def __init__(
        self,
        source: _native.Model,
        flow: DataFlow,
        objective: Objective | None,
        device: DeviceInfo,
        shapes: InputShapeInfo,
        options: SessionOptions,
    ) -> None:
        training = objective is not None
        prepared = _dialect.prepare(
            source, training, strided_groups=options.groupNormStridedChannelGrouping
        )
        self.model = prepared.model
        backend, settings = backend_of(device, options)
        self._backend = backend, settings
        self.native = _native.create_session(backend, settings, _DISABLED)
        self.rounds_randomly = bool(settings.get("stochastic_rounding"))
        self.initializers = {
            id: TensorType(dtype, tuple(shape)) for id, dtype, shape in source.initializers()
        }
        self._tensors = set(self.model.tensor_names()) - _dialect.saved_state(source)
        self._shapes = shapes
        self._replicas = options.getGlobalReplicationFactor()
        self.accumulates = options.enableGradientAccumulation
        self._statistics = prepared.statistics if training else []

        roots = [id for id in flow.anchors() if id in self._tensors]
        if objective is not None:
            self._check_loss(objective.loss)
            roots.append(objective.loss)
        self.nodes = _model.nodes_for(self.model, roots)
        self.needed = _native.needed_inputs(self.model, roots)
        self.inputs = _model.input_types(self.model, shapes, self.needed)
        self._stand_ins = _model.stand_ins(self.nodes)

        # The native name of each id that the host can read and write.
        self.variables: dict[str, str] = {}
        if training or not options.constantWeights:
            static = _model.static_tensors(self.nodes)
            self.variables = {
                id: id for id in self.initializers if id in self._tensors and id not in static
            }
            self.native.add_variables(self.model, list(self.variables))

        self.trained = self._with_gradients(objective.loss) if objective else []
        plan = objective.optimizer._plan(self.trained) if objective else None
        self.state = self._add_state(objective.loss, plan) if objective and plan else {}
        self.variables |= self.state
        sums = {reservedAccumPrefix() + id: _native.accumulator_name(id) for id in self.trained}
        self.strategy = _strategy.strategy_of(
            options, device, self.nodes, flow.batchesPerStep(), training, self.state | sums
        )

        self._outputs: list[str] = []
        self._watched: dict[str, None] = {}
        self._shown: dict[str, None] = {}
        sources = {id: self._locate(id, training) for id in flow.anchors()}
        if not (self.trained or self._watched or _model.nodes_for(self.model, self._outputs)):
            raise popart_exception(
                "All operations in the main graph were pruned, nothing to compute: no anchor or "
                "weight update depends on an op"
            )
        self.printed = self._add_printed(objective.loss if objective else None)
        mean = options.accumulationAndReplicationReductionType == ReductionType.Mean
        learning = objective and Training(
            objective.loss, plan, mean=mean, watched=list(self._watched), shown=list(self._shown)
        )
        self._learning = learning
        self.task = self.native.add_task(self.model, self._outputs, learning, self.strategy)
        self.placeholders = self._placeholders(self.needed, self.strategy.parts)

        graph = self.native.lower(self.task, self.placeholders, "outline")
        # What the step reads. An input that gives only its shape is not among them.
        self.read = {name for _, name, _, _, _, used in graph.parameters() if used}
        self.read.update(self._stand_ins)
        self.variable_types = {
            name: TensorType(dtype, tuple(shape))
            for name, (dtype, shape) in self.native.variable_types().items()
        }
        results = _result_types(graph)
        self.anchors = [
            Anchor(id, flow.art(id), source, name, self._type_of(source, name, results))
            for id, (source, name) in sources.items()
        ]

    def shown_ir(self) -> tuple[_native.Graph, _native.Graph]:
        """The scheduled IR before and after outlining, in the model's own layout of images."""
        native, task = self.native, self.task
        if self._backend[0] == "cpu":
            native = _native.create_session(*self._backend, [*_DISABLED, "cpu_channels_last"])
            native.add_variables(self.model, [id for id in self.variables if id not in self.state])
            task = native.add_task(self.model, self._outputs, self._learning, self.strategy)
        return (
            native.lower(task, self.placeholders, "schedule"),
            native.lower(task, self.placeholders, "outline"),
        )

    def tensor_type(self, id: str) -> TensorType:
        """Of a tensor of the model, its gradient or its optimizer state."""
        for anchor in self.anchors:
            if anchor.id == id:
                return anchor.type
        if id in self.variables:
            return self.variable_types[self.variables[id]]
        tensor = id.removeprefix(reservedGradientPrefix()) if self.trained else id
        if tensor not in self._tensors:
            raise popart_exception(f"There is no tensor '{id}' in the session")
        return _result_types(self._probe([tensor], None, "import"))[tensor]

    def _check_loss(self, loss: str) -> None:
        if loss not in self._tensors:
            raise popart_exception(f"Could not find loss tensor '{loss}' in the model")
        if not _model.nodes_for(self.model, [loss]):
            raise popart_exception(f"The loss '{loss}' must be computed by an op, but is an input")

    def _placeholders(
        self, needed: list[str], parts: int
    ) -> dict[str, tuple[str, list[int]] | Array]:
        types = _model.input_types(self.model, self._shapes, needed)
        placeholders: dict[str, tuple[str, list[int]] | Array] = {}
        for id in needed:
            type = types[id].stacked(parts)
            if id not in self._stand_ins:
                placeholders[id] = type.dtype, list(type.shape)
            elif parts == 1:
                placeholders[id] = np.full(type.shape, self._stand_ins[id], type.dtype)
            else:
                raise popart_exception(
                    f"The input '{id}' gives a trip count or an axis, so it must be a constant "
                    "with accumulation, replication or pipelining"
                )
        return placeholders

    def _add_printed(self, loss: str | None) -> list[Printed]:
        """The host prints what PrintTensor is given, so the task must return it."""
        printed = []
        for node in self.nodes:
            if node.op_type != "PrintTensor":
                continue
            id, title = node.outputs[0], node.attributes.get("title") or node.inputs[0]
            if id not in self._tensors:
                raise popart_exception(f"PrintTensor '{id}' cannot print inside a subgraph")
            if id not in self._outputs:
                self._outputs.append(id)
            printed.append(Printed(title, id))
            if loss and node.attributes.get("print_gradient", 1) and self._has_gradient(id, loss):
                self._watched[id] = None
                printed.append(Printed(f"{title}_gradient", _native.part_gradient_name(id)))
        return printed

    def _has_gradient(self, id: str, loss: str) -> bool:
        try:
            self._probe([], Training(loss, watched=[id]), "autodiff")
        except benday.Error:
            return False
        return True

    def _probe(self, outputs: list[str], training: Training | None, after: str) -> _native.Graph:
        """The early IR of one micro-batch, without any strategy."""
        task = self.native.add_task(
            self.model, outputs, training, Strategy(replicas=self._replicas)
        )
        needed = _native.needed_inputs(self.model, [training.loss] if training else outputs)
        return self.native.lower(task, self._placeholders(needed, self._replicas), after)

    def _with_gradients(self, loss: str) -> list[str]:
        floats = [
            id
            for id in self.variables
            if self.initializers[id].dtype in _FLOATS and id not in self._statistics
        ]
        results = _result_types(self._probe([], Training(loss, weights=floats), "autodiff"))
        return [id for id in floats if _native.gradient_name(id) in results]

    def _add_state(self, loss: str, plan: OptimizerPlan) -> dict[str, str]:
        """Only adding a task tells which slots the optimizer has for these values."""
        self.native.add_task(self.model, [], Training(loss, plan), Strategy())
        added = self.native.variable_types()
        return {
            prefix + id: _native.state_name(slot, id)
            for id in self.trained
            for slot, prefix in plan.saved_prefixes.items()
            if _native.state_name(slot, id) in added
        }

    def _locate(self, id: str, training: bool) -> tuple[Source, str]:
        """Also notes what the task must give for that."""
        updated = id.removeprefix(reservedUpdatedVarPrefix())
        changing = updated if updated in self.trained else id
        if changing in self.trained or changing in self.state or changing in self._statistics:
            name = self.variables[changing]
            if self.strategy.steps == 1:
                return Source.VARIABLE, name
            self._shown[name] = None
            return Source.RESULT, _native.updated_name(name)
        if id in self._tensors:
            self._outputs.append(id)
            return Source.RESULT, id
        if training and (tensor := id.removeprefix(reservedGradientPrefix())) in self._tensors:
            self._watched[tensor] = None
            return Source.RESULT, _native.part_gradient_name(tensor)
        if self.accumulates and (weight := id.removeprefix(reservedAccumPrefix())) in self.trained:
            self._watched[weight] = None
            return Source.RUNNING_SUM, _native.part_gradient_name(weight)
        reason = "The model has no such tensor"
        if id.startswith(reservedGradientPrefix()) and not training:
            reason = "Gradients exist only in a TrainingSession"
        raise popart_exception(_strategy.missing_anchor(id, reason))

    def _type_of(self, source: Source, name: str, results: dict[str, TensorType]) -> TensorType:
        if source == Source.VARIABLE:
            return self.variable_types[name]
        for variable in self._shown:
            if name == _native.updated_name(variable):
                return self.variable_types[variable]
        stacked = self.strategy.rounds > 1
        return dataclasses.replace(results[name], shape=results[name].shape[stacked:])
