"""ONNX Runtime's fused ops give its outputs, and the gradients of those."""

import numpy as np
import onnx
import pytest
from files import assert_gradients, assert_runs, build, exported, normal, trainer_of, typed

import benday

TOKENS = normal(x=(2, 5, 8))
JOINED = normal(w=(8, 24), b=(24,))
NORM = normal(w=(8, 8), skip=(5, 8), gamma=(8,), beta=(8,), b=(8,))
IMAGE = normal(x=(2, 3, 4, 4))


def tables(width):
    angles = np.outer(np.arange(12), 50.0 ** -np.linspace(0, 1, width))
    return typed("f4", cos=np.cos(angles), sin=np.sin(angles))


# The nodes, the inputs, what trains, and then what else is stored and the outputs.
CASES = {
    "gelus": (
        "g = ms.BiasGelu(x, b) f = ms.FastGelu(g, beta) e = ms.Gelu(f) y = ms.QuickGelu(e)",
        TOKENS,
        normal(b=(8,), beta=(8,)),
    ),
    "gemm": (
        'y = ms.FusedGemm<activation="HardSigmoid", activation_alpha=0.1, activation_beta=0.4,'
        " transB=1, alpha=0.5>(x, w, b)",
        normal(x=(3, 4)),
        normal(w=(5, 4), b=(5,)),
    ),
    "convolution with a residual": (
        'y = ms.FusedConv<activation="Clip", activation_params=[-5.0, 6.0], pads=[1,1,1,1]>'
        "(x, w, b, x)",
        IMAGE,
        normal(0.2, w=(3, 3, 3, 3), b=(3,)),
    ),
    "product with moved batches": (
        "y = ms.FusedMatMul<alpha=0.3, transBatchA=1, transA=1, transB=1>(x, w)",
        TOKENS,
        normal(w=(5, 3, 2)),
    ),
    "skip norm": (
        "p = MatMul(x, w) n, , , s = ms.SkipLayerNormalization(p, skip, gamma, beta, b)"
        " y = Mul(n, s)",
        TOKENS,
        NORM,
    ),
    "simplified norms": (
        "p = MatMul(x, w) n, , , s = ms.SkipSimplifiedLayerNormalization(p, skip, gamma, b)"
        " m = Add(n, s) y = SimplifiedLayerNormalization(m, beta)",
        TOKENS,
        NORM,
    ),
    "embedding": (
        "n, count, s = ms.EmbedLayerNormalization(ids, kinds, words, places, types, gamma, beta,"
        " mask) y = Add(n, s)",
        typed("i4", ids=[[1, 5, 2]], kinds=[[0, 1, 1]], mask=[[0, 1, 1]]),
        normal(words=(6, 8), places=(4, 8), types=(2, 8), gamma=(8,), beta=(8,)),
        {},
        "y count",
    ),
    "attention with unequal parts and a bias": (
        "y = ms.Attention<num_heads=2, qkv_hidden_sizes=[4,4,16], scale=0.7>(x, w, b, , , bias)",
        TOKENS,
        JOINED | normal(bias=(1, 2, 5, 5)),
    ),
    "attention after a cache": (
        "y, present = ms.Attention<num_heads=2, unidirectional=1>(x, w, b, mask, past)",
        TOKENS | normal(past=(2, 2, 2, 3, 4)) | typed("i4", mask=[[1] * 8, [0, 0] + [1] * 6]),
        JOINED,
        {},
        "y present",
    ),
    "heads after a cache": (
        "q = MatMul(x, w) y, k, v = ms.MultiHeadAttention<num_heads=2, unidirectional=1>"
        "(q, x, q, b, , , keys, values)",
        TOKENS | normal(keys=(2, 2, 3, 4), values=(2, 2, 3, 4)),
        normal(w=(8, 8), b=(24,)),
        {},
        "y k v",
    ),
    "heads that are projected already": (
        "q = MatMul(x, w) y = ms.MultiHeadAttention<num_heads=2>(q, keys, values, b)",
        TOKENS | normal(keys=(2, 2, 3, 4), values=(2, 2, 3, 4)),
        normal(w=(8, 8), b=(24,)),
    ),
    "rotation from an offset": (
        "q = MatMul(x, w) y = ms.RotaryEmbedding<interleaved=1>(q, start, cos, sin)",
        TOKENS | typed("i8", start=[3]),
        normal(w=(8, 8)),
        tables(2),
    ),
    "rotation of a part": (
        "q = MatMul(x, w) y = ms.RotaryEmbedding<num_heads=2, rotary_embedding_dim=4>"
        "(q, places, cos, sin)",
        TOKENS | typed("i8", places=[[0, 1, 2, 3, 4], [7, 2, 9, 0, 1]]),
        normal(w=(8, 16)),
        tables(2),
    ),
}
MASKS = {
    "lengths": [4, 2],
    "ends and starts": [5, 4, 1, 2],
    "keys": [[1, 0, 1, 1, 0], [0, 1, 1, 1, 1]],
    "pairs": np.random.default_rng(0).integers(0, 2, (2, 5, 5)) | np.eye(5, dtype=int),
}
CASES |= {
    f"attention masked by {name}": (
        "y = ms.Attention<num_heads=2, mask_filter_value=-3.0>(x, w, b, mask)",
        TOKENS | typed("i4", mask=mask),
        JOINED,
    )
    for name, mask in MASKS.items()
}


@pytest.mark.parametrize("name", CASES)
def test_outputs_and_gradients(name):
    nodes, inputs, weights, fixed, outputs = (*CASES[name], *[{}, "y"][len(CASES[name]) - 3 :])
    model = build(nodes, inputs, weights | fixed, outputs)
    assert_runs(model, inputs)
    assert_gradients(model, inputs, " ".join(weights))


@pytest.mark.parametrize(
    "options",
    [
        "do_rotary=1",
        "do_rotary=1, rotary_interleaved=1, local_window_size=2",
        "softcap=1.5, scale=0.4",
        "smooth_softmax=1",
    ],
)
@pytest.mark.parametrize(
    ("tokens", "cached", "lengths"), [(4, 0, [4, 4]), (1, 5, [6, 3]), (3, 2, [5]), (1, 7, [4, 2])]
)
def test_grouped_attention(options, tokens, cached, lengths):
    rows = len(lengths)
    inputs = normal(x=(rows, tokens, 8), keys=(rows, 2, cached, 16), values=(rows, 2, cached, 16))
    inputs |= typed("i4", last=np.subtract(lengths, 1), total=max(lengths))
    nodes = f"""joined = MatMul(x, w)
        y, k, v = ms.GroupQueryAttention<num_heads=4, kv_num_heads=2, {options}>
            (joined, , , keys, values, last, total, cos, sin)"""
    model = build(nodes, inputs, normal(w=(8, 128)) | tables(8), "y k v")
    assert_runs(model, inputs)
    assert_gradients(model, inputs, "w")


def test_the_export_keeps_the_ops(tmp_path):
    nodes, inputs, weights = CASES["skip norm"]
    model = build(nodes, inputs, weights)
    trainer = trainer_of(model)
    trainer.step(inputs | normal(labels=(2, 5, 8)))
    after, before = (
        [onnx.printer.to_text(node) for node in each.graph.node]
        for each in (exported(trainer, tmp_path), model)
    )
    assert after == before


def test_a_fused_sigmoid_is_not_applied_twice():
    inputs, weights = normal(x=(6, 4)), normal(w=(4, 3))
    model = build('y = ms.FusedGemm<activation="Sigmoid">(x, w)', inputs, weights)
    labels = np.eye(6, 3, dtype="f4")
    chances = 1 / (1 + np.exp(-inputs["x"] @ weights["w"]))
    expected = -np.log(np.where(labels, chances, 1 - chances)).mean()
    loss = trainer_of(model, "binary_cross_entropy").step(inputs | {"labels": labels})
    assert loss == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("y = ms.Attention<num_heads=2, do_rotary=1>(x, w, b)", "do_rotary"),
        ("y = ms.Attention<num_heads=2, novelty=1>(x, w, b)", "novelty"),
        ("y = ms.MultiHeadAttention<num_heads=2>(x)", "packed"),
        ("r = ms.nchwc.ReorderInput(x) y = ms.Oddity(r)", "Oddity.*ReorderInput.*extended level"),
    ],
)
def test_what_is_not_implemented_is_refused(nodes, cause):
    with pytest.raises(benday.Error, match=cause):
        benday.Runner(build(nodes, TOKENS, JOINED)).run(TOKENS)
