"""Arrays in the layouts and the files in which people keep them."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from command import call, refusal, report, succeed
from tests.frontend.models import (
    assert_same_bits,
    encoder,
    examples,
    initializers,
    make_trainer,
    mlp,
    normal,
    parse,
    token_examples,
)

import benday
import popart

DATA = examples(24)
TRAIN = ["train", "mlp.onnx", "data.npz", "--out=out.onnx", "--epochs=1"]


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def swapped(array):
    return array.astype(array.dtype.newbyteorder())


def other_width(array):
    return array.astype(np.float64 if array.dtype.kind == "f" else np.int32)


CONTIGUOUS = {"big-endian": swapped, "read-only": read_only, "unaligned": unaligned}
STRIDED = {
    "every other row": lambda array: np.repeat(array, 2, axis=0)[::2],
    "negative strides": lambda array: array[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
}
LAYOUTS = CONTIGUOUS | STRIDED
FORMS = LAYOUTS | {
    "other width": other_width,
    "all at once": lambda array: np.asfortranarray(swapped(other_width(array))),
}


def converted(form):
    return {name: FORMS[form](array) for name, array in DATA.items()}


@pytest.fixture(autouse=True)
def files():
    onnx.save(mlp(), "mlp.onnx")
    np.savez("data.npz", **DATA)


def trained_on(arrays, *flags):
    np.savez_compressed("data.npz", **arrays)
    result = report(*TRAIN, "--validation=data.npz", *flags)
    return result["epochs"], {k: v.tobytes() for k, v in initializers("out.onnx").items()}


@pytest.mark.parametrize("form", FORMS)
def test_trainer_and_runner_take_any_form(form):
    def results(data):
        trainer, inputs = make_trainer(), {"x": data["x"]}
        history = trainer.fit(data, 10, 1, data, progress=False)
        outputs = {"predicted": trainer.predict(inputs)["y"]}
        outputs |= benday.Runner(mlp(), threads=1).run(inputs) | trainer.gradients(data)
        return (history, trainer.step(data), trainer.evaluate(data, progress=False)), outputs

    (figures, outputs), (clean_figures, clean_outputs) = results(converted(form)), results(DATA)
    assert figures == clean_figures
    assert_same_bits(outputs, clean_outputs)


def test_integer_that_does_not_fit_is_refused():
    runner = benday.Runner(parse("(int32[n] x) => (int32[n] y) { y = Neg(x) }"), threads=1)
    with pytest.raises(benday.Error, match="'x'"):
        runner.run({"x": np.array([1, 2**32])})


def test_masked_elements_are_refused():
    runner = benday.Runner(mlp(), threads=1)
    with pytest.raises(benday.Error, match=r"'x'.*masked"):
        runner.run({"x": np.ma.masked_less(DATA["x"], 0)})
    assert_same_bits(runner.run({"x": np.ma.array(DATA["x"])}), runner.run({"x": DATA["x"]}))


@pytest.mark.parametrize("form", FORMS)
def test_command_takes_any_form(form):
    clean = trained_on(DATA), report("run", "mlp.onnx", "data.npz")
    assert (trained_on(converted(form)), report("run", "mlp.onnx", "data.npz")) == clean


@pytest.mark.parametrize("form", LAYOUTS)
def test_popart_takes_any_layout_or_says_why_not(form):
    convert, x, w, b = LAYOUTS[form], normal(2, 3), normal(3, 4), normal(2, 4)
    builder = popart.Builder()
    operands = [builder.addInputTensor("FLOAT", [2, 3], "x")]
    operands.append(builder.addInitializedInputTensor(convert(w), "w"))
    y = builder.aiOnnx.add([builder.aiOnnx.matmul(operands), builder.aiOnnx.constant(convert(b))])
    options = popart.SessionOptions()
    options.constantWeights = False
    device = popart.DeviceManager().createCpuDevice()
    session = popart.InferenceSession(
        builder.getModelProto(), popart.DataFlow(1, [y]), device, userOptions=options
    )
    session.prepareDevice()
    session.weightsFromHost()
    anchors = session.initAnchorArrays()
    if form in STRIDED:  # PopART's rule, since it refers to the arrays.
        with pytest.raises(popart.popart_exception, match="not c-contiguous"):
            popart.PyStepIO({"x": convert(x)}, anchors)
        convert = np.asarray
    session.run(popart.PyStepIO({"x": convert(x)}, anchors))
    np.testing.assert_allclose(anchors[y], x @ w + b, atol=1e-5)
    session.writeWeights(popart.PyWeightsIO({"w": convert(2 * w)}))
    session.weightsFromHost()
    session.run(popart.PyStepIO({"x": convert(x)}, anchors))
    np.testing.assert_allclose(anchors[y], 2 * x @ w + b, atol=1e-5)


WORDS = np.array(["cat", "Dog", "eel"])[DATA["labels"]]


@pytest.mark.parametrize(
    "labels",
    [
        DATA["labels"].astype(np.float64),
        DATA["labels"].astype(np.uint8),
        DATA["labels"][:, None],
        WORDS.astype(bytes),
        np.where(np.arange(24) % 5, WORDS, np.char.upper(WORDS)),
    ],
)
def test_classes_may_be_floats_a_column_or_words(labels):
    assert trained_on(DATA | {"labels": labels}) == trained_on(DATA)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (encoder(), token_examples() | {"labels": np.array([0, 2, 1, 0])}),
        (mlp(), DATA | {"labels": (DATA["x"][:, :3] > 0).astype(int)}),
    ],
    ids=["new classifier", "several labels"],
)
def test_whole_floats_get_the_loss_that_integers_get(model, data):
    onnx.save(model, "mlp.onnx")
    assert trained_on(data | {"labels": data["labels"].astype(float)}) == trained_on(data)


def test_words_name_the_classes_of_a_new_layer():
    np.savez("data.npz", x=DATA["x"], labels=np.where(DATA["labels"], "Yes", "no"))
    assert report(*TRAIN)["classes"] == ["no", "Yes"]
    metadata = {entry.key: entry.value for entry in onnx.load("out.onnx").metadata_props}
    assert json.loads(metadata["benday.classes"]) == ["no", "Yes"]
    assert np.shape(report("run", "out.onnx", "data.npz")["outputs"]["y"]) == (24, 2)


def with_label(value):
    return DATA | {"labels": np.where(np.arange(24) == 7, value, DATA["labels"])}


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        (with_label(np.nan), "label nan at index 7"),
        (with_label(1.5), "label 1.5 at index 7"),
        (with_label(3), "label 3 at index 7, but the classes are 0 to 2"),
        (DATA | {"labels": WORDS}, "must be numbers"),
        ({"x": DATA["x"]}, "the training data has 'x', 'labels'"),
        (DATA | {"x": DATA["x"][:, 0]}, "float32[24], but in the training data float32[24,4]"),
        (DATA | {"x": DATA["x"][:, :3]}, "float32[24,3], but the model expects"),
    ],
)
def test_fault_in_the_validation_data_shows_before_training(arrays, words):
    np.savez("held_out.npz", **arrays)
    message = refusal(*TRAIN, "--validation=held_out.npz")
    assert "'held_out.npz'" in message
    assert words in message


def npy(array, **header):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, np.lib.format.header_data_from_array_1_0(array) | header
    )
    return file.getvalue() + array.tobytes()


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("members", "words"),
    [
        ([], "has no arrays"),
        ([("x.npy", npy(DATA["x"], shape=(2**40, 4)))], "takes 17,592,186,044,416 bytes"),
        ([("x.npy", npy(DATA["x"], shape=(12, 4)))], "takes 192 bytes, and it has 384"),
        ([("x.npy", npy(DATA["x"], shape=(-24, -4)))], "damaged"),
        ([("x.npy", npy(DATA["x"], descr="|O"))], "pickled"),
        ([("x.npy", b"1,2,3,4\n5,6,7,8\n")], "damaged"),
        ([("x.npy", npy(DATA["x"]))] * 2, "two arrays named 'x'"),
        ([("x.npy", npy(DATA["x"])), ("notes.txt", b"")], "'notes.txt', which is not an array"),
    ],
)
def test_archive_that_is_not_what_numpy_writes(members, words):
    with zipfile.ZipFile("data.npz", "w") as archive:
        for name, content in members:
            archive.writestr(name, content)
    assert words in refusal(*TRAIN)


def test_archive_larger_than_memory_is_refused_unread():
    with zipfile.ZipFile("data.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", npy(DATA["x"], shape=(2**46, 4)))
        archive.filelist[0].file_size = 2**50
    assert "of memory" in refusal(*TRAIN)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_damaged_byte_is_refused_or_changes_nothing(save):
    save("data.npz", **examples(4))
    content, clean = Path("data.npz").read_bytes(), succeed("run", "mlp.onnx", "data.npz").out
    for index in range(0, len(content), 3):
        damaged = bytearray(content)
        damaged[index] ^= 0x41
        Path("data.npz").write_bytes(damaged)
        status, out, err = call("run", "mlp.onnx", "data.npz")
        assert out == clean or (status == 1 and "unexpected" not in err), (index, err)


def test_outputs_are_written_whatever_their_names():
    onnx.save(parse("(float[n, 4] x) => (float[n, 4] file) { file = Neg(x) }"), "neg.onnx")
    succeed("run", "neg.onnx", "data.npz", "--out=y.npz")
    assert_same_bits(dict(np.load("y.npz")), {"file": -DATA["x"]})
    assert "overwrite" in refusal("run", "neg.onnx", "data.npz", "--out=data.npz")
    external = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    onnx.save(mlp(), "mlp.onnx", **external)
    assert "overwrite" in refusal("run", "mlp.onnx", "data.npz", "--out=weights.bin")


def test_names_in_a_model_send_no_codes_to_the_terminal():
    model, code = mlp(), "\x1b[2J"
    model.graph.output[0].name = model.graph.node[-1].output[0] = f"y{code}"
    model.graph.initializer[0].name = model.graph.node[0].input[1] = f"w{code}"
    model.graph.input[0].name = model.graph.node[0].input[0] = f"x{code}"
    model.graph.node[0].name = code
    onnx.save(model, "odd.onnx")
    np.savez("odd.npz", **{f"x{code}": DATA["x"]})
    for command, *flags in [
        ["run", "odd.npz"],
        ["run", "data.npz"],
        ["inspect", "--loss=mse"],
        ["inspect", "--ir"],
        ["profile"],
        ["bench"],
    ]:
        _, out, err = call(command, "odd.onnx", *flags)
        assert "\x1b" not in out + err
        assert "[2J" in out + err or command == "profile"
