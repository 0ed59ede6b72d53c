"""What `num_classes` does to a model."""

import numpy as np
import onnx
import pytest
from models import (
    WIDTH,
    assert_close,
    assert_same_bits,
    encoder,
    examples,
    initializers,
    make_trainer,
    mlp,
    mlp_weights,
    normal,
    onnx_runtime,
    parse,
    token_examples,
)

import benday


def export(trainer, folder):
    trainer.export(folder / "out.onnx")
    onnx.checker.check_model(folder / "out.onnx", full_check=True)
    return folder / "out.onnx"


@pytest.mark.parametrize("last", ["Identity", "Softmax"])
def test_last_linear_layer_is_replaced(last, tmp_path):
    trainer = make_trainer(mlp(last), num_classes=5)
    weights = trainer.parameters()
    assert (weights["fc2.weight"].shape, weights["fc2.bias"].shape) == ((5, 8), (5,))
    assert 0 < np.abs(weights["fc2.weight"]).max() <= 8**-0.5
    np.testing.assert_array_equal(weights["fc1.weight"], mlp_weights()["fc1.weight"])
    trainer.step(examples() | {"labels": np.arange(16) % 5})
    assert_close(onnx_runtime(export(trainer, tmp_path), examples()), trainer.predict(examples()))


def test_new_layer_follows_the_seed():
    first, again, other = (make_trainer(num_classes=5, seed=s).parameters() for s in [1, 1, 2])
    assert_same_bits(first, again)
    assert (first["fc2.weight"] != other["fc2.weight"]).all()


def test_replacing_a_tied_layer_leaves_the_table(tmp_path):
    model = parse(
        """(int64[n] ids) => (float[n, 6] y) {
            rows = Gather(table, ids)
            columns = Transpose(table)
            y = MatMul(rows, columns)
        }""",
        {"table": normal(6, 4)},
    )
    path = export(make_trainer(model, num_classes=2), tmp_path)
    np.testing.assert_array_equal(initializers(path)["table"], normal(6, 4))
    assert onnx_runtime(path, {"ids": np.arange(3)})["y"].shape == (3, 2)


def test_encoder_is_pooled_over_its_unmasked_tokens(tmp_path):
    trainer, batch = make_trainer(encoder(), num_classes=3), token_examples()
    features = onnx_runtime(encoder(), batch)["last_hidden_state"]
    mask, weights = batch["attention_mask"][..., None], trainer.parameters()
    assert weights["classifier.weight"].shape == (3, WIDTH)
    pooled = (features * mask).sum(axis=1) / mask.sum(axis=1)
    logits = pooled @ weights["classifier.weight"].T + weights["classifier.bias"]
    expected = {"logits": logits, "last_hidden_state": features}
    assert list(trainer.predict(batch)) == list(expected)
    assert_close(trainer.predict(batch), expected)
    assert_close(onnx_runtime(export(trainer, tmp_path), batch), expected)


@pytest.mark.parametrize("opset", [11, 13, 18])
@pytest.mark.parametrize(("shape", "axes"), [((2, 4), ()), ((2, 5, 4), 1), ((2, 4, 3, 3), (2, 3))])
def test_features_are_pooled_with_the_ops_of_the_opset(opset, shape, axes, tmp_path):
    declared = f"float[n, {', '.join(map(str, shape[1:]))}]"
    model = parse(f"({declared} x) => ({declared} y) {{y = Relu(x)}}", opset=opset)
    trainer, x = make_trainer(model, num_classes=3), normal(*shape)
    expected = np.maximum(x, 0).mean(axes) @ trainer.parameters()["classifier.weight"].T
    logits = onnx_runtime(export(trainer, tmp_path), {"x": x})["logits"]
    np.testing.assert_allclose(logits, expected, atol=1e-6)


@pytest.mark.parametrize("last", ["Identity", "Softmax"])
def test_known_classes_keep_their_weights(last):
    weights = make_trainer(mlp(last), num_classes=4, kept_classes=[2, None, 0, 1]).parameters()
    for name in ["fc2.weight", "fc2.bias"]:
        np.testing.assert_array_equal(weights[name][[2, 3, 0]], mlp_weights()[name])


@pytest.mark.parametrize("matrix", ["w", "t"])
def test_known_classes_keep_their_columns(matrix, tmp_path):
    model = parse(
        f"""(float[n, 4] x) => (float[n, 3] y) {{
            t = Transpose(v) p = MatMul(x, {matrix}) y = Add(p, b)}}""",
        {"w": normal(4, 3), "v": normal(3, 4), "b": normal(1, 3)},
    )
    path = export(make_trainer(model, num_classes=4, kept_classes=[0, 1, 2, None]), tmp_path)
    old, new = (onnx_runtime(each, examples())["y"] for each in (model, path))
    np.testing.assert_allclose(new[:, :3], old, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "kept", "message"),
    [(mlp(), [0, 3], "has 3"), (mlp(), [0], "1 entries for 2"), (encoder(), [0, 1], "linear")],
)
def test_classes_that_cannot_be_kept_are_refused(model, kept, message):
    with pytest.raises(benday.Error, match=message):
        make_trainer(model, num_classes=2, kept_classes=kept)


def test_old_class_names_are_not_exported(tmp_path):
    model = mlp()
    onnx.helper.set_model_props(model, {"benday.classes": '["a", "b", "c"]', "author": "kept"})
    exported = onnx.load(export(make_trainer(model, num_classes=3), tmp_path))
    assert [entry.key for entry in exported.metadata_props] == ["author"]
