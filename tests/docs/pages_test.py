"""The manual's links resolve, and its samples of compiled code are excerpts of the sources."""

import functools
import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from pages import PAGES, ROOT, anchors, links, samples

RUN = {"python", "sh"}
NOT_CODE = {"", "text", "json", "mermaid"}
EXCERPTED = {"cpp": r".*\.(cc|h)", "starlark": r"BUILD|WORKSPACE|.*\.bzl"}


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    broken = []
    for link in links(page):
        parts = urlsplit(link)
        if parts.scheme:
            continue
        target = (ROOT / page).parent / unquote(parts.path) if parts.path else ROOT / page
        anchor = unquote(parts.fragment) if target.suffix == ".md" else ""
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_readme_leads_to_every_page():
    reached = {urlsplit(link).path for link in links("README.md")}
    assert not {page for page in PAGES if page.startswith("docs/")} - reached


@pytest.mark.parametrize("page", PAGES)
def test_no_sample_escapes_by_its_language(page):
    assert {sample.language for sample in samples(page)} <= {*RUN, *NOT_CODE, *EXCERPTED}


def bare(code):
    """Without comments, visibility, layout and the commas that go with layout."""
    code = re.sub(r"(?m)(^|\s)(//|#|visibility =) .*", "", code)
    return re.sub(r",(?=[]})])", "", "".join(code.split()))


@functools.cache
def sources(language):
    return [
        bare(Path(folder, name).read_text("utf-8"))
        for folder, _, names in os.walk(ROOT)
        for name in names
        if re.fullmatch(EXCERPTED[language], name)
    ]


@pytest.mark.parametrize("page", PAGES)
def test_compiled_samples_are_excerpts(page):
    """One file must have all of a sample. Blank lines and "..." stand for what is left out."""
    for sample in samples(page):
        if sample.language in EXCERPTED:
            pieces = [
                bare(piece) for piece in re.split(r"\n\s*(?:// |# )?(?:\.\.\.)?\n", sample.code)
            ]
            gaps = [[p for p in pieces if p not in source] for source in sources(sample.language)]
            assert not min(gaps, key=lambda missing: len("".join(missing))), f"{page}:{sample.line}"


def test_plugin_samples_are_the_examples_to_the_letter():
    """A reader copies these, and examples/plugins is what is built."""
    files = [
        Path(folder, name).read_text("utf-8")
        for folder, _, names in os.walk(ROOT / "examples/plugins")
        for name in names
        if re.fullmatch(r".*\.cc|BUILD|WORKSPACE|\.bazelrc", name)
    ]
    shown = [sample for sample in samples("docs/plugins.md") if sample.language not in RUN]
    assert len(shown) > 10
    assert [sample.line for sample in shown if not any(sample.code in file for file in files)] == []
