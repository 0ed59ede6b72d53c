"""Recurrent layers whose rows are divided among threads have PyTorch's gradients."""

import exporters
import numpy as np
import onnx
import pytest
import torch
from torch import nn

import benday

pytestmark = pytest.mark.filterwarnings("ignore")
torch.set_num_threads(1)

STEPS = 19  # The chains meet after 16.
WIDTH = 64


class Network(nn.Module):
    def __init__(self, kind, ragged, **options):
        super().__init__()
        self.layer = kind(WIDTH, WIDTH, **options)
        self.ragged = ragged

    def forward(self, x, lengths):
        if self.ragged:
            x = nn.utils.rnn.pack_padded_sequence(x, lengths)
        y, state = self.layer(x)
        if self.ragged:
            y = nn.utils.rnn.pad_packed_sequence(y)[0]
        last = state[1] if isinstance(state, tuple) else state
        return y.sin().mean() + (last * lengths[:, None] / STEPS).square().mean()


def check(network, rows, chains, **options):
    lengths = torch.randint(1, STEPS, (rows,)).sort(descending=True).values
    lengths[0] = STEPS
    inputs = {"x": torch.randn(STEPS, rows, WIDTH), "lengths": lengths}
    model = exporters.torchscript(network, inputs, dynamic_axes=None, do_constant_folding=False)
    trainer = benday.Trainer(
        model.SerializeToString(), loss="output", optimizer=benday.optim.SGD(1), **options
    )
    batch = {name: each.numpy() for name, each in inputs.items()}
    program = trainer._native.dump_ir(batch, "cpu_chain_loops")
    assert program.count(f"chains={chains}") == (program.count(" loop(") if chains > 1 else 0)

    loss = network(**inputs)
    loss.backward()
    assert trainer.step(batch) == pytest.approx(loss.item(), abs=1e-6)
    after = trainer.parameters()
    for name, weight in network.named_parameters():
        gradient = weight.grad.numpy()
        np.testing.assert_allclose(
            weight.detach().numpy() - after[name],
            gradient,
            atol=1e-4 * np.abs(gradient).max() + 2e-8,
            err_msg=name,
        )


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize("ragged", [False, True])
def test_layers_in_both_directions(kind, ragged):
    check(Network(kind, ragged, bidirectional=True, num_layers=2), rows=24, chains=2, threads=2)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize(
    ("rows", "threads", "chains"),
    [(24, 3, 3), (8, 4, 2), (23, 2, 1), (24, 1, 1), (192, 4, 4), (WIDTH, 2, 2), (3 * WIDTH, 2, 2)],
)
def test_any_rows_and_threads(kind, rows, threads, chains):
    check(Network(kind, ragged=False), rows, chains, threads=threads)


def test_in_a_memory_budget():
    check(Network(nn.LSTM, ragged=True), rows=24, chains=2, threads=2, memory_budget=3_000_000)


def test_a_gru_that_resets_first_packs_its_weights_before_its_loops():
    """PyTorch exports no such layer, though it is ONNX's default."""
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17]>
        gru (float[{STEPS},24,{WIDTH}] x) => (float[{STEPS},1,24,{WIDTH}] y) {{
            y = GRU<hidden_size = {WIDTH}>(x, w, r)
        }}""")
    for name in "wr":
        weight = torch.randn(1, 3 * WIDTH, WIDTH).numpy()
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    trainer = benday.Trainer(model, loss="mse", optimizer=benday.optim.SGD(1), threads=2)
    x = torch.randn(STEPS, 24, WIDTH).numpy()
    program = trainer._native.dump_ir({"x": x, "labels": x[:, None]}, "cpu_chain_loops")
    assert (program.count("cpu.pack("), program.count("chains=2")) == (4, 2)
