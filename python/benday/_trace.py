"""A report's timeline in Chrome's trace format, which Perfetto opens."""

from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]


def trace_of(data: Json, basis: str) -> Json:
    """Each device is a process. Spans that overlap go on further threads of it."""
    events: list[Json] = []
    for index, device in enumerate(data["devices"]):
        name = f"{device['name']} of {data['device']}, {basis}"
        events.append({"ph": "M", "name": "process_name", "pid": index + 1, "args": {"name": name}})
        events += _slices([span for span in data["timeline"] if span["device"] == index], index + 1)
    return {"traceEvents": events, "displayTimeUnit": "ns"}


def _slices(spans: list[Json], process: int) -> Iterator[Json]:
    # Perfetto counts whole nanoseconds, and drops a slice that overlaps another by one.
    lane_ends: list[int] = []
    for span in sorted(spans, key=lambda span: span["start"]):
        start, end = round(span["start"] * 1e9), round((span["start"] + span["seconds"]) * 1e9)
        lane = next((i for i, free in enumerate(lane_ends) if free <= start + 1), len(lane_ends))
        where = {"pid": process, "tid": 1000 * process + lane}
        if lane == len(lane_ends):
            lane_ends.append(start)
            name = "at the same time" if lane else "work"
            yield {"ph": "M", "name": "thread_name", **where, "args": {"name": name}}
        start = max(start, lane_ends[lane])
        lane_ends[lane] = end = max(start, end)
        labels = {"stage": span["stage"], "micro_batch": span["part"]}
        yield {
            "ph": "X",
            "name": span["name"],
            "cat": span["kind"],
            **where,
            "ts": start / 1e3,
            "dur": (end - start) / 1e3,
            "args": {key: value for key, value in labels.items() if value >= 0},
        }
