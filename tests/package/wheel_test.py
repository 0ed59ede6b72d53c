"""The wheel's contents, and its use in an environment that has nothing else."""

import base64
import csv
import hashlib
import json
import re
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
from installation import ROOT, Installation, attempt, run, toolchain
from onnx import TensorProto, helper, numpy_helper
from regression import STEP, Regression
from tokenizers import Tokenizer, models, pre_tokenizers


def test_wheel_is_small_and_its_record_is_true(wheel):
    assert wheel.stat().st_size < 60e6
    with zipfile.ZipFile(wheel) as archive:
        (record,) = [name for name in archive.namelist() if name.endswith(".dist-info/RECORD")]
        rows = csv.reader(archive.read(record).decode().splitlines())
        digests = {name: digest for name, digest, _ in rows}
        assert sorted(digests) == sorted(archive.namelist())
        for name in digests.keys() - {record}:
            digest = base64.urlsafe_b64encode(hashlib.sha256(archive.read(name)).digest())
            assert digests[name] == "sha256=" + digest.decode().rstrip("="), name


def test_wheel_has_the_licences_that_its_notices_link(wheel):
    (info,) = [path for path in zipfile.Path(wheel).iterdir() if path.suffix == ".dist-info"]
    notices = (info / "licenses/THIRD_PARTY_NOTICES.md").read_text()
    links = set(re.findall(r"\]\((?!https:)(.+?)\)", notices))
    assert "LICENSE" in links
    assert all((info / "licenses" / link).read_bytes() for link in links)


def test_auditwheel_confirms_the_tag(wheel, tmp_path):
    auditor = Installation(tmp_path / "auditor")
    auditor.pip("install", "auditwheel==6.8.2")
    report = json.loads(run(auditor.python, "-m", "auditwheel", "show", "--json", wheel))
    needed, promised = (
        re.search(r"manylinux_2_(\d+)_x86_64", text) for text in (report["overall_tag"], wheel.name)
    )
    assert needed, report
    assert int(needed[1]) <= int(promised[1]), report


def test_libraries_need_no_more_than_the_tag_promises(wheel, installed):
    oldest = int(re.search(r"manylinux_2_(\d+)_x86_64", wheel.name)[1])
    libraries = list(installed.folder.glob("lib/*/site-packages/benday/**/*.so*"))
    readelf = toolchain("build") / "bin/x86_64-conda-linux-gnu-readelf"
    headers = run(readelf, "--wide", "--dynamic", "--version-info", *libraries)
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", headers))) <= oldest
    assert set(re.findall(r"path: \[(.*)\]", headers)) == {"$ORIGIN", "$ORIGIN/_libs"}
    for library in libraries:
        if not library.name.startswith(("_native", "libbenday_mpi")):
            assert "undefined" not in run("ldd", "-r", library), library.name


def test_neither_pytorch_nor_onnx_is_required(installed):
    listed = json.loads(installed.pip("list", "--format=json"))
    assert not {"torch", "onnx", "onnxruntime", "mpi4py"} & {entry["name"] for entry in listed}
    problem = Regression()
    assert "libmpi" not in installed.script(STEP)
    problem.check_step()


def test_popart_runs(installed):
    installed.script("""
import numpy, popart
builder = popart.Builder()
x = builder.addInputTensor(popart.TensorInfo("FLOAT", [2]))
y = builder.aiOnnx.relu([x])
device = popart.DeviceManager().createCpuDevice()
session = popart.InferenceSession(builder.getModelProto(), popart.DataFlow(1, [y]), device)
session.prepareDevice()
anchors = session.initAnchorArrays()
session.run(popart.PyStepIO({x: numpy.float32([-1, 2])}, anchors))
assert anchors[y].tolist() == [0, 2]
""")


def test_command_trains_on_text(installed):
    words = ["[UNK]", "rain", "snow", "soup", "bread"]
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save("tokenizer.json")
    graph = helper.make_graph(
        [helper.make_node("Gather", ["table", "input_ids"], ["states"])],
        "encoder",
        [helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "tokens"])],
        [helper.make_tensor_value_info("states", TensorProto.FLOAT, ["batch", "tokens", 5])],
        [numpy_helper.from_array(np.eye(5, dtype=np.float32), "table")],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), "model.onnx")
    Path("train.tsv").write_text("text\tlabel\n" + "rain snow\tweather\nsoup bread\tfood\n" * 64)

    run(installed.benday, "train", ".", "train.tsv", "--lr=0.1", "--out=tuned.onnx")
    result = json.loads(run(installed.benday, "run", "tuned.onnx", "snow", "soup", "--json"))
    assert [row["label"] for row in result["predictions"]] == ["weather", "food"]


def test_command_has_the_client_of_the_hub(installed):
    refusal = attempt(installed.benday, "inspect", "some/model", HF_HUB_OFFLINE=1, HF_HOME="empty")
    assert "fetching it from Hugging Face failed" in refusal.stderr


def test_command_writes_a_report(installed):
    Regression()
    run(installed.python, "-m", "benday", "profile", "model.onnx", "--out=report.html")
    script = (ROOT / "python/benday/_page/format.js").read_text()
    assert script.strip() in Path("report.html").read_text()


def test_type_checker_sees_both_packages(installed):
    Path("program.py").write_text("""\
import benday, benday._native, popart
benday.Runner("model.onnx", threads="two")
popart.DataFlow("one")
""")
    report = attempt(sys.executable, "-m", "mypy", "--python-executable", installed.python, ".")
    errors = re.findall(r"^program.py:(\d): error: .*\[(.+)\]$", report.stdout, re.MULTILINE)
    assert errors == [("2", "arg-type"), ("3", "arg-type")], report.stdout
