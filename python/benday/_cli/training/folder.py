"""The files beside a model that Optimum, Transformers.js and sentence-transformers look for."""

import json
from pathlib import Path
from typing import Any

from benday._checks import Error
from benday._cli import locating
from benday._cli.jobs.base import Task
from benday._cli.jobs.pooling import MODES, POOLING_KEY
from benday._cli.models import TEMPLATE_KEY, TOKENIZER_KEY, ModelFile
from benday._cli.preprocessing import PREPROCESSOR_KEY

MODEL, QUANTISED = "onnx/model.onnx", "onnx/model_quantized.onnx"

_COPIED = ["special_tokens_map.json", "vocab.txt", "vocab.json", "merges.txt", "added_tokens.json"]
_COPIED += ["generation_config.json"]
_OF_EMBEDDINGS = ["modules.json", "config_sentence_transformers.json"]
_OF_HEADS = ["id2label", "label2id", "num_labels", "problem_type"]


def check_is_free(folder: Path, quantises: bool) -> None:
    """A loader might take another model's file for the new one."""
    patterns = [*locating.WEIGHT_FILES, *locating.OLDER_WEIGHT_FILES, "model.onnx", "onnx/*.onnx"]
    replaced = [folder / MODEL, *([folder / QUANTISED] if quantises else [])]
    for other in (path for name in patterns for path in folder.glob(name) if path not in replaced):
        raise Error(f"'{other}' would be taken for the new model; remove it, or give another --out")


def side_files(source: ModelFile, trained: ModelFile, task: Task) -> dict[str, bytes]:
    names = [*_COPIED, *(_OF_EMBEDDINGS if task.name == "embedding" else ())]
    files = {name: path.read_bytes() for name in names if (path := source.beside(name))}
    settings: dict[str, Any] = {"config.json": _config(source, trained, task)}
    if preprocessor := trained.stored(PREPROCESSOR_KEY):
        settings["preprocessor_config.json"] = preprocessor
    if tokenizer := trained.stored(TOKENIZER_KEY):
        files["tokenizer.json"] = trained.metadata[TOKENIZER_KEY].encode()
        settings["tokenizer_config.json"] = _tokenizer_config(source, tokenizer)
    if template := trained.metadata.get(TEMPLATE_KEY):
        settings["tokenizer_config.json"]["chat_template"] = template
    if task.name == "embedding":
        settings |= _embedding_files(source, trained, task, settings["tokenizer_config.json"])
    return {name: json.dumps(each, indent=2).encode() for name, each in settings.items()} | files


def _config(source: ModelFile, trained: ModelFile, task: Task) -> dict[str, Any]:
    config = source.settings("config.json")
    if task.name in ("generation", "embedding"):
        return config
    config = {key: value for key, value in config.items() if key not in _OF_HEADS}
    output = trained.output(task.output)
    width = output.width() or output.fixed_size(2) or 1
    # A single score for two classes is that of the second.
    names = trained.classes()[-width:] or [f"LABEL_{index}" for index in range(width)]
    config["id2label"] = dict(enumerate(names))
    config["label2id"] = {name: index for index, name in enumerate(names)}
    if (problem := trained.problem()) and task.name not in ("tokens", "reranking"):
        is_one_for_two = len(trained.classes()) > width
        config["problem_type"] = "multi_label_classification" if is_one_for_two else problem
    of_images = PREPROCESSOR_KEY in trained.metadata
    kind = "Token" if task.name == "tokens" else "Image" if of_images else "Sequence"
    if architectures := config.get("architectures"):
        family = str(architectures[0]).partition("For")[0].removesuffix("Model")
        config["architectures"] = [f"{family}For{kind}Classification"]
    return config


def _tokenizer_config(source: ModelFile, tokenizer: dict[str, Any]) -> dict[str, Any]:
    config = source.settings("tokenizer_config.json") or {
        "tokenizer_class": "PreTrainedTokenizerFast"
    }
    if cutting := tokenizer.get("truncation"):
        config["model_max_length"] = cutting["max_length"]
    if padding := tokenizer.get("padding"):
        config.setdefault("pad_token", padding["pad_token"])
    if (tokenizer.get("pre_tokenizer") or {}).get("add_prefix_space"):
        config["add_prefix_space"] = True
    return config


def _embedding_files(
    source: ModelFile, trained: ModelFile, task: Task, tokenizer: dict[str, Any]
) -> dict[str, Any]:
    mode = trained.metadata[POOLING_KEY] or "mean"
    width = trained.output(task.output).fixed_size(-1) or source.settings("config.json").get(
        "hidden_size"
    )
    steps = [("Transformer", ""), ("Pooling", "1_Pooling"), ("Normalize", "2_Normalize")]
    return {
        "modules.json": [
            {
                "idx": index,
                "name": str(index),
                "path": path,
                "type": f"sentence_transformers.models.{kind}",
            }
            for index, (kind, path) in enumerate(steps)
        ],
        "1_Pooling/config.json": {
            "word_embedding_dimension": width,
            **{flag: name == mode for name, flag in MODES.items()},
        },
        "sentence_bert_config.json": {
            "max_seq_length": tokenizer["model_max_length"],
            "do_lower_case": False,
        },
    }
