"""The blocks of a BERT, one at a time."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from benday import _checks, _native
from benday.models.bert._config import Config, checked_config
from benday.models.bert._model import Weights, checked_weights
from benday.models.bert._modes import Layout

if TYPE_CHECKING:
    import popart

_MAX_SIZE = 1 << 20


def _id(value: object) -> str:
    if value == "":
        _checks.refuse("a tensor", "an id", value)
    return _checks.text("the id of a tensor", value)


def _optional(value: object) -> str:
    return "" if value is None else _id(value)


def _size(name: str, value: object) -> int:
    return _checks.integer(name, value, 1, _MAX_SIZE)


def _size_or_zero(name: str, value: object) -> int:
    return 0 if value is None else _size(name, value)


class Blocks:
    """Adds blocks to a builder, under its present scopes. Each call makes new weights.

    Tensors are named by ids. B is the batch, S the sequence, H the hidden size and V the
    vocabulary. Tokens are [B, S, H] or, if the config has a sequence_length, [B * S, H]; a result
    in tokens has the second form wherever that exists. A bias comes from one of the two
    `bias_from` methods.

    Args:
        builder: With opset 9 or later.
        config: Gives all sizes and the execution mode.
        weights: Arrays by name, with the name scope; those left out are initialised. Or "zeros".
        seed: Decides the initial weights.
    """

    def __init__(
        self, builder: "popart.Builder", config: Config, *, weights: Weights = None, seed: int = 0
    ) -> None:
        graph = getattr(builder, "_graph", None)
        if not isinstance(graph, _native.ModelBuilder):
            _checks.refuse("builder", "a popart.Builder", builder)
        _ = builder.aiOnnx  # Fixes the opset, which decides the form of the nodes.
        self.config = checked_config(config)
        self._graph = graph
        self._native = _native.BertBlocks(
            graph, config, checked_weights(weights), _checks.integer("seed", seed)
        )

    @property
    def layout(self) -> Layout:
        """Of the blocks so far."""
        return Layout(self.config.mode, *self._native.layout())

    @contextlib.contextmanager
    def beside_last(self) -> Iterator[None]:
        """A scope that places your own nodes, such as a loss, where the last block ended."""
        placement = self._native.placement()
        added = [name for name in placement if self._graph.scope_attribute(name) is None]
        for name in added:
            self._graph.set_scope_attribute(name, ("int", placement[name]))
        try:
            yield
        finally:
            for name in added:
                self._graph.set_scope_attribute(name, None)

    def dense(
        self, x: str, out_size: int, activation: str = "linear", *, in_size: int | None = None
    ) -> str:
        """activation(x W' + B), where W is [out, in]. `in_size` defaults to the width of x."""
        sizes = _size_or_zero("in_size", in_size), _size("out_size", out_size)
        return self._native.dense(_id(x), *sizes, _checks.text("activation", activation))

    def norm(self, x: str, axes: int | Sequence[int] = (), keep_dims: bool = False) -> str:
        """The Euclidean norm over `axes`, by default all."""
        listed = axes if isinstance(axes, Sequence) else [axes]
        checked = [_checks.integer("an axis", axis, -64, 64) for axis in listed]
        return self._native.norm(_id(x), checked, bool(keep_dims))

    def saturate_cast(self, x: str, dtype: str = "float32") -> str:
        """Clamps to the finite range of `dtype`, and casts."""
        return self._native.saturate_cast(_id(x), _checks.text("dtype", dtype))

    def embedding_lookup(self, ids: str) -> tuple[str, str]:
        """The rows [B, S, H], and the table [V, H]."""
        return self._native.embedding_lookup(_id(ids))

    def embedding_postprocessor(
        self, words: str, type_ids: str | None = None, position_ids: str | None = None
    ) -> str:
        """Adds the rows of the types and positions, normalises and drops out: [B, S, H]."""
        return self._native.embedding_postprocessor(
            _id(words), _optional(type_ids), _optional(position_ids)
        )

    def relative_positions(self, length: int) -> str:
        """int32, with clamp(j - i, -k, k) + k at [i, j], where k is max_relative_position."""
        return self._native.relative_positions(_size("length", length))

    def relative_embeddings(self, length: int, depth: int) -> str:
        """[length, length, depth], from a table that is learned or, by the config, sinusoidal."""
        return self._native.relative_embeddings(_size("length", length), _size("depth", depth))

    def attention_mask(self, input_mask: str) -> str:
        """From [B, S], float32 [B, S, S] in which every query has the same row."""
        return self._native.attention_mask(_id(input_mask))

    def bias_from_mask(self, mask: str) -> str:
        """`mask` is [B, keys] or [B, queries, keys], with 1 to keep and 0 to hide."""
        return self._native.bias_from_mask(_id(mask))

    def bias_from_thresholds(self, padding_start: str, masked_count: str | None = None) -> str:
        """Hides key j if j >= padding_start, or if masked_count <= j < mask_tokens.

        Each is [B], or [B, S] with a threshold for each key.
        """
        return self._native.bias_from_thresholds(_id(padding_start), _optional(masked_count))

    def attention(
        self,
        from_tensor: str,
        to_tensor: str,
        bias: str | None = None,
        *,
        heads: int | None = None,
        head_size: int | None = None,
        from_length: int | None = None,
        to_length: int | None = None,
        query_act: str = "linear",
        key_act: str = "linear",
        value_act: str = "linear",
        flat: bool = False,
    ) -> str:
        """Queries from one tensor, keys and values from another, and no output projection.

        It gives [B, queries, heads * head_size], with the first two axes joined if `flat`. The
        lengths are for inputs with two axes. All four sizes default to the config's.
        """
        sizes = [
            _size_or_zero("heads", heads),
            _size_or_zero("head_size", head_size),
            _size_or_zero("from_length", from_length),
            _size_or_zero("to_length", to_length),
        ]
        activations = _checks.texts("the activations", [query_act, key_act, value_act])
        return self._native.attention(
            _id(from_tensor), _id(to_tensor), _optional(bias), sizes, activations, bool(flat)
        )

    def self_attention(self, tokens: str, bias: str | None = None) -> str:
        """Attention, its output projection, the residual and the norm."""
        return self._native.self_attention(_id(tokens), _optional(bias))

    def output(self, x: str, residual: str, *, in_size: int | None = None) -> str:
        """norm(dropout(x W + B) + residual). `in_size` defaults to the width of x."""
        return self._native.output(_id(x), _size_or_zero("in_size", in_size), _id(residual))

    def feed_forward(self, tokens: str) -> str:
        """Two linear maps with hidden_act between them, the residual and the norm."""
        return self._native.feed_forward(_id(tokens))

    def encoder_layer(self, tokens: str, bias: str | None = None) -> str:
        """Self-attention, and then the feed-forward block."""
        return self._native.encoder_layer(_id(tokens), _optional(bias))

    def encoder_stack(self, tokens: str, bias: str | None = None) -> list[str]:
        """The result of each layer, as [B, S, H]."""
        return self._native.encoder_stack(_id(tokens), _optional(bias))

    def encoder(
        self,
        ids: str,
        type_ids: str | None = None,
        bias: str | None = None,
        position_ids: str | None = None,
    ) -> tuple[str, str]:
        """The embeddings and the stack: the last layer's [B, S, H], and the word table."""
        return self._native.encoder(
            _id(ids), _optional(type_ids), _optional(bias), _optional(position_ids)
        )

    def pooler(self, tokens: str, position: int = 0) -> str:
        """[B, H], from one token of each sequence."""
        index = _checks.integer("position", position, 0, _MAX_SIZE)
        return self._native.pooler(self._native.token_at(_id(tokens), index))

    def masked_lm_head(self, tokens: str, table: str, positions: str) -> str:
        """Log-probabilities [B * M, V] of the words at `positions` [B, M], by the word table."""
        picked = self._native.tokens_at(_id(tokens), _id(positions))
        logits = self._native.word_logits(picked, _id(table))
        return self._native.log_probabilities(logits, self.config.vocab_size)

    def next_sentence_head(self, pooled: str) -> str:
        """Log-probabilities [B, 2]."""
        return self._native.log_probabilities(self._native.next_sentence_logits(_id(pooled)), 2)

    def classification_head(self, pooled: str, num_labels: int) -> str:
        """Logits [B, num_labels], after dropout."""
        return self._native.class_logits(_id(pooled), _size("num_labels", num_labels))

    def squad_head(self, tokens: str) -> tuple[str, str]:
        """The logits [B, S] of the answer's start and of its end."""
        start, end = self._native.squad_logits(_id(tokens))
        return start, end

    def pretraining_loss(
        self, words: str, next_sentence: str, ids: str, weights: str, labels: str
    ) -> str:
        """Of the two heads' log-probabilities. `ids` and `weights` are [B, M], and `labels` [B]."""
        return self._native.pretraining_loss(
            _id(words), _id(next_sentence), _id(ids), _id(weights), _id(labels)
        )
