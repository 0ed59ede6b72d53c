"""Compare the time and the memory of inference or of a training step on several backends."""

import argparse
from typing import Any

from benday._cli import options
from benday._cli.output import print_json, print_table
from benday._cli.programs import is_training, read_model, report_on
from benday._report import basis, time_per_op
from benday._units import duration, size

_OPS_SHOWN = 12
_DOUBTS = {"does not fit": ", and does not fit", "too close to tell": ", and may not fit"}
_TILED_KEYS = ("fits", "verdict", "fullest_tile_bytes", "cycles")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_shape_argument(parser)
    options.add_trainer_arguments(parser)


def execute(args: argparse.Namespace) -> None:
    reports = {
        name: report_on(read_model(args), args, name).data
        for name in dict.fromkeys(args.device or ["cpu"])
    }
    first = next(iter(reports.values()))
    rows = [_row(device, data) for device, data in reports.items()]
    if args.json:
        print_json({"training": is_training(args), "inputs": first["inputs"], "devices": rows})
        return
    print_table(
        f"{first['title']}, for {', '.join(first['inputs']) or 'no inputs'}",
        [["device", "time", "peak memory", ""], *map(_cells, rows)],
    )
    _print_ops(rows)


def _row(device: str, data: dict[str, Any]) -> dict[str, Any]:
    return {
        "device": device,
        "estimated": data["estimated"],
        "seconds": data["seconds"],
        "peak_bytes": max(each["peak_bytes"] for each in data["devices"]),
        **{key: data[key] for key in _TILED_KEYS if key in data},
        "ops": time_per_op(data),
        "notes": data["notes"],
    }


def _cells(row: dict[str, Any]) -> list[str]:
    remark = basis(row) + _DOUBTS.get(row.get("verdict", ""), "")
    return [row["device"], duration(row["seconds"]), size(row["peak_bytes"]), remark]


def _print_ops(rows: list[dict[str, Any]]) -> None:
    """Backends differ by orders of magnitude, so an op ranks by its largest share."""

    def largest_share(op: str) -> float:
        return float(max(r["ops"][op] / sum(r["ops"].values()) for r in rows if op in r["ops"]))

    names = dict.fromkeys(op for row in rows for op in row["ops"])
    ranked = sorted(names, key=largest_share, reverse=True)
    groups = {op: [op] for op in ranked[:_OPS_SHOWN]}
    if ranked[_OPS_SHOWN:]:
        groups["all others"] = ranked[_OPS_SHOWN:]
    table = [["op", *(r["device"] + (" (estimated)" if r["estimated"] else "") for r in rows)]]
    for name, ops in groups.items():
        times = [sum(row["ops"].get(op, 0) for op in ops) for row in rows]
        table.append([name, *(duration(seconds) if seconds else "-" for seconds in times)])
    print_table("Time per op", table)
