"""Saving and restoring a trainer."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors
import safetensors.numpy
from models import (
    assert_same_bits,
    examples,
    make_trainer,
    mlp,
    mlp_weights,
    normal,
    parse,
    softmax,
)

import benday
from benday.optim import SGD, AdamW, cosine


@pytest.fixture
def saved(tmp_path):
    trainer = make_trainer()
    trainer.step(examples())
    trainer.save(tmp_path / "run.safetensors")
    return tmp_path / "run.safetensors"


def assert_refused(path, message, **options):
    trainer, untouched = make_trainer(**options), make_trainer(**options)
    with pytest.raises(benday.Error, match=message) as error:
        trainer.restore(path)
    assert path.name in str(error.value)
    assert trainer.step(examples()) == untouched.step(examples())
    assert_same_bits(trainer.parameters(), untouched.parameters())


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("kind", [AdamW, lambda lr, **more: SGD(lr, 0.9, **more)])
def test_restored_trainer_continues_bit_for_bit(kind, dtype, tmp_path):
    def create(lr, seed):
        optimizer = kind(lr, overrides={"*.bias": {"lr": 0.01 * seed}})
        return make_trainer(mlp(dropout=True, dtype=dtype), optimizer=optimizer, seed=seed)

    first, second = create(cosine(0.05, 8, warmup=2), seed=1), create(0.5, seed=2)
    for seed in range(3):
        first.step(examples(seed=seed))
    first.save(tmp_path / "run")
    second.step(examples())
    second.restore(tmp_path / "run")
    assert (second.steps, second.lr) == (3, first.lr)
    for seed in range(3, 7):
        assert second.step(examples(seed=seed)) == first.step(examples(seed=seed))
    assert_same_bits(second.parameters(), first.parameters())


def test_checkpoint_is_a_safetensors_file_with_a_version(tmp_path):
    make_trainer().save(tmp_path / "run")
    with safetensors.safe_open(tmp_path / "run", "numpy") as file:
        assert file.metadata()["benday.version"] == "1"
        assert file.get_tensor("benday/step") == 0
        assert_same_bits({name: file.get_tensor(name) for name in mlp_weights()}, mlp_weights())
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize("kept", [0, 5, 100, -1])
def test_truncated_checkpoint_is_refused(saved, kept):
    saved.write_bytes(saved.read_bytes()[:kept])
    assert_refused(saved, "truncated")


def test_any_changed_byte_is_refused(saved):
    content, trainer = saved.read_bytes(), make_trainer()
    for position in range(0, len(content), 7):
        damaged = bytearray(content)
        damaged[position] ^= 1
        saved.write_bytes(damaged)
        with pytest.raises(benday.Error, match=saved.name):
            trainer.restore(saved)
    assert_same_bits(trainer.parameters(), mlp_weights())


def test_other_files_are_refused(tmp_path):
    path = tmp_path / "other"
    assert_refused(path, "No such file")
    safetensors.numpy.save_file(mlp_weights(), path)
    assert_refused(path, "not a checkpoint that Benday saved")
    safetensors.numpy.save_file(mlp_weights(), path, {"benday.version": "99"})
    assert_refused(path, "version 99")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": SGD(0.1)}, "another optimizer"),
        ({"model": mlp(dropout=True)}, "another model"),
        ({"num_classes": 4}, "another model"),
        ({"freeze": ["fc1.bias"]}, "other weights"),
    ],
)
def test_checkpoint_of_another_run_is_refused(saved, options, message):
    assert_refused(saved, message, **options)


def test_an_attribute_tells_models_apart(tmp_path):
    make_trainer(mlp("LeakyRelu<alpha = 0.1>")).save(tmp_path / "state")
    assert_refused(tmp_path / "state", "another model", model=mlp("LeakyRelu<alpha = 0.2>"))


def test_a_file_of_format_version_1_opens():
    path = Path(__file__).with_name("version_1.safetensors")
    trainer, stored = make_trainer(), safetensors.numpy.load_file(path)
    trainer.restore(path)
    assert trainer.steps == 3
    assert_same_bits(trainer.parameters(), {name: stored[name] for name in mlp_weights()})


def with_other_weights():
    """Its basis once trained, and its scale did not."""
    basis = np.cos(2 * np.pi * np.outer(np.arange(8), np.arange(6)) / 8).astype(np.float32)
    return parse(
        """(float[n, 4] x) => (float[n, 6] y) {
            h = MatMul(x, first) z = MatMul(h, basis) y = Mul(z, logit_scale)}""",
        {"first": normal(4, 8), "basis": basis, "logit_scale": np.float32(0.7)},
    )


def with_function(alpha):
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["": 18, "local": 1]>
        g (float[n, 4] x) => (float[n, 6] y) {{h = MatMul(x, first) y = local.Leak(h)}}
        <domain: "local", opset_import: ["": 18]>
        Leak <k: float = {alpha}> (a) => (b) {{c = Neg(a) b = LeakyRelu<alpha: float = @k>(c)}}"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(4, 6), "first"))
    return model


def test_a_file_from_before_functions_had_their_defaults_opens(tmp_path):
    path = Path(__file__).with_name("function_default.safetensors")
    trainer = make_trainer(with_function(0.3), optimizer=SGD(0.1))
    trainer.restore(path)
    assert_same_bits(trainer.parameters(), {"first": safetensors.numpy.load_file(path)["first"]})

    trainer.save(tmp_path / "now")
    make_trainer(with_function(0.3), optimizer=SGD(0.1)).restore(tmp_path / "now")
    assert_refused(tmp_path / "now", "another model", model=with_function(0.4), optimizer=SGD(0.1))


def test_a_run_from_before_the_choice_of_weights_changed_keeps_its_own(tmp_path):
    """The file is of one epoch of this run."""
    path = Path(__file__).with_name("earlier_weights.safetensors")
    stored = safetensors.numpy.load_file(path)
    first, second, third = (
        make_trainer(with_other_weights(), optimizer=SGD(0.1)) for _ in range(3)
    )
    assert list(first.parameters()) == ["first", "logit_scale"]
    first.restore(path)
    assert_same_bits(first.parameters(), {name: stored[name] for name in ["first", "basis"]})

    second.fit(examples(), 8, epochs=2, resume=path, checkpoint=tmp_path / "run")
    first.fit(examples(), 8)
    third.restore(tmp_path / "run")
    assert_same_bits(third.parameters(), first.parameters())
    assert_refused(
        path, "other weights", model=with_other_weights(), optimizer=SGD(0.1), freeze="first"
    )


def with_further_layer():
    """`num_classes` once put its layer on top of this."""
    model = parse(
        """(float[n, 4] x) => (float[n, 3] y) {
            z = MatMul(x, first) p = Softmax(z) y = Reshape(p, shape)}""",
        {"first": normal(4, 3), "shape": np.int64([-1, 3])},
    )
    return make_trainer(model, num_classes=4, optimizer=SGD(0.1))


def test_a_run_whose_new_layer_followed_the_old_one_keeps_both():
    path, trainer = Path(__file__).with_name("further_layer.safetensors"), with_further_layer()
    stored, x = safetensors.numpy.load_file(path), normal(5, 4)
    trainer.restore(path)
    expected = softmax(x @ stored["first"]) @ stored["classifier.weight"].T
    logits = trainer.predict({"x": x})["logits"]
    np.testing.assert_allclose(logits, expected + stored["classifier.bias"], atol=1e-6)
    trainer.step(examples())


def test_weights_that_are_not_finite_replace_no_file(saved):
    before = saved.read_bytes()
    trainer = make_trainer(loss="mse", optimizer=SGD(1e38))
    with pytest.raises(benday.Error, match="last checkpoint"):
        trainer.step({"x": examples()["x"], "labels": np.full((16, 3), 1e6, np.float32)})
    for write in [trainer.save, trainer.export]:
        with pytest.raises(benday.Error, match="not finite"):
            write(saved)
    assert saved.read_bytes() == before
