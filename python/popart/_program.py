"""A model, its anchors and its optimizer as one task of a native session."""

import dataclasses
from dataclasses import dataclass

import numpy as np

import benday
from benday import _native
from benday._arrays import Array
from popart import _dialect, _model, _strategy, _variable_settings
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
from popart._hyperparameters import Hyperparameters
from popart._loss_scaling import LossScaler
from popart._model import TensorType
from popart._optimizers import Optimizer, OptimizerPlan
from popart._options import SessionOptions
from popart._printing import Printed
from popart._ranks import Ranks
from popart._task import Strategy, Training
from popart._tensor_info import InputShapeInfo

_FLOATS = ("float16", "bfloat16", "float32", "float64")
_DISABLED = ["widen_halves"]


@dataclass(frozen=True)
class Objective:
    loss: str
    optimizer: Optimizer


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
        self.ranks = Ranks(options)
        self._replicas = self.ranks.replicas
        # The settings of each weight, and later of its state, that has a copy on each replica.
        self.copied = _variable_settings.with_copies(source, self._replicas)
        source = _variable_settings.without_group_axes(source, self._replicas)
        prepared = _dialect.prepare(
            source, training, strided_groups=options.groupNormStridedChannelGrouping
        )
        self.model = prepared.model
        backend, settings = backend_of(device, options)
        self.backend = backend, settings
        self.native = _native.create_session(backend, settings, _DISABLED, self.ranks.job)
        self.rounds_randomly = bool(settings.get("stochastic_rounding"))
        self.initializers = {
            id: TensorType(dtype, tuple(shape)) for id, dtype, shape in source.initializers()
        }
        self._tensors = set(self.model.tensor_names()) - _dialect.saved_state(source)
        self._shapes = shapes
        self.accumulates = options.enableGradientAccumulation
        # An assignment is made even if nothing reads its result.
        self._outputs = _native.outputs_of_op(self.model, "ai.graphcore.CopyVarUpdate")
        assigned = self._assigned()
        self._statistics = prepared.statistics if training else assigned

        roots = [id for id in flow.anchors() if id in self._tensors] + self._outputs
        if objective is not None:
            self._check_loss(objective.loss)
            roots.append(objective.loss)
        self.nodes = _model.nodes_for(self.model, roots)
        self.needed = _native.needed_inputs(self.model, roots)
        self.inputs = _model.input_types(self.model, shapes, self.needed)
        self._stand_ins = _model.stand_ins(self.nodes)

        # The native name of each id that the host can read and write.
        self.variables = self._add_variables(
            options.constantWeights and not training, [*assigned, *self.copied]
        )

        self.trained = self._with_gradients(objective.loss) if objective else []
        plan = objective.optimizer._plan(self.trained) if objective else None
        self.weight_of: dict[str, str] = {}  # For each id of state.
        self.state = self._add_state(objective.loss, plan) if objective and plan else {}
        self.variables |= self.state
        sums = {reservedAccumPrefix() + id: _native.accumulator_name(id) for id in self.trained}
        strategy = _strategy.strategy_of(
            options, device, self.nodes, flow.batchesPerStep(), training, self.state | sums
        )
        groups = {id: each._size_and_stride(self._replicas) for id, each in self.copied.items()}
        self.strategy = dataclasses.replace(strategy, weight_groups=groups)
        self.copied |= {id: self.copied[w] for id, w in self.weight_of.items() if w in self.copied}
        mean = options.accumulationAndReplicationReductionType == ReductionType.Mean
        scaler = self._loss_scaler(options, plan)
        self.hyperparameters: Hyperparameters | None = None
        if objective is not None:
            divisor = strategy.micro_batches * strategy.replicas if mean else 1
            most = self._largest_scale(objective.loss) if scaler else 0
            self.hyperparameters = Hyperparameters(
                self.native, objective.optimizer, self.trained, divisor, scaler, most
            )

        self._watched: dict[str, None] = {}
        self._shown: dict[str, None] = {}
        sources = {id: self._locate(id, training) for id in flow.anchors()}
        if not (self.trained or self._watched or _model.nodes_for(self.model, self._outputs)):
            raise popart_exception(
                "All operations in the main graph were pruned, nothing to compute: no anchor or "
                "weight update depends on an op"
            )
        self.printed = self._add_printed(objective.loss if objective else None)
        learning = objective and Training(
            objective.loss,
            plan,
            mean=mean,
            watched=list(self._watched),
            shown=list(self._shown),
            tracked=scaler.tracked if scaler else [],
            large_gradient=scaler.edge if scaler else 0,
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
        if scaler and not results.keys() & set(map(_native.large_count_name, scaler.tracked)):
            raise popart_exception("Automatic loss scaling has no gradient to track")
        self.anchors = [
            Anchor(id, flow.art(id), source, name, self._type_of(source, name, results))
            for id, (source, name) in sources.items()
        ]

    def shown_ir(self) -> tuple[_native.Graph, _native.Graph]:
        """The scheduled IR before and after outlining, in the model's own layout of images."""
        native, task = self.native, self.task
        if self.backend[0] == "cpu":
            disabled = [*_DISABLED, "cpu_channels_last"]
            native = _native.create_session(*self.backend, disabled, self.ranks.job)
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

    def tensor_ids(self) -> set[str]:
        """Those that can be anchored."""
        ids = self._tensors | self.variables.keys()
        if self._learning is None or self.hyperparameters is None:
            return ids
        loss = self._learning.loss
        nodes = _model.nodes_for(self.model, [loss])
        reached = {loss, *(id for node in nodes for id in node.inputs)} & self._tensors
        tracking = Training(loss, tracked=sorted(reached))
        results = _result_types(self._probe([], tracking, "autodiff"))
        ids |= {
            reservedGradientPrefix() + id
            for id in reached
            if _native.large_count_name(id) in results
        }
        prefixes = [reservedUpdatedVarPrefix(), *[reservedAccumPrefix()] * self.accumulates]
        ids |= {prefix + id for prefix in prefixes for id in self.trained}
        return ids | self.hyperparameters.anchors().keys()

    def _assigned(self) -> list[str]:
        nodes = _model.nodes_for(self.model, self._outputs)
        assigned = [node.inputs[0] for node in nodes if node.op_type == "CopyVarUpdate"]
        if others := [id for id in assigned if id not in self.initializers]:
            raise popart_exception(
                f"CopyVarUpdate needs an initializer, which '{others[0]}' is not"
            )
        return assigned

    def _add_variables(self, constant: bool, varying: list[str]) -> dict[str, str]:
        """Those that are `varying` are variables even among `constant` weights."""
        static = _model.static_tensors(self.nodes)
        if fixed := static.intersection(varying):
            raise popart_exception(f"'{min(fixed)}' decides a shape, so it cannot vary")
        ids = varying if constant else self.initializers
        variables = {id: id for id in ids if id in self._tensors and id not in static}
        self.native.add_variables(self.model, list(variables))
        return variables

    def _loss_scaler(
        self, options: SessionOptions, plan: OptimizerPlan | None
    ) -> LossScaler | None:
        if not options.automaticLossScalingSettings.enabled or plan is None:
            return None
        if not plan.loss_scale_changes:
            raise popart_exception(
                "Automatic loss scaling needs a lossScaling that is not constant"
            )
        if self.strategy.steps > 1:
            raise popart_exception(
                "Automatic loss scaling in a pipeline needs gradient accumulation"
            )
        scaler = LossScaler(options.automaticLossScalingSettings, self.ranks)
        scaler.track(self.nodes, self.trained, self._tensors)
        return scaler

    def _largest_scale(self, loss: str) -> float:
        """The backward pass starts from it, in the type of the loss."""
        is_half = _result_types(self._probe([loss], None, "import"))[loss].dtype == "float16"
        return float(np.finfo(np.float16 if is_half else np.float32).max)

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
            printed.append(Printed(title, id, node.attributes))
            if loss and node.attributes.get("print_gradient", 1) and self._has_gradient(id, loss):
                self._watched[id] = None
                gradient = _native.part_gradient_name(id)
                printed.append(Printed(f"{title}_gradient", gradient, node.attributes))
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
        state = {}
        for id in self.trained:
            for slot, prefix in plan.saved_prefixes.items():
                if _native.state_name(slot, id) in added:
                    state[prefix + id] = _native.state_name(slot, id)
                    self.weight_of[prefix + id] = id
        return state

    def _locate(self, id: str, training: bool) -> tuple[Source, str]:
        """Also notes what the task must give for that."""
        updated = id.removeprefix(reservedUpdatedVarPrefix())
        changing = updated if updated in self.trained else id
        if changing in self.trained or changing in self.state or changing in self._statistics:
            name = self.variables[changing]
            if self.strategy.steps == 1 or not training:
                return Source.VARIABLE, name
            self._shown[name] = None
            return Source.RESULT, _native.updated_name(name)
        if id in self._tensors:
            if id not in self._outputs:
                self._outputs.append(id)
            return Source.RESULT, id
        if self.hyperparameters and id in self.hyperparameters.anchors():
            return Source.HYPERPARAMETER, id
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
        if source == Source.HYPERPARAMETER:
            return TensorType("float32", ())
        for variable in self._shown:
            if name == _native.updated_name(variable):
                return self.variable_types[variable]
        stacked = self.strategy.rounds > 1
        return dataclasses.replace(results[name], shape=results[name].shape[stacked:])
