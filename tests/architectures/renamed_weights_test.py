"""Weights that an exporter renames, merges or splits train as PyTorch's do."""

import exporters
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional

import benday
from benday.optim import SGD

pytestmark = pytest.mark.filterwarnings("ignore")


class Block(nn.Module):
    def __init__(self, bias):
        super().__init__()
        self.norm, self.dense = nn.LayerNorm(6), nn.Linear(6, 6, bias=bias)

    def forward(self, x):
        return x + self.dense(self.norm(x)).tanh()


class Network(nn.Module):
    """New, so its norms are equal. Its head is tied to its table."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table = nn.Embedding(11, 6)
        self.encoder = nn.Sequential(Block(bias=True), Block(bias=False))
        self.pooler = nn.Linear(6, 6, bias=False)
        self.head = nn.Linear(6, 11, bias=False)
        self.head.weight = self.table.weight
        self.temperature = nn.Parameter(torch.tensor(2.0))

    def forward(self, *inputs):
        return self.head(self.pooler(self.encoder(self.table(inputs[0])))) / self.temperature


IDS = torch.arange(12).reshape(3, 4) % 11


@pytest.fixture(scope="module", params=[exporters.torchscript, exporters.dynamo])
def model(request):
    return request.param(Network().eval(), {"ids": IDS})


@pytest.mark.parametrize(
    ("options", "rates"),
    [
        ({}, {}),
        ({"freeze": ["encoder.*"]}, {"encoder": 0}),
        ({"freeze": ["encoder.1.dense.weight", "pooler.*"]}, {"encoder.1.dense": 0, "pooler": 0}),
        ({"freeze": ["table.*"]}, {"table": 0}),
        ({"freeze": ["head.weight"]}, {"table": 0}),
        ({"train": ["encoder.0.*"]}, {"": 0, "encoder.0": 0.5}),
        ({"overrides": {"encoder.*.dense.weight": {"lr": 0.1}}}, {"dense.weight": 0.1}),
    ],
    ids=str,
)
def test_training_follows_pytorchs_parameters(model, options, rates, tmp_path):
    options = dict(options)
    optimizer = SGD(0.5, overrides=options.pop("overrides", None))
    trainer = benday.Trainer(model, loss="cross_entropy", optimizer=optimizer, **options)
    network = Network()
    for _ in range(2):
        trainer.step({"ids": IDS, "labels": IDS.flip(0)})
        network.zero_grad()
        functional.cross_entropy(network(IDS).mT, IDS.flip(0)).backward()
        for name, weight in network.named_parameters():
            rate = [0.5, *(rate for part, rate in rates.items() if part in name)][-1]
            weight.data -= rate * weight.grad

    trainer.export(tmp_path / "out.onnx")
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    (scores,) = onnxruntime.InferenceSession(tmp_path / "out.onnx").run(None, {"ids": IDS.numpy()})
    np.testing.assert_allclose(scores, network(IDS).detach(), atol=1e-4)


def test_what_the_exporter_has_recorded_as_a_buffer_does_not_train():
    class Projected(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("projection", torch.randn(4, 5))
            self.scale = nn.Parameter(torch.rand(5))

        def forward(self, *inputs):
            return inputs[0] @ self.projection * self.scale

    model = exporters.dynamo(Projected().eval(), {"x": torch.randn(3, 4)})
    assert list(benday.Trainer(model, loss="mse", optimizer=SGD()).parameters()) == ["scale"]


class PowerMean(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense, self.p = nn.Linear(4, 4), nn.Parameter(torch.full((1,), 3.0))

    def forward(self, *inputs):
        x = self.dense(inputs[0])
        return x.clamp(min=0.1).pow(self.p).mean(-1) + x.pow(2).mean(-1)


@pytest.mark.parametrize("export", [exporters.torchscript, exporters.dynamo])
def test_a_learned_exponent_trains_and_a_written_one_does_not(export):
    torch.manual_seed(0)
    network, x = PowerMean(), torch.randn(5, 4)
    trainer = benday.Trainer(export(network, {"x": x}), loss="mse", optimizer=SGD(0))
    network(x).square().mean().backward()
    gradients = trainer.gradients({"x": x.numpy(), "labels": np.zeros(5, np.float32)})
    assert len(gradients) == 3
    np.testing.assert_allclose(gradients["p"], network.p.grad, rtol=1e-3, atol=1e-6)
