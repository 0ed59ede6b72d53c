"""Where `benday train` saves its run, and which run it continues."""

import argparse
import zlib
from pathlib import Path

from benday import _job, _native, _saving
from benday._checks import Error
from benday._cli.models import ModelFile
from benday._cli.output import note

_EPOCHS = "--epochs"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    place = parser.add_mutually_exclusive_group()
    place.add_argument(
        "--checkpoint",
        type=Path,
        metavar="FILE",
        help="save the run here, and keep it (default: beside --out, until the run succeeds)",
    )
    place.add_argument("--no-checkpoint", action="store_true", help="save nothing on the way")
    add = parser.add_argument
    add("--checkpoint-seconds", type=float, metavar="X", help="how often (default: 600)")
    add(
        "--resume",
        type=Path,
        nargs="?",
        const=True,
        metavar="FILE",
        help="continue the run in FILE (default: the checkpoint), also for more epochs",
    )


class Checkpoint:
    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self._is_temporary = args.checkpoint is None and not args.no_checkpoint
        self.path: Path | None = args.checkpoint
        if self._is_temporary:
            self.path = Path(f"{args.out}.checkpoint")
        self.given_resume: Path | None = self.path if args.resume is True else args.resume
        if args.resume and self.given_resume is None:
            raise Error("--resume needs a file, or a checkpoint")
        self._seconds = _saving.period(args.checkpoint_seconds, saves=self.path is not None)
        self._unasked = False
        self._saved_at = self._time_of_file()

    def saving(self, model: ModelFile, epochs: int) -> _saving.Saving:
        """Decides whether to continue, as rank 0 sees it."""
        job = _job.join() if self._args.distributed else None
        unfinished = (job is None or job.rank() == 0) and self._holds_unfinished_run(epochs)
        if job:
            unfinished = job.from_first("the look for a checkpoint", str(unfinished)) == "True"
        resume = self.given_resume
        self._unasked = unfinished and (
            resume is None or (self._is_temporary and resume != self.path)
        )
        if self._unasked:
            resume = self.path
        if resume:
            note(f"continuing the run that '{resume}' holds")
        settings = [("the model's files", _digest(model.files()))] if resume or self.path else []
        settings.append((_EPOCHS, str(epochs)))
        return _saving.Saving(
            checkpoint=bytes(self.path) if self.path else b"",
            seconds=self._seconds,
            resume=bytes(resume) if resume else b"",
            settings=settings,
            # Whoever asks to resume may be making the run longer.
            may_differ=[] if self._unasked else [_EPOCHS],
            sparingly=self._is_temporary,
        )

    def batches_to_resume(self) -> int | None:
        """Those in an epoch of the run that --resume names."""
        try:
            notes = _native.checkpoint_notes(bytes(self.given_resume)) if self.given_resume else {}
            return int(notes["batches"])
        except (Error, KeyError, ValueError):  # Restoring it will say what is wrong.
            return None

    def explain(self, error: Error) -> Error:
        if not self._unasked or not str(error).startswith("cannot restore"):
            return error
        return Error(f"{error}; to start afresh, remove that file")

    def how_to_continue(self) -> str:
        """Empty if this run has saved nothing."""
        if self._time_of_file() == self._saved_at:
            return ""
        return f"; the same command continues from '{self.path}'"

    def remove_if_temporary(self) -> None:
        if self._is_temporary and self.path:
            self.path.unlink(missing_ok=True)

    def _time_of_file(self) -> int | None:
        return self.path.stat().st_mtime_ns if self.path and self.path.is_file() else None

    def _holds_unfinished_run(self, epochs: int) -> bool:
        if self.path is None or not self.path.exists():
            return False
        if self._is_temporary:  # Success would have removed it.
            return True
        try:
            notes = _native.checkpoint_notes(bytes(self.path))
            return int(notes["epoch"]) <= int(notes.get(f"setting.{_EPOCHS}", epochs))
        except (Error, KeyError, ValueError):  # It holds no run, and was named to be written.
            return False


def _digest(files: list[Path]) -> str:
    """Of the graph and the weights. What the other files decide shows in the data's."""
    digest = 0
    for path in sorted(set(files)):
        if path.suffix in (".json", ".txt"):
            continue
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest = zlib.crc32(block, digest)
    return f"the digest {digest:08x}"
