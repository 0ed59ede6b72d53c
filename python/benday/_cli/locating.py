"""Finds the files of the model that a command names, and fetches them from Hugging Face."""

import glob
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benday import _hub, _native
from benday._checks import Error
from benday._cli.output import listed
from benday.models import _decoder

SIDE_FILES = [
    *["config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"],
    *["chat_template.jinja", "generation_config.json", "genai_config.json"],
    *["preprocessor_config.json", "modules.json", "1_Pooling/config.json"],
    *["sentence_bert_config.json", "config_sentence_transformers.json"],
]
WEIGHT_FILES = ["model*.safetensors", "model.safetensors.index.json"]
OLDER_WEIGHT_FILES = ["pytorch_model*.bin", "pytorch_model.bin.index.json"]
VOCABULARY_FILES = ["vocab.txt", "vocab.json", "merges.txt", "added_tokens.json", "*.model"]

_MODEL_FILES = ["model.onnx", "onnx/model.onnx"]


def read_settings(path: Path | None) -> dict[str, Any]:
    try:
        settings = json.loads(path.read_bytes()) if path else {}
    except ValueError as error:
        raise Error(f"'{path}' is not valid JSON: {error}") from None
    return settings if isinstance(settings, dict) else {}


def external_data(model: Path) -> list[Path]:
    return [model.parent / name for name in _native.external_data_names(bytes(model))]


def decoder_checkpoint(name: str) -> Path | None:
    """It comes before an ONNX file beside it, unless it is no language model."""
    if not Path(name).is_dir() and not _hub.is_id(name):
        return None
    folder = Path(name) if Path(name).is_dir() else _hub.download(name, ["config.json"])
    config = read_settings(folder / "config.json") if (folder / "config.json").is_file() else {}
    kinds = str(config.get("architectures") or "ForCausalLM")
    if config.get("model_type") not in _native.decoder_types() or "ForCausalLM" not in kinds:
        return None
    if not Path(name).is_dir():
        folder = _download(name, [], _decoder.CHECKPOINT_FILES)
    return folder if any(folder.glob("model*.safetensors")) else None


def preferred_checkpoint(name: str, wants_heads: bool, for_text: bool) -> Path | None:
    """One whose ONNX file, if it has any, would have the wrong head."""
    if not (wants_heads or for_text) or not (Path(name).is_dir() or _hub.is_id(name)):
        return None
    folder = Path(name) if Path(name).is_dir() else _hub.download(name, ["config.json"])
    fills_masks = architecture(folder).endswith(("ForMaskedLM", "ForPreTraining"))
    if not fills_masks and not (wants_heads and is_bert(folder)):
        return None
    folder = _checkpoint_folder(name, folder)
    return folder if _has_weights(folder) else None


def architecture(folder: Path) -> str:
    config = read_settings(folder / "config.json") if (folder / "config.json").is_file() else {}
    names = config.get("architectures")
    return str(names[0]) if isinstance(names, list) and names else ""


def is_bert(folder: Path) -> bool:
    try:
        _native.bert_read_config(bytes(folder))
    except Error:
        return False
    return True


def locate(name: str) -> Path:
    """An ONNX file, or else the folder of a checkpoint."""
    path = Path(name)
    if path.is_dir():
        return _in_folder(path, name)
    if not _hub.is_id(name):
        return path
    folder = _download(name, _MODEL_FILES)
    found = _in_folder(folder, name)
    if found.is_dir():
        return _checkpoint_folder(name, folder)
    return _with_external_data(name, folder, found)


def _checkpoint_folder(name: str, folder: Path) -> Path:
    """With its weights. `folder` has the config.json."""
    if Path(name).is_dir():
        return folder
    folder = _download(name, [], [*WEIGHT_FILES, *VOCABULARY_FILES])
    return folder if _has_weights(folder) else _download(name, [], OLDER_WEIGHT_FILES)


def locate_file(name: str, file: str) -> Path:
    if not Path(name).is_dir() and not _hub.is_id(name):
        raise Error(f"--file is for a folder or a Hugging Face id, and '{name}' is neither")
    if Path(file).is_absolute() or ".." in Path(file).parts:
        raise Error(f"--file is a path within '{name}', such as onnx/model.onnx, not '{file}'")
    folder = Path(name) if Path(name).is_dir() else _download(name, [Path(file).as_posix()])
    if not (folder / file).is_file():
        known = sorted(str(path.relative_to(folder)) for path in folder.rglob("*.onnx"))
        others = f"; it has {listed(known)}" if known and Path(name).is_dir() else ""
        raise Error(f"'{name}' has no file '{file}'{others}")
    return (
        folder / file if Path(name).is_dir() else _with_external_data(name, folder, folder / file)
    )


def _download(name: str, files: list[str], patterns: Sequence[str] = ()) -> Path:
    folders = {".", *(str(Path(file).parent) for file in files)}
    beside = [Path(folder, file).as_posix() for folder in sorted(folders) for file in SIDE_FILES]
    return _hub.download(name, [*map(glob.escape, files + beside), *patterns])


def _with_external_data(name: str, folder: Path, model: Path) -> Path:
    if missing := [path for path in external_data(model) if not path.exists()]:
        patterns = [glob.escape(os.path.relpath(path, folder)) for path in missing]
        _hub.download(name, patterns, revision=folder.name)
    return model


def _in_folder(folder: Path, name: str) -> Path:
    for file in _MODEL_FILES:
        if (folder / file).is_file():
            return folder / file
    others = sorted([*folder.glob("*.onnx"), *folder.glob("onnx/*.onnx")])
    # Beside a checkpoint, another ONNX file is likely a quantised or a tuned copy.
    if (folder / "config.json").is_file() and (not others or _has_weights(folder)):
        return folder
    if len(others) == 1:
        return others[0]
    if others:
        names = listed([str(path.relative_to(folder)) for path in others])
        raise Error(f"'{name}' has no model.onnx; choose one with --file: {names}")
    raise Error(
        f"'{name}' has no model.onnx or onnx/model.onnx, nor the config.json of a checkpoint; "
        "export the model to ONNX first"
    )


def _has_weights(folder: Path) -> bool:
    return any(folder.glob(WEIGHT_FILES[0])) or any(folder.glob(OLDER_WEIGHT_FILES[0]))
