"""The one description of a BERT, and its presets."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from benday import _checks, _native

_HUGGING_FACE, _GRAPHCORE, _NEZHA = _native.bert_presets()


@dataclass(frozen=True, kw_only=True)
class Config:
    """Start from a preset, as in `Config.hugging_face(num_hidden_layers=4)`.

    A field that is out of range, or that contradicts another, raises benday.Error.
    """

    vocab_size: int
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    intermediate_size: int | None
    max_position_embeddings: int
    type_vocab_size: int
    sequence_length: int | None
    hidden_act: str
    layer_norm_eps: float
    initializer_range: float
    training: bool
    hidden_dropout_prob: float
    attention_probs_dropout_prob: float
    classifier_dropout: float | None = None
    dtype: str
    compute_dtype: str | None
    attention_bias: bool
    projection_bias: bool
    split_qkv: bool
    mask_score: float
    positions: Literal["absolute", "relative", "relative_sinusoidal"]
    max_relative_position: int
    one_hot_embeddings: bool
    use_input_mask: bool
    use_token_type_ids: bool
    mask_tokens: int
    attention_splits: int
    custom_attention: bool
    projection_slices: int
    mode: Literal["default", "pipelined", "phased"]
    encoder_start_ipu: int
    layers_per_ipu: Sequence[int]
    phased_ipus: int
    available_memory_proportion: Sequence[float]

    def __post_init__(self) -> None:
        for name, value in _native.bert_fields(self).items():
            object.__setattr__(self, name, tuple(value) if isinstance(value, list) else value)

    @classmethod
    def hugging_face(cls, **changes: Any) -> "Config":
        """bert-base, for sequences of any length."""
        return cls(**_HUGGING_FACE).replace(**changes)

    @classmethod
    def graphcore(cls, **changes: Any) -> "Config":
        """Two layers in float16, with one matrix for Q, K and V and no attention biases."""
        return cls(**_GRAPHCORE).replace(**changes)

    @classmethod
    def nezha(cls, **changes: Any) -> "Config":
        """MindSpore's. Its relative positions are `positions="relative"`."""
        return cls(**_NEZHA).replace(**changes)

    def replace(self, **changes: Any) -> "Config":
        """A copy with other values."""
        if unknown := sorted(changes.keys() - _HUGGING_FACE.keys()):
            known = ", ".join(_HUGGING_FACE)
            raise _checks.Error(f"a BERT config has no field {', '.join(unknown)}; it has {known}")
        return dataclasses.replace(self, **changes)


def checked_config(config: object) -> Config:
    if not isinstance(config, Config):
        _checks.refuse("config", "a bert.Config, such as Config.hugging_face()", config)
    return config
