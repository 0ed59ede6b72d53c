"""Stock exports train the parameters that PyTorch trains, with its gradients."""

import functools

import networks
import numpy as np
import pytest
import torch
from comparison import compare, learned, prepare
from exporters import dynamo, torchscript

import benday
from benday import _native

pytestmark = pytest.mark.filterwarnings("ignore")
torch.set_num_threads(1)

EXPORTERS = {
    "torchscript": torchscript,
    "torchscript_unfolded": functools.partial(
        torchscript, do_constant_folding=False, opset_version=14
    ),
    "dynamo": dynamo,
    "dynamo_unfolded": functools.partial(dynamo, optimize=False),
    # Has Attention, RotaryEmbedding and RMSNormalization.
    "dynamo_opset23": functools.partial(dynamo, opset_version=23, dynamic_shapes=None),
}

# The newer exporter takes seconds for each network, so it gets fewer.
EXPORTS = {
    "torchscript": """mlp bert llama t5 bart whisper wav2vec2 convnext mobilenet swin transformer
        gru gated classifier efficientnet deberta segmenter graph""",
    "torchscript_unfolded": "mlp bert transformer",
    "dynamo": "mlp bert wav2vec2 convnext gated",
    "dynamo_unfolded": "gated",
    "dynamo_opset23": "llama",
}


@pytest.mark.parametrize(
    ("exporter", "name"), [(key, name) for key, names in EXPORTS.items() for name in names.split()]
)
def test_matches_pytorch(exporter, name):
    compare(*prepare(getattr(networks, name)), EXPORTERS[exporter])


def test_a_classifiers_last_attention_reads_the_tokens_themselves():
    network, inputs = prepare(networks.classifier)
    trainer = benday.Trainer(
        torchscript(network, inputs), loss="mse", optimizer=benday.optim.SGD(0)
    )
    batch = {name: each.numpy() for name, each in inputs.items()}
    batch["labels"] = np.zeros((networks.BATCH, 2), np.float32)
    assert "f32[3,48,1,258]" in trainer._native.dump_ir(batch, "absorb_projections")


@pytest.mark.parametrize(
    ("exporter", "name"),
    [(torchscript, name) for name in ("bert", "llama", "convnext", "transformer", "gru", "gated")]
    + [(dynamo, "gated")],
)
def test_fresh_parameters_train_although_they_look_like_constants(exporter, name):
    network, inputs = prepare(getattr(networks, name), trained=False)
    trainer = benday.Trainer(exporter(network, inputs), loss="mse", optimizer=benday.optim.SGD(0))

    def distinct(arrays):
        """Exporters merge equal parameters, and rearrange and join others."""
        return np.unique(np.concatenate([array.ravel() for array in arrays]))

    trained = trainer.parameters().values()
    expected = [parameter.detach().numpy() for parameter in learned(network).values()]
    np.testing.assert_array_equal(distinct(trained), distinct(expected))
    for value in (0, 1):
        sizes = [{x.size for x in arrays if (x == value).all()} for arrays in (trained, expected)]
        assert sizes[0] == sizes[1]


def notes_on(model):
    return [choice[-1] for choice in _native.Model.parse(model.SerializeToString()).choices()]


def test_ties_are_pointed_out():
    def count(text, trained, **options):
        model = torchscript(*prepare(networks.bert, trained), **options)
        return sum(text in note for note in notes_on(model))

    assert count("with which it trains as one", trained=True) == 1
    assert count("trains as one tied weight", trained=True, do_constant_folding=False) == 1
