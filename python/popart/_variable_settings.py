"""Weights whose values differ between groups of replicas."""

from benday import _native
from popart._enums import CommGroupType, VariableRetrievalMode, reservedOptimizerStatePrefixes
from popart._errors import popart_exception
from popart._graphcore import CommGroup

# The start of a key of a model's metadata. The rest is the id of a weight.
KEY = "__variable_settings/"


class VariableSettings:
    """From a CommGroup, a VariableRetrievalMode, both or neither."""

    __module__ = "popart"

    def __init__(
        self,
        sharedVariableDomain: CommGroup | VariableRetrievalMode | None = None,
        retrievalMode: VariableRetrievalMode = VariableRetrievalMode.OnePerGroup,
    ) -> None:
        group = CommGroup() if sharedVariableDomain is None else sharedVariableDomain
        if isinstance(group, VariableRetrievalMode):
            retrievalMode = group
            group = CommGroup()
        if not isinstance(group, CommGroup) or not isinstance(retrievalMode, VariableRetrievalMode):
            raise TypeError("VariableSettings takes a CommGroup and a VariableRetrievalMode")
        self._type, self._size, self._mode = group.type, group.replicaGroupSize, retrievalMode
        if self._type in (CommGroupType.Consecutive, CommGroupType.Orthogonal) and self._size < 1:
            raise popart_exception(f"A group of replicas cannot have the size {self._size}")

    def getSharedVariableDomain(self) -> CommGroup:
        return CommGroup(self._type, self._size)

    def getRetrievalMode(self) -> VariableRetrievalMode:
        return self._mode

    def getRealGroupSize(self, replicaCount: int) -> int:
        sizes = {CommGroupType.All: replicaCount, CommGroupType.Ungrouped: 1}
        size = sizes.get(self._type, self._size)
        if replicaCount < 1 or replicaCount % size:
            raise popart_exception(
                f"{replicaCount} replicas cannot be divided into groups of {size}"
            )
        return size

    def getGroupCount(self, replicaCount: int) -> int:
        return replicaCount // self.getRealGroupSize(replicaCount)

    def groups(self, replicaCount: int) -> list[list[int]]:
        size, stride = self._size_and_stride(replicaCount)
        firsts = map(self.getGroupRepresentative, range(self.getGroupCount(replicaCount)))
        return [[first + member * stride for member in range(size)] for first in firsts]

    def getGroupRepresentative(self, group: int) -> int:
        steps = {CommGroupType.All: 0, CommGroupType.Consecutive: self._size}
        return group * steps.get(self._type, 1)

    def numReplicasReturningVariable(self, replicaCount: int) -> int:
        each = self._mode == VariableRetrievalMode.AllReplicas
        return replicaCount if each else self.getGroupCount(replicaCount)

    def _size_and_stride(self, replicas: int) -> tuple[int, int]:
        is_strided = self._type == CommGroupType.Orthogonal
        return self.getRealGroupSize(replicas), self.getGroupCount(replicas) if is_strided else 1

    def _encoded(self) -> str:
        return f"{self._type.name} {self._size} {self._mode.name}"


def saved_in(model: _native.Model) -> dict[str, VariableSettings]:
    stored = {id for id, _, _ in model.initializers()}
    settings = {}
    for key, text in model.metadata().items():
        if not key.startswith(KEY) or (id := key.removeprefix(KEY)) not in stored:
            continue
        try:
            type, size, mode = text.split()
            group = CommGroup(CommGroupType[type], int(size))
            settings[id] = VariableSettings(group, VariableRetrievalMode[mode])
        except (KeyError, ValueError):
            raise popart_exception(f"The VariableSettings of '{id}' are damaged") from None
    return settings


def with_copies(model: _native.Model, replicas: int) -> dict[str, VariableSettings]:
    """The weights that need a copy of their own on each replica."""
    return {
        id: settings
        for id, settings in saved_in(model).items()
        if settings.getGroupCount(replicas) > 1
        or (replicas > 1 and settings.getRetrievalMode() != VariableRetrievalMode.OnePerGroup)
    }


def without_group_axes(model: _native.Model, replicas: int) -> _native.Model:
    """As the graph sees it. Weights and their saved state have the first group's values."""
    seen = model.copy()
    shapes = {id: shape for id, _, shape in model.initializers()}
    for weight, settings in saved_in(model).items():
        if (count := settings.getGroupCount(replicas)) == 1:
            continue
        for id in shapes.keys() & {p + weight for p in ["", *reservedOptimizerStatePrefixes()]}:
            if shapes[id][:1] != [count]:
                raise popart_exception(
                    f"'{id}' has {count} groups of replicas, so it needs a first axis of that "
                    f"size, but its shape is {shapes[id]}"
                )
            seen.replace_initializer(id, model.initializer(id)[0])
    return seen
