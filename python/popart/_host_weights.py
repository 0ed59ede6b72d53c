"""The host's copy of a session's weights and optimizer state."""

import os
from pathlib import Path

import numpy as np

from benday import _native
from benday._arrays import Array
from popart import _dialect, _external, _quirks
from popart._anchors import zeros
from popart._enums import VariableRetrievalMode, reservedOptimizerStatePrefixes
from popart._errors import popart_exception
from popart._model import TensorType
from popart._program import Program
from popart._step_io import PyWeightsIO, Stream, check_buffer


def _has_content(path: str | os.PathLike[str]) -> bool:
    try:
        return Path(path).is_file() and Path(path).stat().st_size > 0
    except (OSError, TypeError):  # Writing will say what is wrong with the path.
        return False


class HostWeights:
    """Holds an array only for what differs from the model's initializers."""

    def __init__(self, source: _native.Model, program: Program, with_state: bool) -> None:
        self._source = source
        self._program = program
        self._replicas = program.ranks.replicas
        self._types = {
            id: self._with_groups(id, program.variable_types[name])
            for id, name in program.variables.items()
            if with_state or id not in program.state
        }
        self._arrays: dict[str, Array] = {}
        self._of_replicas: dict[str, Array] = {}  # As last read, for AllReplicas.
        self.places = _external.places_of(source)
        stored = {id: TensorType(dtype, tuple(shape)) for id, dtype, shape in source.initializers()}
        for id in program.state:
            if id not in self._types:
                continue
            if id in stored:
                self._arrays[id] = self._stored(source, id, stored[id])
                continue
            self._arrays[id] = zeros(self._types[id].dtype, self._types[id].shape)
            first = program.native.read_variable(program.state[id])
            if first.any():  # Zeros take no memory until they are written.
                self._arrays[id][...] = first

    def to_device(self) -> None:
        program = self._program
        for id, name in program.variables.items():
            if id in program.copied and id in self._types:
                program.native.write_copies(name, self._for_replicas(id))
            elif id in program.copied:  # State that only the device has.
                copies = program.native.read_copies(name)
                program.native.write_copies(name, copies.repeat(self._replicas // len(copies), 0))
            elif id in self._types:
                program.native.write_variables({name: self._get(id)})

    def from_device(self) -> None:
        for id, type in self._types.items():
            copies = self._program.native.read_copies(self._program.variables[id]).copy()
            if settings := self._program.copied.get(id):
                groups, mode = settings.groups(self._replicas), settings.getRetrievalMode()
                if mode == VariableRetrievalMode.AllReplicas:
                    self._of_replicas[id] = copies
                if mode == VariableRetrievalMode.AllReduceReplicas:
                    copies = copies[groups].mean(axis=1, dtype=np.float64).astype(copies.dtype)
                else:
                    copies = copies[[group[0] for group in groups]]
            self._arrays[id] = copies.reshape(type.shape)

    def broadcast(self, rank: int) -> None:
        for id in self._types:
            self._arrays[id] = self._program.ranks.of_rank(f"'{id}'", self._get(id), rank)
        self._of_replicas.clear()

    def read(self, io: PyWeightsIO) -> None:
        for id, array in self._checked(io, written=True).items():
            if id in self._of_replicas:
                values = self._of_replicas[id]
            else:
                values = self._for_replicas(id) if self._shows_replicas(id) else self._get(id)
            array[...] = values.reshape(array.shape)

    def write(self, io: PyWeightsIO) -> None:
        for id, array in self._checked(io, written=False).items():
            self._arrays[id] = self._converted(id, array)
            self._of_replicas.pop(id, None)

    def reset(self, model: _native.Model, ignore_others: bool) -> None:
        arrays = {}
        for id, dtype, shape in model.initializers():
            if id in self._types:
                arrays[id] = self._stored(model, id, TensorType(dtype, tuple(shape)))
            elif id in self._program.initializers:
                self._check_unchanged(id, model.initializer(id))
            elif not ignore_others:
                raise popart_exception(
                    f"resetHostWeights: the session has no tensor '{id}'. To skip it, pass "
                    "ignoreWeightsInModelWithoutCorrespondingHostWeight=True"
                )
        self._arrays |= arrays
        self._of_replicas.clear()

    def save(self, path: str | os.PathLike[str]) -> None:
        files = [location for location, _ in self.places.values()]
        if any(Path(file).resolve() == Path(path).resolve() for file in files):
            raise popart_exception(f"'{os.fspath(path)}' holds the model's external weights")
        for replaced in list(filter(_has_content, [path, *files]))[:1]:
            self._check_finite(replaced)
        model = self._source.copy()
        for id, array in self._arrays.items():
            model.set_initializer(id, array)
        _external.set_places(model, self.places)
        state = {
            prefix + weight: weight
            for prefix in reservedOptimizerStatePrefixes()
            for weight in sorted(self._program.trained)
            if prefix + weight in self._arrays
        }
        _external.rewrite(model, state)
        self.places = _external.places_of(model)
        _dialect.save(model, path, pairs_halves=_quirks.enabled())

    def _with_groups(self, id: str, type: TensorType) -> TensorType:
        settings = self._program.copied.get(id)
        count = settings.getGroupCount(self._replicas) if settings else 1
        return TensorType(type.dtype, (count, *type.shape)) if count > 1 else type

    def _shows_replicas(self, id: str) -> bool:
        settings = self._program.copied.get(id)
        return bool(settings and settings.getRetrievalMode() == VariableRetrievalMode.AllReplicas)

    def _for_replicas(self, id: str) -> Array:
        groups = self._program.copied[id].groups(self._replicas)
        values = self._get(id) if len(groups) > 1 else self._get(id)[None]
        each: Array = values[np.argsort(np.ravel(groups)) // len(groups[0])]
        return each

    def _check_finite(self, replaced: str | os.PathLike[str]) -> None:
        """What the model itself came with, such as a mask of minus infinity, may stay."""
        for id, array in self._arrays.items():
            faulty = ~np.isfinite(array)
            if faulty.any() and id in self._program.initializers:
                faulty &= np.isfinite(self._source.initializer(id)).reshape(array.shape)
            if faulty.any():
                raise popart_exception(
                    f"'{id}' is not finite, so '{os.fspath(replaced)}' was not replaced. To "
                    "keep such weights, give modelToHost a new file"
                )

    def _get(self, id: str) -> Array:
        return self._arrays[id] if id in self._arrays else self._source.initializer(id)

    def _converted(self, id: str, array: Array) -> Array:
        converted = zeros(self._types[id].dtype, self._types[id].shape)
        converted[...] = array.reshape(converted.shape)
        return converted

    def _stored(self, model: _native.Model, id: str, given: TensorType) -> Array:
        """Optimizer state may have been saved in another precision."""
        wanted = self._types[id]
        if given.shape != wanted.shape or (given != wanted and id not in self._program.state):
            raise popart_exception(
                f"The model's initializer '{id}' is {given.dtype}{list(given.shape)}, but the "
                f"session's tensor is {wanted.dtype}{list(wanted.shape)}"
            )
        return self._converted(id, model.initializer(id))

    def _check_unchanged(self, id: str, array: Array) -> None:
        unused_state = id in _dialect.saved_state(self._source)
        if not unused_state and not np.array_equal(array.ravel(), self._get(id).ravel()):
            raise popart_exception(f"'{id}' decides a shape, so it is a constant and cannot change")

    def _checked(self, io: PyWeightsIO, written: bool) -> dict[str, Array]:
        """The arrays to copy. All are checked before any is."""
        if not isinstance(io, PyWeightsIO):
            raise TypeError(f"weights are passed in a PyWeightsIO, not {type(io).__name__}")
        types = self._program.initializers | self._types
        for id, array in io._arrays.items():
            if id not in types:
                raise popart_exception(f"PyWeightsIO has '{id}', which is no weight of the session")
            stream = Stream(id, types[id], 1)
            if written and self._shows_replicas(id):
                stream = Stream(id, self._program.tensor_type(id), self._replicas)
            check_buffer("weight", stream, array, exact=True, written=written)
            if not written and id not in self._types:
                self._check_unchanged(id, array)
        return {id: array for id, array in io._arrays.items() if written or id in self._types}
