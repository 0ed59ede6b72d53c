"""Each fault gives one error that names its cause, and leaves the trainer as it was."""

import numpy as np
import onnx
import pytest
from models import (
    assert_same_bits,
    encoder,
    examples,
    make_trainer,
    mlp,
    normal,
    parse,
    token_examples,
)

import benday
from benday import optim

LOADERS = [make_trainer, benday.Runner]


def assert_error(call, *words):
    with pytest.raises(benday.Error) as error:
        call()
    message = str(error.value)
    assert "\n" not in message
    assert all(word in message for word in words), message


@pytest.mark.parametrize("load", LOADERS)
def test_missing_file(load, tmp_path):
    assert_error(lambda: load(tmp_path / "absent.onnx"), "absent.onnx", "No such file")
    assert_error(lambda: load(tmp_path), "folder")


@pytest.mark.parametrize("load", LOADERS)
def test_truncated_file(load, tmp_path):
    content, path = mlp().SerializeToString(), tmp_path / "cut.onnx"
    for size in [0, 1, 2, *range(20, len(content), 37)]:
        path.write_bytes(content[:size])
        assert_error(lambda: load(path), "cut.onnx", "truncated")


@pytest.mark.parametrize("load", LOADERS)
def test_missing_or_truncated_external_data(load, tmp_path):
    path, data = tmp_path / "model.onnx", tmp_path / "weights"
    onnx.save(mlp(), path, save_as_external_data=True, location=data.name, size_threshold=0)
    assert_error(lambda: load(path.read_bytes()), "weights", "by its path")
    data.write_bytes(data.read_bytes()[:-1])
    assert_error(lambda: load(path), "weights", "truncated")
    data.unlink()
    assert_error(lambda: load(path), "weights", "No such file")


@pytest.mark.parametrize("load", LOADERS)
def test_all_unsupported_ops_are_named_at_once(load):
    model = parse(
        """(float[n, 4] x) => (float[n, 3] y) {
            a = MatMul(x, weight)
            b = example.Fold(a)
            y = Mangle(b)
        }""",
        {"weight": normal(4, 3)},
    )
    assert_error(lambda: load(model), "unsupported", "Fold", "Mangle")


GOOD = token_examples() | {"labels": np.array([0, 1, 2, 1])}
IDS = GOOD["input_ids"]


def without(name):
    return {key: array for key, array in GOOD.items() if key != name}


BAD_INPUTS = {
    "unknown name": (without("input_ids") | {"ids": IDS}, ["'ids'", "'input_ids'"]),
    "missing": (without("attention_mask"), ["'attention_mask'", "missing"]),
    "rank": (GOOD | {"input_ids": IDS[0]}, ["'input_ids'", "[5]", "[batch,length]"]),
    "sizes disagree": (GOOD | {"input_ids": IDS[:, :3]}, ["[4,3", "[4,5"]),
    "floats": (GOOD | {"input_ids": IDS + 0.5}, ["'input_ids'", "float64", "int64"]),
    "strings": (GOOD | {"input_ids": IDS.astype(str)}, ["'input_ids'", "type"]),
    "ragged": (GOOD | {"input_ids": [[1], [1, 2]]}, ["'input_ids'", "not an array"]),
    "index too high": (GOOD | {"input_ids": IDS * 0 + 32}, ["Gather", "32", "range"]),
    "index too low": (GOOD | {"input_ids": IDS * 0 - 33}, ["Gather", "-33", "range"]),
    "no dict": (IDS, ["dict of arrays"]),
}
BAD_LABELS = {
    "no labels": (without("labels"), ["'labels'", "missing"]),
    "label too high": (GOOD | {"labels": np.array([0, 1, 2, 3])}, ["label", "3", "range"]),
    "negative label": (GOOD | {"labels": np.array([0, -1, 2, 1])}, ["label", "-1", "range"]),
    "too few labels": (GOOD | {"labels": np.array([0, 1])}, ["labels", "[2]", "[4]"]),
    "float labels": (GOOD | {"labels": np.zeros(4)}, ["labels", "integers"]),
    "no rows": ({name: array[:0] for name, array in GOOD.items()}, ["empty"]),
}


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("fault", [*BAD_INPUTS, *BAD_LABELS])
def test_bad_batch_changes_nothing(fault, device):
    batch, words = (BAD_INPUTS | BAD_LABELS)[fault]
    trainer, untouched = (make_trainer(encoder(), num_classes=3, device=device) for _ in range(2))
    assert trainer.step(GOOD) == untouched.step(GOOD)
    assert_error(lambda: trainer.step(batch), *words)
    assert_error(lambda: trainer.gradients(batch), *words)
    assert_same_bits(trainer.parameters(), untouched.parameters())
    # The optimizer's state and the step count show in the next update.
    assert trainer.step(GOOD) == untouched.step(GOOD)
    assert_same_bits(trainer.parameters(), untouched.parameters())


@pytest.mark.parametrize("fault", BAD_INPUTS)
def test_bad_inputs_for_inference(fault):
    batch, words = BAD_INPUTS[fault]
    if isinstance(batch, dict):
        batch = {name: array for name, array in batch.items() if name != "labels"}
    assert_error(lambda: benday.Runner(encoder()).run(batch), *words)
    assert_error(lambda: make_trainer(encoder(), num_classes=3).predict(batch), *words)


def test_wrong_size_of_a_fixed_axis():
    batch = examples() | {"x": normal(16, 5)}
    assert_error(lambda: make_trainer().step(batch), "'x'", "[16,5]", "[batch,4]")


def test_loss_that_is_not_finite_changes_nothing():
    trainer = make_trainer()
    assert_error(lambda: trainer.step(examples() | {"x": np.full((16, 4), np.nan)}), "finite")
    assert trainer.steps == 0
    assert_same_bits(trainer.parameters(), make_trainer().parameters())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"model": 3}, ["model", "path"]),
        ({"loss": "hinge"}, ["'hinge'", "'cross_entropy'"]),
        ({"loss": "y"}, ["'y'", "one float"]),
        ({"loss": benday.loss.mse}, ["benday.loss.mse()"]),
        ({"loss": lambda builder, outputs: "nowhere"}, ["'nowhere'"]),
        ({"loss": benday.loss.cross_entropy(axis=2)}, ["axis 2"]),
        ({"output": "z"}, ["'z'", "'y'"]),
        ({"num_classes": 0}, ["num_classes"]),
        ({"device": "gpu"}, ["'gpu'", "cpu"]),
        ({"threads": 0}, ["threads"]),
        ({"seed": 0.5}, ["seed", "integer"]),
        ({"clip_norm": -1}, ["clip_norm"]),
        ({"freeze": ["fc3.*"]}, ["'fc3.*'", "matches no"]),
        ({"train": ["fc3.*"]}, ["'fc3.*'", "matches no"]),
        ({"freeze": ["*"]}, ["nothing to train"]),
        ({"train": []}, ["nothing to train"]),
        ({"optimizer": "adam"}, ["optimizer", "benday.optim"]),
        ({"optimizer": optim.get("newton")}, ["'newton'", "adamw"]),
        ({"optimizer": optim.get("sgd", friction=1)}, ["'friction'", "momentum"]),
        ({"optimizer": optim.SGD(-1)}, ["lr"]),
        ({"optimizer": optim.Adam(betas=(1, 0.9))}, ["beta"]),
        ({"optimizer": optim.SGD(overrides={"fc3.*": {"lr": 0}})}, ["'fc3.*'", "matches no"]),
    ],
)
def test_bad_option(options, words):
    assert_error(lambda: make_trainer(**options).plan({"x": normal(16, 4)}), *words)


def test_file_that_cannot_be_written(tmp_path):
    trainer = make_trainer()
    for write in [trainer.export, trainer.save]:
        assert_error(lambda write=write: write(tmp_path / "absent/out"), "cannot write", "absent")
    assert not list(tmp_path.iterdir())


def test_file_that_is_no_plugin(tmp_path):
    path = tmp_path / "plugin.so"
    assert_error(lambda: benday.load_plugin(path), "plugin.so", "No such file")
    path.write_text("text")
    assert_error(lambda: benday.load_plugin(path), "cannot load plugin", "plugin.so")
