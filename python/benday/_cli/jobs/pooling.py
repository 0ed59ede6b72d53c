"""How an encoder makes one vector of a text: its pooling and its prompts."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from benday._arrays import Array
from benday._checks import Error
from benday._cli.models import ModelFile
from benday._cli.output import listed
from benday.loss import Builder

POOLING_KEY = "benday.pooling"
PROMPTS_KEY = "benday.prompts"
WEIGHTS_INPUT = "token_weights"

# As sentence-transformers names them, and their flags in its older files.
MODES = {
    "cls": "pooling_mode_cls_token",
    "mean": "pooling_mode_mean_tokens",
    "max": "pooling_mode_max_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
_FAR = 1e9


@dataclass(frozen=True)
class Pooling:
    mode: str | None  # None if the model gives vectors itself.
    query_prompt: str
    document_prompt: str
    prompt: str  # For texts that are neither.

    def metadata(self) -> dict[str, str]:
        prompts = {"query": self.query_prompt, "document": self.document_prompt, "": self.prompt}
        return {PROMPTS_KEY: json.dumps(prompts), POOLING_KEY: self.mode or ""}

    def weights(self, length: int) -> Array:
        """What each token counts for. Their scale does not matter, since vectors are normalised."""
        places = np.arange(length, dtype=np.float32)
        if self.mode in ("cls", "lasttoken"):
            return np.asarray(places == (0 if self.mode == "cls" else length - 1), np.float32)
        return places + 1 if self.mode == "weightedmean" else np.ones_like(places)

    def vector(self, output: Array) -> Array:
        """Of length 1, from the output for one text without its padding."""
        output = output.astype(np.float32)
        if self.mode:
            output = output.max(0) if self.mode == "max" else self.weights(len(output)) @ output
        return np.asarray(output / max(float(np.linalg.norm(output)), 1e-12))

    def build(self, builder: Builder, output: str) -> str:
        """The same in a graph, for a batch that gives the weights as [rows, 1, tokens]."""
        output = builder.op("Cast", output, to=1)
        if self.mode == "max":
            live = builder.op("Transpose", builder.input(WEIGHTS_INPUT), perm=[0, 2, 1])
            output = builder.op(
                "Add", output, builder.op("Mul", builder.op("Sub", live, 1.0), _FAR)
            )
            if builder.opset < 18:
                output = builder.op("ReduceMax", output, axes=[1])
            else:
                output = builder.op("ReduceMax", output, [1])
        elif self.mode:
            output = builder.op("MatMul", builder.input(WEIGHTS_INPUT), output)
        return builder.op("LpNormalization", builder.op("Flatten", output), axis=1)


def pooling_of(model: ModelFile, gives_vectors: bool) -> Pooling:
    if (stored := model.stored(PROMPTS_KEY)) is not None:
        mode = None if gives_vectors else model.metadata.get(POOLING_KEY)
        if not isinstance(stored, dict) or not (gives_vectors or mode in MODES):
            raise Error(f"the metadata of '{model.name}' has an unknown pooling")
        return Pooling(mode, *(str(stored.get(name, "")) for name in ("query", "document", "")))
    settings = model.settings("config_sentence_transformers.json")
    prompts = settings.get("prompts") or {}
    usual = str(prompts.get(settings.get("default_prompt_name"), ""))

    def prompt(*names: str) -> str:
        return next((str(prompts[name]) for name in names if prompts.get(name)), usual)

    config = model.settings("1_Pooling/config.json")
    if any(prompts.values()) and not config.get("include_prompt", True):
        raise Error(f"'{model.name}' leaves its prompts out of the pooling, which is not supported")
    mode = None if gives_vectors else _mode(model, config)
    return Pooling(mode, prompt("query"), prompt("document", "passage", "corpus"), usual)


def _mode(model: ModelFile, config: dict[str, Any]) -> str:
    modules = model.beside("modules.json")
    if modules and b".Dense" in modules.read_bytes():
        raise Error(
            f"'{model.name}' has a Dense layer after its pooling, which its ONNX file lacks; "
            "export the whole of it, with the output sentence_embedding"
        )
    stated = config.get("pooling_mode") or [
        name for name, flag in MODES.items() if config.get(flag)
    ]
    modes = [str(mode) for mode in stated] if isinstance(stated, list) else [str(stated)]
    if len(modes) > 1 or not set(modes) <= MODES.keys():
        raise Error(f"'{model.name}' pools by {listed(modes)}; one of {listed([*MODES])} is needed")
    return modes[0] if modes else "mean"
