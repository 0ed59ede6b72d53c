"""Holds docs/plugins.md to the examples and to the headers that Bazel offers."""

import re
from pathlib import Path

PAGE = Path("docs/plugins.md").read_text()


def test_its_code_is_the_examples_own():
    sources = [path.read_text() for path in Path("../example_plugins").rglob("*") if path.is_file()]
    blocks = re.findall(r"^```(?:cpp|starlark|text)\n(.*?)^```$", PAGE, re.DOTALL | re.MULTILINE)
    assert len(blocks) > 10
    assert [block for block in blocks if not any(block in source for source in sources)] == []


def test_it_lists_the_public_headers():
    listed = re.findall(r"`([\w/]+\.h)`", PAGE.partition("## Public headers")[2])
    assert sorted(listed) == sorted(map(str, Path().rglob("*.h")))


def test_public_headers_include_no_others():
    headers = {str(path): path.read_text() for path in Path().rglob("*.h")}
    assert headers
    for name, text in headers.items():
        included = re.findall(r'^#include "(?!absl/|gtest/)(.+)"', text, re.MULTILINE)
        assert set(included) <= headers.keys(), name
