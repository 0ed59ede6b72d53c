"""benday profile and benday bench."""

import json

import numpy as np
import onnx
import pytest
from subjects import WIDTH, batch, mlp, trainer

from benday._cli.main import main


@pytest.fixture
def benday(capsys, tmp_path, monkeypatch):
    """Runs a command line on model.onnx, and returns its output, or for a failure its message."""
    monkeypatch.chdir(tmp_path)

    def call(line, model=None, status=0):
        onnx.save(model or mlp(), "model.onnx")
        command, *flags = line.split()
        assert main([command, "model.onnx", *flags, "--threads=1"]) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in flags else out

    return call


def forward_products(data):
    steps = [s for s in data["steps"] if (s["op"], s["role"]) == ("matmul", "forward")]
    return {(step["types"].split()[0], step["calls"]) for step in steps}


def test_profile_writes_both_files_and_a_summary(benday, tmp_path):
    out = benday("profile --out report.html --trace trace.json")
    assert out.startswith("Inference of model.onnx on cpu, measured\n")
    assert "matmul" in out
    assert (tmp_path / "report.html").read_text().startswith("<!doctype html>")
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]


@pytest.mark.parametrize(
    ("flags", "rows", "expected"),
    [
        ("--shape x=6,32", "batch", ("f32[6,32]", 1)),
        ("--loss mse --shape batch=24 --accumulate 3 --replicas 2", "batch", ("f32[4,32]", 3)),
        ("--accumulate 3 --replicas 2", "batch", ("f32[1,32]", 3)),
        ("--accumulate 3 --replicas 2", 5, ("f32[5,32]", 3)),
    ],
)
def test_flags_decide_the_shape_of_a_part(benday, flags, rows, expected):
    data = benday(f"profile --json {flags}", mlp(batch=rows))
    assert forward_products(data) == {expected}
    assert data["replicas"] == (2 if "--replicas" in flags else 1)
    assert any(step["role"] == "update" for step in data["steps"]) == ("--replicas" in flags)


@pytest.mark.parametrize(("rows", "fits"), [(8, True), (4_000_000, False)])
def test_the_simulator_gives_a_verdict_whether_or_not_it_fits(benday, tmp_path, rows, fits):
    data = benday(f"profile --device ipu_sim:mk1 --shape batch={rows} --json --out report.html")
    assert data["estimated"] is True
    assert data["fits"] is fits
    assert (data["fullest_tile_bytes"] <= 256 * 1024) == fits
    assert data["cycles"] > 0
    assert (tmp_path / "report.html").exists()


@pytest.mark.parametrize("device", ["cpu", "ipu_sim"])
def test_the_weights_of_inference_go_by_their_readers(benday, device):
    tensors = benday(f"profile --json --device {device}")["devices"][0]["live_at_peak"]
    names = {tensor["name"] for tensor in tensors if tensor["type"] == "f32[32,32]"}
    assert names == {f"constant of MatMul 'layer{i}'" for i in range(3)}


def test_halves_stay_halves_only_in_the_commands_estimate(benday):
    def weight_type(data):
        tensors = data["devices"][0]["live_at_peak"]
        return next(tensor["type"] for tensor in tensors if tensor["name"] == "layer0.weight")

    model = mlp(dtype=np.float16)
    data = benday("profile --json --loss cross_entropy --device ipu_sim", model)
    assert weight_type(data) == "f16[32,32]"
    assert forward_products(data) == {("f16[1,32]", 1)}
    for data in [
        benday("profile --json --loss cross_entropy", model),
        trainer(model, device="ipu_sim").profile(batch()).data,
    ]:
        assert weight_type(data) == "f32[32,32]"
        assert "trains in float32" in data["notes"][-1]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("profile --out no/report.html", "cannot write 'no/report.html'"),
        ("profile --out model.onnx", "which the command reads"),
        ("profile --out a --trace a", "the file of --out"),
        ("profile --device nothing --out a", "nothing"),
        ("profile --shape x=1,2 --out a", "the model expects"),
        ("bench --device cpu --device ipu_sim:mk9", "mk9"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(benday, tmp_path, line, reason):
    assert reason in benday(line, status=1)
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def test_bench_has_a_row_for_each_device(benday):
    line = "bench --device reference --device cpu --device ipu_sim"
    result = benday(f"{line} --json")
    assert (result["training"], result["inputs"]) == (False, ["x[1,32]"])
    reference, cpu, ipu = rows = result["devices"]
    assert [row["device"] for row in rows] == ["reference", "cpu", "ipu_sim"]
    assert [row["estimated"] for row in rows] == [False, False, True]
    assert reference["peak_bytes"] == cpu["peak_bytes"] == 4 * (3 * WIDTH + 2) * WIDTH
    assert all({"matmul", "tanh"} <= set(row["ops"]) for row in rows)
    assert ipu["fits"]

    title, _, *lines = benday(f"{line} --loss mse").splitlines()
    assert title == "Training step of model.onnx, for x[1,32]"
    assert [line.split()[-1] for line in lines[:3]] == ["measured", "measured", "estimated"]
    assert lines[5].split() == ["op", "reference", "cpu", "ipu_sim", "(estimated)"]


def test_bench_defaults_to_the_cpu(benday):
    assert [row["device"] for row in benday("bench --json")["devices"]] == ["cpu"]
