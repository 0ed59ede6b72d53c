"""The model that a command names, and what is kept beside or inside it."""

import json
import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from benday import _native
from benday._checks import Error
from benday._cli import exporting, locating
from benday._cli.locating import (
    OLDER_WEIGHT_FILES,
    SIDE_FILES,
    VOCABULARY_FILES,
    WEIGHT_FILES,
    read_settings,
)
from benday._cli.output import listed, note
from benday._loading import load_model
from benday.models import _decoder
from benday.models.bert._checkpoint import Pretrained, Task, load

# Metadata that lets a trained file work alone.
CLASSES_KEY = "benday.classes"
OUTPUT_KEY = "benday.output"
TOKENIZER_KEY = "benday.tokenizer"
PROBLEM_KEY = "benday.problem_type"
POSITION_KEY = "benday.first_position"
TEMPLATE_KEY = "benday.chat_template"
TASK_KEY = "benday.task"

# As config.json spells them.
Problem = Literal["single_label_classification", "multi_label_classification", "regression"]
SINGLE_LABEL: Problem = "single_label_classification"
MULTI_LABEL: Problem = "multi_label_classification"
REGRESSION: Problem = "regression"

# The values of --task, and the heads that each gives a BERT checkpoint.
_BERT_HEADS: dict[str, Task] = {
    **dict.fromkeys(["classification", "regression", "multi-label", "reranking"], "classification"),
    **dict.fromkeys(["tokens", "embedding", "encoder"], "encoder"),
    "squad": "squad",
    "pretraining": "pretraining",
}
TASKS = [*_BERT_HEADS, "generation"]
SIMILARITY = "similarity"  # The hint for two texts and a score.
ONLY_FOR_BERT = ["encoder", "squad", "pretraining"]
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


def count_parameters(source: _native.Trainer) -> int:
    """Of the initializers that train."""
    return sum(math.prod(shape) for _, _, shape, trains, _, _ in source.choices() if trains)


class Size(NamedTuple):
    floats: int  # That would train.
    codes: int  # Of the weights that are quantised, and so frozen. Some hold several in a byte.


def _size_of(model: _native.Model) -> Size:
    choices = [(math.prod(shape), trains, why) for _, _, shape, trains, why, _ in model.choices()]
    return Size(
        sum(size for size, trains, _ in choices if trains),
        sum(size for size, _, why in choices if why.startswith("quantised")),
    )


class ModelFile:
    """A model that has been read. A Trainer or a Runner takes over `native`.

    The keyword arguments say what to make of a checkpoint. The data suggests the `hint`.
    """

    def __init__(
        self,
        name: str,
        *,
        file: str | None = None,
        task: str | None = None,
        hint: str | None = None,
        training: bool = False,
        seed: int = 0,
        for_text: bool = False,
    ) -> None:
        self.name = name
        self._training = training
        wants_heads = task in (*ONLY_FOR_BERT, "classification")
        decoder = None if file or task in ONLY_FOR_BERT else locating.decoder_checkpoint(name)
        if file is None:
            preferred = decoder or locating.preferred_checkpoint(name, wants_heads, for_text)
            self.path = preferred or locating.locate(name)
        else:
            self.path = locating.locate_file(name, file)
        self.checkpoint: Pretrained | None = None
        self._is_decoder_checkpoint = decoder is not None
        self._export: exporting.Export | None = None
        if self.path.is_dir() and not decoder:
            self._open_checkpoint(task or hint, seed)
        if task in ONLY_FOR_BERT and not self.checkpoint:
            raise Error(f"--task {task} is for a BERT checkpoint, and '{name}' is taken for ONNX")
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
        self.size = _size_of(self.native) if training else Size(0, 0)
        if not self.outputs:
            raise Error(f"'{name}' has no outputs")

    def _open_checkpoint(self, task: str | None, seed: int) -> None:
        folder = self.path
        if task == SIMILARITY:  # Other encoders are better taught to read both texts at once.
            task = "embedding" if (folder / "modules.json").is_file() else None
        if _is_native(folder, task) or task in ONLY_FOR_BERT:
            self.checkpoint = _load_checkpoint(folder, task, self._training, seed)
        else:
            self._export = exporting.export(self.name, folder, task, self._training)
            self.path = self._export.model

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
        if self._export:
            return self._export.has_new_head
        return self.checkpoint is not None and "classifier.weight" in self.checkpoint.initialized

    def fixed_batch_size(self) -> int | None:
        with_rows = [value for value in self.inputs if value.name not in self.inputs_without_rows]
        return with_rows[0].fixed_size(0) if with_rows else None

    def activation(self, output: Value) -> str:
        """Such as "softmax" or "log_sigmoid", if the output is that function of logits."""
        return self.native.activation(output.name) if output in self.outputs else ""

    def files(self) -> list[Path]:
        """Every file that the command reads for this model, or might."""
        found = [folder / name for folder in self._folders() for name in SIDE_FILES]
        if self.path.is_dir() or self._export:
            patterns = [*WEIGHT_FILES, *OLDER_WEIGHT_FILES, *VOCABULARY_FILES]
            found += [path for name in patterns for path in self._folders()[0].glob(name)]
        if not self.path.is_dir():
            found += [self.path, *locating.external_data(self.path)]
        return [path for path in found if path.is_file()]

    def _folders(self) -> list[Path]:
        if self._export:
            return [self._export.source, self.path.parent]
        folder = self.path if self.path.is_dir() else self.path.parent
        return [folder, folder.absolute().parent] if folder.absolute().name == "onnx" else [folder]

    def beside(self, name: str) -> Path | None:
        return next((path for each in self._folders() if (path := each / name).is_file()), None)

    def settings(self, name: str) -> dict[str, Any]:
        """A JSON file beside the model; empty if there is none."""
        return read_settings(self.beside(name))

    def stored(self, key: str) -> Any:
        """What the metadata holds as JSON, or None."""
        try:
            return json.loads(self.metadata.get(key, "null"))
        except ValueError:
            raise Error(f"the metadata {key} of '{self.name}' is not valid JSON") from None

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
        widths = (self.output().width(), self.output().fixed_size(2))  # Or those of each token.
        if not isinstance(names, dict) or len(names) < 2 or len(names) not in widths:
            return []
        return [str(names.get(str(index), index)) for index in range(len(names))]


def _is_native(folder: Path, task: str | None) -> bool:
    """Whether the BERT library loads all of the checkpoint that the task needs."""
    has_tagger = locating.architecture(folder).endswith("ForTokenClassification")
    is_older = any(folder.glob(OLDER_WEIGHT_FILES[0])) and not any(folder.glob(WEIGHT_FILES[0]))
    loses_tagger = has_tagger and task in (None, "tokens")
    return locating.is_bert(folder) and not (is_older or loses_tagger)


def _load_checkpoint(folder: Path, wanted: str | None, training: bool, seed: int) -> Pretrained:
    usual = _TUNED_FOR.get(
        locating.architecture(folder), "classification" if training else "encoder"
    )
    task = _BERT_HEADS.get(wanted or "", usual)
    with warnings.catch_warnings(record=True) as remarks:
        warnings.simplefilter("always")
        model = load(folder, task, seed=seed)
    for remark in remarks:
        note(str(remark.message).removeprefix(f"{folder}: "))
    return model
