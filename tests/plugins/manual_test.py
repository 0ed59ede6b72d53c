"""Holds docs/plugins.md to the headers that Bazel offers."""

import re
from pathlib import Path

PAGE = Path("docs/plugins.md").read_text()


def test_it_lists_the_public_headers():
    listed = re.findall(r"`([\w/]+\.h)`", PAGE.partition("## Public headers")[2])
    assert sorted(listed) == sorted(map(str, Path().rglob("*.h")))
