"""Keeps the epoch that did best on the validation data, and stops a run that no longer improves."""

import json
import math
from pathlib import Path
from typing import Self

import benday
from benday import _native
from benday._cli import destinations
from benday._cli.jobs.base import Task
from benday._cli.models import count_parameters
from benday._cli.output import counted, note
from benday._files import write_file
from benday._loop import Record

_BYTES_FOR_WEIGHT = 12  # With the two moments of Adam.


class BestEpoch:
    """A callback. Its files are beside the checkpoint, and outlast the process if that does."""

    def __init__(
        self,
        trainer: benday.Trainer,
        task: Task,
        epochs: int,
        patience: int | None,
        checkpoint: Path,
        can_resume: bool,
        resumes: bool,
    ) -> None:
        self._trainer, self._epochs, self._patience = trainer, epochs, patience
        self._state, self._notes = Path(f"{checkpoint}.best"), Path(f"{checkpoint}.best.json")
        self._is_active, self._can_resume = task.validation_rows > 0, can_resume
        self._writes = trainer.rank == 0
        self._measures = [f"validation_{name}" for name in (task.watched, "f1", "accuracy")]
        self._best: Record | None = None
        self._steps = -1  # That the best has had.
        self._room: _native.Room | None = None
        if not self._is_active:
            return
        if self._writes:
            size = _BYTES_FOR_WEIGHT * count_parameters(trainer._native)
            self._room = destinations.reserve(self._state, size)
        kept = resumes and self._writes and self._state.is_file() and self._notes.is_file()
        text = self._notes.read_text() if kept else "null"
        self._best = json.loads(
            trainer._job.from_first("the best epoch", text) if trainer._job else text
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if self._room:
            self._room.release()
        if self._is_active and self._writes and (failure is None or not self._can_resume):
            self._notes.unlink(missing_ok=True)
            self._state.unlink(missing_ok=True)

    def _merit(self, record: Record) -> tuple[float, float]:
        """The job's measure, and then the loss."""
        first = next((record[name] for name in self._measures if name in record), 0)
        merit = (first, -record.get("validation_loss", 0))
        return (-math.inf, 0) if any(map(math.isnan, merit)) else merit

    def __call__(self, record: Record) -> bool:
        if "step" in record or not self._is_active:
            return False
        improves = self._best is None or self._merit(record) > self._merit(self._best)
        if job := self._trainer._job:  # Other processors may round differently.
            improves = job.from_first("the best epoch", str(improves)) == "True"
        if improves:
            self._keep(record)
        assert self._best is not None
        stops = record["epoch"] - self._best["epoch"] >= (self._patience or math.inf)
        if stops and record["epoch"] < self._epochs:
            note(f"stopping, after {counted(self._patience or 0, 'epoch')} without a gain")
            return True
        return False

    def _keep(self, record: Record) -> None:
        self._best, self._steps = dict(record), self._trainer.steps
        if self._room:
            self._room.release()
        if record["epoch"] < self._epochs:
            self._trainer.save(self._state)
            if self._writes:
                write_file(self._notes, json.dumps(record).encode())
        elif self._writes:  # The checkpoint holds it.
            self._notes.unlink(missing_ok=True)

    def restore(self) -> Record | None:
        """Gives the trainer the best weights, and returns their record."""
        if self._best is not None and self._steps != self._trainer.steps:
            self._trainer.restore(self._state)
            epoch = int(self._best["epoch"])
            note(
                f"keeping epoch {epoch}, which did best"
                if epoch
                else "no epoch did better than the new layer alone, so only that is kept"
            )
        return self._best
