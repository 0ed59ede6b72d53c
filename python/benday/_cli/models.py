"""Finds the model that a command names, and what is kept beside or inside it."""

import json
import math
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benday import _native
from benday._checks import Error
from benday._cli.output import listed
from benday._runner import load_model

# Metadata that lets a trained file work alone.
CLASSES_KEY = "benday.classes"
OUTPUT_KEY = "benday.output"
TOKENIZER_KEY = "benday.tokenizer"

_MODEL_FILES = ["model.onnx", "onnx/model.onnx"]
_SIDE_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json"]
_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(?<!\.onnx)")


class Value(NamedTuple):
    """An input or output as declared. An axis is a size or, if it is dynamic, a name."""

    name: str
    dtype: str
    shape: list[int | str] | None

    def fixed_size(self, axis: int) -> int | None:
        if self.shape is None or not -len(self.shape) <= axis < len(self.shape):
            return None
        size = self.shape[axis]
        return size if isinstance(size, int) else None


def describe_type(dtype: str, shape: Sequence[int | str] | None) -> str:
    axes = "..." if shape is None else ",".join(str(size) or "?" for size in shape)
    return f"{dtype}[{axes}]"


def count_parameters(source: _native.Model | _native.Trainer) -> int:
    """Of the initializers that train."""
    return sum(math.prod(shape) for _, _, shape, trains, _, _ in source.choices() if trains)


class ModelFile:
    """A model that has been read. A Trainer or a Runner takes over `native`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.path = _locate(name)
        self.native = load_model(self.path)
        self.inputs = [Value(*value) for value in self.native.inputs()]
        self.outputs = [Value(*value) for value in self.native.outputs()]
        self.metadata = self.native.metadata()
        if not self.outputs:
            raise Error(f"'{name}' has no outputs")

    def output(self, name: str | None = None) -> Value:
        """By default, the one that was trained, or else the first."""
        declared = {value.name: value for value in self.outputs}
        if name:
            return declared.get(name, Value(name, "", None))
        return declared.get(self.metadata.get(OUTPUT_KEY, ""), self.outputs[0])

    def fixed_batch_size(self) -> int | None:
        return self.inputs[0].fixed_size(0) if self.inputs else None

    def beside(self, name: str) -> Path | None:
        folders = [self.path.parent]
        if self.path.absolute().parent.name == "onnx":
            folders.append(self.path.absolute().parent.parent)
        return next((folder / name for folder in folders if (folder / name).is_file()), None)

    def settings(self, name: str) -> dict[str, Any]:
        """A JSON file beside the model; empty if there is none."""
        path = self.beside(name)
        try:
            settings = json.loads(path.read_bytes()) if path else {}
        except ValueError as error:
            raise Error(f"'{path}' is not valid JSON: {error}") from None
        return settings if isinstance(settings, dict) else {}

    def classes(self) -> list[str]:
        """The names of the classes that the model has now; empty if they are not known."""
        if CLASSES_KEY in self.metadata:
            try:
                return [str(name) for name in json.loads(self.metadata[CLASSES_KEY])]
            except (ValueError, TypeError):
                raise Error(f"the metadata {CLASSES_KEY} of '{self.name}' is not a list") from None
        names = self.settings("config.json").get("id2label")
        output = self.output()
        if not isinstance(names, dict) or len(names) < 2 or len(output.shape or ()) != 2:
            return []
        if output.fixed_size(1) != len(names):
            return []
        return [str(names.get(str(index), index)) for index in range(len(names))]


def _locate(name: str) -> Path:
    path = Path(name)
    if path.is_dir():
        return _in_folder(path, name)
    if path.exists() or not _HUB_ID.fullmatch(name):
        return path
    return _in_folder(_download(name), name)


def _in_folder(folder: Path, name: str) -> Path:
    for file in _MODEL_FILES:
        if (folder / file).is_file():
            return folder / file
    others = sorted([*folder.glob("*.onnx"), *folder.glob("onnx/*.onnx")])
    if len(others) == 1:
        return others[0]
    if others:
        names = listed([str(path.relative_to(folder)) for path in others])
        raise Error(f"'{name}' has no model.onnx; name one of its files: {names}")
    raise Error(f"'{name}' has no model.onnx or onnx/model.onnx; export the model to ONNX first")


def _download(name: str) -> Path:
    from huggingface_hub import errors, snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    if not sys.stderr.isatty():
        disable_progress_bars()
    # Weights may be in further files, such as model.onnx_data.
    patterns = [f"{file}*" for file in _MODEL_FILES] + _SIDE_FILES
    try:
        return Path(snapshot_download(name, allow_patterns=patterns))
    except errors.GatedRepoError:
        reason = "that Hugging Face model is gated; accept its terms and run 'hf auth login'"
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        reason = "Hugging Face has no such model that you may read"
    except Exception as error:  # The classes depend on the client's HTTP library.
        first_sentence = re.split(r"\.\s|\n", str(error).strip())[0]
        reason = f"fetching it from Hugging Face failed: {first_sentence}"
    raise Error(f"there is no file or folder '{name}', and {reason}")
