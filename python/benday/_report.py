"""Where the time and the memory of one run go."""

import json
import re
from collections import defaultdict
from typing import Any

from benday import _checks
from benday._files import write_file
from benday._printable import printable
from benday._trace import trace_of
from benday._units import duration, share, size

_SCRIPTS = ["format.js", "widgets.js", "timeline.js", "memory.js", "ops.js", "main.js"]
_OPS_IN_SUMMARY = 8


class Report:
    """The time and the memory of one run, measured or estimated. It prints as a summary.

    Attributes:
        data: Everything, as JSON's types. docs/profile.md lists the keys.
    """

    __module__ = "benday"

    def __init__(self, data: dict[str, Any]) -> None:
        self.data = data

    def write_html(self, path: _checks.Path) -> None:
        """Writes one page that needs no other file and no network."""
        write_file(path, _page(self.data).encode())

    def write_trace(self, path: _checks.Path) -> None:
        """Writes the timeline in Chrome's trace format, which Perfetto opens."""
        write_file(path, json.dumps(trace_of(self.data, basis(self.data))).encode())

    def __str__(self) -> str:
        data = self.data
        rows = _figures(data)
        width = max(len(name) for name, _ in rows)
        lines = [f"{data['title']} on {data['device']}, {basis(data)}"]
        lines += [f"  {name:{width}}  {value}" for name, value in rows]
        if times := time_per_op(data):
            total, width = sum(times.values()), max(map(len, list(times)[:_OPS_IN_SUMMARY]))
            lines += ["", "Time per op"]
            for op, seconds in list(times.items())[:_OPS_IN_SUMMARY]:
                lines.append(f"  {op:{width}}  {duration(seconds):>10}  {share(seconds, total):>6}")
        if data["notes"]:
            lines += ["", *data["notes"]]
        return "\n".join(map(printable, lines))


def parse_report(text: str, title: str) -> Report:
    return Report({"title": title, **json.loads(text)})


def basis(data: dict[str, Any]) -> str:
    return "estimated" if data["estimated"] else "measured"


def time_per_op(data: dict[str, Any]) -> dict[str, float]:
    """Seconds over all devices, the longest first."""
    times: dict[str, float] = defaultdict(float)
    for step in data["steps"]:
        if step["seconds"] > 0:
            times[step["op"]] += step["seconds"]
    return dict(sorted(times.items(), key=lambda item: -item[1]))


def _figures(data: dict[str, Any]) -> list[tuple[str, str]]:
    rows = [("time", duration(data["seconds"]))]
    if "fits" in data:
        fullest, capacity = data["fullest_tile_bytes"], data["tile_capacity_bytes"]
        rows += [
            ("cycles", f"{data['cycles']:,}, and {data['host_cycles']:,} for host transfers"),
            ("fits", {"fits": "yes", "does not fit": "no"}.get(data["verdict"], data["verdict"])),
            ("fullest tile", f"{size(fullest)} of {size(capacity)} ({share(fullest, capacity)})"),
        ]
    if "pipeline_utilisation" in data:
        rows.append(("pipeline", f"{data['pipeline_utilisation']:.1%} utilised"))
    for device in data["devices"]:
        name = device["name"] if len(data["devices"]) > 1 else "memory"
        peak, always = size(device["peak_bytes"]), size(device["always_live_bytes"])
        rows.append((name, f"{peak} at the peak, of which {always} always live"))
    if data["streaming_bytes"]:
        rows.append(("streaming memory", size(data["streaming_bytes"])))
    if data["replicas"] > 1:
        rows.append(("replicas", str(data["replicas"])))
    return rows


def _page(data: dict[str, Any]) -> str:
    # These would cost every process that trains several MB.
    import base64
    import hashlib
    from importlib import resources

    def read(name: str) -> str:
        return (resources.files("benday") / "_page" / name).read_text(encoding="utf-8")

    script = "\n".join(map(read, _SCRIPTS))
    parts = {
        "style": read("page.css"),
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # Without a "<", nothing in it can end its element.
        "data": json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    }
    return re.sub(r"\{\{(\w+)\}\}", lambda match: parts[match[1]], read("page.html"))
