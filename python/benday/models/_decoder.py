"""Llama, Mistral, Qwen2 and Qwen3, from their checkpoints."""

import os
from pathlib import Path

from benday import _checks, _hub, _native
from benday._loading import LibraryModel

CHECKPOINT_FILES = ["config.json", "model*.safetensors", "model.safetensors.index.json"]


class Decoder(LibraryModel):
    """An ONNX model with a cache of keys and values, for any number of trainers and runners."""

    def _lend(self, training: bool) -> _native.Model:
        return _native.Model.copy(self) if training else _native.inference_form(self)

    def save(self, path: _checks.Path | bytes, /) -> None:
        """Writes an ONNX file."""
        self._lend(False).save(path if isinstance(path, bytes) else _checks.path("path", path))


def load(source: _checks.Path) -> Decoder:
    """From a folder or a Hugging Face id, with a config.json and safetensors.

    The weights stay mapped, so their files must not change while the model is in use.
    """
    name = os.fsdecode(_checks.path("source", source))
    folder = _hub.download(name, CHECKPOINT_FILES) if _hub.is_id(name) else Path(name)
    return Decoder(_native.decoder_load(bytes(folder)))
