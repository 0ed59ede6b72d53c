"""The host's side of a run: where inputs come from and anchors go.

Data moves as rows. A row is one tensor, flattened, for one micro-batch and replica.
"""

import abc
import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from benday._arrays import Array
from popart import _quirks
from popart._errors import popart_exception
from popart._model import TensorType

# Pairs of the host's and the tensor's type that convert. NumPy itself has no bfloat16.
_CONVERTIBLE = {("int64", "int32"), ("int32", "int64"), ("float32", "bfloat16")}


@dataclass(frozen=True)
class Stream:
    id: str
    type: TensorType
    rows: int  # In one run.
    used: bool = True


def _checked(owner: str, id: object, array: object) -> Array:
    if isinstance(array, np.generic):
        array = np.asarray(array)
    if not isinstance(id, str) or not isinstance(array, np.ndarray):
        raise TypeError(f"{owner} takes NumPy arrays by id, not {type(array).__name__} for {id!r}")
    if not array.flags.c_contiguous:
        raise popart_exception(
            f"{owner} is unable to use the numpy array for tensor '{id}' as it is not "
            "c-contiguous; pass it through numpy.ascontiguousarray"
        )
    return array


def _checked_all(owner: str, arrays: Mapping[str, Any]) -> dict[str, Array]:
    if not isinstance(arrays, Mapping):
        raise TypeError(f"{owner} takes dicts of arrays, not {type(arrays).__name__}")
    return {id: _checked(owner, id, array) for id, array in arrays.items()}


def check_buffer(kind: str, stream: Stream, array: Array, *, exact: bool, written: bool) -> None:
    """Unless `exact`, any whole number of rows will do."""
    given, wanted, size = array.dtype.name, stream.type.dtype, stream.type.size
    if exact and array.size != stream.rows * size:
        raise popart_exception(
            f"Unexpected number of {kind} elements for Tensor {stream.id}. Expected "
            f"{stream.rows * size}, but received {array.size}. That is {stream.rows} times the "
            f"shape {list(stream.type.shape)}"
        )
    if not stream.used:
        return
    if size and (array.size == 0 or array.size % size):
        raise popart_exception(
            f"Unexpected number of {kind} elements for Tensor {stream.id}. Expected a multiple "
            f"of {size}, but received {array.size}"
        )
    if given != wanted and (given, wanted) not in _CONVERTIBLE:
        raise popart_exception(
            f"Type discrepancy for {kind} tensor {stream.id}: the array is {given}, but the "
            f"tensor is {wanted}"
        )
    if written and not array.flags.writeable:
        raise popart_exception(f"The array for {kind} tensor {stream.id} is read-only")
    narrows = not written and (given, wanted) == ("int64", "int32")
    if narrows and not np.array_equal(array, array.astype(wanted)):
        raise popart_exception(f"The {kind} tensor {stream.id} has values that int32 cannot hold")


def _extended(stream: Stream, view: Array) -> Array:
    """The elements from the start of `view` on, in the array that owns them."""
    fault = (
        f"Unexpected number of output elements for Tensor {stream.id}. Expected "
        f"{stream.type.size}, but the callback gave a view of {view.size}"
    )
    if not _quirks.enabled():
        raise popart_exception(f"{fault}. {_quirks.advice('writes past the end of such a view')}")
    owner = view
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    start, wanted = view.ctypes.data - owner.ctypes.data, stream.type.size * view.itemsize
    if not owner.flags.c_contiguous or start + wanted > owner.nbytes:
        raise popart_exception(f"{fault}, and the array that owns it has no room for the rest")
    whole: Array = owner.reshape(-1).view(np.uint8)[start : start + wanted].view(view.dtype)
    return whole


class IStepIO(abc.ABC):
    """What `run` accepts."""

    __module__ = "popart"

    _asserts = True

    def enableRuntimeAsserts(self, enable: bool) -> None:
        """Whether a session's first run checks the numbers of elements."""
        self._asserts = bool(enable)

    @abc.abstractmethod
    def _check(
        self, inputs: Mapping[str, Stream], anchors: Mapping[str, Stream], first: bool
    ) -> None:
        """Raises what can be known before the run."""

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        yield

    @abc.abstractmethod
    def _read(self, stream: Stream, count: int) -> Array: ...

    @abc.abstractmethod
    def _write(self, stream: Stream, rows: Array) -> None: ...


class PyStepIO(IStepIO):
    """Refers to the arrays. Each is a flat buffer, which wraps round when it is exhausted."""

    __module__ = "popart"

    def __init__(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
        self._inputs = _checked_all("PyStepIO", inputs)
        self._outputs = _checked_all("PyStepIO", outputs)
        self._next_input: dict[str, int] = {}
        self._next_output: dict[str, int] = {}

    def _check(
        self, inputs: Mapping[str, Stream], anchors: Mapping[str, Stream], first: bool
    ) -> None:
        for kind, streams, arrays in (
            ("input", inputs, self._inputs),
            ("output", anchors, self._outputs),
        ):
            for id, array in arrays.items():
                if id in streams:
                    exact = first and self._asserts
                    check_buffer(kind, streams[id], array, exact=exact, written=kind == "output")
                elif self._asserts:
                    known = [name for name, stream in streams.items() if stream.used]
                    raise popart_exception(
                        f"PyStepIO has the {kind} '{id}', which the session does not; its "
                        f"{kind}s are {known}"
                    )
            for id, stream in streams.items():
                if stream.used and id not in arrays:
                    raise popart_exception(f"No tensor {id} provided in PyStepIO's {kind}s")

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        """A run that fails must not leave the next one to start in the middle of a buffer."""
        before = dict(self._next_input), dict(self._next_output)
        try:
            yield
        except BaseException:
            self._next_input, self._next_output = before
            raise

    @staticmethod
    def _advance(
        positions: dict[str, int], stream: Stream, array: Array, count: int
    ) -> tuple[Array, slice | Array]:
        """The array as rows, and the index of the next `count` of them."""
        size = stream.type.size
        rows = np.asarray(array).reshape(array.size // size if size else count, size)
        start = positions.get(stream.id, 0) % len(rows)
        positions[stream.id] = end = start + count
        return rows, slice(start, end) if end <= len(rows) else np.arange(start, end) % len(rows)

    def _read(self, stream: Stream, count: int) -> Array:
        rows, index = self._advance(self._next_input, stream, self._inputs[stream.id], count)
        return rows[index]

    def _write(self, stream: Stream, rows: Array) -> None:
        all, index = self._advance(self._next_output, stream, self._outputs[stream.id], len(rows))
        all[index] = rows


class PyStepIOCallback(IStepIO):
    """Asks for one array for each tensor, micro-batch and replica, and says when it is done."""

    __module__ = "popart"

    def __init__(
        self,
        input_callback: Callable[[str, bool], Any],
        input_complete_callback: Callable[[str], object],
        output_callback: Callable[[str], Any],
        output_complete_callback: Callable[[str], object],
    ) -> None:
        self._input, self._input_complete = input_callback, input_complete_callback
        self._output, self._output_complete = output_callback, output_complete_callback

    def _check(
        self, inputs: Mapping[str, Stream], anchors: Mapping[str, Stream], first: bool
    ) -> None:
        for each in (self._input, self._input_complete, self._output, self._output_complete):
            if not callable(each):
                raise TypeError(f"PyStepIOCallback takes four functions, not {each!r}")

    @staticmethod
    def _row(kind: str, stream: Stream, given: object) -> Array:
        if given is None:
            raise popart_exception(f"The {kind} callback gave no array for tensor {stream.id}")
        array = _checked("PyStepIOCallback", stream.id, given)
        if kind == "output" and array.size < stream.type.size and array.base is not None:
            array = _extended(stream, array)
        check_buffer(kind, stream, array, exact=False, written=kind == "output")
        return array.reshape(-1)[: stream.type.size]

    def _read(self, stream: Stream, count: int) -> Array:
        rows = []
        for _ in range(count):
            rows.append(self._row("input", stream, self._input(stream.id, False)).copy())
            self._input_complete(stream.id)
        return np.stack(rows) if count > 1 else rows[0][None]

    def _write(self, stream: Stream, rows: Array) -> None:
        for row in rows:
            self._row("output", stream, self._output(stream.id))[:] = row
            self._output_complete(stream.id)


class PyWeightsIO:
    """Refers to the arrays that readWeights fills, or that writeWeights reads."""

    __module__ = "popart"

    def __init__(self, weights: Mapping[str, Any]) -> None:
        self._arrays = _checked_all("PyWeightsIO", weights)
