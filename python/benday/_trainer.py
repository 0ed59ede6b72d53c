"""Training. The work is done by the C++ class of the same name."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Concatenate, ParamSpec, TypeVar

from benday import _checks, _job, _native, _options, _saving
from benday._arrays import Arrays, Batch
from benday._checks import Error, Path
from benday._loading import ModelSource, load_model
from benday._loop import (
    STOPPED,
    Callback,
    Data,
    Listener,
    Record,
    Source,
    is_whole,
    with_perplexity,
)
from benday._lora import LoRA
from benday._naming import AnyBatch, InputNames
from benday._report import Report, parse_report
from benday._runner import Plan
from benday.loss import LossFunction, OutputGradients, StockLoss
from benday.optim import Optimizer, Schedule, constant

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _on_all_ranks(
    method: Callable[Concatenate["Trainer", _Arguments], _Result],
) -> Callable[Concatenate["Trainer", _Arguments], _Result]:
    @functools.wraps(method)
    def call(self: "Trainer", /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        if self._job is None:  # A small model's step would feel the two further calls.
            return method(self, *args, **kwargs)
        return _job.together(self._job, lambda: method(self, *args, **kwargs))

    return call


class Trainer:
    """Trains an ONNX model. Threads may share a trainer; their calls take turns.

    A batch is a dict of arrays by input name, or a tuple in the order of `inputs`. The arrays that
    a call returns belong to the caller. A call that fails changes nothing, unless its error points
    to the last checkpoint.

    Args:
        model: A path, bytes or an onnx.ModelProto.
        loss: The name of a one-element tensor of the model; else a stock loss, by name or from
            benday.loss; or a function `(builder, outputs)` that builds one; or benday.loss.sens().
        optimizer: From benday.optim.
        device: "cpu", "reference", "ipu_sim" or a plugin's.
        precision: "bfloat16" rounds what products and convolutions read to that, and "auto"
            does where the processor is faster for it.
        output: What the loss and `num_classes` apply to; by default the first output.
        num_classes: Replaces the last linear layer, or pools features and adds one (`logits`).
        kept_classes: For each of those classes, the old one whose weights it keeps, or None.
        pooling: What that new layer reads of an encoder's tokens: their "mean", the "first", or
            with "none" each on its own.
        lora: Trains low-rank branches, and leaves the rest of the model as it is.
        train: Names or glob patterns of the weights to train; by default they are inferred.
        freeze: Names or glob patterns of weights to leave as they are.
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
        precision: str = "float32",
        output: str | None = None,
        num_classes: int | None = None,
        kept_classes: Iterable[int | None] | None = None,
        pooling: str | None = None,
        lora: LoRA | None = None,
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
            if not isinstance(lora, LoRA | None):
                _checks.refuse("lora", "a benday.LoRA", lora)
            options = _options.TrainerOptions(
                loss=_options.native_loss(loss),
                optimizer=optimizer,
                device=_checks.text("device", device),
                precision=_checks.text("precision", precision),
                output="" if output is None else _checks.text("output", output),
                num_classes=_options.count("num_classes", num_classes),
                kept_classes=_options.kept_classes(kept_classes),
                train=None if train is None else _checks.texts("train", train),
                freeze=_checks.texts("freeze", freeze),
                clip_norm=_options.bound("clip_norm", clip_norm),
                clip_tensor_norm=_options.bound("clip_tensor_norm", clip_tensor_norm),
                clip_value=_options.bound("clip_value", clip_value),
                seed=_checks.integer("seed", seed),
                threads=_checks.threads(threads),
                accumulate=_checks.integer("accumulate", accumulate, 1),
                replicas=_checks.integer("replicas", replicas, 1),
                memory_budget=_options.count("memory_budget", memory_budget, 1),
                shard_optimizer=_checks.flag("shard_optimizer", shard_optimizer),
                keep_halves=self._keeps_halves,
                lora=lora,
                pooling=None if pooling is None else _checks.text("pooling", pooling),
            )
            loaded = load_model(model, training=True)
            inputs.extend(name for name, _, _ in loaded.inputs())
            initializers.extend(name for name, _, _ in loaded.initializers())
            return _native.create_trainer(loaded, options, self._job)

        inputs: list[str] = []
        initializers: list[str] = []
        self._native = _job.together(self._job, create)
        self._names = InputNames(self._native.input_names(), inputs, initializers)
        self._predicts_tokens = (loss.name if isinstance(loss, StockLoss) else loss) == "next_token"

    @_on_all_ranks
    def step(self, batch: AnyBatch) -> float:
        """Makes one update, and returns the loss before it."""
        return self._native.step(self._names.named(batch))

    @_on_all_ranks
    def gradients(self, batch: AnyBatch) -> Arrays:
        """The gradients of the trainable set, before any clipping. Changes nothing."""
        return self._native.gradients(self._names.named(batch))

    def input_gradients(self, batch: AnyBatch, inputs: Iterable[str]) -> Arrays:
        """The gradients of the loss by these inputs. The batch is not cut. Changes nothing."""
        names = _checks.texts("inputs", inputs)
        return self._native.input_gradients(self._names.named(batch), names)

    def predict(self, batch: AnyBatch, outputs: Iterable[str] | None = None) -> Arrays:
        """From the inference form of the model: the outputs that the given inputs determine.

        `outputs` names any of its tensors instead.
        """
        inputs = self._names.named(batch, whole=False)
        if outputs is None:
            return self._native.predict(inputs)
        return self._native.compute(inputs, _checks.texts("outputs", outputs))

    def parameters(self) -> Arrays:
        """A copy of the trainable set. Half-precision weights come as their float32 masters."""
        return self._native.parameters()

    @_on_all_ranks
    def set_parameters(self, values: Batch) -> None:
        """Replaces some of the trainable set, and leaves the optimizer's state."""
        self._native.set_parameters(values)

    def plan(self, batch: AnyBatch) -> Plan:
        """Compiles a step for a batch of these shapes, without running it."""
        return Plan(*self._native.plan(self._names.named(batch, whole=False)))

    def profile(self, batch: AnyBatch) -> Report:
        """Where the time and the memory of a step go: measured, or on a simulator estimated.

        It changes nothing. The labels of a stock loss may be left out.
        """
        inputs = self._names.named(batch, whole=False)
        report = parse_report(self._native.report(inputs), "Training step")
        types = {dtype for _, dtype, *_ in self._native.choices()}
        if types & {"float16", "bfloat16"} and not self._keeps_halves:
            report.data["notes"].append("The model is in half precision, and trains in float32.")
        return report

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
        callbacks: Iterable[Callback] = (),
    ) -> list[Record]:
        """Trains, and returns a dict for each epoch.

        It has `epoch`, `loss` and, for classes, `accuracy`, for sets of labels also `f1`, and for
        next tokens `perplexity`. With validation data it has those again, as `validation_loss` and
        so on.

        Args:
            data: A dict or a tuple of arrays, which is shuffled; or a re-iterable of batches, or a
                function that yields them.
            batch_size: For dicts of arrays; by default 32. A model that fixes the batch size sees
                each batch in parts of that size.
            epochs: Passes over the data.
            validation: Data to evaluate after each epoch.
            checkpoint: A file to save to after each epoch, periodically, and on a signal to stop.
            checkpoint_seconds: That period; by default 600.
            resume: Such a file, whose run is to continue until it has had `epochs`. It must
                have had the same data and settings.
            progress: Whether to show a bar on stderr.
            callbacks: Each is called with a dict of `epoch`, `step` and `loss` after every step,
                and with an epoch's dict after it. One that returns True ends the run.
        """

        def saving() -> _saving.Saving:
            return _saving.Saving(
                checkpoint=b"" if checkpoint is None else _checks.path("checkpoint", checkpoint),
                seconds=_saving.period(checkpoint_seconds, saves=checkpoint is not None),
                resume=b"" if resume is None else _checks.path("resume", resume),
            )

        checked = _job.together(self._job, saving)
        return self._fit(data, batch_size, epochs, validation, checked, progress, callbacks)

    @_on_all_ranks
    def _fit(
        self,
        data: Data,
        batch_size: int | None,
        epochs: int,
        validation: Data | None,
        saving: _saving.Saving,
        progress: bool = True,
        callbacks: Iterable[Callback] = (),
    ) -> list[Record]:
        epochs = _checks.integer("epochs", epochs)
        functions = list(callbacks) if isinstance(callbacks, Iterable) else []
        if not isinstance(callbacks, Iterable) or not all(map(callable, functions)):
            _checks.refuse("callbacks", "a list of functions", callbacks)
        source = Source("data", data, batch_size, self._names, reread=epochs > 1)
        held_out = None
        if validation is not None:
            held_out = Source("validation", validation, batch_size, self._names, reread=True)
        _check_batch_size_applies(batch_size, data, validation)
        visible, steps = progress and self.rank == 0, self._native.steps
        with (
            _saving.exit_on_signals(saves=bool(saving.checkpoint)),
            Listener(epochs, visible, self._predicts_tokens, functions, steps) as listener,
        ):
            try:
                self._native.fit(source, epochs, held_out, saving, listener)
            except Error as error:
                if not str(error).endswith(STOPPED):
                    raise
        return listener.history

    @_on_all_ranks
    def evaluate(
        self, data: Data, batch_size: int | None = None, *, progress: bool = True
    ) -> Record:
        """The figures of `fit` for the inference form of the model, on all the data as one."""
        source = Source("data", data, batch_size, self._names, reread=False)
        _check_batch_size_applies(batch_size, data)
        with Listener(0, progress and self.rank == 0) as listener:
            record = self._native.evaluate(source, listener)
        return with_perplexity(record) if self._predicts_tokens else record

    def export(self, path: Path, *, metadata: Mapping[str, str] | None = None) -> None:
        """Writes the model's inference form with the trained weights, adding any `metadata`."""
        entries = _checks.mapping("metadata", metadata or {})
        texts = {key: _checks.text(f"metadata['{key}']", value) for key, value in entries.items()}
        self._native.export(_checks.path("path", path), texts)

    def save_adapter(self, folder: Path) -> None:
        """Writes LoRA's branches, and any layer that trains whole, in PEFT's format."""
        self._native.save_adapter(_checks.path("folder", folder))

    def save(self, path: Path) -> None:
        """Writes one safetensors file with all that is needed to continue bit for bit."""
        self._native.save(_checks.path("path", path))

    @_on_all_ranks
    def restore(self, path: Path) -> None:
        """Reads what `save` wrote for the same model and optimizer, hyperparameters included."""
        self._native.restore(_checks.path("path", path))

    @property
    def lr(self) -> float:
        """The learning rate of the next step. The rates of overrides keep their ratios to it."""
        return self._native.learning_rate()

    @lr.setter
    def lr(self, value: float | Schedule) -> None:
        self._native.set_schedule(value if isinstance(value, Schedule) else constant(value))

    @property
    def inputs(self) -> list[str]:
        """What a batch must have: the model's inputs, and then those of the loss."""
        return list(self._names.required)

    @property
    def precision(self) -> str:
        """Either "float32" or "bfloat16", whichever "auto" has come to."""
        return "bfloat16" if self._native.rounds_to_bfloat16() else "float32"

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
    if batch_size is not None and not any(map(is_whole, sources)):
        raise Error("batch_size is for a dict of arrays, and this data already comes in batches")
