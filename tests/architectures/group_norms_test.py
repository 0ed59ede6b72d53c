"""Group and instance norms between convolutions keep the layout, and have PyTorch's gradients."""

import pytest
import torch
from layouts import check, transposes
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore")

CHANNELS = 12


class Network(nn.Module):
    """`after` takes the normalised images, and a value for each of their channels."""

    def __init__(self, axes, norm, after=lambda y, _: y):
        super().__init__()
        convolution = [nn.Conv1d, nn.Conv2d, nn.Conv3d][axes - 1]
        self.first = convolution(3, CHANNELS, 3, bias=False)
        self.last = convolution(CHANNELS, 2, 2)
        self.norm, self.after = norm, after
        for weight in norm.parameters():
            nn.init.normal_(weight, 1)

    def forward(self, x):
        images = self.first(x)
        means = images.mean(list(range(2, x.dim())), keepdim=True)
        return self.last(self.after(self.norm(images), means).sin()).square().mean()


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("shape", [(1, 3, 9), (2, 3, 6, 7), (4, 3, 5, 4, 6)])
@pytest.mark.parametrize("groups", [1, 4, CHANNELS])
@pytest.mark.parametrize("affine", [False, True])
def test_groups(shape, groups, affine):
    network = Network(len(shape) - 2, nn.GroupNorm(groups, CHANNELS, affine=affine))
    assert "layer_norm" not in check(network, torch.randn(shape))


@pytest.mark.parametrize("affine", [False, True])
def test_only_the_networks_input_and_output_are_transposed(affine):
    for norm in (nn.InstanceNorm2d(CHANNELS, affine=affine), nn.GroupNorm(3, CHANNELS)):
        program = check(Network(2, norm), torch.randn(2, 3, 6, 7))
        moves = transposes(program)
        assert not [line for line in moves if ",4,5" in line], moves


@pytest.mark.parametrize(
    "after",
    [
        lambda y, means: y * (1 + means) + means,  # As a diffusion model applies its time.
        lambda y, means: y * torch.linspace(0, 1, 5) + means,
        lambda y, means: y * means + y,
        lambda y, _: y * y,
        lambda y, _: (y.reshape(2, 6, 40) * torch.arange(6.0)[:, None]).reshape(y.shape),
        lambda y, _: (y.reshape(2, 24, 10) * torch.arange(24.0)[:, None] / 9).reshape(y.shape),
        lambda y, _: (y.reshape(4, 6, 20) + torch.arange(6.0)[:, None]).reshape(y.shape),
    ],
)
def test_whatever_follows(after):
    check(Network(2, nn.GroupNorm(4, CHANNELS), after), torch.randn(2, 3, 6, 7))


@pytest.mark.parametrize("option", ["accumulate", "replicas"])
def test_a_batch_can_be_cut(option):
    network, x = Network(2, nn.GroupNorm(4, CHANNELS)), torch.randn(4, 3, 6, 7)
    check(network, x, **{option: 2})


def test_a_large_mean_costs_little_precision():
    network = Network(2, nn.GroupNorm(CHANNELS, CHANNELS))
    check(network, torch.randn(2, 3, 20, 20) + 100, tolerance=2e-3)
