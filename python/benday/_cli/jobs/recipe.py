"""The default rate, epochs and batch size, by the job, the model and the size of the data."""

import argparse
import math
from dataclasses import dataclass
from typing import NamedTuple

from benday._cli.checkpoints import Checkpoint
from benday._cli.models import ModelFile

BATCH_SIZE = 32

# A file does not say whether its weights are trained. A large model nearly always is, and needs
# small steps to keep what it knows; a small one is cheap to train for longer.
_PRETRAINED_FROM, _BASE_SIZE_FROM = 1_000_000, 50_000_000
_UNTRAINED_EPOCHS, _UNTRAINED_STEPS, _UNTRAINED_RATE = 10, 1000, 3e-3
_QUANTISED_RATE = 3e-3  # Little but biases and norms is left to train, and has further to go.
_LORA_RATE = 5e-4
_FEW_ROWS = 1000
_ENOUGH_STEPS = 10_000  # Further epochs add little once a fine-tune has had so many.


@dataclass(frozen=True)
class Tuning:
    """How a job fine-tunes a pretrained model."""

    rate: float = 5e-5
    rate_at_base_size: float = 5e-5
    batch_size: int = BATCH_SIZE
    batch_size_for_few: int = 16
    epochs: int = 3
    least_steps: int = 100  # Further epochs make up this many.
    most_epochs: int = 10


class Recipe(NamedTuple):
    epochs: int
    rate: float
    precision: str


def is_pretrained(model: ModelFile) -> bool:
    return sum(model.size) >= _PRETRAINED_FROM


def choose_batch_size(model: ModelFile, args: argparse.Namespace, tuning: Tuning, rows: int) -> int:
    if args.batch_size or not is_pretrained(model) or args.command != "train":
        return int(args.batch_size or BATCH_SIZE)
    size = tuning.batch_size_for_few if rows < _FEW_ROWS else tuning.batch_size
    size = max(size, (args.accumulate or 1) * (args.replicas or 1))
    # A checkpoint of version 1 records its number of batches, but not their size.
    recorded = Checkpoint(args).batches_to_resume()
    return (
        BATCH_SIZE if math.ceil(rows / size) != recorded == math.ceil(rows / BATCH_SIZE) else size
    )


def choose(model: ModelFile, args: argparse.Namespace, tuning: Tuning, batches: int) -> Recipe:
    if not is_pretrained(model):
        epochs = max(_UNTRAINED_EPOCHS, math.ceil(_UNTRAINED_STEPS / batches))
        return Recipe(epochs, _UNTRAINED_RATE, "float32")
    for_few = min(math.ceil(tuning.least_steps / batches), tuning.most_epochs)
    epochs = min(max(tuning.epochs, for_few), math.ceil(_ENOUGH_STEPS / batches))
    if args.lora or args.adapter:
        rate = _LORA_RATE
    elif model.size.floats < _PRETRAINED_FROM:
        rate = _QUANTISED_RATE
    else:
        rate = tuning.rate if model.size.floats < _BASE_SIZE_FROM else tuning.rate_at_base_size
    return Recipe(epochs, rate, "auto")
