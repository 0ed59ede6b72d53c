"""The commands `train` and `evaluate`, as functions."""

from collections.abc import Iterable
from typing import Any

from benday._checks import Path
from benday._loop import Callback


def train(
    model: Path, data: Any, out: Path, *, callbacks: Iterable[Callback] = (), **flags: Any
) -> dict[str, Any]:
    """Does what `benday train` does, and returns what its `--json` prints.

    Args:
        model: An ONNX file, a folder or a Hugging Face id.
        data: A file or a folder, or a table: a list of dicts, a dict of columns, or one of pandas,
            Arrow, Polars or `datasets`.
        out: The ONNX file or the folder to write.
        callbacks: As for `Trainer.fit`.
        **flags: The command's, such as `validation=0.1` or `batch_size=16`.
    """
    from benday._cli import calls  # The command is built on this package.

    return calls.train(model, data, flags | {"out": out}, callbacks)


def evaluate(model: Path, data: Any, **flags: Any) -> dict[str, Any]:
    """Does what `benday evaluate` does, and returns what its `--json` prints."""
    from benday._cli import calls

    return calls.evaluate(model, data, flags)
