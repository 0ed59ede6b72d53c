"""One web page on a run or an evaluation. It has no script, and needs no other file."""

import base64
import html
import io
import math
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from pathlib import Path

import numpy as np

from benday._checks import Error
from benday._cli.jobs.evaluation import Evaluation, Miss
from benday._cli.output import counted
from benday._cli.training.outcome import Outcome
from benday._files import write_file
from benday._loop import Record, figures_of, shown
from benday._printable import printable
from benday._units import duration, size

Points = Sequence[tuple[float, float]]

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_WIDTH, _HEIGHT, _LEFT, _EDGE = 360, 190, 60, 22
_MOST_POINTS, _LARGEST_MATRIX, _MOST_ROWS, _LONGEST_TEXT, _THUMBNAIL = 200, 15, 25, 600, 96


def write_training_page(path: Path, title: str, outcome: Outcome) -> None:
    facts = outcome.facts
    summary = [
        facts["task"],
        counted(facts["rows"], "row"),
        counted(facts["steps"], "step"),
        duration(facts["seconds"]),
    ]
    if "best_epoch" in facts:
        summary.append(f"the file holds epoch {facts['best_epoch']}")
    if outcome.evaluation and not outcome.is_held_out:
        summary.append(
            "there was no validation data, so the measures are of rows that it trained on"
        )
    sections = [
        f"<p>{_text('; '.join(summary))}</p>",
        _section("curves", "Curves", _curves(outcome)),
    ]
    if small := outcome.quantised:
        rows = [["size", size(small.float_bytes), size(small.bytes)]]
        rows += [
            [_name(k), shown(k, v), shown(k, small.measures[k])]
            for k, v in small.float_measures.items()
        ]
        sections.append(_section("int8", "What int8 costs", _table(["", "floats", "int8"], rows)))
    write_page(
        path, title, sections, outcome.evaluation or Evaluation(0, figures_of(outcome.exported))
    )


def write_page(path: Path, title: str, sections: list[str], evaluation: Evaluation) -> None:
    style = (resources.files("benday") / "_page/run.css").read_text(encoding="utf-8")
    figures = "".join(
        f"<div><dt>{_text(_name(name))}</dt><dd>{shown(name, value)}</dd></div>"
        for name, value in evaluation.measures.items()
    )
    parts = [f"<h1>{_text(title)}</h1>", f'<dl id="measures">{figures}</dl>', *sections]
    if classes := evaluation.classes[:_MOST_ROWS]:
        rows = [[c.name, *(f"{share:.1%}" for share in c[1:4]), f"{c.rows:,}"] for c in classes]
        table = _table(["class", "precision", "recall", "F1", "rows"], rows)
        parts.append(_section("classes", "Classes, the worst first", table))
    if evaluation.confusions:
        parts.append(_section("confusions", "Confusions", _confusions(evaluation)))
    if evaluation.worst:
        rows_html = "".join(map(_miss, evaluation.worst))
        head = "<tr><th>input</th><th>wanted</th><th>predicted</th></tr>"
        parts.append(_section("worst", "The worst rows", f"<table>{head}{rows_html}</table>"))
    page = (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"<title>{_text(title)}</title><style>{style}</style></head>"
        f"<body><main>{''.join(parts)}</main></body></html>\n"
    )
    write_file(path, page.encode(errors="backslashreplace"))


def _text(text: str) -> str:
    cut = text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."
    return html.escape(printable(" ".join(cut.split())))


def _name(key: str) -> str:
    return key.replace("_", " ")


def _section(name: str, title: str, content: str) -> str:
    return f'<section id="{name}"><h2>{title}</h2><div class="content">{content}</div></section>'


def _row(cells: Iterable[str], tag: str = "td") -> str:
    return f"<tr>{''.join(f'<{tag}>{_text(cell)}</{tag}>' for cell in cells)}</tr>"


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    return f"<table>{_row(header, 'th')}{''.join(map(_row, rows))}</table>"


def _confusions(evaluation: Evaluation) -> str:
    counts = {(each.label, each.predicted): each.rows for each in evaluation.confusions}
    names = sorted({name for pair in counts for name in pair})
    if len(names) > _LARGEST_MATRIX:
        rows = [[c.label, c.predicted, f"{c.rows:,}"] for c in evaluation.mistakes()[:_MOST_ROWS]]
        return _table(["label", "predicted", "rows"], rows)
    lines = [_row(["label, down; prediction, across", *names], "th")]
    for label in names:
        row = [counts.get((label, predicted), 0) for predicted in names]
        cells = (
            f'<td class="{"right" if predicted == label else "wrong"}" '
            f'style="--share: {60 * count / max(sum(row), 1):.0f}%">{count or ""}</td>'
            for predicted, count in zip(names, row, strict=True)
        )
        lines.append(f"<tr><th>{_text(label)}</th>{''.join(cells)}</tr>")
    return f'<table class="matrix">{"".join(lines)}</table>'


def _miss(miss: Miss) -> str:
    row = _row(miss[:3])
    if miss.image is None:
        return row
    from benday._cli.jobs.pixels import open_image

    try:
        image, file = open_image(miss.image, _THUMBNAIL), io.BytesIO()
    except Error:  # It has gone since it was judged.
        return row
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    image.save(file, "JPEG")
    source = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
    return row.replace("<td>", f'<td><img alt="" src="{source}">', 1)


def _curves(outcome: Outcome) -> str:
    charts = []
    if outcome.steps:
        runs = np.array_split(np.array(outcome.steps), min(len(outcome.steps), _MOST_POINTS))
        means = [(float(run[-1, 0]), float(run[:, 1].mean())) for run in runs]
        charts.append(_chart("loss", "step", {"training": means}))
    history: list[Record] = outcome.history
    for name in dict.fromkeys(
        key.removeprefix("validation_") for r in history for key in figures_of(r)
    ):
        series = {
            part: [(record["epoch"], record[key]) for record in history if key in record]
            for part, key in [("training", name), ("validation", f"validation_{name}")]
        }
        charts.append(_chart(name, "epoch", series))
    return "".join(charts)


def _chart(name: str, axis: str, series: Mapping[str, Points]) -> str:
    series = {
        part: kept
        for part, points in series.items()
        if (kept := [p for p in points if math.isfinite(p[1])])
    }
    if not series:
        return ""
    xs, ys = zip(*(point for points in series.values() for point in points), strict=True)

    def place(x: float, y: float) -> tuple[float, float]:
        across = (x - min(xs)) / (max(xs) - min(xs)) if max(xs) > min(xs) else 0.5
        up = (y - min(ys)) / (max(ys) - min(ys)) if max(ys) > min(ys) else 0.5
        return _LEFT + across * (_WIDTH - _LEFT - _EDGE), _HEIGHT - _EDGE - up * (
            _HEIGHT - 2 * _EDGE
        )

    shapes = []
    for y in dict.fromkeys([min(ys), (min(ys) + max(ys)) / 2, max(ys)]):
        level, label = place(0, y)[1], shown(name, float(f"{y:.3g}"))
        shapes.append(f'<path class="grid" d="M{_LEFT} {level:.1f}H{_WIDTH - _EDGE}"/>')
        shapes.append(f'<text x="{_LEFT - 6}" y="{level + 4:.1f}" text-anchor="end">{label}</text>')
    for x in dict.fromkeys([min(xs), max(xs)]):
        anchor = f'x="{place(x, 0)[0]:.1f}" y="{_HEIGHT - 4}" text-anchor="middle"'
        shapes.append(f"<text {anchor}>{x:.0f}</text>")
    for part, points in series.items():
        places = [place(*point) for point in points]
        line = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
        shapes.append(f'<polyline class="{part}" points="{line}"/>')
        if len(places) <= _MOST_ROWS:
            shapes += [
                f'<circle class="{part}" cx="{x:.1f}" cy="{y:.1f}" r="2.5"/>' for x, y in places
            ]
    title = _text(f"{_name(name)} by {axis}")
    keys = "".join(f' <span class="{part}">{part}</span>' for part in series)
    opening = f'<svg role="img" aria-label="{title}" viewBox="0 0 {_WIDTH} {_HEIGHT}">'
    picture = f"{opening}{''.join(shapes)}</svg>"
    return f"<figure><figcaption>{title}{keys}</figcaption>{picture}</figure>"
