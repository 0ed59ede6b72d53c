"""The loss classes of older programs, which a session adds to its model."""

from collections.abc import Sequence
from typing import Any

from benday import _native
from popart import _graphcore
from popart._arguments import Attribute, converted, integer, text
from popart._builder_annotations import EXECUTION_PHASE, PIPELINE_STAGE, VIRTUAL_GRAPH
from popart._enums import ReductionType
from popart._errors import popart_exception, translated


class Loss:
    """An operator of ai.graphcore whose output has the id that the caller chose."""

    def __init__(self, method: str, inputs: Sequence[str], output: str, **values: Any) -> None:
        name = type(self).__name__
        self._operator = _graphcore.OPERATORS[method]
        self._inputs: list[str] = [converted(name, "input", text, each) for each in inputs]
        self._output: str = converted(name, "output", text, output)
        self._attributes: dict[str, Attribute] = {}
        for each in self._operator.parameters:
            if values.get(each.name) is not None:
                self._attributes |= converted(name, each.name, each.encode, values[each.name])

    def input(self, index: int) -> str:
        return self._inputs[index]

    def output(self, index: int) -> str:
        return [self._output][index]

    def virtualGraph(self, value: int) -> None:
        self._attributes[VIRTUAL_GRAPH] = ("int", integer(value))

    def pipelineStage(self, value: int) -> None:
        self._attributes[PIPELINE_STAGE] = ("int", integer(value))

    def executionPhase(self, value: int) -> None:
        self._attributes[EXECUTION_PHASE] = ("int", integer(value))

    @translated()
    def _added_to(self, model: _native.Model) -> _native.Model:
        """A copy of `model` that computes `output(0)`. By default that is beside its input."""
        graph = _native.ModelBuilder(model, 0)
        if graph.type_of(self._output) is not None:
            raise popart_exception(f"The model already has a tensor '{self._output}'")
        _, _, beside = graph.producer(self._inputs[0]) or ("", [], {})
        placement = (VIRTUAL_GRAPH, PIPELINE_STAGE, EXECUTION_PHASE)
        attributes = {name: beside[name] for name in placement if name in beside} | self._attributes
        operator = self._operator
        graph.add_node(
            operator.domain, operator.op_type, self._inputs, [self._output], attributes, ""
        )
        return graph.model()


class L1Loss(Loss):
    def __init__(
        self, input: str, output: str, scale: float, reduction: ReductionType = ReductionType.Sum
    ) -> None:
        super().__init__("l1loss", [input], output, reduction=reduction, **{"lambda": scale})


class IdentityLoss(Loss):
    def __init__(
        self, input: str, output: str, reduction: ReductionType = ReductionType.Sum
    ) -> None:
        super().__init__("identityloss", [input], output, reduction=reduction)


class NllLoss(Loss):
    def __init__(
        self,
        probabilities: str,
        labels: str,
        output: str,
        ignore_index: int | ReductionType | None = None,
        reduction: ReductionType = ReductionType.Sum,
    ) -> None:
        if isinstance(ignore_index, ReductionType):
            reduction = ignore_index
            ignore_index = None
        super().__init__(
            "nllloss",
            [probabilities, labels],
            output,
            reduction=reduction,
            ignoreIndex=ignore_index,
        )
