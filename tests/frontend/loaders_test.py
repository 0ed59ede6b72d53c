"""Data as PyTorch's users have it, and gradients for inputs."""

import numpy as np
import pytest
import torch
from models import assert_same_bits, examples, make_trainer, mlp_weights
from torch.utils.data import DataLoader, TensorDataset

import benday

DATA = examples()
BATCHES = [{name: array[i : i + 4] for name, array in DATA.items()} for i in range(0, 16, 4)]


def generated():
    yield from BATCHES


@pytest.mark.filterwarnings("ignore:the model and the loss do not read")
@pytest.mark.parametrize(
    "data",
    [
        DataLoader(TensorDataset(*map(torch.tensor, DATA.values())), batch_size=4),
        generated,
        [({"x": batch["x"]}, batch["labels"]) for batch in BATCHES],
        [{"x": b["x"], "label": b["labels"], "id": ["a", None, 3, 4]} for b in BATCHES],
    ],
)
def test_each_form_trains_as_the_dicts_do(data):
    trainer, plain = make_trainer(), make_trainer()
    assert trainer.fit(data, epochs=2, validation=data, progress=False) == plain.fit(
        BATCHES, epochs=2, validation=BATCHES, progress=False
    )
    assert_same_bits(trainer.parameters(), plain.parameters())


def test_tuples_follow_the_inputs():
    trainer = make_trainer()
    assert trainer.inputs == ["x", "labels"]
    assert trainer.evaluate((DATA["x"], DATA["labels"])) == trainer.evaluate(DATA)
    with pytest.raises(benday.Error, match="3 unnamed arrays for the inputs"):
        trainer.step((DATA["x"], DATA["x"], DATA["labels"]))
    with pytest.warns(UserWarning, match="do not read 'weight'"):
        trainer.step(DATA | {"weight": np.ones(16)})


@pytest.mark.parametrize("options", [{}, {"accumulate": 2}, {"freeze": ["fc1.*"]}])
def test_gradients_for_inputs(options):
    weights = {name: torch.tensor(value) for name, value in mlp_weights().items()}
    x = torch.tensor(DATA["x"], requires_grad=True)
    hidden = torch.tanh(x @ weights["fc1.weight"].T + weights["fc1.bias"])
    scores = hidden @ weights["fc2.weight"].T + weights["fc2.bias"]
    torch.nn.functional.cross_entropy(scores, torch.tensor(DATA["labels"])).backward()
    trainer = make_trainer(**options)
    np.testing.assert_allclose(trainer.input_gradients(DATA, ["x"])["x"], x.grad, atol=1e-6)
    assert_same_bits(trainer.parameters(), make_trainer(**options).parameters())
    with pytest.raises(benday.Error, match="'y' is no input of floats"):
        trainer.input_gradients(DATA, ["y"])
