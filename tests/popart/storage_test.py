"""How models hold their tensors: PopART's layouts, external files and GraphTransformer."""

import numpy as np
import onnx
import onnxruntime
import pytest
from builder_support import normal
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from session_support import (
    W,
    assert_close,
    data,
    device_weight,
    follow,
    linear,
    ready,
    refused,
    run,
    training,
)

import benday
import popart


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


def as_popart_writes(array):
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = TensorProto(name="t", data_type=code, dims=array.shape)
    field, word = (
        (tensor.uint64_data, "u8") if code == TensorProto.UINT32 else (tensor.int32_data, "i4")
    )
    words = np.zeros((array.size + 1) // 2 if code == TensorProto.FLOAT16 else array.size, word)
    words.view(np.uint8)[: array.nbytes] = array.view(np.uint8)
    field.extend(words.tolist())
    return tensor


def holding(tensor, marked=True, constant=False):
    """The bytes of a model whose output is the tensor."""
    marks = {"__debug_info_id": 7} if marked else {}
    nodes = [helper.make_node("Constant", [], ["t"], value=tensor)] * constant
    nodes.append(helper.make_node("Identity", ["t"], ["y"], **marks))
    output = helper.make_tensor_value_info("y", tensor.data_type, None)
    graph = helper.make_graph(nodes, "g", [], [output], [] if constant else [tensor])
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=7
    ).SerializeToString()


def stored(model):
    proto = (
        onnx.load_from_string(model)
        if isinstance(model, bytes)
        else onnx.load(model, load_external_data=False)
    )
    return {tensor.name: tensor for tensor in proto.graph.initializer}


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("dtype", ["f2", "?", "i1", "u1", "i2", "u2", "u4"])
def test_poparts_layouts_are_read_and_written_as_onnxs(dtype, constant):
    array = np.array([0, 1, -2, 3, 0, 5, 6]).astype(dtype)
    model = holding(as_popart_writes(array), constant=constant)
    np.testing.assert_array_equal(benday.Runner(model).run({})["y"], array, strict=True)
    again = popart.Builder(model).getModelProto()
    np.testing.assert_array_equal(onnxruntime.InferenceSession(again).run(None, {})[0], array)
    np.testing.assert_array_equal(benday.Runner(again).run({})["y"], array)


@pytest.mark.parametrize(("marked", "values"), [(False, [258, 0, 0, 0]), (True, [0, 1, 2, 3])])
def test_onnxs_own_lists_stay_what_they_are(marked, values):
    model = holding(helper.make_tensor("t", TensorProto.UINT16, [4], values), marked)
    np.testing.assert_array_equal(benday.Runner(model).run({})["y"], values)


def test_what_the_builder_adds_is_listed_and_the_rest_keeps_its_field():
    b = popart.Builder(holding(numpy_helper.from_array(W, "t"), marked=False))
    for dtype in ("float32", "int32", "int64", "float16"):
        b.addInitializedInputTensor(np.array([1, 2, 3], dtype), dtype)
    b.aiOnnx.constant(np.array([4, 5], np.int64))
    tensors = stored(b.getModelProto())
    assert tensors["t"].raw_data == W.tobytes()
    lists = tensors["float32"].float_data, tensors["int32"].int32_data, tensors["int64"].int64_data
    assert [list(each) for each in lists] == [[1, 2, 3]] * 3
    np.testing.assert_array_equal(numpy_helper.to_array(tensors["float16"]), [1, 2, 3])
    assert onnx.load_from_string(b.getModelProto()).graph.node[-1].attribute[0].t.int64_data == [
        4,
        5,
    ]


def test_packed_halves_are_a_quirk(monkeypatch):
    b, w = popart.Builder(), normal(3, dtype=np.float16)
    loss = b.aiGraphcore.l1loss([b.addInitializedInputTensor(w, "w")], 1.0)
    session = ready(training(b.getModelProto(), loss, optimizer=popart.Adam()))
    session.modelToHost("plain.onnx")
    np.testing.assert_array_equal(numpy_helper.to_array(stored("plain.onnx")["w"]), w)
    assert stored("plain.onnx")["Accl1___w"].float_data == [0, 0, 0]
    monkeypatch.setenv("BENDAY_POPART_QUIRKS", "1")
    session.modelToHost("packed.onnx")
    pairs = np.array(stored("packed.onnx")["w"].int32_data, np.int32)
    np.testing.assert_array_equal(pairs.view(np.float16), [*w, 0])


def external(location):
    model, _, loss = linear()
    b = popart.Builder(model)
    b.addInitializedInputTensor(np.array([7], np.int8), "byte")
    b.saveInitializersExternally(["byte", "w"], location)
    return b, loss


def place(tensor):
    return [entry.value for entry in tensor.external_data]


@pytest.mark.parametrize("absolute", [False, True])
def test_external_weights_are_trained_in_their_file(tmp_path, absolute):
    location = str(tmp_path / "weights.bin") if absolute else "weights.bin"
    b, loss = external(location)
    assert place(stored(b.getModelProto())["w"]) == [location, "1", "24"]
    assert np.fromfile(location, np.uint8).tobytes() == b"\7" + W.tobytes()

    x = data(1, 1, 1)
    optimizer = popart.SGD({"defaultLearningRate": (0.05, True), "defaultMomentum": (0.5, True)})
    session = ready(training(b.getModelProto(), loss, optimizer=optimizer))
    run(session, {"x": x})
    (tmp_path / "saved").mkdir()
    (tmp_path / "saved/weights.bin").write_bytes(bytes(100))  # Not the one that is meant.
    for _ in range(2):
        session.modelToHost(tmp_path / "saved/model.onnx")
    after, velocity = np.fromfile(location, np.float32, offset=1).reshape(2, 3, 2)
    assert_close(after, follow(x)["after"][0, 0, 0])
    assert_close(velocity, 0.5 * follow(x)["dw"][0, 0, 0])
    assert place(stored(tmp_path / "saved/model.onnx")["Accl___w"]) == [location, "25", "24"]
    resumed = ready(training(tmp_path / "saved/model.onnx", loss, optimizer=optimizer))
    assert_close(device_weight(resumed), after)


def test_state_is_added_by_prefix_and_then_by_weight():
    b = popart.Builder()
    ids = [b.addInitializedInputTensor(normal(2), name) for name in "ab"]
    loss = b.aiGraphcore.l1loss([b.aiOnnx.mul(ids)], 1.0)
    b.saveInitializersExternally(ids[:1], "weights.bin")
    b.saveInitializersExternally(ids[1:], "weights.bin")
    ready(training(b.getModelProto(), loss, optimizer=popart.Adam())).modelToHost("model.onnx")
    tensors = stored("model.onnx")
    expected = [prefix + id for prefix in ["", "Accl1___", "Accl2___", "Step___"] for id in "ab"]
    assert sorted(tensors, key=lambda id: int(place(tensors[id])[1])) == expected


def test_a_moved_location_spares_the_last_checkpoint():
    b, loss = external("first.bin")
    session = ready(training(b.getModelProto(), loss))
    run(session, {"x": data()})
    session.updateExternallySavedTensorLocations("first.bin", "later/second.bin")
    session.modelToHost("model.onnx")
    assert_close(np.fromfile("first.bin", np.float32, offset=1), W.ravel())
    assert_close(
        np.fromfile("later/second.bin", np.float32, offset=1), device_weight(session).ravel()
    )
    with refused(has="but file 'none.bin' does not exist"):
        session.updateExternallySavedTensorLocations("none.bin", "other.bin")
    with refused("No ONNX model initializers have external location set to"):
        session.updateExternallySavedTensorLocations("first.bin", "other.bin")
    with refused(has="holds the model's external weights"):
        session.modelToHost("later/second.bin")


def test_faults_of_external_files(tmp_path):
    b, loss = external("weights.bin")
    for ids, name, words in [
        (["x"], "other.bin", "is not an initializer"),
        (["w"], "other.bin", "already has an external data_location"),
        ([], "missing/other.bin", "parent directory does not exist"),
    ]:
        with refused(has=words):
            b.saveInitializersExternally(ids, name)
    session = ready(training(b.getModelProto(), loss))
    (tmp_path / "work/weights.bin").unlink()
    with refused("Unrecognised file name 'weights.bin"):
        session.modelToHost("model.onnx")


def test_a_model_cannot_read_part_of_a_strangers_file(tmp_path):
    (tmp_path / "other.bin").write_bytes(W.tobytes())
    tensor = numpy_helper.from_array(W, "t")
    onnx.external_data_helper.set_external_data(tensor, str(tmp_path / "other.bin"), 0, W.nbytes)
    tensor.ClearField("raw_data")
    assert popart.Builder(holding(tensor)).getTensorShape("t") == [3, 2]
    with pytest.raises(benday.Error, match="must be given by its path"):
        benday.Runner(holding(tensor))
    (tmp_path / "other.bin").write_bytes(W.tobytes() + b"more")
    with refused(has="holds more than its tensors"):
        popart.Builder(holding(tensor))


def test_onnxs_own_external_data_is_left_alone(tmp_path):
    model, _, loss = linear()
    proto = onnx.load_from_string(model)
    proto.graph.initializer[0].CopyFrom(numpy_helper.from_array(W, "w"))
    onnx.save(
        proto, tmp_path / "m.onnx", save_as_external_data=True, location="d", size_threshold=0
    )
    (tmp_path / "work/d").write_bytes(bytes(W.nbytes))
    session = ready(training(tmp_path / "m.onnx", loss))
    assert_close(device_weight(session), W)
    run(session, {"x": data()})
    session.modelToHost("trained.onnx")
    assert (tmp_path / "d").read_bytes() == W.tobytes()


@pytest.mark.parametrize(
    ("method", "before", "after", "field"),
    [
        ("convertFloatsToHalfs", "f4", "f2", "raw_data"),
        ("convertDoublesToHalfs", "f8", "f2", "raw_data"),
        ("convertDoublesToFloats", "f8", "f4", "float_data"),
        *(
            (f"convert{np.dtype(code).name.upper()}ToINT32", code, "i4", "int32_data")
            for code in ("u1", "u2", "i1", "i2", "i8")
        ),
    ],
)
def test_conversions(method, before, after, field):
    b, values = popart.Builder(opsets={"ai.onnx": 14}), np.array([1, 2, 100], before)
    x = b.addInputTensor(popart.TensorInfo(values), "x")
    y = b.aiOnnx.add(
        [b.aiOnnx.sub([x, b.aiOnnx.constant(values)]), b.addInitializedInputTensor(values, "w")]
    )
    b.addOutputTensor(y)
    transformer = popart.GraphTransformer(b.getModelProto())
    getattr(transformer, method)()
    model = transformer.getModelProto()
    assert getattr(stored(model)["w"], field)
    onnx.checker.check_model(model, full_check=True)
    result = ReferenceEvaluator(model).run(None, {"x": np.ones(3, after)})[0]
    np.testing.assert_array_equal(result, np.ones(3, after), strict=True)


def test_wide_integers_and_bfloat16():
    transformer = popart.GraphTransformer(
        holding(numpy_helper.from_array(np.array([-(2**40), 5]), "t"))
    )
    with refused(has="out of the range of int32"):
        transformer.convertINT64ToINT32()
    transformer.convertINT64ToINT32(clip=True)
    assert stored(transformer.getModelProto())["t"].int32_data == [-(2**31), 5]
    transformer = popart.GraphTransformer(
        holding(helper.make_tensor("t", TensorProto.BFLOAT16, [1], [1.5]))
    )
    transformer.convertBFloats16ToFloat32()
    assert stored(transformer.getModelProto())["t"].float_data == [1.5]


def test_edits_of_the_graph():
    b = popart.Builder()
    x, _ = (b.addInputTensor("FLOAT", [4], name) for name in ("x", "unused"))
    b.addInitializedInputTensor(W, "spare")
    image = b.aiOnnx.reshape([x, b.addInitializedInputTensor(np.array([2, 2]), "shape")])
    settings = [b.addInitializedInputTensor(np.ones(2, np.float32), name) for name in "sbmv"]
    b.addOutputTensor(b.aiOnnx.batchnormalization([image, *settings], 1)[0])
    transformer = popart.GraphTransformer(b.getModelProto())
    with pytest.raises(popart.popart_exception, match=r"^TensorId x not in the model initalizers$"):
        transformer.convertInitializersToConstants(["x"])
    transformer.convertInitializersToConstants(["s"])
    transformer.convertAllFixedPointInitializersToConstants()
    transformer.removeUnusedInputs()
    transformer.prepareNodesForTraining()
    graph = onnx.load_from_string(transformer.getModelProto()).graph
    assert [each.name for each in graph.input] == list("xbmv")
    assert [node.output[0] for node in graph.node if node.op_type == "Constant"] == ["shape", "s"]
    assert len(set(graph.node[-1].output)) == 5
