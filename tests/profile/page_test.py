"""The page, opened from a file in Firefox."""

import pytest
from browser import firefox
from subjects import batch, counting_loop, mlp, pipeline, trainer

import benday

# For each canvas, the share of its pixels that have the style sheet's colour of that name.
SHARES = """
const wanted = getComputedStyle(document.body).getPropertyValue(`--${arguments[1]}`).trim();
const [red, green, blue] = [1, 3, 5].map(at => parseInt(wanted.slice(at, at + 2), 16));
return [...document.querySelectorAll(`#${arguments[0]} canvas`)].map(canvas => {
  const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  let count = 0;
  for (let i = 0; i < data.length; i += 4) {
    count += data[i] === red && data[i + 1] === green && data[i + 2] === blue;
  }
  return 4 * count / data.length;
});
"""
OVERFLOW = "return document.documentElement.scrollWidth - document.documentElement.clientWidth"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with firefox(tmp_path_factory.mktemp("home")) as browser:
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    def show(report, **options):
        report.write_html(tmp_path / "report.html")
        browser.open(tmp_path / "report.html", **options)

    yield show
    assert browser.texts("#failure") == []


@pytest.fixture(scope="module")
def estimate():
    return pipeline("ipu", width=128, rows=64).profile()


def test_an_estimate_has_every_section(browser, show, estimate):
    show(estimate)
    assert browser.texts("#basis") == ["Estimated"]
    assert browser.texts("#verdict")[0].startswith("It fits.")
    assert browser.texts("h2") == ["Timeline", "Memory over the step", "Tiles", "Time per op"]
    assert f"{estimate.data['pipeline_utilisation']:.0%}" in browser.texts("#figures .value")
    for kind in ["forward", "backward", "track"]:  # The last shows in bubbles.
        assert browser.run(SHARES, "timeline", kind)[0] > 0.01
    assert [share > 0 for share in browser.run(SHARES, "memory", "always")] == [True] * 3
    assert browser.run(SHARES, "tiles", "bad") == [0] * 3
    browser.point("#tiles canvas")
    assert browser.texts("#tip")[0].startswith("Tile ")
    assert browser.run("return performance.getEntriesByType('resource').length") == 0


def test_an_overflow_is_plain_to_see(browser, show):
    show(trainer(device="ipu_sim:mk1").profile(batch(1_000_000)))
    assert browser.texts("#verdict")[0].startswith("It does not fit.")
    assert browser.run(SHARES, "tiles", "bad")[0] > 0.5


def test_a_measurement_has_no_tiles_and_no_verdict(browser, show):
    show(trainer().profile(batch()))
    assert browser.texts("#basis") == ["Measured"]
    assert browser.texts("#verdict, #tiles") == []


def test_the_controls_work(browser, show, estimate):
    show(estimate)
    browser.press("timeline", "By stage")
    assert browser.texts("#timeline .legend li")[1:6] == [f"Stage {i}" for i in range(5)]
    whole = browser.run(SHARES, "timeline", "forward")
    browser.point("#timeline canvas", drag=100)
    assert browser.run(SHARES, "timeline", "forward") != whole
    browser.press("timeline", "Whole run")
    assert browser.run(SHARES, "timeline", "forward") == whole

    device = estimate.data["devices"][2]
    browser.press("memory", device["name"])
    assert browser.texts("#memory td")[0] == device["live_at_peak"][0]["name"]
    browser.press("memory", "Show more")
    assert len(browser.texts("#memory tbody tr")) == len(device["live_at_peak"])

    assert browser.run(SHARES, "tiles", "full-tile") == [0] * 3
    browser.press("tiles", "Differences")
    assert min(browser.run(SHARES, "tiles", "full-tile")) > 0

    browser.press("ops", "By node")
    browser.type("#ops input", "MatMul 'block1/up'")
    (row,) = browser.texts("#ops tbody tr")
    assert "block1/up" in row


@pytest.mark.parametrize("device", ["cpu", "ipu_sim"])
def test_names_stay_text(browser, show, device):
    names = [
        "</script><script>document.title = 'run'</script>",
        "<img src=x onerror=\"document.title = 'run'\">",
        "<!--<script>&lt;\u2028{{data}}",
        "broken@@",
        "__proto__" + "w" * 500,
    ]
    model = mlp(names=names).SerializeToString().replace(b"@@", b"\xff\xfe")
    report = benday.Runner(model, device).profile({"x": batch()["x"]})
    report.data |= {"title": names[1], "notes": names}
    show(report, width=450)
    browser.press("ops", "By node")
    browser.point("#timeline canvas")
    browser.point("#memory canvas")
    shown = browser.texts("#ops td > div")
    for name in names:
        assert f"MatMul '{name.replace('@', chr(0xFFFD))}'" in shown
    assert browser.texts("h1") == [names[1]]
    assert browser.run("return [document.images.length, document.scripts.length]") == [0, 2]
    assert browser.run("return document.title").startswith(names[1])
    assert browser.run(OVERFLOW) == 0


def test_a_large_report_makes_few_elements(browser, show, estimate):
    data = estimate.data
    steps = [
        step | {"source": f"{step['source']} {i}"} for i in range(100) for step in data["steps"]
    ]
    devices = [
        device | {key: device[key] * 100 for key in ["live_bytes", "live_at_peak"]}
        for device in data["devices"]
    ]
    timeline = [
        span | {"start": span["start"] + i * data["seconds"]}
        for i in range(200)
        for span in data["timeline"]
    ]
    show(benday.Report(data | {"steps": steps, "devices": devices, "timeline": timeline}))
    browser.press("ops", "By node")
    assert browser.run("return document.querySelectorAll('*').length") < 1000


def test_a_report_without_work_is_drawn(browser, show):
    show(benday.Runner(counting_loop(0)).profile({"x": [1.0] * 4}))
    assert browser.texts("#ops .table p") == ["Nothing."]


def test_a_script_error_is_shown(browser, estimate, tmp_path):
    benday.Report(estimate.data | {"timeline": None}).write_html(tmp_path / "broken.html")
    browser.open(tmp_path / "broken.html")
    assert "could not be drawn" in browser.texts("#failure")[0]


def test_dark_and_narrow(estimate, tmp_path):
    estimate.write_html(tmp_path / "report.html")
    with firefox(tmp_path, dark=True) as browser:
        browser.open(tmp_path / "report.html", width=450)
        assert browser.texts("#failure") == []
        assert browser.run(OVERFLOW) == 0
        background = browser.run("return getComputedStyle(document.body).backgroundColor")
        assert max(map(int, background[4:-1].split(","))) < 64
        assert browser.run(SHARES, "timeline", "forward")[0] > 0.01
