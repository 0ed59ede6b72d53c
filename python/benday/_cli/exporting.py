"""Turns a checkpoint that has no loader here into ONNX, once, in a process that has PyTorch."""

import hashlib
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benday._checks import Error
from benday._cli import extras, locating
from benday._cli.output import note, wants_traceback
from benday._cli.preprocessing import checkpoint_preprocessor

MODEL_FILE, RESULT_FILE = "model.onnx", "export.json"

_FORMAT = 1  # Changes with whatever makes earlier exports stale.
_CLASSIFIER_TASKS = (None, "classification", "regression", "multi-label", "reranking")


class Export(NamedTuple):
    source: Path
    model: Path
    has_new_head: bool


def export(name: str, folder: Path, task: str | None, training: bool) -> Export:
    patterns = [*locating.WEIGHT_FILES, *locating.OLDER_WEIGHT_FILES]
    weights = sorted(path for pattern in patterns for path in folder.glob(pattern))
    if not weights:
        raise Error(f"'{name}' has a config.json, but neither an ONNX file nor weights")
    config = locating.read_settings(folder / "config.json")
    if config.get("is_encoder_decoder"):
        raise Error(f"'{name}' has an encoder and a decoder; export the part to train to ONNX")
    preprocessor = folder / "preprocessor_config.json"
    pixels = checkpoint_preprocessor(
        locating.read_settings(preprocessor if preprocessor.is_file() else None), config
    )
    kind = _auto_class(locating.architecture(folder), task, training, pixels is not None)
    request = [kind, *map(str, pixels.size if pixels else ())]
    stamps = [(str(p.resolve()), p.stat().st_size, p.stat().st_mtime_ns) for p in weights]
    key = hashlib.sha256(json.dumps([_FORMAT, request, config, stamps]).encode()).hexdigest()
    place = _cache() / key[:24]
    if not (place / MODEL_FILE).is_file():
        _run_exporter(name, folder, request, place)
    result = locating.read_settings(place / RESULT_FILE)
    return Export(folder, place / MODEL_FILE, bool(result.get("has_new_head")))


def _auto_class(architecture: str, task: str | None, training: bool, of_images: bool) -> str:
    """The checkpoint's own head where the task can use it."""
    if of_images:
        has_head = "ForImageClassification" in architecture
        return "AutoModelForImageClassification" if has_head or training else "AutoModel"
    if architecture.endswith("ForSequenceClassification") and task in _CLASSIFIER_TASKS:
        return "AutoModelForSequenceClassification"
    if architecture.endswith("ForTokenClassification") and task in (None, "tokens"):
        return "AutoModelForTokenClassification"
    if architecture.endswith(("ForCausalLM", "LMHeadModel")) and task in (None, "generation"):
        return "AutoModelForCausalLM"
    return "AutoModel"


def _cache() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(home, "benday", "exports")


def _run_exporter(name: str, folder: Path, request: list[str], place: Path) -> None:
    if not all(map(importlib.util.find_spec, ["torch", "transformers", "onnx"])):
        raise extras.missing(f"'{name}' has no ONNX file, and exporting it", "export")
    note(f"exporting '{name}' to ONNX, which is done once and kept in '{place}'")
    place.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=place.parent) as scratch:
        made = Path(scratch, "export")
        made.mkdir()
        child = subprocess.run(
            [sys.executable, "-P", "-m", "benday._cli.exporter", folder, made, *request],
            env=os.environ | {"HF_HUB_OFFLINE": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=None if wants_traceback() else subprocess.DEVNULL,
        )
        if child.returncode != 0:
            result = made / RESULT_FILE
            cause = locating.read_settings(result if result.is_file() else None).get("error")
            cause = cause or f"the exporter ended with status {child.returncode}"
            raise Error(f"cannot export '{name}' to ONNX: {cause}")
        try:
            made.rename(place)
        except OSError:
            if not (place / MODEL_FILE).is_file():  # Or another process has been quicker.
                raise
