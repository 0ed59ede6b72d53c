"""Teaches a language model its next tokens, with settings that suit the data and the machine."""

import argparse
import dataclasses
import math
from typing import Any

import numpy as np

import benday
from benday import _native
from benday._checks import Error
from benday._cli import options
from benday._cli.language.batches import IGNORED, TokenBatches, fixed_length, tokenise
from benday._cli.language.rows import read_rows
from benday._cli.language.vocabulary import Vocabulary
from benday._cli.models import ModelFile
from benday._cli.output import note
from benday._cli.tasks import Task

_USUAL_LENGTH = 1024
_SMALL_BATCH, _LARGE_BATCH, _MANY_ROWS = 4, 8, 1000
_LEAST_STEPS, _MOST_EPOCHS = 80, 20
_MEMORY_SHARE = 0.6  # The rest is for the data, the export and other programs.
_PROBED_ROWS = 4
# Of the loss of a uniform guess. A model that knows a token is far below this.
_UNKNOWN_SHARE = 0.7


@dataclasses.dataclass
class LanguageTask(Task):
    end_of_turn: int | None = None
    vocabulary_size: int = 0

    def trainer(self, model: ModelFile, settings: dict[str, Any]) -> benday.Trainer:
        """Looks at the model first, and makes the trainer again only if that changes a setting."""
        assert isinstance(self.data, TokenBatches)
        alone = settings | {"distributed": False, "memory_budget": None}
        alone["shard_optimizer"] &= alone["replicas"] > 1
        probe = benday.Trainer(model.native, **alone)
        chosen = settings | self._for_end_of_turn(probe, self.data, settings)
        chosen |= _for_memory(probe, self.data, settings)
        if chosen == alone:
            return probe
        del probe
        return benday.Trainer(model.read_again(), **chosen)

    def _for_end_of_turn(
        self, probe: benday.Trainer, data: TokenBatches, settings: dict[str, Any]
    ) -> dict[str, Any]:
        """A frozen output layer may not tell an untrained token from the others like it."""
        lora = settings["lora"]
        if lora is None or lora.targets or lora.adapter or self.end_of_turn is None:
            return {}
        ends = [i for i, row in enumerate(data.rows) if self.end_of_turn in row.ids[row.scored]]
        if not ends:
            return {}
        batch = data.batch(sorted(ends, key=lambda i: len(data.rows[i].ids))[:_PROBED_ROWS])
        batch["labels"] = np.where(batch["labels"] == self.end_of_turn, self.end_of_turn, IGNORED)
        loss = probe.evaluate([batch], progress=False)["loss"]
        if loss < _UNKNOWN_SHARE * math.log(self.vocabulary_size):
            return {}
        note("the model does not know the end of a turn, so its output layer gets a branch too")
        return {"lora": dataclasses.replace(lora, targets=["*"])}


def _for_memory(
    probe: benday.Trainer, data: TokenBatches, settings: dict[str, Any]
) -> dict[str, Any]:
    """For the longest rows, without padding."""
    longest = next(iter(data))
    rows = len(longest["labels"])
    if settings["accumulate"] > 1:
        return {}
    plan = probe.plan({name: np.ones_like(array) for name, array in longest.items()})
    bound = settings["memory_budget"] or int(_MEMORY_SHARE * _native.machine_memory())
    if plan.peak_bytes <= bound:
        return {}
    # Parts need the sums of their gradients too.
    room = bound - (plan.peak_bytes - plan.arena_bytes) - plan.weight_bytes
    fitting = room * rows // plan.arena_bytes
    parts = math.ceil(rows / max(fitting, 1))
    if parts > 1:
        note(f"a batch would take {plan.peak_bytes / 1e9:.2g} GB, so it goes in {parts} parts")
    # A budget recomputes and streams what even one row has no room for.
    return {"accumulate": parts} | ({"memory_budget": bound} if fitting < 1 else {})


def language_task(model: ModelFile, args: argparse.Namespace) -> Task:
    unused = ["text_column", "label_column", "header", "num_classes"]
    options.refuse_given(
        args, unused, "is not for a language model, whose rows go by their fields' names"
    )
    vocabulary, length = Vocabulary(model, args.tokenizer), _max_length(model, args.max_length)

    def tokens_of(path: Any) -> Any:
        return tokenise(read_rows(path, args.encoding), vocabulary, length, path)

    rows = tokens_of(args.data)
    size = args.batch_size or (_LARGE_BATCH if len(rows) >= _MANY_ROWS else _SMALL_BATCH)
    data = TokenBatches(rows, size, model, length)
    held_out = (
        TokenBatches(tokens_of(args.validation), size, model, length) if args.validation else None
    )
    return LanguageTask(
        data,
        held_out,
        len(rows),
        len(held_out.rows) if held_out else 0,
        "next_token",
        metadata=vocabulary.metadata(),
        batch_size=size,
        epochs=min(math.ceil(_LEAST_STEPS / len(data)), _MOST_EPOCHS),
        figures={"scored_tokens": data.scored_tokens()},
        end_of_turn=vocabulary.end_of_turn,
        vocabulary_size=vocabulary.tokenizer.get_vocab_size(),
    )


def _max_length(model: ModelFile, given: int | None) -> int:
    config, genai = model.settings("config.json"), model.settings("genai_config.json").get("model")
    tables = [
        config.get("n_positions"),
        genai.get("context_length") if isinstance(genai, dict) else None,
    ]
    most = fixed_length(model) or next((n for n in tables if isinstance(n, int) and n > 1), None)
    if given and not 1 < given <= (most or given):
        raise Error(f"--max-length must be at least 2{f' and at most {most}' if most else ''}")
    trained = config.get("max_position_embeddings")
    usual = (
        min(_USUAL_LENGTH, trained) if isinstance(trained, int) and trained > 1 else _USUAL_LENGTH
    )
    return given or fixed_length(model) or min(usual, most or usual)
