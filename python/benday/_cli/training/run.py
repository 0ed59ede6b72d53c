"""Takes a job from its data to its trained file."""

import argparse
import math
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

import benday
from benday._arrays import Arrays
from benday._checks import Error
from benday._cli import checkpoints, options
from benday._cli.data_files import DataFile
from benday._cli.jobs import choice, recipe
from benday._cli.jobs.base import Job, Task, Validation
from benday._cli.jobs.scoring import Scorer
from benday._cli.models import OUTPUT_KEY, TASK_KEY, ModelFile, count_parameters
from benday._cli.output import counted, note
from benday._cli.text import TextBatches
from benday._cli.training import start
from benday._cli.training.best_epoch import BestEpoch
from benday._cli.training.curves import Curves
from benday._cli.training.outcome import Outcome
from benday._cli.training.results import Results
from benday._loop import Callback, Record, describe

_WARMUP_SHARE = 0.1


class Run:
    def __init__(self, args: argparse.Namespace, writes: bool) -> None:
        self._args, self._writes = args, writes
        if options.lora_of(args):
            options.refuse_given(
                args, ["save_pretrained"], "is not for LoRA, whose result is --out"
            )
        else:
            options.refuse_given(args, ["save_adapter"], "needs --lora or --adapter")
        if args.validation is None:
            options.refuse_given(args, ["patience"], "needs --validation")
        self._results = Results(args)
        self._checkpoint = checkpoints.Checkpoint(args)
        self._model, self._job, self._task = self._read()

    def _read(self) -> tuple[ModelFile, Job, Task]:
        args = self._args
        data = DataFile.of(args.data, args.encoding)
        validation: Validation = args.validation
        if not isinstance(validation, float | None):
            validation = DataFile.of(validation, args.encoding, "the validation table")
            if validation.is_arrays != data.is_arrays:
                raise Error("the data and the validation data must both be arrays, or both be text")
        read = [each.path for each in (data, validation) if isinstance(each, DataFile)]
        if self._writes:
            self._results.check(self._checkpoint, read, [])
        hint = choice.hint_of(data, args)
        model = ModelFile(
            args.model,
            file=args.file,
            task=args.task,
            hint=hint,
            training=True,
            seed=args.seed,
            for_text=not (data.is_arrays or data.is_folder),
        )
        if self._writes:
            self._results.check(self._checkpoint, read, model.files())
        if model.checkpoint:
            reason = (
                "needs PyTorch's layers, which a BERT checkpoint lacks; use an ONNX export of it"
            )
            options.refuse_given(args, ["adapter", "save_adapter"], reason)
        job = choice.choose_job(model, data, hint, args)
        task = job.task(data, validation)
        if args.lora and model.has_new_classifier() and not task.num_classes:
            task.num_classes = model.output().width()  # It is untrained, so it must not be frozen.
        return model, job, task

    def train(self, callbacks: Iterable[Callback]) -> Outcome:
        try:
            outcome = self._fit(callbacks)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(f"interrupted{self._checkpoint.how_to_continue()}") from None
        except Error as error:
            raise self._checkpoint.explain(error) from None
        if self._writes:  # The trainer is gone by now, and its memory with it.
            self._results.finish(self._model, self._task, outcome)
            self._checkpoint.remove_if_temporary()
        return outcome

    def _make_trainer(self) -> tuple[benday.Trainer, int]:
        """With the number of epochs."""
        args, model, task = self._args, self._model, self._task
        if self._writes:
            self._results.check_model(model, task)
        if not (args.save_pretrained and self._writes):
            model.checkpoint = None  # So that the trainer need not copy its weights.
        batches = math.ceil(task.rows / task.batch_size)
        usual = recipe.choose(model, args, self._job.tuning, batches)
        epochs = args.epochs or task.epochs or usual.epochs
        rate, steps = usual.rate if args.lr is None else args.lr, epochs * batches
        schedule = benday.optim.linear(rate, steps, warmup=int(_WARMUP_SHARE * steps))
        settings = options.trainer_options(args, schedule) | task.trainer_options()
        settings.update(seed=args.seed, precision=args.precision or usual.precision)
        trainer = task.trainer(model, settings | {"distributed": args.distributed})
        note(
            f"{task.name}: training {counted(count_parameters(trainer._native), 'parameter')} on "
            f"{counted(task.rows, 'row')}: {task.loss}, {counted(epochs, 'epoch')}, batches of "
            f"{task.batch_size}, learning rate {rate:g}, in {trainer.precision}"
            + (f", on {trainer.ranks} ranks" if trainer.ranks > 1 else "")
        )
        return trainer, epochs

    def _fit(self, callbacks: Iterable[Callback]) -> Outcome:
        args, model, task = self._args, self._model, self._task
        has_new_layer = model.has_new_classifier() or (task.num_classes and not task.kept_classes)
        activation = "" if task.num_classes else model.activation(model.output(task.output))
        trainer, epochs = self._make_trainer()
        self._name_scores(trainer)
        task.metadata[TASK_KEY] = task.name
        add_measures = self._measurer(trainer, activation)
        saving = self._checkpoint.saving(model, epochs)
        size = task.batch_size if isinstance(task.data, dict) else None
        place = self._checkpoint.path or Path(f"{args.out}.checkpoint")
        can_resume, resumes = self._checkpoint.path is not None, bool(saving.resume)
        with (
            self._results.room(trainer, task, self._writes) as release_room,
            BestEpoch(trainer, task, epochs, args.patience, place, can_resume, resumes) as best,
            Curves(args.log_dir if self._writes else None) as curves,
        ):
            started = time.monotonic()
            fits = has_new_layer and recipe.is_pretrained(model) and not resumes
            if fits and start.fit_last_layer(trainer, task, model, args.seed) and task.validation:
                found = trainer.evaluate(task.validation, size, progress=False)
                record = {f"validation_{name}": value for name, value in found.items()}
                add_measures(record)
                note(f"with only that layer: {describe(record)}")
                best(record | {"epoch": 0})
            watchers: list[Callback] = [add_measures, best, curves, *callbacks]
            history = trainer._fit(task.data, size, epochs, task.validation, saving, True, watchers)
            facts = self._facts(trainer) | {"seconds": time.monotonic() - started}
            exported = best.restore() or (history[-1] if history else {})
            if task.validation_rows and exported:
                facts["best_epoch"] = int(exported["epoch"])
            release_room()
            self._results.write(trainer, model, task)
        return Outcome(self._results.named, facts, history, exported, curves.steps)

    def _facts(self, trainer: benday.Trainer) -> dict[str, Any]:
        task = self._task
        return {
            "task": task.name,
            "rows": task.rows,
            "validation_rows": task.validation_rows,
            "classes": task.classes,
            **task.figures,
            "parameters": count_parameters(trainer._native),
            "precision": trainer.precision,
            "steps": trainer.steps,
        }

    def _measurer(self, trainer: benday.Trainer, activation: str) -> Callback:
        """Adds to an epoch's record what the job goes by, if the trainer does not measure that."""
        task, output = self._task, self._task.output or ""

        def predict(batch: Arrays) -> Arrays:
            return trainer.predict(batch, [output])

        def add(record: Record) -> None:
            if "step" in record or not (task.watched and task.validation_rows):
                return
            found = task.judge(scorer).measures
            names = [task.watched] if task.validation else list(found)
            record |= {f"validation_{name}": found[name] for name in names}

        scorer = Scorer(
            self._model, self._args, predict, output, task.classes, task.problem, activation
        )
        return add

    def _name_scores(self, trainer: benday.Trainer) -> None:
        """Finds the output that holds them, for the judge and for `benday run`."""
        model, task = self._model, self._task
        if task.start is None:
            return
        batch = task.start.batch(np.zeros(model.fixed_batch_size() or 1, int))
        outputs = trainer.predict(batch)
        added = outputs.keys() - {value.name for value in model.outputs}
        name = added.pop() if added else task.output
        if name not in outputs or name == task.loss:
            if not isinstance(task.data, dict) and name != task.loss:
                raise Error(f"the trained scores, '{name}', would not be an output of the model")
            task.judges_by_loss, task.watched = True, None
            return
        is_of_texts = isinstance(task.data, TextBatches) and task.name != "tokens"
        if is_of_texts and outputs[name].ndim > 2:  # As a masked language model's last layer is.
            raise Error(
                f"'{name}' scores each token, and the labels are of whole texts; "
                "use --output to name the encoder's features, or export the encoder alone"
            )
        task.output = task.metadata[OUTPUT_KEY] = name
