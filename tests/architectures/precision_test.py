"""Under bfloat16, gradients are about as close to float32's as those of PyTorch's autocast."""

import functools

import exporters
import networks
import numpy as np
import pytest
import torch
from comparison import learned, prepare

import benday

NAMES = (
    "mlp bert llama t5 bart whisper wav2vec2 convnext mobilenet swin transformer gated resnet gru"
)


@functools.cache
def exported(name):
    network, inputs = prepare(getattr(networks, name))
    model = exporters.torchscript(network, inputs)
    batch = {value.name: inputs[value.name].numpy() for value in model.graph.input}
    labels = torch.randn_like(network(*inputs.values()))
    return network, inputs, model, batch | {"labels": labels.numpy()}


def trainer_of(name, **options):
    optimizer = benday.optim.AdamW(lr=1e-3)
    return benday.Trainer(exported(name)[2], loss="mse", optimizer=optimizer, threads=2, **options)


def gradients(name, **options):
    return trainer_of(name, **options).gradients(exported(name)[3])


def pytorch_gradients(name, autocast):
    network, inputs, _, batch = exported(name)
    network.zero_grad()
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        output = network(*inputs.values())
    torch.nn.functional.mse_loss(output.float(), torch.tensor(batch["labels"])).backward()
    return {key: p.grad.numpy().copy() for key, p in learned(network).items() if p.grad is not None}


def distance(got, want):
    squares = [(np.sum((got[key] - want[key]) ** 2), np.sum(want[key] ** 2)) for key in want]
    return np.sqrt(np.divide(*np.sum(squares, axis=0)))


@pytest.mark.parametrize("name", NAMES.split())
def test_gradients_are_as_close_as_autocasts(name):
    exact, rounded = gradients(name), gradients(name, precision="bfloat16")
    allowed = 1.5 * distance(pytorch_gradients(name, True), pytorch_gradients(name, False))
    assert 1e-4 < distance(rounded, exact) <= allowed
    # A sum that differs in its last bit may round the other way, so no two agree closely.
    for device in ("reference", "cpu:onednn"):
        other = gradients(name, precision="bfloat16", device=device)
        assert distance(other, exact) <= allowed
        assert distance(other, rounded) <= distance(rounded, exact)


@pytest.mark.parametrize("name", ["bert", "wav2vec2", "convnext", "mobilenet"])
def test_onednn_gives_the_gradients_of_float32(name):
    assert distance(gradients(name, device="cpu:onednn"), gradients(name)) < 1e-5


@pytest.mark.parametrize("device", ["cpu", "cpu:onednn", "reference"])
def test_a_layer_sums_rounded_operands_in_float32(device):
    network, inputs = torch.nn.Linear(64, 48), {"x": torch.randn(20, 64)}
    runner = benday.Runner(exporters.torchscript(network, inputs), device, precision="bfloat16")
    x, weight = (each.bfloat16().double() for each in (inputs["x"], network.weight))
    expected = (x @ weight.T + network.bias).detach()
    np.testing.assert_allclose(
        runner.run({"x": inputs["x"].numpy()})["output"], expected, atol=2e-6
    )


@pytest.mark.parametrize("device", ["cpu", "cpu:onednn"])
def test_a_wide_convolution_sums_rounded_operands_in_float32(device):
    network, inputs = torch.nn.Conv2d(96, 128, 3, padding=1), {"x": torch.randn(4, 96, 20, 20)}
    runner = benday.Runner(exporters.torchscript(network, inputs), device, precision="bfloat16")
    x, weight = (each.bfloat16().double() for each in (inputs["x"], network.weight))
    expected = torch.conv2d(x, weight, network.bias.double(), padding=1).detach()
    np.testing.assert_allclose(
        runner.run({"x": inputs["x"].numpy()})["output"], expected, atol=2e-5
    )


@pytest.mark.parametrize("device", ["cpu", "cpu:onednn", "reference"])
def test_each_turn_of_a_recurrence_sums_rounded_operands(device):
    class States(torch.nn.RNN):
        def forward(self, x):
            return super().forward(x)[0]

    def rounded(x):
        return x.detach().bfloat16().double()

    network, x = States(32, 96, bias=False), torch.randn(6, 8, 32)
    model = exporters.torchscript(network, {"x": x}, dynamic_axes=None)
    states = benday.Runner(model, device, precision="bfloat16").run({"x": x.numpy()})["output"]
    before = torch.cat([torch.zeros(1, 8, 96), torch.tensor(states[:-1])])
    sums = rounded(x) @ rounded(network.weight_ih_l0).T
    sums += rounded(before) @ rounded(network.weight_hh_l0).T
    np.testing.assert_allclose(states, sums.tanh(), atol=2e-6)


def test_both_products_of_a_low_rank_branch_are_rounded():
    class Branched(torch.nn.Sequential):
        def forward(self, x):
            return self[0](x) + self[2](self[1](x)) * 2

    network = Branched(
        *(torch.nn.Linear(*sizes, False) for sizes in [(64, 96), (64, 16), (16, 96)])
    )
    inputs = {"x": torch.randn(20, 64).bfloat16().float()}
    runner = benday.Runner(exporters.torchscript(network, inputs), precision="bfloat16")
    x = inputs["x"].double()
    base, down, up = (layer.weight.detach().bfloat16().double() for layer in network)
    expected = x @ base.T + (x @ down.T).bfloat16().double() @ up.T * 2
    actual = runner.run({"x": inputs["x"].numpy()})["output"]
    assert np.median(np.abs(actual - expected.numpy())) < 1e-6


def test_resuming_is_exact(tmp_path):
    batch = exported("bert")[3]
    first, second = (trainer_of("bert", precision="bfloat16") for _ in range(2))
    first.step(batch)
    first.save(tmp_path / "checkpoint")
    second.restore(tmp_path / "checkpoint")
    assert [first.step(batch) for _ in range(3)] == [second.step(batch) for _ in range(3)]
    for name, weight in first.parameters().items():
        assert weight.dtype == np.float32
        np.testing.assert_array_equal(weight, second.parameters()[name])


def test_auto_says_what_it_chose():
    chosen = trainer_of("mlp", precision="auto").precision
    assert distance(gradients("mlp", precision="auto"), gradients("mlp", precision=chosen)) == 0
    assert trainer_of("mlp", precision="auto", device="reference").precision == "float32"
    with pytest.raises(benday.Error, match=r"float32.*bfloat16.*auto"):
        trainer_of("mlp", precision="half")
