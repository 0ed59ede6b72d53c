"""Training. The work is done by the C++ class of the same name."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Concatenate, ParamSpec, TypeVar

from benday import _checks, _job, _native, _saving
from benday._arrays import Arrays, Batch
from benday._checks import Error, Path
from benday._loading import ModelSource, load_model
from benday._loop import Data, Listener, Record, Source
from benday._report import Report, parse_report
from benday._runner import Plan
from benday.loss import Builder, LossFunction, OutputGradients, StockLoss
from benday.optim import Optimizer, Schedule, constant

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _native_loss(
    loss: str | StockLoss | OutputGradients | LossFunction,
) -> str | StockLoss | dict[str, str] | Callable[[_native.Builder, list[str]], str]:
    if isinstance(loss, OutputGradients):
        return dict(loss.inputs)
    if isinstance(loss, StockLoss):
        return loss
    if isinstance(loss, str):
        return _checks.text("loss", loss)
    if not callable(loss) or _checks.is_pytorch(loss):
        wanted = "a name such as 'cross_entropy', or a function (builder, outputs) of ONNX ops"
        _checks.refuse("loss", wanted, loss)
    if getattr(loss, "__module__", None) == StockLoss.__module__:
        raise Error(f"call the stock loss to get one, as in loss=benday.loss.{loss.__name__}()")
    return lambda builder, outputs: _checks.text(
        "the result of a loss function", loss(Builder(builder), outputs)
    )


def _bound(name: str, value: float | None) -> float | None:
    return None if value is None else _checks.number(name, value)


def _on_all_ranks(
    method: Callable[Concatenate["Trainer", _Arguments], _Result],
) -> Callable[Concatenate["Trainer", _Arguments], _Result]:
    @functools.wraps(method)
    def call(self: "Trainer", /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        return _job.together(self._job, lambda: method(self, *args, **kwargs))

    return call


class Trainer:
    """Trains an ONNX model. Threads may share a trainer; their calls take turns.

    A batch is a dict of arrays by input name. A call that fails changes nothing, and the arrays
    that a call returns belong to the caller.

    Args:
        model: A path, bytes or an onnx.ModelProto.
        loss: The name of a one-element tensor of the model; else a stock loss, by name or from
            benday.loss; or a function `(builder, outputs)` that builds one; or benday.loss.sens().
        optimizer: From benday.optim.
        device: "cpu", "reference", "ipu_sim" or a plugin's.
        output: What the loss and `num_classes` apply to; by default the first output.
        num_classes: Replaces the last linear layer, or pools features and adds one (`logits`).
        train: Names or glob patterns of the initializers to train; by default they are inferred.
        freeze: Names or glob patterns of initializers to leave as they are.
        clip_norm: A bound on the norm of all gradients together.
        clip_tensor_norm: Instead, a bound on the norm of each gradient on its own.
        clip_value: Instead, a bound on the size of each element of the gradients.
        seed: Decides dropout, shuffling and the weights of a new layer.
        threads: By default, the physical cores that the process may use.
        accumulate: Cuts each batch into this many parts, which the model sees in turn.
        memory_budget: A bound in bytes on `plan().peak_bytes`.
        replicas: Divides each batch among this many copies of the model, in one process.
        distributed: Trains together with the other processes that `mpirun` started. All call
            `step`, `gradients`, `fit`, `evaluate` and `restore`: the first two each with a batch
            of its own, and the next two with the same data. Only rank 0 prints and writes.
        shard_optimizer: Each rank or replica keeps only a piece of the optimizer's state. All
            ranks must then call `save`.
    """

    _keeps_halves = False

    def __init__(
        self,
        model: ModelSource,
        *,
        loss: str | StockLoss | OutputGradients | LossFunction,
        optimizer: Optimizer,
        device: str = "cpu",
        output: str | None = None,
        num_classes: int | None = None,
        train: Iterable[str] | None = None,
        freeze: Iterable[str] = (),
        clip_norm: float | None = None,
        clip_tensor_norm: float | None = None,
        clip_value: float | None = None,
        seed: int = 0,
        threads: int | None = None,
        accumulate: int = 1,
        replicas: int = 1,
        memory_budget: int | None = None,
        distributed: bool = False,
        shard_optimizer: bool = False,
    ) -> None:
        self._job = _job.join() if _checks.flag("distributed", distributed) else None

        def create() -> _native.Trainer:
            if not isinstance(optimizer, Optimizer):
                _checks.refuse("optimizer", "one from benday.optim, such as AdamW()", optimizer)
            return _native.create_trainer(
                load_model(model, training=True),
                _native_loss(loss),
                optimizer,
                "" if output is None else _checks.text("output", output),
                None if num_classes is None else _checks.integer("num_classes", num_classes),
                None if train is None else _checks.texts("train", train),
                _checks.texts("freeze", freeze),
                _bound("clip_norm", clip_norm),
                _checks.text("device", device),
                _checks.threads(threads),
                _checks.integer("seed", seed),
                _checks.integer("accumulate", accumulate, 1),
                None
                if memory_budget is None
                else _checks.integer("memory_budget", memory_budget, 1),
                _checks.integer("replicas", replicas, 1),
                self._keeps_halves,
                _bound("clip_tensor_norm", clip_tensor_norm),
                _bound("clip_value", clip_value),
                self._job,
                _checks.flag("shard_optimizer", shard_optimizer),
            )

        self._native = _job.together(self._job, create)

    @_on_all_ranks
    def step(self, batch: Batch) -> float:
        """Makes one update, and returns the loss before it."""
        return self._native.step(batch)

    @_on_all_ranks
    def gradients(self, batch: Batch) -> Arrays:
        """The gradients of the trainable set, before any clipping. Changes nothing."""
        return self._native.gradients(batch)

    def predict(self, batch: Batch) -> Arrays:
        """The outputs that the given inputs determine, from the inference form of the model."""
        return self._native.predict(batch)

    def parameters(self) -> Arrays:
        """A copy of the trainable set. Half-precision weights come as their float32 masters."""
        return self._native.parameters()

    def plan(self, batch: Batch) -> Plan:
        """Compiles a step for a batch of these shapes, without running it."""
        return Plan(*self._native.plan(batch))

    def profile(self, batch: Batch) -> Report:
        """Where the time and the memory of a step go: measured, or on a simulator estimated.

        It changes nothing. The labels of a stock loss may be left out.
        """
        report = parse_report(self._native.report(batch), "Training step")
        types = {dtype for _, dtype, *_ in self._native.choices()}
        if types & {"float16", "bfloat16"} and not self._keeps_halves:
            report.data["notes"].append("The model is in half precision, and trains in float32.")
        return report

    @_on_all_ranks
    def fit(
        self,
        data: Data,
        batch_size: int | None = None,
        epochs: int = 1,
        validation: Data | None = None,
        *,
        checkpoint: Path | None = None,
        checkpoint_seconds: float | None = None,
        resume: Path | None = None,
        progress: bool = True,
    ) -> list[Record]:
        """Trains, and returns a dict for each epoch.

        It has `epoch`, `loss` and, for classes, `accuracy`; with validation data, also
        `validation_loss` and `validation_accuracy`.

        Args:
            data: A dict of arrays, which is shuffled, or a re-iterable of batches.
            batch_size: For dicts of arrays; by default 32. A model that fixes the batch size sees
                each batch in parts of that size.
            epochs: Passes over the data.
            validation: Data to evaluate after each epoch.
            checkpoint: A file to save to after each epoch, periodically, and on Ctrl-C or SIGTERM.
            checkpoint_seconds: That period; by default 600.
            resume: Such a file, whose run is to continue until it has had `epochs`.
            progress: Whether to show a bar on stderr.
        """
        epochs = _checks.integer("epochs", epochs)
        source = Source("data", data, batch_size, reread=epochs > 1)
        held_out = None
        if validation is not None:
            held_out = Source("validation", validation, batch_size, reread=True)
        _check_batch_size_applies(batch_size, data, validation)
        save_to = b"" if checkpoint is None else _checks.path("checkpoint", checkpoint)
        start_from = b"" if resume is None else _checks.path("resume", resume)
        period = _saving.period(checkpoint_seconds, saves=bool(save_to))
        with (
            _saving.exit_on_sigterm(saves=bool(save_to)),
            Listener(epochs, progress and self.rank == 0) as listener,
        ):
            self._native.fit(source, epochs, held_out, save_to, period, start_from, listener)
        return listener.history

    @_on_all_ranks
    def evaluate(
        self, data: Data, batch_size: int | None = None, *, progress: bool = True
    ) -> Record:
        """The `loss` and, for classes, the `accuracy` of the inference form of the model."""
        source = Source("data", data, batch_size, reread=False)
        _check_batch_size_applies(batch_size, data)
        with Listener(0, progress and self.rank == 0) as listener:
            return self._native.evaluate(source, listener)

    def export(self, path: Path, *, metadata: Mapping[str, str] | None = None) -> None:
        """Writes the model's inference form with the trained weights, adding any `metadata`."""
        entries = _checks.mapping("metadata", metadata or {})
        texts = {key: _checks.text(f"metadata['{key}']", value) for key, value in entries.items()}
        self._native.export(_checks.path("path", path), texts)

    def save(self, path: Path) -> None:
        """Writes one safetensors file with all that is needed to continue bit for bit."""
        self._native.save(_checks.path("path", path))

    @_on_all_ranks
    def restore(self, path: Path) -> None:
        """Reads what `save` wrote for the same model and optimizer, hyperparameters included."""
        self._native.restore(_checks.path("path", path))

    @property
    def lr(self) -> float:
        """The learning rate of the next step. Setting a number or a schedule compiles nothing."""
        return self._native.learning_rate()

    @lr.setter
    def lr(self, value: float | Schedule) -> None:
        self._native.set_schedule(value if isinstance(value, Schedule) else constant(value))

    @property
    def steps(self) -> int:
        """The number of updates made so far."""
        return self._native.steps()

    @property
    def rank(self) -> int:
        """This process's number in a distributed run, from 0."""
        return self._job.rank() if self._job else 0

    @property
    def ranks(self) -> int:
        """The number of processes that train together."""
        return self._job.size() if self._job else 1


def _check_batch_size_applies(batch_size: int | None, *sources: Data | None) -> None:
    if batch_size is not None and not any(isinstance(source, Mapping) for source in sources):
        raise Error("batch_size is for a dict of arrays, and this data already comes in batches")
