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
from benday._cli.data_files import DataFile
from benday._cli.jobs import splits
from benday._cli.jobs.base import SAMPLE_ROWS, Job, Task, Validation
from benday._cli.jobs.evaluation import Evaluation
from benday._cli.jobs.scoring import Scorer
from benday._cli.jobs.texts import TEXT_FLAGS
from benday._cli.language.batches import IGNORED, TokenBatches, fixed_length, tokenise
from benday._cli.language.rows import read_rows
from benday._cli.language.vocabulary import Tokens, Vocabulary
from benday._cli.models import ModelFile
from benday._cli.output import note

_USUAL_LENGTH = 1024
_SMALL_BATCH, _LARGE_BATCH, _MANY_ROWS = 4, 8, 1000
_LEAST_STEPS, _MOST_EPOCHS = 80, 20
_MEMORY_SHARE = 0.6  # The rest is for the data, the export and other programs.
_PROBED_ROWS = 4
# Of the loss of a uniform guess. A model that knows a token is far below this.
_UNKNOWN_SHARE = 0.7


@dataclasses.dataclass(kw_only=True)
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


class GenerationJob(Job):
    what = "a language model, whose rows go by their fields' names"
    flags = (*TEXT_FLAGS, "encoding")

    def __init__(self, model: ModelFile, args: argparse.Namespace) -> None:
        super().__init__(model, args)
        options.refuse_given(args, ["num_classes"], f"does not apply to {self.what}")
        self._vocabulary = Vocabulary(model, args.tokenizer)
        self._length = _max_length(model, args.max_length)

    def _read(self, data: DataFile) -> list[Tokens]:
        return tokenise(read_rows(data), self._vocabulary, self._length, data.path)

    def _batches(self, rows: list[Tokens], size: int) -> TokenBatches:
        return TokenBatches(rows, size, self.model, self._length)

    def task(self, data: DataFile, validation: Validation) -> Task:
        rows, held_out = self._read(data), None
        if isinstance(validation, float):
            groups = splits.duplicates(row.ids.tobytes() for row in rows)
            sides = splits.hold_out(
                np.zeros(len(rows)), groups, validation, self.args.seed, data.path
            )
            rows, held_out = ([rows[index] for index in side] for side in sides)
        elif validation:
            held_out = self._read(validation)
        size = self.args.batch_size or (_LARGE_BATCH if len(rows) >= _MANY_ROWS else _SMALL_BATCH)
        batches = self._batches(rows, size)
        judged = held_out or [rows[index] for index in splits.spread(len(rows), SAMPLE_ROWS // 10)]
        return LanguageTask(
            name="generation",
            data=batches,
            rows=len(rows),
            batch_size=size,
            loss="next_token",
            validation=self._batches(held_out, size) if held_out else None,
            validation_rows=len(held_out or ()),
            judge=lambda scorer: self._judge(judged, scorer),
            judges_by_loss=True,
            metadata=self._vocabulary.metadata(),
            epochs=min(math.ceil(_LEAST_STEPS / len(batches)), _MOST_EPOCHS),
            figures={"scored_tokens": batches.scored_tokens()},
            end_of_turn=self._vocabulary.end_of_turn,
            vocabulary_size=self._vocabulary.tokenizer.get_vocab_size(),
        )

    def _judge(self, rows: list[Tokens], scorer: Scorer) -> Evaluation:
        batches = self._batches(rows, self.args.batch_size or 1)
        return Evaluation(len(rows), scorer.losses(batches, "next_token"))

    def evaluate(self, data: DataFile, scorer: Scorer) -> Evaluation:
        return self._judge(self._read(data), scorer)

    def run(self, data: DataFile | list[str], scorer: Scorer) -> None:
        raise Error(f"'{self.model.name}' is a language model; 'benday generate' gives it a text")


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
