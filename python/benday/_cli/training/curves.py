"""Keeps the loss of each step, and gives TensorBoard every figure."""

from pathlib import Path
from typing import Any, Self

from benday._cli import extras
from benday._loop import Record, figures_of


def tensorboard() -> Any:
    return extras.require("tensorboardX", "tensorboard", "--log-dir")


class Curves:
    def __init__(self, folder: Path | None) -> None:
        self.steps: list[tuple[int, float]] = []
        self._writer = tensorboard().SummaryWriter(str(folder.absolute())) if folder else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._writer:
            self._writer.close()

    def __call__(self, record: Record) -> None:
        if "step" in record:
            self.steps.append((int(record["step"]), record["loss"]))
            if self._writer:
                self._writer.add_scalar("step/loss", record["loss"], int(record["step"]))
        elif self._writer:
            for name, value in figures_of(record).items():
                part = "validation" if name.startswith("validation_") else "training"
                tag = f"{part}/{name.removeprefix('validation_')}"
                self._writer.add_scalar(tag, value, int(record["epoch"]))
            self._writer.flush()
