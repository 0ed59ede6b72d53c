"""The order of the built-in passes. Running this file as a script rewrites the manual's table."""

import json
import subprocess
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/architecture.md"
HEADER = "| Section | Pass | Effect |\n|---|---|---|\n"


def passes(device):
    command = ["benday", "plugins", "--passes", device, "--json"]
    return json.loads(subprocess.check_output(command))["passes"]


def current_page():
    rows, last = [], None
    for each in passes("cpu"):
        section = "" if each["section"] == last else f" {each['section']}"
        last = each["section"]
        name = f"**`{each['name']}`**" if each["required"] else f"`{each['name']}`"
        rows.append(f"|{section} | {name} | {each['summary']} |\n")
    before, _, rest = PAGE.read_text().partition(HEADER)
    return before + HEADER + "".join(rows) + "\n" + rest.partition("\n\n")[2]


def test_the_table_is_current():
    assert PAGE.read_text() == current_page(), "run: tools/python tests/plugins/passes_test.py"


def test_each_constraint_names_a_pass_and_is_met():
    for device in ["cpu", "reference", "ipu_sim"]:
        listed = passes(device)
        place = {each["name"]: i for i, each in enumerate(listed)}
        for each in listed:
            assert each["summary"]
            for key, sign in [("after", 1), ("before", -1)]:
                for other in {*each[key]} - {"*"}:
                    name = other.removesuffix("?")
                    if name in place:
                        assert sign * place[name] < sign * place[each["name"]]
                    else:
                        assert name in {one["name"] for one in passes("cpu")} and name != other


if __name__ == "__main__":
    PAGE.write_text(current_page())
