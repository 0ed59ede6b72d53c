"""A report's summary, its trace, and how its files are written."""

import itertools
import json
import re
import resource

import pytest
from subjects import batch, mlp, pipeline, trainer

import benday


@pytest.fixture(scope="module")
def report():
    return trainer().profile(batch())


def slices(report, path):
    report.write_trace(path)
    events = json.loads(path.read_text())["traceEvents"]
    return [event for event in events if event["ph"] == "X"], events


@pytest.mark.parametrize("device", ["cpu", "ipu"])
def test_the_trace_has_every_span_in_microseconds(device, tmp_path):
    report = pipeline(device).profile()
    found, events = slices(report, tmp_path / "trace.json")
    spans = sorted(report.data["timeline"], key=lambda span: (span["device"], span["start"]))
    for event, span in zip(found, spans, strict=True):
        assert (event["name"], event["cat"]) == (span["name"], span["kind"])
        assert event["ts"] == pytest.approx(span["start"] * 1e6, abs=2e-3)
        assert event["dur"] == pytest.approx(span["seconds"] * 1e6, abs=3e-3)
        assert event["args"].get("micro_batch", -1) == span["part"]
    names = [event["args"]["name"] for event in events if event["name"] == "process_name"]
    assert len(names) == len({event["pid"] for event in found}) == 3
    assert all(name.endswith("measured" if device == "cpu" else "estimated") for name in names)


def test_slices_of_one_thread_never_overlap(report, tmp_path):
    times = [(0, 3), (1, 3), (3, 1), (3.5, 1), (4, 1)]
    timeline = [report.data["timeline"][0] | {"start": a, "seconds": b} for a, b in times]
    found, _ = slices(benday.Report(report.data | {"timeline": timeline}), tmp_path / "trace.json")
    assert [event["ts"] for event in found] == [start * 1e6 for start, _ in times]
    for a, b in itertools.combinations(found, 2):
        assert a["tid"] != b["tid"] or a["ts"] + a["dur"] <= b["ts"]


def test_the_page_holds_its_data_and_refers_to_nothing(tmp_path):
    report = trainer(mlp(names=["</script><!--", "{{script}}"])).profile(batch())
    report.write_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert json.loads(re.search(r'application/json">(.*?)</script>', page)[1]) == report.data
    assert not re.search(r"https?:|\bsrc=|\bhref=|url\(|@import", page)


def test_the_summary_has_no_control_codes(report):
    text = str(benday.Report(report.data | {"notes": ["a\x1b[2Jb"]}))
    assert text.startswith("Training step on cpu, measured\n")
    assert text.endswith(r"a\x1b[2Jb")


@pytest.mark.parametrize("method", ["write_html", "write_trace"])
def test_a_failed_write_leaves_the_old_file(report, method, tmp_path):
    write, path = getattr(report, method), tmp_path / "old"
    path.write_text("old")
    for bad, reason in [(tmp_path, "not a file"), (tmp_path / "no/file", "No such"), (3, "path")]:
        with pytest.raises(benday.Error, match=reason):
            write(bad)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    try:
        with pytest.raises(benday.Error, match=r"cannot write '.*old': File too large"):
            write(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"
