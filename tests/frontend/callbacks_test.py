"""Callbacks of `fit`, and setting weights."""

import numpy as np
import pytest
from models import (
    assert_same_bits,
    encoder,
    examples,
    initializers,
    make_trainer,
    mlp_weights,
    normal,
    onnx_runtime,
    token_examples,
)

import benday


def test_callbacks_see_every_step_and_epoch():
    batches, records = [examples(seed=seed) for seed in range(3)], []
    history = make_trainer().fit(batches, epochs=2, callbacks=[records.append], progress=False)
    by_hand = make_trainer()
    steps = [
        {"epoch": 1 + step // 3, "step": step + 1, "loss": by_hand.step(batches[step % 3])}
        for step in range(6)
    ]
    assert records == [*steps[:3], history[0], *steps[3:], history[1]]


@pytest.mark.parametrize(
    ("stops", "steps", "epochs"),
    [(lambda record: record.get("step") == 6, 6, 1), (lambda record: "step" not in record, 4, 1)],
)
def test_a_run_that_a_callback_stops_can_be_resumed(stops, steps, epochs, tmp_path):
    options = {"batch_size": 4, "epochs": 3, "progress": False}
    trainer, whole, path = make_trainer(), make_trainer(), tmp_path / "run"
    history = trainer.fit(examples(), **options, checkpoint=path, callbacks=[stops])
    assert (trainer.steps, len(history)) == (steps, epochs)
    resumed = make_trainer()
    resumed.fit(examples(), **options, resume=path)
    whole.fit(examples(), **options)
    assert_same_bits(resumed.parameters(), whole.parameters())


def test_only_true_stops_and_errors_pass_through():
    trainer = make_trainer()
    assert len(trainer.fit(examples(), epochs=2, callbacks=[len], progress=False)) == 2
    with pytest.raises(KeyError):
        trainer.fit(examples(), callbacks=[lambda record: record["absent"]], progress=False)
    with pytest.raises(benday.Error, match="callbacks must be a list of functions"):
        trainer.fit(examples(), callbacks=print)


def test_weights_that_are_set_are_used_and_exported(tmp_path):
    trainer, new, x = make_trainer(), normal(3, 8, seed=5), examples()["x"]
    trainer.set_parameters({"fc2.weight": new.astype(np.float64)})
    weights = mlp_weights()
    hidden = np.tanh(x @ weights["fc1.weight"].T + weights["fc1.bias"])
    wanted = hidden @ new.T + weights["fc2.bias"]
    np.testing.assert_allclose(trainer.predict({"x": x})["y"], wanted, atol=1e-5)
    trainer.export(tmp_path / "set.onnx")
    np.testing.assert_array_equal(initializers(tmp_path / "set.onnx")["fc2.weight"], new)


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"fc2.weight": np.zeros((8, 3))}, "has the shape"),
        ({"fc2.weight": np.full((3, 8), np.nan)}, "not all finite"),
        ({"fc3.weight": np.zeros(3)}, "is no weight that trains"),
    ],
)
def test_wrong_weights_change_nothing(wrong, cause):
    trainer = make_trainer()
    with pytest.raises(benday.Error, match=cause):
        trainer.set_parameters({"fc1.bias": np.ones(8)} | wrong)
    assert_same_bits(trainer.parameters(), mlp_weights())


@pytest.mark.parametrize("pooling", ["mean", "first", "none"])
def test_a_new_layer_pools_as_asked(pooling, tmp_path):
    batch = token_examples()
    trainer = make_trainer(encoder(), num_classes=3, pooling=pooling)
    trainer.export(tmp_path / "new.onnx")
    tokens, mask = onnx_runtime(encoder(), batch)["last_hidden_state"], batch["attention_mask"]
    mean = (tokens * mask[..., None]).sum(1) / mask.sum(1, keepdims=True)
    pooled = {"mean": mean, "first": tokens[:, 0], "none": tokens}[pooling]
    wanted = pooled @ trainer.parameters()["classifier.weight"].T
    np.testing.assert_allclose(
        onnx_runtime(tmp_path / "new.onnx", batch)["logits"], wanted, atol=1e-5
    )
    inner = trainer.predict(batch, ["features"])["features"]
    np.testing.assert_allclose(inner, tokens, atol=1e-4)
