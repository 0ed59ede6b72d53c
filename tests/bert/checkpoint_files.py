"""Tiny random checkpoints, as `transformers` writes them."""

import json

import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
torch.set_num_threads(1)

SIZES = {
    "vocab_size": 50,
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "max_position_embeddings": 32,
}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}

_RANDOM = np.random.default_rng(0)
INPUTS = {
    "input_ids": _RANDOM.integers(1, 50, (3, 7)),
    "attention_mask": (np.arange(7) < np.array([[7], [4], [2]])).astype(np.int64),
    "token_type_ids": _RANDOM.integers(0, 2, (3, 7)),
}


def random_model(architecture, **settings):
    """Biases and norms are random too, so that no two weights can be confused."""
    torch.manual_seed(0)
    model = getattr(transformers, architecture)(transformers.BertConfig(**SIZES | settings))
    for weight in model.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    return model.eval()


def reload(folder):
    """By `transformers`, which must find just the weights that it expects."""
    (architecture,) = json.loads((folder / "config.json").read_text())["architectures"]
    kind = getattr(transformers, architecture)
    model, account = kind.from_pretrained(folder, output_loading_info=True)
    assert not any(account.values()), account
    return model


def as_tensors(arrays):
    return {name: torch.as_tensor(array) for name, array in arrays.items()}


def outputs_of(model, inputs=INPUTS):
    with torch.no_grad():
        return {name: value.numpy() for name, value in model(**as_tensors(inputs)).items()}


def assert_close(actual, expected):
    assert list(actual) == list(expected)
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], 1e-4, 2e-5, err_msg=name)


def change_config(folder, **entries):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | entries))


def change_weights(folder, change):
    path = folder / "model.safetensors"
    weights = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file(change(weights), path)
