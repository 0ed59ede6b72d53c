"""A model reads no file outside its folder."""

import hashlib
import os

import numpy as np
import pytest
from capped import model, outcome
from onnx import TensorProto

import benday
from benday import _native

DATA = np.float32([10, 20]).tobytes()
SUM = [11, 22]


def external(name, dims=(2,), **entries):
    pairs = [{"key": key, "value": str(value)} for key, value in entries.items()]
    return TensorProto(name=name, dims=dims, data_type=1, data_location=1, external_data=pairs)


def write(path, *tensors, **entries):
    source = model("y = Add(x, w)")
    source.graph.initializer.extend([external("w", **entries), *tensors])
    path.write_bytes(source.SerializeToString())
    return path


@pytest.fixture
def folder(tmp_path):
    """Of the model, with links that stay in it and links that do not."""
    inside = tmp_path / "model"
    for path in (inside / "sub/data", inside / "data", tmp_path / "data", tmp_path / "model2/data"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(DATA)
    links = {"in": "sub/data", "out": "../data", "twice": "out", "up": "..", "loop": "loop"}
    for name, target in (links | {"absolute": tmp_path / "data", "zero": "/dev/zero"}).items():
        (inside / name).symlink_to(target)
    os.mkfifo(inside / "pipe")
    return inside


@pytest.mark.parametrize("location", ["data", "./data", "sub/data", "sub/../data", "in"])
def test_inside(folder, location):
    assert outcome(write(folder / "m.onnx", location=location)) == SUM


OUTSIDE = """../data sub/../../data ../model2/data ../missing {0}/data {0}/model/data
    out twice up/data absolute zero"""


@pytest.mark.parametrize("location", OUTSIDE.split())
def test_outside(folder, location):
    path = write(folder / "m.onnx", location=location.format(folder.parent))
    assert "is outside the model's folder" in outcome(path)


def test_outside_in_a_constant_of_a_function(folder):
    body = '<domain: "f", opset_import: ["": 21]> F () => (b) { b = Constant<value = float {0}>() }'
    source = model("y = f.F()", "", body)
    source.functions[0].node[0].attribute[0].t.CopyFrom(external("", location="../data"))
    (folder / "m.onnx").write_bytes(source.SerializeToString())
    assert "is outside the model's folder" in outcome(folder / "m.onnx")


def test_a_model_given_as_bytes_has_no_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)
    assert "by its path" in outcome(write(folder / "m.onnx", location="data").read_bytes())


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": ""}, "no file name"),
        ({"location": "data\0"}, "no file name"),
        ({"location": "sub"}, "a folder"),
        ({"location": "pipe"}, "not a file"),
        ({"location": "loop"}, "cannot open"),
        ({"location": "missing"}, "cannot open"),
        ({"offset": -1}, "the offset '-1'"),
        ({"offset": 1}, "truncated"),
        ({"offset": 2**63 - 1}, "truncated"),
        ({"offset": 2**64}, "the offset"),
        ({"length": "eight"}, "the length 'eight'"),
        ({"length": 4}, "has 4 bytes"),
        ({"dims": [2**40]}, "truncated"),
    ],
)
def test_malformed(folder, entries, cause):
    assert cause in outcome(write(folder / "m.onnx", **{"location": "data"} | entries))


@pytest.mark.parametrize("subfolder", ["", "onnx"])
def test_snapshot_in_a_hub_cache(tmp_path, subfolder):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/1f" / subfolder
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    (blobs / "b").write_bytes(DATA)
    (tmp_path / "token").write_bytes(DATA)
    write(blobs / "a", location="model.onnx_data")
    (snapshot / "model.onnx").symlink_to(os.path.relpath(blobs / "a", snapshot))
    (link := snapshot / "model.onnx_data").symlink_to(os.path.relpath(blobs / "b", snapshot))
    assert outcome(snapshot / "model.onnx") == SUM

    link.unlink()
    link.symlink_to(os.path.relpath(tmp_path / "token", snapshot))
    assert "is outside the model's folder" in outcome(snapshot / "model.onnx")


class HubCache:
    """With a store that all repositories share. All its hashes have one prefix."""

    def __init__(self, root):
        self.root, self.store = root, root / "blobs"
        (self.store / "ab").mkdir(parents=True)
        (self.store / ".huggingface-shared-blobs").write_text("1\n")

    def add(self, name, repository="own", shared=True):
        """Makes the links for a file of a snapshot, and gives the place of its bytes."""
        digest = "ab" + hashlib.sha256(f"{repository}/{name}".encode()).hexdigest()[2:]
        blob = self.root / f"models--a--{repository}/blobs" / digest[::-1]
        link(self.snapshot(repository) / name, blob)
        blob.parent.mkdir(exist_ok=True)
        if shared:
            link(blob, self.store / "ab" / digest)
        return blob.resolve()

    def snapshot(self, repository="own"):
        return self.root / f"models--a--{repository}/snapshots/1f/onnx"


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


@pytest.mark.parametrize("shared", [(True, True), (True, False), (False, True)])
def test_snapshot_in_a_cache_with_a_shared_store(tmp_path, shared):
    cache = HubCache(tmp_path)
    write(cache.add("model.onnx", shared=shared[0]), location="sub/weights")
    cache.add("sub/weights", shared=shared[1]).write_bytes(DATA)
    assert outcome(cache.snapshot() / "model.onnx") == SUM


@pytest.mark.parametrize("way", ["blob", "repository", "other cache", "any file", "neighbour"])
def test_a_shared_store_gives_a_model_no_file_of_another(tmp_path, way):
    cache = HubCache(tmp_path / "hub")
    foreign = cache.add("weights", "other")
    foreign.write_bytes(DATA)
    path, own_blobs = cache.snapshot() / "model.onnx", cache.root / "models--a--own/blobs"
    blob = write(cache.add("model.onnx"), location="weights")
    if way == "neighbour":
        path = write(blob, location=foreign.name)
    elif way in ("blob", "repository"):
        link(
            path.with_name("weights"),
            foreign if way == "blob" else cache.snapshot("other") / "weights",
        )
    else:
        far = (
            HubCache(tmp_path / "far").add("weights")
            if way == "other cache"
            else tmp_path / "token"
        )
        far.write_bytes(DATA)
        link(own_blobs / "etag", far)
        link(path.with_name("weights"), own_blobs / "etag")
    assert "is outside the model's folder" in outcome(path)


def test_a_file_is_not_multiplied(folder):
    os.truncate(folder / "data", 2**24 + 1000)
    same = [external(f"t{i}", [2**22], location="data") for i in range(1000)]
    assert outcome(write(folder / "m.onnx", *same, location="data")) == SUM
    shifted = [external(f"t{i}", [2**22], location="data", offset=i) for i in range(1000)]
    assert "overlap" in outcome(write(folder / "m.onnx", *shifted, location="data"))


def test_a_sparse_file_that_is_larger_than_the_machine(folder):
    os.truncate(folder / "data", 2**36)
    message = outcome(write(folder / "m.onnx", dims=[2**34], location="data"))
    assert "68.7 GB, the weights exceed" in message


def test_names_are_found_anywhere_without_their_files(tmp_path):
    body = """y = If(x) <then_branch = t () => (float[2] a) { a = Constant<value = float {0}>() },
                         else_branch = e () => (float[2] b) { b = f.F() }>"""
    function = (
        '<domain: "f", opset_import: ["": 21]> F () => (b) { b = Constant<value = float {0}>() }'
    )
    source = model(body, "", function)
    first, second = (branch.g for branch in source.graph.node[0].attribute)
    source.graph.initializer.extend(
        [external("v", location="main"), external("w", location="./main")]
    )
    first.node[0].attribute[0].t.CopyFrom(external("", location="sub/attribute"))
    second.initializer.append(external("u", location="branch"))
    in_function = source.functions[0].node[0].attribute[0].t

    def names(location):
        in_function.CopyFrom(external("", location=location))
        (tmp_path / "m.onnx").write_bytes(source.SerializeToString())
        return [
            os.fsdecode(name) for name in _native.external_data_names(bytes(tmp_path / "m.onnx"))
        ]

    assert names("function") == ["branch", "function", "main", "sub/attribute"]
    for location in ("../data", str(tmp_path / "data")):
        with pytest.raises(benday.Error, match="outside the model's folder"):
            names(location)
