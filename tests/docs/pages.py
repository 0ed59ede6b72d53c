"""The manual's pages, with their samples, links and headings."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

# The checkout itself, where a link may lead to any file, rather than Bazel's links to a few.
ROOT = Path(__file__).resolve().parents[2]
PAGES = [
    str(path.relative_to(ROOT)) for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
]


@dataclass
class Sample:
    line: int  # Of its opening fence.
    language: str
    code: str


def _blocks(page):
    return MarkdownIt("commonmark").enable("table").parse((ROOT / page).read_text("utf-8"))


def samples(page):
    fences = [block for block in _blocks(page) if block.type == "fence"]
    return [Sample(fence.map[0] + 1, fence.info.strip(), fence.content) for fence in fences]


def links(page):
    spans = [span for block in _blocks(page) for span in block.children or ()]
    return [span.attrs[key] for span in spans for key in ("href", "src") if key in span.attrs]


def anchors(page):
    """As GitHub derives them from the headings."""
    blocks, seen, found = _blocks(page), Counter(), set()
    for index, block in enumerate(blocks):
        if block.type == "heading_open":
            title = "".join(span.content for span in blocks[index + 1].children)
            name = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            found.add(f"{name}-{seen[name]}" if seen[name] else name)
            seen[name] += 1
    return found
