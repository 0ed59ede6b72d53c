"""ONNX's own Attention, as PyTorch exports it from opset 23 on."""

import exporters
import numpy as np
import onnx.parser
import pytest
import torch
import transformers
from comparison import compare, prepare

import benday

DEVICES = ["cpu", "reference"]


def attention(queries, keys):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 23]>
        attention (float[2,4,{queries},8] q, float[2,2,{keys},8] k, float[2,2,{keys},5] v,
                   bool[2,1,1,{keys}] mask) => (float[2,4,{queries},5] output)
        <float[1] w = {{1}}> {{
            y = Attention <is_causal = 1> (q, k, v, mask)
            output = Mul(y, w)
        }}""")


def left_padded(queries, keys):
    torch.manual_seed(0)
    shapes = {"q": (2, 4, queries, 8), "k": (2, 2, keys, 8), "v": (2, 2, keys, 5)}
    inputs = {name: torch.randn(shape) for name, shape in shapes.items()}
    return inputs, (torch.arange(keys) >= torch.tensor([[0], [keys // 2]])).reshape(2, 1, 1, keys)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("queries", "keys"), [(3, 4), (130, 130)])
def test_queries_that_see_no_key_give_zeros_and_no_gradient(device, queries, keys):
    inputs, mask = left_padded(queries, keys)
    labels = torch.randn(2, 4, queries, 5)
    batch = {name: x.numpy() for name, x in (inputs | {"mask": mask, "labels": labels}).items()}
    expected = torch.nn.functional.scaled_dot_product_attention(
        *(x.requires_grad_() for x in inputs.values()),
        mask & torch.ones(queries, keys, dtype=bool).tril(),
        enable_gqa=True,
    )
    torch.nn.functional.mse_loss(expected, labels).backward()

    trainer = benday.Trainer(
        attention(queries, keys),
        loss="mse",
        optimizer=benday.optim.SGD(lr=0),
        train=["w"],
        device=device,
    )
    output = trainer.predict({name: batch[name] for name in [*inputs, "mask"]})["output"]
    assert not output[1, :, : keys // 2].any()
    np.testing.assert_allclose(output, expected.detach(), atol=1e-5)
    for name, gradient in trainer.input_gradients(batch, list(inputs)).items():
        want = inputs[name].grad.numpy()
        np.testing.assert_allclose(gradient, want, atol=1e-4 * np.abs(want).max())


@pytest.mark.parametrize("device", DEVICES)
def test_a_nan_is_not_taken_for_a_blind_query(device):
    inputs, mask = left_padded(30, 30)
    inputs["q"][1, 2, 20, 0] = torch.nan
    batch = {name: x.numpy() for name, x in (inputs | {"mask": mask}).items()}
    output = benday.Runner(attention(30, 30), device).run(batch)["output"]
    assert np.argwhere(np.isnan(output).any(-1)).tolist() == [[1, 2, 20]]


def decoder():
    config = transformers.LlamaConfig(
        vocab_size=50,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
        use_cache=False,
    )
    mask = torch.arange(70) < torch.tensor([[70], [41]])
    inputs = {"input_ids": torch.randint(50, (2, 70)), "attention_mask": mask.long()}
    return transformers.LlamaForCausalLM(config), inputs


def test_an_exported_decoder_holds_no_square():
    network, inputs = prepare(decoder)
    models = []

    def export(network, inputs):
        models.append(exporters.dynamo(network, inputs, opset_version=23))
        return models[-1]

    compare(network, inputs, export)
    assert "Attention" in {node.op_type for node in models[0].graph.node}
    report = benday.Runner(models[0]).profile({name: x.numpy() for name, x in inputs.items()})
    assert not [step for step in report.data["steps"] if ",70,70]" in step["types"]]
