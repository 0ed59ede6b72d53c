"""One `run` of a session: a loop of native runs, and the data that moves around each."""

import json
import math
import time

import numpy as np

from benday import _native
from benday._arrays import Array
from popart import _dialect, _model
from popart._anchors import Anchor, Collector, Source, widened, zeros
from popart._enums import AnchorReturnTypeId, SyntheticDataMode, reservedUpdatedVarPrefix
from popart._model import TensorType
from popart._program import Program
from popart._step_io import IStepIO, Stream

_WORD = 1 << 64

# Random values are keyed by the native step counter, so a seed is a place to count on from. This
# odd factor puts those of nearby seeds far apart, and has an inverse, so any place has a seed.
_SEED_SPACING = 0x9E3779B97F4A7C15


def _synthetic(mode: SyntheticDataMode, type: TensorType, generator: np.random.Generator) -> Array:
    array = zeros(type.dtype, type.shape)
    integral = array.dtype.kind in "biu"
    if mode == SyntheticDataMode.RandomNormal:
        values = generator.standard_normal(type.shape)
        array[...] = np.abs(values) if array.dtype.kind == "u" else values
    elif mode == SyntheticDataMode.RandomUniform and integral:
        limits = (
            (0, 1)
            if type.dtype == "bool"
            else (np.iinfo(array.dtype).min, np.iinfo(array.dtype).max)
        )
        array[...] = generator.integers(*limits, type.shape, array.dtype, endpoint=True)
    elif mode == SyntheticDataMode.RandomUniform:
        largest = np.finfo(array.dtype if array.dtype.kind == "f" else np.float32).max
        array[...] = generator.uniform(-1, 1, type.shape) * float(largest)
    return array


class Runner:
    def __init__(
        self, program: Program, batches: int, synthetic: SyntheticDataMode, training: bool
    ) -> None:
        self._program = program
        self._strategy = strategy = program.strategy
        self._batches = batches
        self._training = training
        self._transfers = synthetic == SyntheticDataMode.Off
        self._first = True

        self._broadcast = _dialect.broadcast_inputs(program.model)
        rounds = batches * strategy.micro_batches
        self._inputs = {
            id: Stream(
                id,
                type,
                rounds * (1 if id in self._broadcast else strategy.local_replicas),
                used=self._transfers and id in program.needed and id in program.read,
            )
            for id, type in (program.inputs | program.initializers).items()
        }
        self._anchors = {
            anchor.id: Stream(
                anchor.id, anchor.type, math.prod(self._leading(anchor)), self._transfers
            )
            for anchor in program.anchors
        }
        self._unfed = self._fill_unfed(synthetic)
        self.is_random = _native.SEED_VARIABLE in program.read or program.rounds_randomly
        self.set_seed(time.time_ns())

    def anchor_arrays(self) -> dict[str, Array]:
        return {
            anchor.id: zeros(
                anchor.type.dtype,
                (*(size for size in self._leading(anchor) if size != 1), *anchor.type.shape),
            )
            for anchor in self._program.anchors
        }

    def set_seed(self, seed: int) -> None:
        self._set_step(seed * _SEED_SPACING)

    def seed(self) -> int:
        """The seed that would continue the sequence from here."""
        return self._step() * pow(_SEED_SPACING, -1, _WORD) % _WORD

    def run(self, io: IStepIO) -> None:
        io._check(self._inputs, self._anchors, self._first)
        self._first = False
        total = self._batches * self._strategy.micro_batches
        collectors = [
            (anchor, Collector(anchor, self._anchors[anchor.id], io, total))
            for anchor in self._program.anchors
            if self._transfers
        ]
        if self.is_random:  # Replicas that round differently would get different weights.
            step = np.array(self._step(), np.int64)
            self._set_step(int(self._program.ranks.of_rank("the random state", step)))
        with io._running():
            for _ in range(self._batches // self._strategy.steps):
                self._run_once(io, collectors)

    def cycles(self) -> int:
        """The simulator's estimate for one `run`."""
        return int(json.loads(self.report())["cycles"]) * (self._batches // self._strategy.steps)

    def report(self) -> str:
        """Of one native run, on zeros."""
        program = self._program
        inputs = {
            id: zeros(each[0], tuple(each[1])) if isinstance(each, tuple) else each
            for id, each in program.placeholders.items()
        }
        return program.native.report(program.task, inputs)

    def _run_once(self, io: IStepIO, collectors: list[tuple[Anchor, Collector]]) -> None:
        program, rounds = self._program, self._strategy.rounds
        inputs = self._unfed | {
            id: self._gather(io, self._inputs[id]) for id in program.needed if id not in self._unfed
        }
        waiting = []
        for anchor, collector in collectors:
            if anchor.source == Source.HYPERPARAMETER or self._precedes_update(anchor):
                collector.add(self._variable(anchor))
            elif collector.wants(rounds):
                waiting.append((anchor, collector))
        results = program.native.run(program.task, inputs)
        if not self._training:  # Only an update advances the counter by itself.
            self._set_step(self._step() + self._strategy.steps)
        if program.hyperparameters:
            program.hyperparameters.after_update(results)
        for printed in program.printed:
            printed.show(results[printed.result])
        for anchor, collector in waiting:
            if anchor.source == Source.VARIABLE:
                collector.add(self._variable(anchor))
                continue
            shape = (self._strategy.local_replicas, rounds, anchor.type.size)
            values = results[anchor.name].reshape(shape).swapaxes(0, 1)
            if anchor.source == Source.RUNNING_SUM:
                values = values.cumsum(axis=0, dtype=widened(values.dtype))
            collector.add(values)

    def _precedes_update(self, anchor: Anchor) -> bool:
        """Micro-batches see a variable as it is before the update that they add up to."""
        return (
            anchor.source == Source.VARIABLE
            and self._program.accumulates
            and anchor.art.id() != AnchorReturnTypeId.Final
            and not anchor.id.startswith(reservedUpdatedVarPrefix())
        )

    def _variable(self, anchor: Anchor) -> Array:
        shape = (self._strategy.rounds, self._strategy.local_replicas, anchor.type.size)
        program = self._program
        if program.hyperparameters and anchor.source == Source.HYPERPARAMETER:
            return np.full(shape, program.hyperparameters.anchors()[anchor.name])
        copies = program.native.read_copies(anchor.name)
        if len(copies) > 1:
            copies = copies[program.ranks.first :][: program.ranks.local]
        return np.broadcast_to(copies.reshape(len(copies), -1), shape)

    def _gather(self, io: IStepIO, stream: Stream) -> Array:
        """The host's order is micro-batch and then replica, and the native one the reverse."""
        rounds, replicas, size = (
            self._strategy.rounds,
            self._strategy.local_replicas,
            stream.type.size,
        )
        sources = 1 if stream.id in self._broadcast else replicas
        rows = io._read(stream, rounds * sources).reshape(rounds, sources, size).swapaxes(0, 1)
        if sources != replicas:
            rows = np.broadcast_to(rows, (replicas, rounds, size))
        if stream.type.dtype in ("int32", "int64"):
            rows = rows.astype(stream.type.dtype, copy=False)
        return rows.reshape(stream.type.stacked(self._strategy.parts).shape)

    def _fill_unfed(self, mode: SyntheticDataMode) -> dict[str, Array]:
        """Synthetic indices are zero, since random ones would be out of range."""
        program, parts = self._program, self._strategy.parts
        generator, indices = np.random.default_rng(0), _model.index_tensors(program.nodes)
        arrays = {}
        for id in program.needed:
            if not self._inputs[id].used:
                type = program.inputs[id]
                is_index = id in indices and "int" in type.dtype
                one = _synthetic(SyntheticDataMode.Zeros if is_index else mode, type, generator)
                arrays[id] = one if parts == 1 else np.concatenate([np.atleast_1d(one)] * parts)
        return arrays

    def _leading(self, anchor: Anchor) -> tuple[int, ...]:
        return anchor.leading(
            self._batches, self._strategy.micro_batches, self._strategy.local_replicas
        )

    def _step(self) -> int:
        return int(self._program.native.read_variable(_native.STEP_VARIABLE))

    def _set_step(self, step: int) -> None:
        value = np.array(step % _WORD, np.uint64).view(np.int64)
        self._program.native.write_variables({_native.STEP_VARIABLE: value})
