"""Networks that go between tokens and images need no copy for it."""

import pytest
import torch
from layouts import check, transposes
from torch import nn
from torch.nn import functional

pytestmark = pytest.mark.filterwarnings("ignore")

CHANNELS, HEIGHT, WIDTH = 10, 4, 6


def tokens_of(images):
    return images.flatten(2).transpose(1, 2)


def images_of(tokens):
    return tokens.transpose(1, 2).reshape(-1, CHANNELS, HEIGHT, WIDTH)


class Network(nn.Module):
    """From tokens to a loss. `block` takes the network for its layers."""

    def __init__(self, block):
        super().__init__()
        self.first, self.last = nn.Linear(3, CHANNELS), nn.Linear(CHANNELS, 7)
        self.conv = nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1, groups=CHANNELS)
        self.block = block

    def forward(self, x):
        return self.last(self.block(self, self.first(x))).sin().mean()


def feed_forward(net, tokens):
    """As in SegFormer and PVT."""
    return functional.gelu(tokens_of(net.conv(images_of(tokens))))


def projection(net, tokens):
    """As in CvT. The last layer's product takes in the transpose."""
    return tokens_of(net.conv(images_of(tokens)))


def twice(net, tokens):
    """Both directions of the product between the convolutions meet an image."""
    mixed = projection(net, tokens) @ net.last.weight.T @ net.last.weight
    return projection(net, mixed)


def residual(net, tokens):
    """As in ConvNeXt."""
    images = images_of(tokens).tanh()
    inner = net.conv(images).permute(0, 2, 3, 1).softmax(-1)
    return tokens_of(net.conv(images + inner.permute(0, 3, 1, 2)))


def head(net, tokens):
    """As in SegFormer's, which enlarges and joins its stages."""
    large = functional.interpolate(images_of(tokens), scale_factor=2, mode="bilinear")
    return tokens_of(net.conv(torch.cat([large[:, 3:], large[:, :3].tanh()], 1)))


def patches(net, tokens):
    """As in MobileViT, whose sequences are the pixels at one place in each patch."""
    images = net.conv(images_of(tokens))
    cut = images.reshape(-1, 2, WIDTH // 2, 2).transpose(1, 2)
    return cut.reshape(-1, CHANNELS, HEIGHT * WIDTH // 4, 4).transpose(1, 3).softmax(-1)


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize(
    ("block", "copies"),
    [(feed_forward, 0), (projection, 0), (twice, 0), (residual, 0), (head, 0), (patches, 3)],
)
def test_gradients_are_pytorchs_with_few_copies(block, copies, rows):
    torch.manual_seed(0)
    moves = transposes(check(Network(block), torch.randn(rows, HEIGHT * WIDTH, 3)))
    assert len(moves) <= copies, moves


@pytest.mark.parametrize("option", ["accumulate", "replicas"])
def test_a_batch_can_be_cut(option):
    torch.manual_seed(0)
    check(Network(twice), torch.randn(4, HEIGHT * WIDTH, 3), **{option: 2})
