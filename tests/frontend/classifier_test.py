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
