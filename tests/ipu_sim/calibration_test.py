"""Holds estimates against published figures. As a script, it prints those of docs/ipu.md."""

import functools
import statistics

import pytest
from calibration_programs import gemm, infer, layer

# From PopLibs' benchmarks, SDK 2.0: the program, M, K, N and the groups; the cycles on Mk1 and
# Mk2; and the MB on Mk2.
POINTS = {
    "B1": (gemm, (200, 64, 10000), {"mk1": 11_690, "mk2": 10_128}, 37.0),
    "B2": (gemm, (600, 256, 10000), {"mk1": 80_492, "mk2": 64_309}, 251.9),
    "B3": (gemm, (1000, 512, 10000), {"mk1": 273_226, "mk2": 178_134}, 541.3),
    "B4": (gemm, (1000, 512, 30000), {"mk1": 940_609, "mk2": 506_247}, 622.0),
    "B5": (layer, (128, 768, 2304), {"mk1": 57_501, "mk2": 50_887}, 48.7),
    "B6": (layer, (128, 768, 3072), {"mk1": 71_123, "mk2": 63_478}, 63.1),
    "B7": (layer, (512, 1024, 4096), {"mk1": 328_324, "mk2": 268_904}, 213.0),
    "B8": (layer, (128, 64, 128, (12,)), {"mk1": 13_105, "mk2": 13_215}, 7.6),
}

# Measured on Bow: the cycles for so many rows through a block of 16 by 16 on each tile.
ROWS = {16: 402, 128: 845, 512: 2381, 2048: 8525}

STREAM_FLOATS = 64_700_000 // 4


@functools.cache
def report_of(point, chip):
    program, shape, _, _ = POINTS[point]
    return program(chip, *shape)


def megabytes(report):
    return sum(report["devices"][0]["tile_bytes"]) / 1e6


def product(builder, inputs):
    return builder.aiOnnx.matmul(inputs)


def block_cycles(rows):
    return infer("bow", product, (1472, rows, 16), (1472, 16, 16), partials="half")["cycles"]


def stream_rate(build, arrays):
    """In TB/s on Mk1, read plus written."""
    report = infer("mk1", build, *[(STREAM_FLOATS,)] * (arrays - 1), dtype="FLOAT")
    return arrays * 4 * STREAM_FLOATS * report["clock_hertz"] / report["cycles"] / 1e12


def triad(builder, inputs):
    return builder.aiOnnx.add([inputs[0], builder.aiGraphcore.scale([inputs[1]], 0.4)])


@pytest.mark.parametrize("chip", ["mk1", "mk2"])
def test_cycles_are_near_those_of_poplibs(chip):
    errors = {
        point: abs(report_of(point, chip)["cycles"] / cycles[chip] - 1)
        for point, (_, _, cycles, _) in POINTS.items()
    }
    assert statistics.median(errors.values()) < 0.1, errors
    assert max(errors.values()) < 0.4, errors


@pytest.mark.parametrize("point", POINTS)
def test_memory_is_near_that_of_poplibs(point):
    report, published = report_of(point, "mk2"), POINTS[point][-1]
    assert report["fits"]
    assert megabytes(report) == pytest.approx(published, rel=0.5)
    assert report["devices"][0]["peak_bytes"] / 1e6 == pytest.approx(published, rel=0.5)


def test_a_layer_has_three_products():
    assert [step["op"] for step in report_of("B5", "mk2")["steps"]].count("matmul") == 3


@pytest.mark.parametrize(
    ("point", "fits", "fullest"), [("B3", True, 215_576), ("B4", False, 304_792)]
)
def test_verdicts_on_mk1(point, fits, fullest):
    report = report_of(point, "mk1")
    assert report["fits"] == fits
    assert report["fullest_tile_bytes"] == pytest.approx(fullest, rel=0.05)


def test_the_verdict_has_a_margin_and_never_improves_with_size():
    sizes = range(3584, 7000, 256)
    reports = [infer("mk2", product, (n, n), (n, n), dtype="FLOAT") for n in sizes]
    verdicts = [report["verdict"] for report in reports]
    order = ["fits", "too close to tell", "does not fit"]
    assert verdicts == sorted(verdicts, key=order.index)
    assert set(verdicts) == set(order)
    assert [report["fits"] for report in reports] == [each == "fits" for each in verdicts]


@pytest.mark.parametrize(("rows", "cycles"), ROWS.items())
def test_the_matrix_unit_runs_as_measured(rows, cycles):
    assert block_cycles(rows) == pytest.approx(cycles, rel=0.05)


def print_tables():
    def row(*cells):
        print("|", " | ".join(cells), "|")

    def beside(estimate, source, digits=0):
        return f"{estimate:,.{digits}f} / {source:,.{digits}f} ({estimate / source - 1:+.0%})"

    for point, (program, shape, cycles, memory) in POINTS.items():
        name = f"{program.__name__} {'x'.join(map(str, shape[:3]))}"
        row(
            point,
            name + "".join(f", {groups[0]} groups" for groups in shape[3:]),
            *(beside(report_of(point, chip)["cycles"], cycles[chip]) for chip in cycles),
            beside(megabytes(report_of(point, "mk2")), memory, 1),
        )
    for point, fullest in [("B3", 215_576), ("B4", 304_792)]:
        row(point, beside(report_of(point, "mk1")["fullest_tile_bytes"], fullest))
    for rows, cycles in ROWS.items():
        row(f"{rows} rows", beside(block_cycles(rows), cycles))
    row("copy", beside(stream_rate(lambda b, inputs: b.aiOnnx.neg(inputs), 2), 4.19, 2))
    row("triad", beside(stream_rate(triad, 3), 3.77, 2))


if __name__ == "__main__":
    print_tables()
