"""Fetches the files of a model from Hugging Face."""

import re
import sys
from pathlib import Path

from benday._checks import Error

_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(?<!\.onnx)")


def is_id(name: str) -> bool:
    """A file or a folder of that name comes first."""
    return bool(_ID.fullmatch(name)) and not Path(name).exists()


def download(name: str, patterns: list[str], revision: str | None = None) -> Path:
    """The folder in the client's cache that has the matching files. Its name is the revision."""
    try:
        from huggingface_hub import errors, snapshot_download
        from huggingface_hub.utils.tqdm import disable_progress_bars
    except ImportError:
        raise Error(
            f"there is no file or folder '{name}', and fetching it from Hugging Face needs the "
            "Python package 'huggingface_hub'"
        ) from None

    if not sys.stderr.isatty():
        disable_progress_bars()
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=patterns))
    except errors.GatedRepoError:
        reason = "that Hugging Face model is gated; accept its terms and run 'hf auth login'"
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        reason = "Hugging Face has no such model that you may read"
    except Exception as error:  # The classes depend on the client's HTTP library.
        first_sentence = re.split(r"\.\s|\n", str(error).strip())[0]
        reason = f"fetching it from Hugging Face failed: {first_sentence}"
    raise Error(f"there is no file or folder '{name}', and {reason}")
