"""Train a model, and write it as ONNX."""

import argparse
import math
import os
import signal
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np

import benday
from benday import _job, _native
from benday._checks import Error
from benday._cli import checkpoints, destinations, options
from benday._cli.arrays import is_arrays
from benday._cli.models import MULTI_LABEL, OUTPUT_KEY, ModelFile, count_codes, count_parameters
from benday._cli.output import counted, note, print_json, wants_traceback
from benday._cli.tasks import BATCH_SIZE, Task, find_task
from benday._cli.text import TextBatches
from benday._loop import describe, figures_of
from benday._printable import printable
from benday.models import bert

_WARMUP_SHARE = 0.1

# A file does not say whether its weights are trained. A large model nearly always is, and needs
# small steps to keep what it knows; a small one is cheap to train for longer.
_LARGE_MODEL = 1_000_000
_LARGE_EPOCHS, _LARGE_RATE = 3, 5e-5
_SMALL_EPOCHS, _SMALL_RATE = 10, 3e-3
_QUANTISED_RATE = 3e-3  # Little but biases and norms is left to train, and has further to go.
_LORA_RATE = 5e-4
_SMALL_STEPS = 1000  # With little data, further epochs make up this many.

_ADAPTER_FILES = ["adapter_config.json", "adapter_model.safetensors"]

# These would show in the trainer only by their effects, such as on the schedule.
_SAME_ON_ALL_RANKS = [
    "epochs",
    "batch_size",
    "lr",
    "precision",
    "lora",
    "max_length",
    "text_column",
    "label_column",
    "encoding",
    "header",
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "data",
        type=Path,
        metavar="DATA",
        help=".npz, labelled text, or a language model's chats or texts",
    )
    add("--out", type=Path, required=True, metavar="FILE", help="the ONNX file to write")
    add(
        "--save-pretrained",
        type=Path,
        metavar="FOLDER",
        help="for a BERT checkpoint: also write a folder that transformers loads",
    )
    add("--save-adapter", type=Path, metavar="FOLDER", help="with --lora: also write PEFT's folder")
    add("--validation", type=Path, metavar="DATA", help="data to evaluate after each epoch")
    by_size = f"from {_LARGE_MODEL:,} parameters, and below that"
    epochs = f"default: {_LARGE_EPOCHS} {by_size} {_SMALL_EPOCHS} or more"
    add("--epochs", type=options.positive, metavar="N", help=epochs)
    add(
        "--batch-size",
        type=options.positive,
        metavar="N",
        help=f"default: {BATCH_SIZE}, or less for a language model",
    )
    rate = f"the peak learning rate (default: {_LARGE_RATE:g} {by_size} {_SMALL_RATE:g})"
    add("--lr", type=float, metavar="X", help=rate)
    add("--seed", type=int, default=0, metavar="N", help="for shuffling, dropout and a new layer")
    checkpoints.add_arguments(parser)
    add(
        "--distributed",
        action=argparse.BooleanOptionalAction,
        help="train together with the job's other processes (default: under a launcher)",
    )
    options.add_trainer_arguments(parser)
    options.add_text_arguments(parser)


def _check_files(
    args: argparse.Namespace, checkpoint: checkpoints.Checkpoint, of_model: list[Path]
) -> None:
    sources = [*of_model, args.data, args.validation, args.tokenizer, *map(Path, args.plugin)]
    sources += [args.adapter / name for name in _ADAPTER_FILES if args.adapter]
    if args.save_adapter:
        _make_folder(args.save_adapter)
        for name in _ADAPTER_FILES:
            destinations.check(
                {"--save-adapter": args.save_adapter / name, "--out": args.out}, sources
            )
    destinations.check({"--out": args.out}, [checkpoint.given_resume])
    destinations.check({"--out": args.out, "--checkpoint": checkpoint.path}, sources)
    # A large model's weights go there, and a small one's export leaves none.
    beside = Path(f"{args.out}.data")
    if beside.exists():
        destinations.check({"--out": beside}, sources)
    folders = [folder for file in of_model for folder in (file.parent, file.resolve().parent)]
    if args.save_pretrained and any(
        destinations.are_same(args.save_pretrained, folder) for folder in folders
    ):
        raise Error(f"--save-pretrained would overwrite the model in '{args.save_pretrained}'")


def _check_can_save_pretrained(model: ModelFile, task: Task, args: argparse.Namespace) -> None:
    if model.checkpoint is None:
        raise Error(f"--save-pretrained is for a BERT checkpoint, and '{model.name}' is ONNX")
    if task.num_classes and (args.output or model.outputs[0].name) != "logits":
        raise Error("transformers has no such new layer; use --task classification")
    _make_folder(args.save_pretrained)


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"cannot make '{folder}': {error.strerror}") from None


def _name_scores(
    trainer: benday.Trainer, model: ModelFile, task: Task, output: str | None
) -> dict[str, str]:
    """Metadata that tells `benday run` which output scores a text."""
    if not isinstance(task.data, TextBatches):
        return {}
    outputs = trainer.predict(task.data.batch(np.zeros(model.fixed_batch_size() or 1, int)))
    added = outputs.keys() - {value.name for value in model.outputs}
    name = (
        added.pop() if added else output or next((n for n in outputs if n != task.loss), task.loss)
    )
    if name not in outputs:
        raise Error(f"the trained scores, '{name}', would not be an output of the model")
    if outputs[name].ndim > 2:  # As a masked language model's last layer does.
        raise Error(
            f"'{name}' scores each token, and the labels are of whole texts; "
            "use --output to name the encoder's features, or export the encoder alone"
        )
    return {OUTPUT_KEY: name}


def _reserve_room(
    trainer: benday.Trainer, args: argparse.Namespace, metadata: dict[str, str]
) -> list[_native.Room]:
    size = trainer._native.export_bytes()
    rooms = [destinations.reserve(args.out, size + sum(len(m.encode()) for m in metadata.values()))]
    if args.save_adapter:  # Writing it now also shows whether an adapter can hold what trains.
        with tempfile.TemporaryDirectory(dir=args.save_adapter) as trial:
            trainer.save_adapter(trial)
            adapter = sum(file.stat().st_size for file in Path(trial).iterdir())
        rooms.append(destinations.reserve(args.save_adapter / ".room", adapter))
    if args.save_pretrained:
        # Its files replace any links, so the room is that of the folder itself.
        rooms.append(destinations.reserve(args.save_pretrained / ".room", size))
        for name in ("config.json", "model.safetensors"):
            if not (args.save_pretrained / name).is_symlink():
                destinations.check({"--save-pretrained": args.save_pretrained / name})
    return rooms


def _write(
    trainer: benday.Trainer,
    model: ModelFile,
    task: Task,
    args: argparse.Namespace,
    metadata: dict[str, str],
) -> None:
    trainer.export(args.out, metadata=metadata)
    if args.save_adapter:
        trainer.save_adapter(args.save_adapter)
        note(f"wrote {args.save_adapter}")
    if model.checkpoint:
        # A single score for two classes is not one of them, and transformers has no word for it.
        one_for_two = task.loss == "binary_cross_entropy" and task.problem != MULTI_LABEL
        bert.save(
            model.checkpoint,
            args.save_pretrained,
            trainer.parameters(),
            classes=None if one_for_two else task.classes or None,
            problem_type=None if one_for_two else task.problem,
        )
        note(f"wrote {args.save_pretrained}")


def execute(args: argparse.Namespace) -> None:
    if args.distributed is None:
        args.distributed = _job.is_one_of_several()
    if not args.distributed:
        _train(args, writes=True)
        return
    try:
        job = _job.join()
    except Error as error:
        if not _job.is_one_of_several():
            raise
        raise Error(f"{error}, or give --no-distributed to keep them apart") from None
    # mpirun passes this signal on, and unlike after Ctrl-C it leaves time for a checkpoint.
    signal.signal(signal.SIGUSR1, signal.default_int_handler)

    def take_part() -> None:
        for name in _SAME_ON_ALL_RANKS:
            value = getattr(args, name)
            given = "not given" if value in (None, []) else value
            job.agree(f"the start, with --{name.replace('_', '-')} {given}")
        _train(args, writes=job.rank() == 0)
        job.agree("the end")

    if job.rank() == 0:
        _job.together(job, take_part)
        return
    try:  # Rank 0 prints this rank's errors too.
        with Path(os.devnull).open("w") as sink, redirect_stdout(sink), redirect_stderr(sink):
            _job.together(job, take_part)
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None
    except Exception:
        if wants_traceback():
            raise
        raise SystemExit(1) from None


def _defaults(model: ModelFile, args: argparse.Namespace, batches: int) -> tuple[int, float, str]:
    """The epochs, the learning rate and the precision."""
    floats = count_parameters(model.native)
    if floats + count_codes(model.native) < _LARGE_MODEL:
        return max(_SMALL_EPOCHS, math.ceil(_SMALL_STEPS / batches)), _SMALL_RATE, "float32"
    if args.lora or args.adapter:
        return _LARGE_EPOCHS, _LORA_RATE, "auto"
    return _LARGE_EPOCHS, _LARGE_RATE if floats >= _LARGE_MODEL else _QUANTISED_RATE, "auto"


def _train(args: argparse.Namespace, writes: bool) -> None:
    checkpoint = checkpoints.Checkpoint(args)
    if options.lora_of(args):
        options.refuse_given(args, ["save_pretrained"], "is not for LoRA, whose result is --out")
    else:
        options.refuse_given(args, ["save_adapter"], "needs --lora or --adapter")
    if writes:
        _check_files(args, checkpoint, [])
    model = ModelFile(
        args.model,
        file=args.file,
        task=args.task,
        training=True,
        seed=args.seed,
        for_text=not is_arrays(args.data),
    )
    if writes:
        _check_files(args, checkpoint, model.files())
    if model.checkpoint:
        reason = (
            "needs PyTorch's layers, and a BERT checkpoint gets others; use an ONNX export of it"
        )
        options.refuse_given(args, ["adapter", "save_adapter"], reason)
    task = find_task(model, args)
    if args.lora and model.has_new_classifier() and not task.num_classes:
        task.num_classes = model.output().width()  # It is untrained, so it must not be frozen.
    if args.save_pretrained and writes:
        _check_can_save_pretrained(model, task, args)
    else:
        model.checkpoint = None  # So that the trainer need not copy its weights.

    batch_size = task.batch_size
    batches = math.ceil(task.rows / batch_size)
    epochs, rate, precision = _defaults(model, args, batches)
    epochs, rate = args.epochs or task.epochs or epochs, rate if args.lr is None else args.lr
    steps = epochs * batches
    schedule = benday.optim.linear(rate, steps, warmup=int(_WARMUP_SHARE * steps))
    settings = options.trainer_options(args, schedule)
    settings.update(task.trainer_options(), seed=args.seed, precision=args.precision or precision)
    trainer = task.trainer(model, settings | {"distributed": args.distributed})
    metadata = task.metadata | _name_scores(trainer, model, task, args.output)
    rooms = _reserve_room(trainer, args, metadata) if writes else []

    trained = count_parameters(trainer._native)
    note(
        f"training {counted(trained, 'parameter')} on {counted(task.rows, 'row')}: {task.loss}, "
        f"{counted(epochs, 'epoch')}, batches of {batch_size}, learning rate {rate:g}, "
        f"in {trainer.precision}" + (f", on {trainer.ranks} ranks" if trainer.ranks > 1 else "")
    )
    saving = checkpoint.saving(model, epochs)
    size = batch_size if isinstance(task.data, dict) else None
    started = time.monotonic()
    try:
        history = trainer._fit(task.data, size, epochs, task.validation, saving)
        seconds = time.monotonic() - started
        for room in rooms:
            room.release()
        _write(trainer, model, task, args, metadata)
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"interrupted{checkpoint.how_to_continue()}") from None
    except Error as error:
        raise checkpoint.explain(error) from None
    if writes:
        checkpoint.remove_if_temporary()

    last = figures_of(history[-1]) if history else {}
    if args.json:
        print_json(
            {
                "out": str(args.out),
                "rows": task.rows,
                "validation_rows": task.validation_rows,
                "classes": task.classes,
                **task.figures,
                "parameters": trained,
                "precision": trainer.precision,
                "steps": trainer.steps,
                "seconds": seconds,
                **last,
                "epochs": history,
            }
        )
    else:
        print(printable(f"wrote {args.out}") + (f": {describe(last)}" if last else ""))
