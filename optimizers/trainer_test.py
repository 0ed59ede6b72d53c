"""The optimizers that `optim.get` names, in a Trainer."""

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

import benday
from benday import optim

RANDOM = np.random.default_rng(0)
WEIGHTS = {
    "w": RANDOM.normal(size=(4, 3)).astype(np.float32),
    "b": RANDOM.normal(size=3).astype(np.float32),
}
BATCH = {
    "x": RANDOM.normal(size=(6, 4)).astype(np.float32),
    "labels": RANDOM.normal(size=(6, 3)).astype(np.float32),
}


def trainer_with(name, values, **options):
    graph = helper.make_graph(
        [helper.make_node("Gemm", ["x", "w", "b"], ["y"])],
        "linear",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 4])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n", 3])],
        [numpy_helper.from_array(value, name) for name, value in WEIGHTS.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    return benday.Trainer(model, loss="mse", optimizer=optim.get(name, **values), **options)


@pytest.mark.parametrize(("device", "clip_norm"), [("cpu", None), ("reference", 0.5)])
@pytest.mark.parametrize(
    ("name", "theirs", "values"),
    [
        ("adamax", torch.optim.Adamax, {}),
        ("scaled_adam", torch.optim.AdamW, {"lr": 0.1, "eps": 1e-3, "weight_decay": 0.1}),
        ("scaled_sgd", torch.optim.SGD, {"lr": 0.1, "weight_decay": 0.1}),
        ("rmsprop", torch.optim.RMSprop, {}),
        ("rmsprop", torch.optim.RMSprop, {"centered": True, "momentum": 0.5, "weight_decay": 0.1}),
        ("adagrad", torch.optim.Adagrad, {"weight_decay": 0.1}),
        ("adadelta", torch.optim.Adadelta, {"weight_decay": 0.1}),
    ],
)
def test_results_are_pytorchs(name, theirs, values, device, clip_norm):
    trainer = trainer_with(name, values, device=device, clip_norm=clip_norm)
    weights = {name: torch.tensor(value, requires_grad=True) for name, value in WEIGHTS.items()}
    optimizer = theirs(weights.values(), **values)
    for _ in range(5):
        trainer.step(BATCH)
        optimizer.zero_grad()
        y = torch.tensor(BATCH["x"]) @ weights["w"] + weights["b"]
        torch.nn.functional.mse_loss(y, torch.tensor(BATCH["labels"])).backward()
        if clip_norm:
            torch.nn.utils.clip_grad_norm_(weights.values(), clip_norm)
        optimizer.step()
    for name, value in trainer.parameters().items():
        np.testing.assert_allclose(value, weights[name].detach(), atol=5e-6)


def test_lamb_moves_each_weight_by_a_share_of_its_norm():
    trainer = trainer_with("lamb", {"lr": 0.01})
    trainer.step(BATCH)
    for name, value in trainer.parameters().items():
        moved = np.linalg.norm(value - WEIGHTS[name]) / np.linalg.norm(WEIGHTS[name])
        assert moved == pytest.approx(0.01, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("lamb", {"scaled_state": 1, "decoupled": 0, "weight_decay": 0.1}),
        ("adamax", {}),
        ("scaled_sgd", {"momentum": 0.9, "decay_ahead": 1, "weight_decay": 0.1}),
        ("rmsprop", {"centered": 1, "momentum": 0.9, "tensorflow": 1}),
        ("adagrad", {}),
        ("adadelta", {}),
    ],
)
def test_a_checkpoint_resumes_bit_for_bit(name, values, tmp_path):
    # The file's values prevail, but for those that decide what state there is.
    same_state = {key: x for key, x in values.items() if key not in ("decoupled", "tensorflow")}
    first = trainer_with(name, values, clip_norm=0.5)
    second = trainer_with(name, same_state, clip_norm=0.5)
    first.step(BATCH)
    first.save(tmp_path / "state.safetensors")
    second.restore(tmp_path / "state.safetensors")
    for _ in range(2):
        assert first.step(BATCH) == second.step(BATCH)
    np.testing.assert_equal(first.parameters(), second.parameters())


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("lamb", {"beta1": 1}, "beta1 must be below 1"),
        ("adamax", {"eps": 0}, "eps cannot be 0"),
        ("rmsprop", {"centered": 2}, "centered must be 0 or 1"),
        ("adagrad", {"alpha": 0.9}, "no setting 'alpha'"),
        ("scaled_sgd", {"velocity_scale": 0}, "velocity_scale cannot be 0"),
    ],
)
def test_bad_values_are_refused(name, values, message):
    with pytest.raises(benday.Error, match=message):
        trainer_with(name, values)
