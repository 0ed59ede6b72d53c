"""Show a model's inputs and outputs, what would train and why, its memory plan and its IR."""

import argparse
import math
from dataclasses import asdict
from typing import Any

import benday
from benday._checks import Error
from benday._cli import options
from benday._cli.models import ModelFile, describe_type
from benday._cli.output import counted, print_json, print_table
from benday._cli.programs import count_parts, is_training, make_program
from benday._cli.shapes import zeros_for
from benday._printable import printable, printable_lines

_CHOICE_FIELDS = ("name", "dtype", "shape", "trains", "reason", "note")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_shape_argument(parser)
    parser.add_argument(
        "--ir",
        nargs="?",
        const="",
        metavar="PASS",
        help="print only the IR, after 'import' or a pass (default: the last)",
    )
    options.add_trainer_arguments(parser)


def execute(args: argparse.Namespace) -> None:
    training = is_training(args)
    model = ModelFile(args.model, file=args.file, task=args.task, training=training)
    inputs = zeros_for(model.inputs, args.shape, count_parts(args))
    choices = model.native.choices()
    report: dict[str, Any] = {
        "path": str(model.path),
        "inputs": [value._asdict() for value in model.inputs],
        "outputs": [value._asdict() for value in model.outputs],
        "classes": model.classes(),
        "unsupported_ops": model.native.unsupported_ops(),
        "training": training,
        "shapes": {name: array.shape for name, array in inputs.items()},
        "plan": None,
    }

    plan = "none, since there are unsupported ops"
    if not report["unsupported_ops"] or training or args.ir is not None:
        program = make_program(model, args, args.device)
        if isinstance(program, benday.Trainer):
            choices = program._native.choices()
        if args.ir is not None:
            report["ir"] = program._native.dump_ir(inputs, args.ir)
            if not args.json:
                print(printable_lines(report["ir"].rstrip()))
                return
        try:
            memory = program.plan(inputs)
            plan = str(memory)
            report["plan"] = {k: v for k, v in asdict(memory).items() if k.endswith("_bytes")}
        except Error as error:
            if args.shape or args.memory_budget:
                raise
            # The sizes were only a guess, and the rest of the report is still of use.
            plan = report["plan_error"] = f"{error}; --shape gives other sizes"

    report["initializers"] = [dict(zip(_CHOICE_FIELDS, row, strict=True)) for row in choices]
    report["parameters"] = sum(math.prod(r["shape"]) for r in report["initializers"] if r["trains"])
    if args.json:
        print_json(report)
    else:
        _print(report, plan)


def _print(report: dict[str, Any], plan: str) -> None:
    def typed(value: dict[str, Any]) -> list[str]:
        return [value["name"], describe_type(value["dtype"], value["shape"])]

    print_table("Inputs", [typed(value) for value in report["inputs"]])
    print_table("Outputs", [typed(value) for value in report["outputs"]])
    if report["classes"]:
        print_table("Classes", [[str(index), name] for index, name in enumerate(report["classes"])])
    initializers = report["initializers"]
    for trains, title in [
        (True, f"Trains ({counted(report['parameters'], 'parameter')})"),
        (False, "Does not train"),
    ]:
        rows = [[*typed(row), row["reason"]] for row in initializers if row["trains"] == trains]
        print_table(title, rows or [["nothing"]])
    if notes := [[row["name"], row["note"]] for row in initializers if row["note"]]:
        print_table("Ties", notes)
    print_table("Unsupported ops", [[op] for op in report["unsupported_ops"] or ["none"]])
    shapes = ", ".join(describe_type(name, shape) for name, shape in report["shapes"].items())
    step = "a training step" if report["training"] else "inference"
    print(printable(f"Memory of {step}, for {shapes}"))
    print(*(f"  {printable(line)}" for line in plan.split("\n")), sep="\n")
