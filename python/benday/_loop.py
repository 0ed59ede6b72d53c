"""What the loops in C++ need from Python: data, and somewhere to show progress."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from benday import _checks
from benday._arrays import Batch
from benday._checks import Error
from benday._naming import AnyBatch, InputNames, is_tuple_of_arrays
from benday._stderr import tolerant_stderr

Data = Batch | Iterable[AnyBatch] | Callable[[], Iterable[AnyBatch]]
Record = dict[str, float]
Callback = Callable[[Record], object]

STOPPED = "a callback has stopped the run"

_MILESTONES = 10
_QUIET_SECONDS = 1.0


class ShuffledBatches(ABC):
    """Batches that the loop can ask for in a random order, and later in that order again."""

    @abstractmethod
    def __iter__(self) -> Iterator[Batch]: ...

    @abstractmethod
    def shuffled(self, key: int) -> Iterator[Batch]: ...

    @abstractmethod
    def fingerprint(self) -> str:
        """A digest of all that decides the batches."""


class Source:
    """Either `arrays` to split into batches of `size`, or an iterable of `size` batches."""

    def __init__(
        self, name: str, data: Any, batch_size: int | None, names: InputNames, reread: bool
    ) -> None:
        self.arrays: Batch | None = None
        self.size: int | None = None
        self._names = names
        if is_whole(data):
            self.arrays = names.named(data)
            self.size = None if batch_size is None else _checks.integer("batch_size", batch_size, 1)
            return
        if callable(data) and not isinstance(data, Iterable):
            data = _Generated(data)
        iterable = isinstance(data, Iterable) or hasattr(data, "__getitem__")
        if not iterable or isinstance(data, str | bytes) or hasattr(data, "shape"):
            _checks.refuse(name, "a dict of arrays or an iterable of batches", data)
        if reread and isinstance(data, Iterator):
            raise Error(
                f"{name} is read more than once, so it cannot be an iterator; use a list, or "
                "the function that makes it"
            )
        self._data = data
        self.size = _length(data)
        self.can_reread = not isinstance(data, Iterator)
        self.is_fixed = isinstance(data, list | tuple | ShuffledBatches)

    def fingerprint(self) -> str | None:
        return self._data.fingerprint() if isinstance(self._data, ShuffledBatches) else None

    def batches(self, shuffle: int | None) -> Iterator[Batch]:
        if shuffle is not None and isinstance(self._data, ShuffledBatches):
            return self._data.shuffled(shuffle)
        return map(self._names.named, self._data)


class _Generated:
    def __init__(self, function: Callable[[], Iterable[AnyBatch]]) -> None:
        self._function = function

    def __iter__(self) -> Iterator[AnyBatch]:
        return iter(self._function())


def is_whole(data: object) -> bool:
    """Whether it is arrays, which have yet to be cut into batches."""
    return isinstance(data, Mapping) or is_tuple_of_arrays(data)


def _length(data: Any) -> int | None:
    try:
        return len(data)
    except TypeError:  # Loaders of streams have the method, but no answer.
        return None


class Listener:
    """Keeps the record of each epoch, and shows progress on stderr if `visible`.

    Of many short epochs it shows the first, the last, some milestones and one a second. If one of
    the `callbacks` returns True, it raises an Error with the message STOPPED, which all ranks get.
    """

    def __init__(
        self,
        epochs: int,
        visible: bool,
        of_tokens: bool = False,
        callbacks: Iterable[Callback] = (),
        steps: Callable[[], int] = int,
    ) -> None:
        self._callbacks, self._steps = list(callbacks), steps
        self._of_tokens = of_tokens
        self.history: list[Record] = []
        self._epochs = epochs
        self._visible = visible
        self._stream = tolerant_stderr()
        self._bar: Any = None
        self._epoch = -1
        self._quiet_until = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def on_batch(self, epoch: int, done: int, total: int | None, loss: float, own: float) -> None:
        if epoch == self._epoch:
            self._bar.postfix = f"loss {loss:.4g}"
            self._bar.update()
        elif self._shows(epoch):
            self._open(epoch, done, total, loss)
        if epoch and self._callbacks:
            record = {"epoch": epoch, "step": self._steps(), "loss": own}
            if self._asks_to_stop(record):
                raise Error(STOPPED)

    def on_epoch(self, record: Record) -> None:
        record = with_perplexity(record) if self._of_tokens else record
        self.history.append(record)
        self._close()
        stops = self._asks_to_stop(record)
        if self._shows(self._epochs if stops else int(record["epoch"])):
            line = f"epoch {record['epoch']}/{self._epochs}: {describe(figures_of(record))}"
            print(line, file=self._stream)
            self._quiet_until = time.monotonic() + _QUIET_SECONDS
        if stops:
            raise Error(STOPPED)

    def _asks_to_stop(self, record: Record) -> bool:
        answers = [callback(record) for callback in self._callbacks]
        return any(isinstance(answer, bool | np.bool_) and answer for answer in answers)

    def _shows(self, epoch: int) -> bool:
        milestone = epoch % max(self._epochs // _MILESTONES, 1) == 0 or epoch == self._epochs
        return self._visible and (milestone or time.monotonic() >= self._quiet_until)

    def _open(self, epoch: int, done: int, total: int | None, loss: float) -> None:
        from tqdm import tqdm

        self._close()
        self._epoch = epoch
        terminal = self._stream.isatty()
        self._bar = tqdm(
            desc=f"epoch {epoch}/{self._epochs}" if epoch else "evaluating",
            file=self._stream,
            initial=done,
            total=total,
            postfix=f"loss {loss:.4g}",
            unit="step" if epoch else "batch",
            leave=not terminal,
            dynamic_ncols=terminal,
            mininterval=0.1 if terminal else 10,  # A log keeps every state of the bar.
        )

    def _close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar, self._epoch = None, -1


def with_perplexity(record: Record) -> Record:
    figures = {}
    for key, value in record.items():
        figures[key] = value
        if key.endswith("loss"):
            figures[key.replace("loss", "perplexity")] = (
                math.inf if value > 700 else math.exp(value)
            )
    return figures


def figures_of(record: Record) -> Record:
    return {key: value for key, value in record.items() if key != "epoch"}


def describe(record: Record) -> str:
    """Such as "loss 0.21, validation accuracy 91.5%"."""
    return ", ".join(f"{key.replace('_', ' ')} {shown(key, v)}" for key, v in record.items())


def shown(key: str, value: float) -> str:
    is_share = key.endswith(("accuracy", "f1")) or "recall" in key or "precision" in key
    return format(value, ".1%" if is_share else ".4g")
