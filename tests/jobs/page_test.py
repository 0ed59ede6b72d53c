"""The report of a run, opened from a file in Firefox."""

import pytest
from subjects import labelled, write_convolution, write_csv, write_encoder, write_images
from tests.cli.command import report
from tests.profile.browser import firefox

HOSTILE = '</td><img src=x onerror="document.title=1"><b>&amp;'


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with firefox(tmp_path_factory.mktemp("home")) as browser:
        yield browser


def test_curves_confusions_and_worst_rows(browser):
    write_encoder()
    rows = [
        (f"{text} {HOSTILE}", HOSTILE if label == "food" else label)
        for text, label in labelled(60, noise=0.5)
    ]
    flags = ["--validation=0.3", "--epochs=4", "--report=run.html", "--out=tuned.onnx"]
    found = report("train", "encoder", write_csv("data.csv", ["text", "label"], rows), *flags)[
        "validation"
    ]
    browser.open("run.html", width=500)
    assert browser.texts("h2") == [
        "Curves",
        "Classes, the worst first",
        "Confusions",
        "The worst rows",
    ]
    assert browser.texts("#measures dd") == [
        f"{found[key]:.1%}" for key in ("accuracy", "macro_f1")
    ]
    points = "return [...document.querySelectorAll('polyline')].map(line => line.points.length)"
    assert browser.run(points) == [8, 4, 4, 4, 4]
    assert sum(int(cell or 0) for cell in browser.texts(".matrix td")) == found["rows"]
    assert browser.texts("#worst td")[:3] == list(found["worst"][0].values())
    assert HOSTILE in browser.texts(".matrix th")
    assert browser.texts("img, b") == []
    assert browser.run("return document.documentElement.scrollWidth <= innerWidth")


def test_images_are_in_the_page(browser):
    report("train", write_convolution(), write_images(), "--epochs=1", "--lr=0", "--out=tuned.onnx")
    found = report("evaluate", "tuned.onnx", "photos", "--report=run.html")
    browser.open("run.html")
    widths = browser.run("return [...document.images].map(image => image.naturalWidth)")
    assert widths == [12] * len(found["worst"]) != []
