"""Finds the model that a command names, and what is kept beside or inside it."""

import glob
import json
import math
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from benday import _hub, _native
from benday._checks import Error
from benday._cli.output import listed, note
from benday._loading import load_model
from benday.models import _decoder
from benday.models.bert._checkpoint import Pretrained, Task, load, locate

# Metadata that lets a trained file work alone.
CLASSES_KEY = "benday.classes"
OUTPUT_KEY = "benday.output"
TOKENIZER_KEY = "benday.tokenizer"
PROBLEM_KEY = "benday.problem_type"
POSITION_KEY = "benday.first_position"
TEMPLATE_KEY = "benday.chat_template"

# As config.json spells them.
Problem = Literal["single_label_classification", "multi_label_classification", "regression"]
SINGLE_LABEL: Problem = "single_label_classification"
MULTI_LABEL: Problem = "multi_label_classification"
REGRESSION: Problem = "regression"

_MODEL_FILES = ["model.onnx", "onnx/model.onnx"]
_SIDE_FILES = [
    *["config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"],
    *["chat_template.jinja", "generation_config.json", "genai_config.json"],
]
_CHECKPOINT_FILES = ["*.safetensors", "*.safetensors.index.json", "vocab.txt", "added_tokens.json"]
_TUNED_FOR: dict[str, Task] = {
    "BertForSequenceClassification": "classification",
    "BertForQuestionAnswering": "squad",
}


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

    def width(self) -> int | None:
        """How many scores a row has, if they are known to be one vector, as in [n,10,1,1]."""
        sizes = [size for size in (self.shape or [])[1:] if size != 1] or [1]
        return sizes[0] if self.shape and len(sizes) == 1 and isinstance(sizes[0], int) else None


def describe_type(dtype: str, shape: Sequence[int | str] | None) -> str:
    axes = "..." if shape is None else ",".join(str(size) or "?" for size in shape)
    return f"{dtype}[{axes}]"


def count_parameters(source: _native.Model | _native.Trainer) -> int:
    """Of the initializers that train."""
    return sum(math.prod(shape) for _, _, shape, trains, _, _ in source.choices() if trains)


def count_codes(model: _native.Model) -> int:
    """Of the weights that are quantised, and so frozen. Some hold several in a byte."""
    choices = model.choices()
    return sum(
        math.prod(shape) for _, _, shape, _, why, _ in choices if why.startswith("quantised")
    )


class ModelFile:
    """A model that has been read. A Trainer or a Runner takes over `native`.

    The keyword arguments say what to make of a BERT checkpoint.
    """

    def __init__(
        self,
        name: str,
        *,
        file: str | None = None,
        task: Task | None = None,
        training: bool = False,
        seed: int = 0,
        for_text: bool = False,
    ) -> None:
        self.name = name
        self._training = training
        decoder = None if file or task else _decoder_checkpoint(name)
        if file is None:
            self.path = decoder or _preferred_checkpoint(name, task, for_text) or _locate(name)
        else:
            self.path = _locate_file(name, file)
        self.checkpoint: Pretrained | None = None
        self._is_decoder_checkpoint = decoder is not None
        if self.path.is_dir() and not decoder:
            self.checkpoint = _load_checkpoint(self.path, task, training, seed)
        elif task:
            raise Error(f"--task is for a BERT checkpoint, and '{self.path}' is taken for ONNX")
        self.native = self.read_again()
        self.inputs = [Value(*value) for value in self.native.inputs()]
        self.outputs = [Value(*value) for value in self.native.outputs()]
        self._map_keys: list[str] = []
        for index, output in enumerate(self.outputs):
            if keys := self.native.map_keys(output.name):  # To the command these are scores.
                rows = (self.inputs[0].shape or [""])[0] if self.inputs else ""
                self.outputs[index] = Value(output.name, "float32", [rows, len(keys)])
                self._map_keys = keys
        self.metadata = self.native.metadata()
        self.inputs_without_rows = self.native.inputs_without_rows()
        if not self.outputs:
            raise Error(f"'{name}' has no outputs")

    def read_again(self) -> _native.Model:
        source = _decoder.load(self.path) if self._is_decoder_checkpoint else self.checkpoint
        return load_model(source or self.path, training=self._training)

    def predicts_tokens(self) -> bool:
        """Whether it is a language model, by its cache or by what is kept with it."""
        logits = next((value for value in self.outputs if value.name == "logits"), None)
        names = [value.name for value in self.inputs]
        if logits is None or len(logits.shape or "...") != 3 or "input_ids" not in names:
            return False
        if TEMPLATE_KEY in self.metadata or any(n.startswith("past_key_values.") for n in names):
            return True
        architectures = str(self.settings("config.json").get("architectures"))
        return "ForCausalLM" in architectures or "GPT2LMHeadModel" in architectures

    def output(self, name: str | None = None) -> Value:
        """By default, the one that was trained, or else the first."""
        declared = {value.name: value for value in self.outputs}
        if name:
            return declared.get(name, Value(name, "", None))
        return declared.get(self.metadata.get(OUTPUT_KEY, ""), self.outputs[0])

    def has_new_classifier(self) -> bool:
        """Whether its last layer is untrained, and so may have any number of classes."""
        return self.checkpoint is not None and "classifier.weight" in self.checkpoint.initialized

    def fixed_batch_size(self) -> int | None:
        with_rows = [value for value in self.inputs if value.name not in self.inputs_without_rows]
        return with_rows[0].fixed_size(0) if with_rows else None

    def activation(self, output: Value) -> str:
        """Such as "softmax" or "log_sigmoid", if the output is that function of logits."""
        return self.native.activation(output.name) if output in self.outputs else ""

    def files(self) -> list[Path]:
        """Every file that the command reads for this model, or might."""
        found = [folder / name for folder in self._folders() for name in _SIDE_FILES]
        if self.path.is_dir():
            found += [path for name in _CHECKPOINT_FILES for path in self.path.glob(name)]
        else:
            found += [self.path, *_external_data(self.path)]
        return [path for path in found if path.is_file()]

    def _folders(self) -> list[Path]:
        folder = self.path if self.path.is_dir() else self.path.parent
        return [folder, folder.absolute().parent] if folder.absolute().name == "onnx" else [folder]

    def beside(self, name: str) -> Path | None:
        return next((path for each in self._folders() if (path := each / name).is_file()), None)

    def settings(self, name: str) -> dict[str, Any]:
        """A JSON file beside the model; empty if there is none."""
        return read_settings(self.beside(name))

    def problem(self) -> Problem | None:
        """What its scores are for, if it says so."""
        if PROBLEM_KEY in self.metadata:
            stated: object = self.metadata[PROBLEM_KEY]
        elif CLASSES_KEY in self.metadata or TOKENIZER_KEY in self.metadata:
            return None  # It was trained here, so a config.json beside it is of another head.
        else:
            stated = self.settings("config.json").get("problem_type")
        known = (None, SINGLE_LABEL, MULTI_LABEL, REGRESSION)
        if stated not in known:
            raise Error(f"'{self.name}' has the unknown problem_type {listed([str(stated)])}")
        return next(problem for problem in known if problem == stated)

    def classes(self) -> list[str]:
        """The names of the classes that the model has now; empty if they are not known."""
        if CLASSES_KEY in self.metadata:
            try:
                return [str(name) for name in json.loads(self.metadata[CLASSES_KEY])]
            except (ValueError, TypeError):
                raise Error(f"the metadata {CLASSES_KEY} of '{self.name}' is not a list") from None
        if self.problem() == REGRESSION:
            return []
        if self._map_keys:
            return self._map_keys
        if self.checkpoint:
            return self.checkpoint.classes if len(self.checkpoint.classes) > 1 else []
        names = self.settings("config.json").get("id2label")
        if not isinstance(names, dict) or len(names) < 2 or self.output().width() != len(names):
            return []
        return [str(names.get(str(index), index)) for index in range(len(names))]


def read_settings(path: Path | None) -> dict[str, Any]:
    try:
        settings = json.loads(path.read_bytes()) if path else {}
    except ValueError as error:
        raise Error(f"'{path}' is not valid JSON: {error}") from None
    return settings if isinstance(settings, dict) else {}


def _external_data(model: Path) -> list[Path]:
    return [model.parent / name for name in _native.external_data_names(bytes(model))]


def _decoder_checkpoint(name: str) -> Path | None:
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


def _preferred_checkpoint(name: str, task: Task | None, for_text: bool) -> Path | None:
    """One whose ONNX file, if it has any, would have the wrong head."""
    if not (task or for_text) or not (Path(name).is_dir() or _hub.is_id(name)):
        return None
    folder = Path(name) if Path(name).is_dir() else _hub.download(name, ["config.json"])
    try:
        _, architecture = _native.bert_read_config(bytes(folder))
    except Error:
        return None
    if not task and architecture not in ("BertForMaskedLM", "BertForPreTraining"):
        return None
    folder = locate(name)
    return folder if _has_bert_weights(folder) else None


def _locate(name: str) -> Path:
    """An ONNX file, or else the folder of a checkpoint."""
    path = Path(name)
    if path.is_dir():
        return _in_folder(path, name)
    if not _hub.is_id(name):
        return path
    folder = _download(name, _MODEL_FILES)
    found = _in_folder(folder, name)
    return locate(name) if found.is_dir() else _with_external_data(name, folder, found)


def _locate_file(name: str, file: str) -> Path:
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
    beside = [Path(folder, file).as_posix() for folder in sorted(folders) for file in _SIDE_FILES]
    return _hub.download(name, [*map(glob.escape, files + beside), *patterns])


def _with_external_data(name: str, folder: Path, model: Path) -> Path:
    if missing := [path for path in _external_data(model) if not path.exists()]:
        patterns = [glob.escape(os.path.relpath(path, folder)) for path in missing]
        _hub.download(name, patterns, revision=folder.name)
    return model


def _in_folder(folder: Path, name: str) -> Path:
    for file in _MODEL_FILES:
        if (folder / file).is_file():
            return folder / file
    others = sorted([*folder.glob("*.onnx"), *folder.glob("onnx/*.onnx")])
    # Beside a checkpoint, another ONNX file is likely a quantised or a tuned copy.
    if (folder / "config.json").is_file() and (not others or _has_bert_weights(folder)):
        return folder
    if len(others) == 1:
        return others[0]
    if others:
        names = listed([str(path.relative_to(folder)) for path in others])
        raise Error(f"'{name}' has no model.onnx; choose one with --file: {names}")
    raise Error(
        f"'{name}' has no model.onnx or onnx/model.onnx, nor the config.json of a BERT checkpoint; "
        "export the model to ONNX first"
    )


def _has_bert_weights(folder: Path) -> bool:
    try:
        _native.bert_read_config(bytes(folder))
    except Error:
        return False
    return any(folder.glob("model*.safetensors"))


def _load_checkpoint(folder: Path, task: Task | None, training: bool, seed: int) -> Pretrained:
    _, architecture = _native.bert_read_config(bytes(folder))
    task = task or _TUNED_FOR.get(architecture, "classification" if training else "encoder")
    with warnings.catch_warnings(record=True) as remarks:
        warnings.simplefilter("always")
        model = load(folder, task, seed=seed)
    for remark in remarks:
        note(str(remark.message).removeprefix(f"{folder}: "))
    return model
