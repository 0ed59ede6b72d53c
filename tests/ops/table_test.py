"""The table in docs/ops.md is current. Running this file as a script rewrites it."""

from pathlib import Path

from cases import NO_DERIVATIVE, STRAIGHT_THROUGH
from element_types import TYPES, Probe
from nodes import NEWEST, REGISTERED, schemas

import benday

PAGE = Path(__file__).parents[2] / "docs/ops.md"
HEADER = "| Op | Opsets | Types | Gradient |\n|---|---|---|---|\n"
GROUPS = {
    "floats": {"float", "double", "float16", "bfloat16"},
    "integers": {name for name in TYPES if "int" in name and not name.endswith("int4")},
    "float8": {name for name in TYPES if name.startswith(("float8e4", "float8e5"))},
    "4-bit": {"int4", "uint4"},
}


def runs(probe, type_name):
    try:
        probe.run(type_name)
    except benday.Error:
        return False
    return True


def types_of(op):
    probe = Probe(op)
    names = [name for name in probe.defined if runs(probe, name)]
    if not names and probe.case.inputs:
        return "strings"
    if len(names) == len(TYPES):
        return "all"
    groups = [group for group, members in GROUPS.items() if members <= set(names)]
    others = [name for name in names if not any(name in GROUPS[group] for group in groups)]
    return ", ".join(groups + others) or "no input"


def opsets_of(op):
    live = [opset for opset, schema in schemas(op).items() if not schema.deprecated]
    removed = [opset for opset in schemas(op) if opset > live[-1]]
    return f"{min(schemas(op))} to {removed[0] - 1 if removed else NEWEST}"


def current_page():
    gradients = {op: f"none: {reason}" for op, reason in NO_DERIVATIVE.items()}
    gradients |= dict.fromkeys(STRAIGHT_THROUGH, "straight through")
    rows = [
        f"| {op} | {opsets_of(op)} | {types_of(op)} | {gradients.get(op, 'yes')} |\n"
        for op in REGISTERED
    ]
    return PAGE.read_text().partition(HEADER)[0] + HEADER + "".join(rows)


def test_table_is_current():
    assert PAGE.read_text() == current_page(), "run: tools/python tests/ops/table_test.py"


if __name__ == "__main__":
    PAGE.write_text(current_page())
