"""The wheel's contents, and its use in an environment that has nothing else."""

import base64
import csv
import hashlib
import json
import re
import sys
import zipfile
from pathlib import Path

from installation import ROOT, Installation, attempt, run, toolchain
from regression import STEP, Regression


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
import numpy, popart, popdist.popart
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
