"""Works out the job from the model and the data."""

import argparse

from benday._checks import Error
from benday._cli.columns import SCORE_NAMES, SEARCH_NAMES, TEXT_NAMES, name_key
from benday._cli.data_files import DataFile
from benday._cli.jobs import matches, tagged
from benday._cli.jobs.arrays import ArraysJob
from benday._cli.jobs.base import Job, default_loss
from benday._cli.jobs.embedding import EmbeddingJob
from benday._cli.jobs.generation import GenerationJob
from benday._cli.jobs.labelled import PROBLEMS
from benday._cli.jobs.numbers import NumbersJob
from benday._cli.jobs.reranking import RerankingJob
from benday._cli.jobs.texts import TextJob
from benday._cli.jobs.tokens import TokensJob
from benday._cli.models import SIMILARITY, TASK_KEY, ModelFile

_TEXT_JOBS: dict[str | None, type[Job]] = {
    "tokens": TokensJob,
    "embedding": EmbeddingJob,
    "reranking": RerankingJob,
}


def hint_of(data: DataFile | None, args: argparse.Namespace) -> str | None:
    """The task that the data suggests, which decides the heads of a checkpoint."""
    if args.task or data is None or data.is_arrays or data.is_folder:
        return None
    rows = data.first_rows()
    if any(map(tagged.names_lists, rows)) or tagged.is_conll(data):
        return "tokens"
    if any(map(matches.named_columns, rows)):
        return "embedding"
    given = tuple(map(name_key, args.text_column))
    for keys in (set(map(name_key, row)) for row in rows):
        pairs = [pair for pair in TEXT_NAMES if len(pair) == 2 and keys.issuperset(pair)]
        if any(pair in SEARCH_NAMES and given in ((), pair) for pair in pairs):
            return "reranking" if len(keys) > 2 else "embedding"
        if (pairs or len(given) == 2) and any(key.endswith(tuple(SCORE_NAMES)) for key in keys):
            return SIMILARITY
    return None


def reads_images(model: ModelFile) -> bool:
    shape = model.inputs[0].shape if len(model.inputs) == 1 else None
    return shape is not None and len(shape) == 4


def choose_job(
    model: ModelFile, data: DataFile | None, hint: str | None, args: argparse.Namespace
) -> Job:
    first = model.inputs[0] if len(model.inputs) == 1 else None
    if data and data.is_arrays:
        kind: type[Job] = ArraysJob
    elif reads_images(model):
        from benday._cli.jobs.images import ImageJob  # Pillow takes a while to load.

        kind = ImageJob
    elif data and data.is_folder:
        raise Error(f"'{data.path}' is a folder, and '{model.name}' does not take images")
    elif (
        first
        and "float" in first.dtype
        and len(first.shape or "") == 2
        and not _names_tokens(model, args)
    ):
        kind = NumbersJob
    elif _generates(model, args):
        return GenerationJob(model, args)
    else:
        return _TEXT_JOBS.get(args.task or _inferred(model, hint, args), TextJob)(model, args)
    if args.task in _TEXT_JOBS or (args.task == "generation" and kind is not ArraysJob):
        raise Error(f"--task {args.task} is for text, and not for {kind.what}")
    return kind(model, args)


def _names_tokens(model: ModelFile, args: argparse.Namespace) -> bool:
    return bool(args.tokenizer) or model.inputs[0].name.endswith("ids")


def _generates(model: ModelFile, args: argparse.Namespace) -> bool:
    if args.command != "run":
        return default_loss(model, args) == "next_token"
    has_cache = any(value.name.startswith("past_key_values.") for value in model.inputs)
    return has_cache or args.task == "generation"


def _inferred(model: ModelFile, hint: str | None, args: argparse.Namespace) -> str | None:
    output, stored = model.output(), model.metadata.get(TASK_KEY)
    gives_tokens = len(output.shape or "") == 3 and output.width() is None
    is_encoder = "logit" not in output.name and (gives_tokens or "embedding" in output.name)
    asks_for_head = any(getattr(args, name, None) for name in ("loss", "num_classes"))
    if args.command != "train":
        if stored in _TEXT_JOBS or stored in PROBLEMS:
            return stored
        if gives_tokens and model.classes():
            return "tokens"
        if is_encoder and args.command == "evaluate":
            return "embedding"
    if hint == SIMILARITY:
        hint = "embedding" if is_encoder else None
    if hint == "reranking" and (output.width() or 0) > 2:
        return None
    return None if asks_for_head and hint != "tokens" else hint
