"""The cases of MindSpore's test of NEZHA's blocks, and those that it leaves out."""

from collections.abc import Callable
from dataclasses import dataclass, field

import blocks_torch as f
import torch


@dataclass(frozen=True)
class Case:
    """`inputs` is like "x:B,S,H ids<V:B,S", where "<V" makes integers below V.

    `build` takes the blocks, the sizes and the inputs' ids, and `formula` the config, the weights
    and the inputs. `listed` has the sizes of the original where they are not the usual ones.
    """

    inputs: str
    build: Callable
    formula: Callable
    outputs: str
    config: dict = field(default_factory=dict)
    listed: dict = field(default_factory=dict)


def attention(masked, relative, flat):
    def build(b, n, source, target, mask):
        return b.attention(source, target, b.bias_from_mask(mask) if masked else None, flat=flat)

    return Case(
        "source:B,S,H target:B,S,H mask<2:B,S,S",
        build,
        lambda c, w, source, target, mask: f.attention(
            c, w, source, target, mask if masked else None
        ),
        "B*S,H" if flat else "B,S,H",
        {"positions": "relative" if relative else "absolute"},
        {"B": 64},
    )


def relative_embeddings(depth, **config):
    return Case(
        "",
        lambda b, n: b.relative_embeddings(n["S"], depth),
        lambda c, w: f.relative_embeddings(c, w, c.sequence_length, depth),
        f"S,S,{depth}",
        {"initializer_range": 0.2, **config},
    )


def output(rows):
    return Case(
        "x:B,H residual:B,H",
        lambda b, n, x, residual: b.output(x, residual),
        lambda c, w, x, residual: f.layer_norm(c, w, x @ w["W"] + w["B"] + residual),
        "B,H",
        listed={"B": rows},
    )


def of_tokens(name, batch=64, outputs="B*S,H", **config):
    return Case(
        "x:B,S,H mask<2:B,S,S",
        lambda b, n, x, mask: getattr(b, name)(x, b.bias_from_mask(mask)),
        getattr(f, name),
        outputs,
        config,
        {"B": batch},
    )


def stack(layers, batch=1, **config):
    outputs = " ".join(["B,S,H"] * layers)
    return of_tokens("encoder_stack", batch, outputs, num_hidden_layers=layers, **config)


def lookup(**config):
    return Case(
        "ids<V:B,S",
        lambda b, n, ids: b.embedding_lookup(ids),
        lambda c, w, ids: [w["Embedding/Embedding_Dict"][ids], w["Embedding/Embedding_Dict"]],
        "B,S,H V,H",
        config,
    )


def postprocessor(**config):
    return Case(
        "types<16:B,S words:B,S,H",
        lambda b, n, types, words: b.embedding_postprocessor(words, types),
        lambda c, w, types, words: f.embedding_postprocessor(c, w, words, types),
        "B,S,H",
        config,
    )


def attention_mask(**config):
    return Case(
        "mask:B,S",
        lambda b, n, mask: b.attention_mask(mask),
        lambda c, w, mask: (mask if c.use_input_mask else torch.ones_like(mask))[:, None].expand(
            -1, mask.shape[1], -1
        ),
        "B,S,S",
        config,
    )


def model(**config):
    def build(b, n, ids, types, mask):
        tokens, table = b.encoder(ids, types, b.bias_from_mask(b.attention_mask(mask)))
        return tokens, b.pooler(tokens), table

    def formula(c, w, ids, types, mask):
        tokens = f.encoder(c, w, ids, types, mask)
        return tokens, f.pooler(w, tokens[:, 0]), w["Embedding/Embedding_Dict"]

    return Case(
        "ids<V:B,S types<16:B,S mask<2:B,S",
        build,
        formula,
        "B,S,H B,H V,H",
        {"num_hidden_layers": 1, "use_token_type_ids": False, **config},
    )


def dense(activation, **config):
    return Case(
        "x:B,H",
        lambda b, n, x: b.dense(x, 4 * n["H"], activation),
        lambda c, w, x: f.ACTIVATIONS[activation](x @ w["W"].T + w["B"]),
        "B,4*H",
        config,
        {"B": 3},
    )


LISTED = {
    "Norm_keepdims": Case(
        "x:B,3,4,4",
        lambda b, n, x: b.norm(x, keep_dims=True),
        lambda c, w, x: x.square().sum().sqrt(),
        "1,1,1,1",
    ),
    "SaturateCast": Case(
        "x:B,3,4,4", lambda b, n, x: b.saturate_cast(x), lambda c, w, x: x, "B,3,4,4"
    ),
    "RelaPosMatrixGenerator_0": Case(
        "",
        lambda b, n: b.relative_positions(n["S"]),
        lambda c, w: f.relative_positions(c.sequence_length, c.max_relative_position),
        "S,S",
    ),
    "RelaPosEmbeddingsGenerator_0": relative_embeddings(512),
    "RelaPosEmbeddingsGenerator_1": relative_embeddings(512, one_hot_embeddings=False),
    "RelaPosEmbeddingsGenerator_2": relative_embeddings(64),
    "BertAttention_0": attention(masked=True, relative=False, flat=True),
    "BertAttention_1": attention(masked=True, relative=True, flat=True),
    "BertAttention_2": attention(masked=False, relative=True, flat=True),
    "BertAttention_3": attention(masked=True, relative=True, flat=False),
    "BertOutput": output(8192),
    "BertOutput_0": output(1),
    "BertSelfAttention_0": of_tokens("self_attention"),
    "BertEncoderCell": of_tokens("encoder_layer", attention_probs_dropout_prob=0.02),
    "BertTransformer_0": stack(1),
    "BertTransformer_1": stack(2, 64, positions="relative"),
    "BertTransformer_2": stack(1, training=True),
    "EmbeddingLookup": lookup(),
    "EmbeddingPostprocessor": postprocessor(),
    "CreateAttentionMaskFromInputMask": attention_mask(),
    "BertModel": model(),
    "BertModel_1": model(training=False),
    "BertModel_2": model(use_input_mask=False),
    "BertPretrainingLoss": Case(
        "words:B*M,V next:B,2 ids<V:B,M weights<2:B,M labels<2:B",
        lambda b, n, *inputs: b.pretraining_loss(*inputs),
        lambda c, w, *inputs: f.pretraining_loss(*inputs),
        "()",
    ),
    "Dense_1": dense("gelu_new", training=False),
    "Dense_2": dense("gelu_new"),
    "GetNextSentenceOutput": Case(
        "x:B,H",
        lambda b, n, x: b.next_sentence_head(x),
        lambda c, w, x: f.next_sentence_logits(w, x).log_softmax(-1),
        "B,2",
        listed={"B": 128},
    ),
}

ACTS = {"query_act": "tanh", "key_act": "relu", "value_act": "sigmoid"}

FURTHER = {
    **{f"dense_{name}": dense(name) for name in f.ACTIVATIONS},
    "norm_of_axes": Case(
        "x:B,3,4", lambda b, n, x: b.norm(x, [1, 2]), lambda c, w, x: x.flatten(1).norm(dim=1), "B"
    ),
    "one_hot_lookup": lookup(one_hot_embeddings=True),
    "one_hot_postprocessor": postprocessor(one_hot_embeddings=True),
    "one_hot_relative": relative_embeddings(4, one_hot_embeddings=True),
    "sinusoids": relative_embeddings(5, positions="relative_sinusoidal"),
    "mask_of_ones": attention_mask(use_input_mask=False),
    "cross_attention": Case(
        "source:B,4,10 target:B*7,5 mask<2:B,7",
        lambda b, n, source, target, mask: b.attention(
            source, target, b.bias_from_mask(mask), heads=3, head_size=2, to_length=7, **ACTS
        ),
        lambda c, w, source, target, mask: f.attention(
            c, w, source, target.reshape(-1, 7, 5), mask, 3, ACTS.values()
        ),
        "B,4,6",
    ),
    "fused_splits": of_tokens("self_attention", split_qkv=False, attention_splits=2),
    "relative_splits": of_tokens("self_attention", positions="relative", attention_splits=2),
    "sinusoidal_layer": of_tokens("encoder_layer", positions="relative_sinusoidal"),
    "any_length": model(sequence_length=None, use_token_type_ids=True, split_qkv=False),
    "any_length_relative": model(sequence_length=None, positions="relative"),
    "thresholds": Case(
        "x:B*S,H start<S:B count<M:B",
        lambda b, n, x, start, count: b.self_attention(x, b.bias_from_thresholds(start, count)),
        lambda c, w, x, start, count: f.self_attention(
            c, w, x.unflatten(0, (len(start), -1)), f.kept_by_thresholds(c, start, count)
        ),
        "B*S,H",
        {"mask_score": -20},
    ),
    "masked_lm_head": Case(
        "x:B,S,H table:V,H positions<S:B,M",
        lambda b, n, *inputs: b.masked_lm_head(*inputs),
        lambda c, w, x, table, positions: f.word_logits(
            c, w, f.tokens_at(x, positions), table
        ).log_softmax(-1),
        "B*M,V",
        {"projection_slices": 4},
    ),
    "classification_head": Case(
        "x:B*S,H",
        lambda b, n, x: b.classification_head(b.pooler(x, 2), 5),
        lambda c, w, x: f.linear(
            w, f.pooler(w, x[2 :: c.sequence_length]), "Classifier/W", "Classifier/B"
        ),
        "B,5",
    ),
    "squad_head": Case(
        "x:B,S,H",
        lambda b, n, x: b.squad_head(x),
        lambda c, w, x: f.linear(w, x, "Squad/SquadW", "Squad/SquadB").unbind(-1),
        "B,S B,S",
    ),
}
