"""Hugging Face checkpoints."""

import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from benday import _checks, _hub, _native
from benday._checks import Error
from benday.models.bert._config import Config
from benday.models.bert._model import Model
from benday.models.bert._modes import Layout

Task = Literal["encoder", "classification", "squad", "pretraining"]

_CONFIG_FILE = "config.json"
_WEIGHT_FILES = ["model.safetensors", "model.safetensors.index.json", "model-*.safetensors"]
_TOKENIZER_FILES = [
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.txt",
    "special_tokens_map.json",
    "added_tokens.json",
]
_PREDICTED = ("all", "listed", "first")  # In the order of the C++ enum.
_NAMES_SHOWN = 16


@dataclass(frozen=True)
class _Origin:
    folder: Path
    files: dict[str, bytes]  # Those that a saved checkpoint inherits.
    initialized: list[str]
    unused: list[str]
    classes: list[str]


class Pretrained(Model):
    """A model with a checkpoint's weights. Any number of trainers and runners may be given it.

    Dropout is active in a Trainer's steps, and never in a Runner.

    Attributes:
        folder: Where the checkpoint is, with its tokenizer.
        initialized: Hugging Face's names for the weights that start from random values.
        unused: The weights of the checkpoint that the model does not have.
        classes: The names of the checkpoint's classes, if the model has its classifier.
    """

    def __init__(
        self, model: _native.Model, config: Config, layout: Layout, origin: _Origin
    ) -> None:
        super().__init__(model, config, layout)
        self._origin = origin
        self.folder = origin.folder
        self.initialized = list(origin.initialized)
        self.unused = list(origin.unused)
        self.classes = list(origin.classes)

    def copy(self) -> "Pretrained":
        return Pretrained(self, self.config, self.layout, self._origin)

    def _lend(self, training: bool) -> _native.Model:
        return _native.Model.copy(self) if training else _native.inference_form(self)


def locate(source: _checks.Path) -> Path:
    """The folder of a checkpoint, which is fetched if `source` is a hub id."""
    name = os.fsdecode(_checks.path("folder_or_hub_id", source))
    if Path(name).is_dir():
        return Path(name)
    if not isinstance(source, str) or not _hub.is_id(name):
        raise Error(f"'{name}' is not a folder; name the one that has {_CONFIG_FILE}")
    # Another architecture is refused before its weights are fetched.
    _native.bert_read_config(bytes(_hub.download(name, [_CONFIG_FILE])))
    return _hub.download(name, [_CONFIG_FILE, *_WEIGHT_FILES, *_TOKENIZER_FILES])


def _read_side_files(folder: Path) -> dict[str, bytes]:
    paths = [folder / name for name in [_CONFIG_FILE, *_TOKENIZER_FILES]]
    try:
        return {path.name: path.read_bytes() for path in paths if path.is_file()}
    except OSError as error:
        raise Error(f"cannot read '{error.filename}': {error.strerror}") from None


def _remarks(model: Pretrained) -> Iterable[str]:
    for names, remark in [
        (model.initialized, "these weights are new, and need training"),
        (model.unused, "these weights of the checkpoint are not used"),
    ]:
        more = f" and {len(names) - _NAMES_SHOWN} more" if names[_NAMES_SHOWN:] else ""
        if names:
            yield f"{remark}: {', '.join(names[:_NAMES_SHOWN])}{more}"


def load(
    folder_or_hub_id: _checks.Path,
    task: Task = "encoder",
    *,
    num_labels: int | None = None,
    predicted: Literal["all", "listed", "first"] = "all",
    pooler: bool = True,
    loss: bool = False,
    batch_size: int | None = None,
    seed: int = 0,
    **changes: Any,
) -> Pretrained:
    """Reads config.json and safetensors. Warns of weights that are new or unused, by name.

    Args:
        folder_or_hub_id: A folder, or else a model on Hugging Face.
        task: Decides the heads. One that the checkpoint lacks is initialised.
        num_labels: By default the checkpoint's, or 2. Any other number gets a new classifier.
        predicted: As in `build`, and so are `pooler`, `loss` and `batch_size`.
        seed: Decides the weights of new heads.
        **changes: To fields of the checkpoint's Config, such as `hidden_dropout_prob` or `mode`.
    """
    if predicted not in _PREDICTED:
        _checks.refuse("predicted", f"one of {', '.join(_PREDICTED)}", predicted)
    folder = locate(folder_or_hub_id)
    fields, _ = _native.bert_read_config(bytes(folder))
    config = Config(**fields).replace(**changes)
    native, layout, initialized, unused, classes = _native.bert_load(
        bytes(folder),
        config,
        _checks.text("task", task),
        None if num_labels is None else _checks.integer("num_labels", num_labels, 1, 1 << 28),
        _PREDICTED.index(predicted),
        _checks.flag("pooler", pooler),
        _checks.flag("loss", loss),
        None if batch_size is None else _checks.integer("batch_size", batch_size, 1),
        _checks.integer("seed", seed),
    )
    origin = _Origin(folder, _read_side_files(folder), initialized, unused, classes)
    model = Pretrained(native, config, Layout(config.mode, *layout), origin)
    for remark in _remarks(model):
        warnings.warn(f"{folder_or_hub_id}: {remark}", stacklevel=2)
    return model


def save(
    model: Model,
    folder: _checks.Path,
    weights: Mapping[str, Any] | None = None,
    *,
    classes: Iterable[str] | None = None,
    problem_type: str | None = None,
) -> None:
    """Writes a folder that `transformers` loads, with the tokenizer of the model's checkpoint.

    Args:
        model: From `load` or `build`.
        folder: Is made if need be.
        weights: Arrays that take the place of the model's own, such as `trainer.parameters()`.
        classes: The names of a classifier's classes; by default the checkpoint's, if they fit.
        problem_type: Such as "regression"; by default the checkpoint's, if the classes stay.
    """
    if not isinstance(model, Model):
        _checks.refuse("model", "one from bert.load or bert.build", model)
    path = _checks.path("folder", folder)
    newer = _checks.mapping("weights", {} if weights is None else weights)
    files: dict[str, bytes] = {}
    if isinstance(model, Pretrained):
        files = dict(model._origin.files)
        known = len(model.classes)
        if classes is None and getattr(newer.get("Classifier/B"), "size", known) == known:
            classes = model.classes
    names = [] if classes is None else _checks.texts("classes", classes)
    inherited = files.pop(_CONFIG_FILE, b"")
    problem = "" if problem_type is None else _checks.text("problem_type", problem_type)
    _native.bert_save(path, model.config, model, newer, names, inherited, files, problem)
