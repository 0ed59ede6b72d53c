"""Where the values of each anchor come from, and which of them reach the host."""

import enum
from dataclasses import dataclass

import numpy as np

from benday._arrays import Array, as_bfloat16
from popart._data_flow import AnchorReturnType
from popart._enums import AnchorReturnTypeId
from popart._model import TensorType
from popart._step_io import IStepIO, Stream


class Source(enum.Enum):
    RESULT = enum.auto()  # An output of the native run.
    RUNNING_SUM = enum.auto()  # Such an output, summed over the micro-batches so far.
    VARIABLE = enum.auto()  # Read between native runs.
    HYPERPARAMETER = enum.auto()  # As the update is about to use it.


@dataclass(frozen=True)
class Anchor:
    id: str
    art: AnchorReturnType
    source: Source
    name: str  # Of the result or variable.
    type: TensorType

    def leading(self, batches: int, factor: int, replicas: int) -> tuple[int, ...]:
        if self.art.id() in (AnchorReturnTypeId.Final, AnchorReturnTypeId.Sum):
            return (replicas,)
        return (batches // self.art._period, factor, replicas)


def zeros(dtype: str, shape: tuple[int, ...]) -> Array:
    if dtype == "bfloat16":
        return as_bfloat16(np.zeros(shape, np.uint16))
    return np.zeros(shape, dtype)


def widened(dtype: np.dtype[np.generic]) -> np.dtype[np.generic]:
    """The type to sum in."""
    return dtype if dtype.kind in "biu" else np.dtype(np.float64)


class Collector:
    """Passes on one anchor's values during one run of `total` micro-batches for each replica."""

    def __init__(self, anchor: Anchor, stream: Stream, io: IStepIO, total: int) -> None:
        self._art = anchor.art
        self._stream = stream
        self._io = io
        self._total = total
        self._seen = 0
        self._sum: Array | int = 0

    def wants(self, count: int) -> bool:
        """Whether any of the next `count` micro-batches matters. If not, they are skipped."""
        if self._art.id() != AnchorReturnTypeId.Final or self._seen + count == self._total:
            return True
        self._seen += count
        return False

    def add(self, values: Array) -> None:
        """`values` has the axes micro-batch, replica and element."""
        kind, period = self._art.id(), self._art._period
        first = (-self._seen - 1) % period
        self._seen += len(values)
        if kind == AnchorReturnTypeId.Sum:
            self._sum = self._sum + values.sum(axis=0, dtype=widened(values.dtype))
            if self._seen == self._total:
                self._io._write(self._stream, np.asarray(self._sum))
        elif kind == AnchorReturnTypeId.Final:
            self._io._write(self._stream, values[-1])
        else:
            for replicas in values[first::period]:
                self._io._write(self._stream, replicas)
