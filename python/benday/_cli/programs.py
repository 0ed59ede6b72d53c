"""The inference or training step that a command's flags describe, and its report."""

import argparse

import benday
from benday._cli import options
from benday._cli.jobs.base import default_loss
from benday._cli.jobs.scoring import make_runner
from benday._cli.models import ModelFile, describe_type
from benday._cli.shapes import examples_for

_HALVES = ("float16", "bfloat16")


class _HalfTrainer(benday.Trainer):
    """A program for IPUs keeps its halves, and they decide both its memory and its speed."""

    _keeps_halves = True


def is_training(args: argparse.Namespace) -> bool:
    return any(getattr(args, name) is not None for name in ["loss", *options.TRAINER_ARGUMENTS])


def count_parts(args: argparse.Namespace) -> int:
    return int((args.accumulate or 1) * (args.replicas or 1))


def make_program(
    model: ModelFile,
    args: argparse.Namespace,
    device: str,
    trainer: type[benday.Trainer] = benday.Trainer,
) -> benday.Trainer | benday.Runner:
    if not is_training(args):
        return make_runner(model, args, device)
    settings = {"loss": default_loss(model, args) or "cross_entropy", "device": device}
    return trainer(model.native, **options.trainer_options(args, 0) | settings)


def read_model(args: argparse.Namespace) -> ModelFile:
    return ModelFile(args.model, file=args.file, task=args.task, training=is_training(args))


def report_on(model: ModelFile, args: argparse.Namespace, device: str) -> benday.Report:
    """On inputs that are made up."""
    inputs = examples_for(model.inputs, args.shape, count_parts(args))
    keeps_halves = (
        is_training(args)
        and device.partition(":")[0] == "ipu_sim"
        and any(dtype in _HALVES for _, dtype, _ in model.native.initializers())
    )
    program = make_program(model, args, device, _HalfTrainer if keeps_halves else benday.Trainer)
    report = program.profile(inputs)
    name = model.path.name if args.model.endswith(".onnx") else args.model
    report.data["title"] += f" of {name}"
    report.data["inputs"] = [describe_type(name, array.shape) for name, array in inputs.items()]
    if keeps_halves:
        report.data["notes"].append(
            "Weights and arithmetic are in half precision, as the file has them. "
            "'benday train' would use float32."
        )
    return report
