"""Compares what two trainings did to the same weights."""

import numpy as np

from benday._arrays import Array
from popart import _dialect
from popart._errors import popart_exception


def _changes(start: _dialect.ModelSource, end: _dialect.ModelSource) -> dict[str, Array]:
    before, after = _dialect.load(start), _dialect.load(end)
    shapes = {id: shape for id, _, shape in after.initializers()}
    changes, state = {}, _dialect.saved_state(before)
    for id, dtype, shape in before.initializers():
        if "float" not in dtype or id in state:
            continue
        if shapes.get(id) != shape:
            raise popart_exception(f"The model after training has no '{id}' of the shape {shape}")
        changes[id] = after.initializer(id).astype(np.float64) - before.initializer(id)
    return changes


class NumericsReport:
    """From the models before and after a training A, and those of a training B."""

    __module__ = "popart"

    def __init__(
        self,
        aStart: _dialect.ModelSource,
        aEnd: _dialect.ModelSource,
        bStart: _dialect.ModelSource,
        bEnd: _dialect.ModelSource,
    ) -> None:
        a, b = _changes(aStart, aEnd), _changes(bStart, bEnd)
        for id in sorted(a.keys() | b.keys()):
            if id not in a or id not in b or a[id].shape != b[id].shape:
                raise popart_exception(f"The two trainings do not have the same weight '{id}'")
        self._norms = {
            id: [float(np.linalg.norm(each.ravel())) for each in (a[id], b[id], a[id] - b[id])]
            for id in a
        }

    def getRelativeErrors(self) -> dict[str, float]:
        return {id: gap**2 / (a * b + 1e-8) for id, (a, b, gap) in self._norms.items()}

    def report(self, id: str) -> str:
        if id not in self._norms:
            raise popart_exception(f"The models have no weight '{id}'")
        a, b, gap = self._norms[id]
        return (
            f"|dA| = {a:g}, |dB| = {b:g}, |dA - dB| = {gap:g}, "
            f"relative error {self.getRelativeErrors()[id]:g}"
        )

    def fullReport(self) -> str:
        return "\n".join(f"{id}: {self.report(id)}" for id in self._norms)
