"""BERT's formulas in PyTorch. `w` maps the library's names to tensors, and `c` is a config."""

import math

import numpy as np
import torch
from torch.nn import functional

ACTIVATIONS = {
    "linear": lambda x: x,
    "relu": torch.relu,
    "LRelu": lambda x: functional.leaky_relu(x, 0.1),
    "gelu": functional.gelu,
    "gelu_new": lambda x: functional.gelu(x, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
}


def tensors(arrays, dtype=torch.float64):
    """Leaves, of which the floats take gradients."""
    return {
        name: torch.tensor(array, dtype=dtype, requires_grad=True)
        if array.dtype.kind == "f"
        else torch.tensor(array.astype(np.int64))
        for name, array in arrays.items()
    }


def under(w, scope):
    return {name.removeprefix(scope): t for name, t in w.items() if name.startswith(scope)}


def linear(w, x, matrix, bias):
    return x @ w[matrix] + w.get(bias, 0)


def layer_norm(c, w, x):
    return functional.layer_norm(x, x.shape[-1:], w["Gamma"], w["Beta"], c.layer_norm_eps)


def relative_positions(length, limit):
    return torch.tensor(
        [[max(-limit, min(limit, j - i)) + limit for j in range(length)] for i in range(length)]
    )


def relative_embeddings(c, w, length, depth):
    limit = c.max_relative_position
    if c.positions == "relative_sinusoidal":
        rows = [
            [(math.sin, math.cos)[i % 2](p / 10000 ** (i // 2 * 2 / depth)) for i in range(depth)]
            for p in range(2 * limit + 1)
        ]
        w = {"Relative_Dict": torch.tensor(rows, dtype=torch.float64)}
    return w["Relative_Dict"][relative_positions(length, limit)]


def kept_by_thresholds(c, padding_start, masked_count):
    """[B, S]"""
    j = torch.arange(c.sequence_length)
    s, m = (t.reshape(len(t), -1) for t in (padding_start, masked_count))
    return ((j < m) | (j >= c.mask_tokens)) & (j < s)


def attend(c, w, projections, kept, heads):
    """`kept` is None, [B, keys] or [B, queries, keys]."""
    q, k, v = (x.unflatten(-1, (heads, -1)) for x in projections)
    scores = torch.einsum("bind,bjnd->bnij", q, k)
    if c.positions != "absolute":
        e = relative_embeddings(c, w, q.shape[1], q.shape[3])
        scores = scores + torch.einsum("bind,ijd->bnij", q, e)
    scores = scores / math.sqrt(q.shape[3])
    if kept is not None:
        kept = kept.to(q.dtype).reshape(len(q), 1, -1, k.shape[1])
        scores = scores + c.mask_score * (1 - kept)
    p = scores.softmax(-1)
    z = torch.einsum("bnij,bjnd->bind", p, v)
    if c.positions != "absolute":
        z = z + torch.einsum("bnij,ijd->bind", p, e)
    return z.flatten(2)


def attention(c, w, source, target, kept, heads=None, activations=("linear",) * 3):
    projections = [
        ACTIVATIONS[activation](linear(w, x, name, f"{name}_Bias"))
        for x, name, activation in zip((source, target, target), "QKV", activations, strict=True)
    ]
    return attend(c, w, projections, kept, heads or c.num_attention_heads)


def self_attention(c, w, x, kept):
    if "QKV" in w:
        z = attend(c, w, linear(w, x, "QKV", "QKV_Bias").chunk(3, -1), kept, c.num_attention_heads)
    else:
        z = attention(c, w, x, x, kept)
    return layer_norm(c, w, x + linear(w, z, "Out", "Out_Bias"))


def encoder_layer(c, w, x, kept):
    x = self_attention(c, under(w, "Attention/"), x, kept)
    w = under(w, "FF/")
    inner = ACTIVATIONS[c.hidden_act](linear(w, x, "1/W", "1/B"))
    return layer_norm(c, w, x + linear(w, inner, "2/W", "2/B"))


def encoder_stack(c, w, x, kept):
    layers = [x]
    for i in range(c.num_hidden_layers):
        layers.append(encoder_layer(c, under(w, f"Layer{i}/"), layers[-1], kept))
    return layers[1:]


def embedding_postprocessor(c, w, x, types, positions=None):
    w = under(w, "Embedding/")
    if types is not None:
        x = x + w["Segment_Dict"][types]
    if c.positions == "absolute":
        x = x + w["Positional_Dict"][torch.arange(x.shape[1]) if positions is None else positions]
    return layer_norm(c, w, x)


def encoder(c, w, ids, types, kept, positions=None):
    types = types if c.use_token_type_ids else torch.zeros_like(ids)
    x = embedding_postprocessor(c, w, w["Embedding/Embedding_Dict"][ids], types, positions)
    return encoder_stack(c, w, x, kept if c.use_input_mask else None)[-1]


def pooler(w, token):
    return torch.tanh(linear(w, token, "NSP/PoolW", "NSP/PoolB"))


def next_sentence_logits(w, pooled):
    return linear(w, pooled, "NSP/NspW", "NSP/NspB")


def word_logits(c, w, x, table):
    x = ACTIVATIONS[c.hidden_act](linear(w, x, "CLS/LMPredictionW", "CLS/LMPredictionB"))
    return layer_norm(c, under(w, "CLS/"), x) @ table.T + w.get("MLM/ProjectionB", 0)


def tokens_at(x, positions):
    return torch.stack([row[places] for row, places in zip(x, positions, strict=True)])


def pretraining_loss(words, next_sentence, ids, weights, labels):
    losses = functional.nll_loss(words, ids.flatten(), reduction="none") * weights.flatten()
    return losses.sum() / (weights.sum() + 1e-5) + functional.nll_loss(next_sentence, labels)
