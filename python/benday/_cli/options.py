"""Flags that several commands have, and the parsers of their values."""

import argparse
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from benday import optim
from benday._checks import Error
from benday._cli.columns import Layout
from benday._cli.tables import Table
from benday._lora import LoRA


def positive(text: str) -> int:
    if not re.fullmatch(r"[0-9]+", text) or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def byte_count(text: str) -> int:
    """600MB is 600 * 1000**2 bytes, and 600MiB is 600 * 1024**2."""
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) *(?:([KMGT])(I?))?B?", text.strip().upper())
    if not match:
        raise argparse.ArgumentTypeError(f"'{text}' is not a size such as 600MB or 2GiB")
    number, prefix, binary = match.groups()
    unit: int = (1024 if binary else 1000) ** " KMGT".index(prefix or " ")
    return round(float(number) * unit)


def encoding(text: str) -> str:
    try:
        "a".encode(text)
    except (LookupError, ValueError):
        raise argparse.ArgumentTypeError(f"'{text}' is not an encoding, such as cp1251") from None
    return text


def named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    match = re.fullmatch(r"(.+)=([0-9]+(?: *[,x] *[0-9]+)*)", text)
    if not match:
        raise argparse.ArgumentTypeError(f"'{text}' is not of the form NAME=8,128")
    return match[1], tuple(int(size) for size in re.split("[,x]", match[2]))


def add_shape_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shape",
        type=named_shape,
        action="append",
        default=[],
        metavar="NAME=8,128",
        help="the shape of an input, or the size of a named axis; may be repeated",
    )


def add_tokenizer_argument(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--tokenizer", type=Path, metavar="FILE", help="default: the model's tokenizer.json"
    )


def add_text_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("tables and text")
    add = group.add_argument
    add_tokenizer_argument(group)
    add("--max-length", type=positive, metavar="N", help="tokens to keep of each row")
    add(
        "--text-column",
        action="append",
        default=[],
        metavar="COLUMN",
        help="a name, or a number from 1; twice for pairs, and for each column of numbers",
    )
    add("--label-column", metavar="COLUMN", help="a name, or a number from 1")
    add("--encoding", type=encoding, metavar="NAME", help="of a text file, such as cp1251")
    add("--header", action=argparse.BooleanOptionalAction, help="whether columns have names")


# Each job says which of these it takes.
JOB_ARGUMENTS = [
    *["tokenizer", "max_length", "text_column", "label_column", "header", "encoding"],
    *["class_weights", "row_weights", "label_smoothing", "augment"],
]


def layout_of(args: argparse.Namespace) -> Layout:
    weights = getattr(args, "row_weights", None)
    return Layout(tuple(args.text_column), args.label_column, args.header, weights)


def table_of_arguments(args: argparse.Namespace, texts: list[str]) -> Table:
    refuse_given(args, ["text_column", "label_column", "header", "encoding"], "is for a file")
    return Table(Path(), [], [(text,) for text in texts], None)


def refuse_given(args: argparse.Namespace, names: Iterable[str], reason: str) -> None:
    """For flags that would have no effect."""
    for name in names:
        if getattr(args, name, None) not in (None, []):
            raise Error(f"--{name.replace('_', '-')} {reason}")


# What add_trainer_arguments() adds besides the loss.
TRAINER_ARGUMENTS = [
    "output",
    "num_classes",
    "lora",
    "lora_targets",
    "lora_dropout",
    "adapter",
    "train",
    "freeze",
    "optimizer",
    "weight_decay",
    "clip_norm",
    "accumulate",
    "replicas",
    "shard_optimizer",
    "memory_budget",
]


def add_trainer_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the training step").add_argument
    add(
        "--loss",
        help="a tensor of the model, cross_entropy, binary_cross_entropy, mse, l1 or next_token",
    )
    add("--output", metavar="NAME", help="the output that the loss is of (default: the first)")
    add("--num-classes", type=positive, metavar="N", help="give the model a new last layer")
    add(
        "--lora", type=positive, metavar="RANK", help="train low-rank branches, and freeze the rest"
    )
    add(
        "--lora-targets", action="extend", nargs="+", metavar="GLOB", help="the layers that get one"
    )
    add("--lora-dropout", type=float, metavar="X", help="on their inputs (default: 0)")
    add(
        "--adapter",
        type=Path,
        metavar="FOLDER",
        help="instead of --lora: one of PEFT's to start from",
    )
    for name, verb in [("train", "train, and no others"), ("freeze", "leave as they are")]:
        purpose = f"initializers to {verb}, by name or pattern"
        add(f"--{name}", action="extend", nargs="+", metavar="GLOB", help=purpose)
    add("--optimizer", metavar="NAME", help="a registered one (default: adamw)")
    add("--weight-decay", type=float, metavar="X", help="default: the optimizer's")
    add("--clip-norm", type=float, metavar="X", help="of all gradients; 0 for none (default: 1)")
    add("--accumulate", type=positive, metavar="N", help="split each batch into N parts")
    add("--replicas", type=positive, metavar="N", help="divide each batch among N copies")
    add(
        "--shard-optimizer",
        action="store_const",
        const=True,
        help="give each rank or replica only a piece of the optimizer's state",
    )
    add("--memory-budget", type=byte_count, metavar="SIZE", help="a bound, such as 600MB")


def lora_of(args: argparse.Namespace) -> LoRA | None:
    if args.adapter:
        refuse_given(args, ["lora", "lora_targets"], "is decided by the --adapter")
        return LoRA(dropout=args.lora_dropout or 0, adapter=args.adapter)
    if args.lora:
        return LoRA(args.lora, 2 * args.lora, args.lora_dropout or 0, args.lora_targets)
    refuse_given(args, ["lora_targets", "lora_dropout"], "needs --lora")
    return None


def trainer_options(args: argparse.Namespace, lr: float | optim.Schedule) -> dict[str, Any]:
    """Trainer's keyword arguments."""
    decay = {} if args.weight_decay is None else {"weight_decay": args.weight_decay}
    return {
        "loss": args.loss,
        "optimizer": optim.Optimizer(args.optimizer or "adamw", {"lr": lr, **decay}),
        "device": args.device,
        "precision": args.precision or "float32",
        "output": args.output,
        "num_classes": args.num_classes,
        "lora": lora_of(args),
        "train": args.train,
        "freeze": args.freeze or (),
        "clip_norm": 1.0 if args.clip_norm is None else args.clip_norm or None,
        "threads": args.threads,
        "accumulate": args.accumulate or 1,
        "replicas": args.replicas or 1,
        "shard_optimizer": bool(args.shard_optimizer),
        "memory_budget": args.memory_budget,
    }
