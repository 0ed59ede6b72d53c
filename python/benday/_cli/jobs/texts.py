"""Texts, or pairs of texts, with classes or numbers."""

import argparse
from collections.abc import Sequence

import numpy as np

from benday._arrays import Array
from benday._checks import Error
from benday._cli.columns import Layout
from benday._cli.data_files import DataFile
from benday._cli.jobs.base import Task
from benday._cli.jobs.labelled import TABLE_FLAGS, LabelledJob
from benday._cli.jobs.scoring import Scorer
from benday._cli.models import ModelFile
from benday._cli.tables import Table, Text, read_table
from benday._cli.text import Encoder, TextBatches

TEXT_FLAGS = ("tokenizer", "max_length")
_ROWS_AHEAD = 50_000  # Tokenised before the first step, to tell the user if rows are cut.


class TextJob(LabelledJob):
    what = "labelled text"
    flags = (*TEXT_FLAGS, *TABLE_FLAGS)

    def __init__(self, model: ModelFile, args: argparse.Namespace) -> None:
        super().__init__(model, args)
        has_two_heads = len(model.outputs) > 1 and "logits" in model.outputs[0].name
        if args.command == "train" and model.checkpoint and has_two_heads:
            raise Error(
                f"'{model.outputs[0].name}' scores each token, and the labels are of whole texts; "
                "use --task classification, or give arrays in an .npz file"
            )
        self._encoder = Encoder(model, args.tokenizer, args.max_length)

    def read(
        self, data: DataFile, layout: Layout, classes: Sequence[str], predicting: bool
    ) -> Table:
        return read_table(data, layout, classes, predicting=predicting)

    def batches(self, rows: Sequence[Text], size: int) -> TextBatches:
        return TextBatches(self._encoder, rows, None, size)

    def prepare(self, task: Task, table: Table, labels: Array) -> None:
        assert task.start
        task.start.lengths_of(np.arange(min(task.rows, _ROWS_AHEAD)))
        self._encoder.note_cuts(f" of the first {_ROWS_AHEAD:,}" if task.rows > _ROWS_AHEAD else "")
        task.metadata |= self._encoder.metadata()

    def run(self, data: DataFile | list[str], scorer: Scorer) -> None:
        super().run(data, scorer)
        self._encoder.note_cuts()
