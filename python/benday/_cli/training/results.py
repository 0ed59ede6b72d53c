"""Checks before a run that its results can be written, and writes them after it."""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import benday
from benday import _native
from benday._checks import Error
from benday._cli import checkpoints, destinations, locating
from benday._cli.jobs.base import Task
from benday._cli.jobs.evaluation import Evaluation
from benday._cli.jobs.scoring import Scorer
from benday._cli.models import MULTI_LABEL, ModelFile
from benday._cli.output import note
from benday._cli.training import curves, folder, page
from benday._cli.training.outcome import Outcome, Quantised
from benday._files import write_file
from benday.models import bert

_ADAPTER_FILES = ["adapter_config.json", "adapter_model.safetensors"]


def _names_folder(text: str) -> bool:
    path = Path(text)
    if path.is_dir() or text.endswith(os.sep):
        return True
    return not (path.exists() or path.is_symlink() or path.suffix[1:].isalpha())


class Results:
    """Leaves the path of the model's file in `args.out`."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args, self.named = args, Path(args.out)
        self._folder = self.named if _names_folder(args.out) else None
        args.out = self._folder / folder.MODEL if self._folder else self.named
        self._small = self._folder / folder.QUANTISED if self._folder else self.named

    def check(
        self, checkpoint: checkpoints.Checkpoint, data: list[Path], of_model: list[Path]
    ) -> None:
        args = self._args
        sources = [*of_model, *data, args.tokenizer, *map(Path, args.plugin)]
        sources += [args.adapter / name for name in _ADAPTER_FILES if args.adapter]
        own_folders = [each for file in of_model for each in (file.parent, file.resolve().parent)]
        for flag, path in [("--out", self._folder), ("--save-pretrained", args.save_pretrained)]:
            if path and any(destinations.are_same(path, each) for each in own_folders):
                raise Error(f"{flag} would overwrite the model in '{path}'")
        if self._folder:
            if not of_model:
                return  # Nothing is made in a folder that may be the model's.
            folder.check_is_free(self._folder, bool(args.quantize))
            _make_folder(args.out.parent)
            for name in [*locating.SIDE_FILES, folder.QUANTISED]:
                if (self._folder / name).exists():
                    destinations.check({"--out": self._folder / name}, sources)
        if args.log_dir:
            curves.tensorboard()
            _make_folder(args.log_dir)
            destinations.check({"--log-dir": args.log_dir / ".room"})
        if args.save_adapter:
            _make_folder(args.save_adapter)
            for name in _ADAPTER_FILES:
                destinations.check(
                    {"--save-adapter": args.save_adapter / name, "--out": args.out}, sources
                )
        destinations.check({"--out": args.out, "--report": args.report}, [checkpoint.given_resume])
        destinations.check(
            {"--out": args.out, "--checkpoint": checkpoint.path, "--report": args.report}, sources
        )
        # A large model's weights go there, and a small one's export leaves none.
        beside = Path(f"{args.out}.data")
        if beside.exists():
            destinations.check({"--out": beside}, sources)

    def check_model(self, model: ModelFile, task: Task) -> None:
        args = self._args
        if args.quantize and model.native.opset() < _native.LEAST_INT8_OPSET:
            raise Error(
                f"--quantize needs opset {_native.LEAST_INT8_OPSET} or later, "
                f"and the model has {model.native.opset()}"
            )
        if args.quantize and model.size.codes > model.size.floats:
            raise Error(f"--quantize has nothing to do: '{model.name}' is quantised already")
        if not args.save_pretrained:
            return
        if model.checkpoint is None:
            raise Error(f"--save-pretrained is for a BERT checkpoint, and '{model.name}' is ONNX")
        if task.num_classes and (args.output or model.outputs[0].name) != "logits":
            raise Error("transformers has no such new layer; use --task classification")
        _make_folder(args.save_pretrained)

    @contextmanager
    def room(
        self, trainer: benday.Trainer, task: Task, writes: bool
    ) -> Iterator[Callable[[], None]]:
        """Holds room on the disk, and gives what releases it."""
        rooms: list[_native.Room] = []

        def release() -> None:
            for room in rooms:
                room.release()

        try:
            rooms += self._reserve(trainer, task) if writes else []
            yield release
        finally:
            release()

    def _reserve(self, trainer: benday.Trainer, task: Task) -> Iterator[_native.Room]:
        args, size = self._args, trainer._native.export_bytes()
        texts = sum(len(text.encode()) for text in task.metadata.values())
        copies = 1 + bool(args.quantize) + bool(self._folder)
        yield destinations.reserve(
            args.out, size + (size // 2 if args.quantize else 0) + copies * texts
        )
        if args.save_adapter:  # Writing it now also shows whether an adapter can hold what trains.
            with tempfile.TemporaryDirectory(dir=args.save_adapter) as trial:
                trainer.save_adapter(trial)
                adapter = sum(file.stat().st_size for file in Path(trial).iterdir())
            yield destinations.reserve(args.save_adapter / ".room", adapter)
        if args.save_pretrained:
            # Its files replace any links, so the room is that of the folder itself.
            yield destinations.reserve(args.save_pretrained / ".room", size)
            for name in ("config.json", "model.safetensors"):
                if not (args.save_pretrained / name).is_symlink():
                    destinations.check({"--save-pretrained": args.save_pretrained / name})

    def write(self, trainer: benday.Trainer, model: ModelFile, task: Task) -> None:
        args = self._args
        trainer.export(args.out, metadata=task.metadata)
        if args.save_adapter:
            trainer.save_adapter(args.save_adapter)
            note(f"wrote {args.save_adapter}")
        if model.checkpoint:
            # A single score for two classes is not one of them, which transformers cannot express.
            one_for_two = task.loss == "binary_cross_entropy" and task.problem != MULTI_LABEL
            bert.save(
                model.checkpoint,
                args.save_pretrained,
                trainer.parameters(),
                classes=None if one_for_two else task.classes or None,
                problem_type=None if one_for_two else task.problem,
            )
            note(f"wrote {args.save_pretrained}")

    def finish(self, source: ModelFile, task: Task, outcome: Outcome) -> None:
        """Does what needs only the exported file, and measures that file itself."""
        args = self._args
        if self._folder:
            for name, content in folder.side_files(
                source, ModelFile(str(args.out.absolute())), task
            ).items():
                _make_folder((self._folder / name).parent)
                write_file(self._folder / name, content)
        outcome.is_held_out = task.validation_rows > 0
        has_more = not task.judges_by_loss and (outcome.is_held_out or args.report)
        if has_more or args.quantize:
            outcome.evaluation = self._judge(args.out, task)
        if args.quantize and outcome.evaluation:
            before = _bytes_of(args.out)
            _native.Model.read(bytes(args.out)).with_int8_weights().save(bytes(self._small))
            measures = self._judge(self._small, task).measures
            outcome.quantised = Quantised(
                self._small, _bytes_of(self._small), before, measures, outcome.evaluation.measures
            )
        if args.report:
            page.write_training_page(args.report, f"{args.model}, trained as {self.named}", outcome)
            note(f"wrote {args.report}")

    def _judge(self, path: Path, task: Task) -> Evaluation:
        model = ModelFile(str(path.absolute()))
        return task.judge(Scorer.of(model, self._args, model.output(task.output).name))


def _bytes_of(model: Path) -> int:
    return sum(file.stat().st_size for file in [model, *locating.external_data(model)])


def _make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"cannot make '{path}': {error.strerror}") from None
