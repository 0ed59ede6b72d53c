"""Runs a command for a call from Python. Its flags go through the command's own parser."""

import argparse
import os
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

import benday
from benday import _checks
from benday._checks import Error
from benday._cli import evaluate as evaluating
from benday._cli import train as training
from benday._cli.main import make_parser
from benday._loop import Callback

_NEGATABLE = ("augment", "checkpoint", "distributed", "header")


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings | {"allow_abbrev": False, "add_help": False})

    def error(self, message: str) -> NoReturn:
        raise Error(message)


def _spelled(name: str, value: Any) -> list[str]:
    flag = name.replace("_", "-")
    if value is None or (value is False and name not in _NEGATABLE):
        return []
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    if isinstance(value, Mapping):
        value = [f"{key}={item}" for key, item in value.items()]
    items = value if isinstance(value, list | tuple) else [value]
    return [f"--{flag}={os.fspath(i) if isinstance(i, os.PathLike) else i}" for i in items]


def _parse(command: str, model: Any, data: Any, flags: dict[str, Any]) -> argparse.Namespace:
    is_table = not isinstance(flags.get("validation"), str | os.PathLike | int | float | None)
    held_out = flags.pop("validation") if is_table else None
    words = [word for name, value in flags.items() for word in _spelled(name, value)]
    name = os.fsdecode(_checks.path("model", model))
    args = make_parser(_Parser).parse_args([command, *words, "--", name, "DATA"])
    args.data = data
    if is_table:
        args.validation = held_out
    for path in args.plugin:
        benday.load_plugin(path)
    return args


def train(
    model: Any, data: Any, flags: dict[str, Any], callbacks: Iterable[Callback]
) -> dict[str, Any]:
    return training.train(_parse("train", model, data, flags), callbacks).as_json()


def evaluate(model: Any, data: Any, flags: dict[str, Any]) -> dict[str, Any]:
    return evaluating.measure(_parse("evaluate", model, data, flags)).as_json()
