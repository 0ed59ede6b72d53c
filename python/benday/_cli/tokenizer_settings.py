"""Finds a model's tokenizer, and how the files beside it say to cut, pad and number the tokens."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benday._checks import Error
from benday._cli.locating import read_settings
from benday._cli.models import POSITION_KEY, TOKENIZER_KEY, ModelFile

_USUAL_MAX_LENGTH = 512
# As in RoBERTa, the padding has the position of its own id, and tokens have those that follow.
_OFFSET_POSITIONS = {
    *["roberta", "roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "camembert", "xmod"],
    *["data2vec-text", "esm", "ibert", "layoutlmv3", "lilt", "longformer", "luke", "markuplm"],
    "mpnet",
}


@dataclass(frozen=True)
class Settings:
    max_length: int  # Unless the user or the model's inputs say otherwise.
    most_tokens: int | None  # That the model has positions for, if it is sure to have no more.
    pad_id: int
    pads_left: bool
    cuts_left: bool
    first_position: int


def read_tokenizer(model: ModelFile, path: Path | None) -> tuple[Any, Path | None, dict[str, Any]]:
    """With its file and its configuration.

    A trained file has its own, which then owes nothing to the files beside it.
    """
    from tokenizers import Tokenizer

    if path is None and TOKENIZER_KEY not in model.metadata:
        path = model.beside("tokenizer.json")
        if path is None:
            raise Error(
                f"text needs a tokenizer, and '{model.name}' has no tokenizer.json; "
                "use --tokenizer, or give arrays in an .npz file"
            )
    content = path.read_bytes() if path else model.metadata[TOKENIZER_KEY].encode()
    try:
        tokenizer = Tokenizer.from_buffer(content)
    except Exception as error:  # The library has no class of its own.
        raise Error(f"cannot read the tokenizer in '{path or model.name}': {error}") from None

    def beside(name: str) -> dict[str, Any]:
        if path is None:
            return {}
        own = path.with_name(name)
        return read_settings(own if own.is_file() else model.beside(name))

    # As in transformers, the map of special tokens is only what older checkpoints have instead.
    stated, special = beside("tokenizer_config.json"), beside("special_tokens_map.json")
    return (
        tokenizer,
        path,
        special | stated if "added_tokens_decoder" in stated else stated | special,
    )


def load_tokenizer(model: ModelFile, path: Path | None, masked: bool) -> tuple[Any, Settings]:
    tokenizer, path, stated = read_tokenizer(model, path)
    config = model.settings("config.json") if path else {}
    padding, truncation = tokenizer.padding or {}, tokenizer.truncation or {}

    first = _first_position(model, config)
    positions = config.get("max_position_embeddings", config.get("n_positions"))
    room = positions - first if isinstance(positions, int) and positions > first else None
    usual = min(_USUAL_MAX_LENGTH, _count(stated.get("model_max_length")) or _USUAL_MAX_LENGTH)
    length = truncation.get("max_length", usual)
    return tokenizer, Settings(
        min(length, room or length),
        room if first or config.get("model_type") in ("bert", "distilbert", "gpt2") else None,
        _pad_id(tokenizer, stated, config, masked),
        _is_left(stated, "padding_side", padding),
        _is_left(stated, "truncation_side", truncation),
        first,
    )


def _count(value: object) -> int | None:
    return value if isinstance(value, int) and 0 <= value < 2**31 else None


def _first_position(model: ModelFile, config: dict[str, Any]) -> int:
    if (stored := model.metadata.get(POSITION_KEY)) is not None:
        if not stored.isdecimal():
            raise Error(f"the metadata {POSITION_KEY} of '{model.name}' is not a number")
        return int(stored)
    if config.get("model_type") not in _OFFSET_POSITIONS:
        return 0
    pad_id = _count(config.get("pad_token_id"))
    return 2 if pad_id is None or config["model_type"] == "mpnet" else pad_id + 1


def _is_left(stated: dict[str, Any], key: str, own: dict[str, Any]) -> bool:
    side = stated.get(key) or own.get("direction", "right")
    if side not in ("left", "right"):
        raise Error(f"the tokenizer's {key} is {side!r}, and must be 'left' or 'right'")
    return bool(side == "left")


def _pad_id(tokenizer: Any, stated: dict[str, Any], config: dict[str, Any], masked: bool) -> int:
    def named(key: str) -> int | None:
        token = stated.get(key)
        token = token.get("content") if isinstance(token, dict) else token
        return _count(tokenizer.token_to_id(token)) if isinstance(token, str) else None

    own = [named("pad_token"), (tokenizer.padding or {}).get("pad_id")]
    of_model = _count(config.get("pad_token_id"))
    # Under a mask, the id matters only to a graph that looks for the one in its configuration.
    ids = [of_model, *own] if masked else [*own, of_model]
    if stated.get("pad_token") and not masked and ids == [None] * len(ids):
        raise Error(f"the pad_token, {stated['pad_token']!r}, is not in the tokenizer's vocabulary")
    usual = [*map(tokenizer.token_to_id, ["[PAD]", "<pad>"]), named("eos_token")]
    return next((int(index) for index in ids + usual if index is not None), 0)
