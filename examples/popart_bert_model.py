"""BERT for pretraining, built op by op as programs for Graphcore's IPUs build it."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import popart

Array = NDArray[Any]


@dataclass(frozen=True)
class Config:
    phased: bool  # Or else pipelined.
    rows: int = 4  # Of a micro-batch.
    length: int = 16
    masked: int = 3  # These tokens come first in each sequence.
    vocabulary: int = 32
    hidden: int = 32
    heads: int = 2
    layers: int = 2
    layers_per_ipu: int = 2
    table_slices: int = 2
    dropout: float = 0.0

    @property
    def ipus(self) -> int:
        return 2 if self.phased else 1 + -(-self.layers // self.layers_per_ipu)

    @property
    def phases(self) -> int:
        return self.layers + 3


class Bert:
    """Takes the weights that are `given`, by id, and draws the others."""

    def __init__(self, config: Config, given: Mapping[str, Array]) -> None:
        self.config, self._given = config, given
        self.builder = popart.Builder(opsets={"ai.onnx": 9, "ai.graphcore": 1})
        self.onnx, self.graphcore = self.builder.aiOnnx, self.builder.aiGraphcore
        self.weights: list[str] = []
        self._random = np.random.default_rng(0)
        self._masks: dict[int, str] = {}

        rows, tokens = config.rows, config.rows * config.length
        shapes = {"tokens": [tokens], "positions": [tokens], "segments": [tokens]}
        shapes |= {"masked_end": [rows, 1], "sequence_end": [rows, 1]}
        shapes |= {"token_labels": [rows, config.masked], "pair_labels": [rows]}
        for name, shape in shapes.items():
            self.builder.addInputTensor(popart.TensorInfo("UINT32", shape), name)

        with self._part("Embedding", ipu=0, stage=0, phase=0):
            x = self._embed()
        for layer in range(config.layers):
            ipu = 1 + layer // config.layers_per_ipu
            with self._part(f"Layer{layer}", ipu=ipu, stage=ipu, phase=1 + layer):
                x = self._feed_forward(self._attend(x))
                if not config.phased and (layer + 1) % config.layers_per_ipu:
                    (x,) = self.builder.checkpointOutput([x])
        # The heads are back where the table is, so an even phase must have them.
        last = config.layers + 2 - config.layers % 2
        with self._part("Heads", ipu=0, stage=config.ipus, phase=last):
            x = self._reshape(x, rows, config.length, config.hidden)
            self.token_loss, self.token_accuracy = self._predict_tokens(x)
            self.pair_loss, self.pair_accuracy = self._predict_pairs(x)
            self.loss: str = self.onnx.sum([self.token_loss, self.pair_loss])

    @contextlib.contextmanager
    def _part(self, name: str, ipu: int, stage: int, phase: int) -> Iterator[None]:
        builder, phased = self.builder, self.config.phased
        with contextlib.ExitStack() as scopes:
            scopes.enter_context(builder.virtualGraph(phase % 2 if phased else ipu))
            scopes.enter_context(
                builder.executionPhase(phase) if phased else builder.pipelineStage(stage)
            )
            scopes.enter_context(builder.nameScope(name))
            yield

    def _weight(self, name: str, *shape: int, fill: float | None = None) -> str:
        drawn = self._random.normal(0, 0.1, shape) if fill is None else np.full(shape, fill)
        value = self._given.get(self.builder.getNameScope(name), drawn.astype(np.float16))
        self.weights.append(self.builder.addInitializedInputTensor(value, name))
        return self.weights[-1]

    def _constant(self, value: Any, dtype: Any = np.float16) -> Any:
        return self.onnx.constant(np.array(value, dtype))

    def _reshape(self, x: str, *shape: float) -> str:
        return self.builder.reshape_const(self.onnx, [x], shape)

    def _product(self, x: str, y: str) -> Any:
        product = self.onnx.matmul([x, y])
        self.builder.setAvailableMemoryProportion(product, 0.4)
        return product

    def _dense(self, name: str, x: str, size: int) -> Any:
        product = self._product(
            x, self._weight(f"{name}/W", self.builder.getTensorShape(x)[-1], size)
        )
        return self.onnx.add([product, self._weight(f"{name}/B", size, fill=0)])

    def _normalize(self, name: str, x: str) -> Any:
        scale = self._weight(f"{name}/Gamma", self.config.hidden, fill=1)
        bias = self._weight(f"{name}/Beta", self.config.hidden, fill=0)
        return self.graphcore.groupnormalization([x, scale, bias], 1, 1e-3)[0]

    def _dropout(self, x: str) -> Any:
        return self.onnx.dropout([x], 1, self.config.dropout)[0] if self.config.dropout else x

    def _embed(self) -> Any:
        config, onnx = self.config, self.onnx
        slices = config.table_slices if config.phased else 1
        size = config.vocabulary // slices
        self._tables = [self._weight(f"Table{i}", config.hidden, size) for i in range(slices)]
        terms = [self._look_up(table, i * size, size) for i, table in enumerate(self._tables)]
        terms.append(
            onnx.gather([self._weight("Positions", config.length, config.hidden), "positions"])
        )
        segments = onnx.onehot(["segments", self._constant(2, np.int32), self._constant([0, 1])])
        terms.append(onnx.matmul([segments, self._weight("Segments", 2, config.hidden)]))
        return self._dropout(self._normalize("Norm", onnx.sum(terms)))

    def _look_up(self, table: str, first: int, size: int) -> Any:
        """Zeros for the tokens that another slice of the table has."""
        onnx = self.onnx
        index = onnx.sub(["tokens", self._constant(first, np.uint32)])  # It wraps round below 0.
        is_here = onnx.less([index, self._constant(size, np.uint32)])
        index = onnx.mul([index, onnx.cast([is_here], "UINT32")])
        rows = self._custom("EmbeddingGather", onnx.transpose([table]), index)
        return onnx.mul([rows, onnx.unsqueeze([onnx.cast([is_here], "FLOAT16")], [1])])

    def _custom(self, op: str, *inputs: str) -> str:
        return self.builder.customOp(op, 1, "ai.graphcore", inputs, {})[0]

    def _mask(self) -> str:
        config, onnx = self.config, self.onnx
        place = (
            self.builder.getExecutionPhase() if config.phased else self.builder.getVirtualGraph()
        )
        if place not in self._masks:
            steps = np.arange(config.length)
            indices = self._constant(steps, np.uint32)
            is_text = onnx.logical_and(
                [self._constant(steps >= config.masked, bool), onnx.less([indices, "sequence_end"])]
            )
            is_live = onnx.logical_or([onnx.less([indices, "masked_end"]), is_text])
            mask = onnx.mul(
                [onnx.cast([onnx.logical_not([is_live])], "FLOAT16"), self._constant(-1000)]
            )
            self._masks[place] = self._custom(
                "Detach", self._reshape(mask, config.rows, 1, 1, config.length)
            )
        return self._masks[place]

    def _attend(self, x: str) -> Any:
        config, onnx = self.config, self.onnx
        hidden, size = config.hidden, config.hidden / config.heads
        weights = onnx.concat(
            [self._weight(f"Attention/{name}", hidden, hidden) for name in "QKV"], 1
        )
        q, k, v = (
            onnx.transpose(
                [self._reshape(part, config.rows, config.length, config.heads, size)], order
            )
            for part, order in zip(
                onnx.split([self._product(x, weights)], 3, 1, [hidden] * 3),
                ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]),
                strict=True,
            )
        )
        scores = onnx.add([self.graphcore.scale([self._product(q, k)], size**-0.5), self._mask()])
        mixed = self._product(self._dropout(onnx.softmax([scores], -1)), v)
        mixed = self._reshape(
            onnx.transpose([mixed], [0, 2, 1, 3]), config.rows * config.length, hidden
        )
        mixed = self._dropout(self._dense("Attention/Out", mixed, hidden))
        return self._normalize("Attention/Norm", onnx.add([x, mixed]))

    def _feed_forward(self, x: str) -> Any:
        inner = self.graphcore.gelu([self._dense("In", x, 4 * self.config.hidden)])
        outer = self._dropout(self._dense("Out", inner, self.config.hidden))
        return self._normalize("Norm", self.onnx.add([x, outer]))

    def _predict_tokens(self, x: str) -> tuple[str, str]:
        config, onnx = self.config, self.onnx
        x = onnx.slice([x], axes=[1], starts=[0], ends=[config.masked])
        x = self._reshape(x, config.rows * config.masked, config.hidden)
        x = self._normalize(
            "Tokens/Norm", self.graphcore.gelu([self._dense("Tokens", x, config.hidden)])
        )
        logits = [onnx.matmul([x, table]) for table in self._tables]
        if not config.phased:
            self.builder.setSerializeMatMul(
                {logits[0]}, "output_channels", config.table_slices, True
            )
        joined = self._reshape(
            onnx.concat(logits, 1), config.rows, config.masked, config.vocabulary
        )
        return self._score(joined, "token_labels", ignored=0)

    def _predict_pairs(self, x: str) -> tuple[str, str]:
        config = self.config
        x = self.onnx.slice([x], axes=[1], starts=[config.masked], ends=[config.masked + 1])
        x = self._dense("Pool", self._reshape(x, config.rows, config.hidden), config.hidden)
        return self._score(self._dense("Pairs", self.onnx.tanh([x]), 2), "pair_labels")

    def _score(self, logits: str, labels: str, ignored: int | None = None) -> tuple[str, str]:
        """The loss, and how many labels are right."""
        onnx, last = self.onnx, len(self.builder.getTensorShape(logits)) - 1
        chances = onnx.softmax([logits], last)
        loss = self.graphcore.nllloss([chances, labels], popart.ReductionType.Mean, ignored)
        is_right = onnx.equal([onnx.argmax([chances], last, 0), onnx.cast([labels], "INT32")])
        return loss, onnx.reducesum([onnx.cast([is_right], "FLOAT")], keepdims=0)
