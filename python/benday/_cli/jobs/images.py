"""Images in a folder for each class, or in a table of paths. They are read as they are needed."""

import argparse
import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benday._arrays import Array, Arrays
from benday._checks import Error
from benday._cli import options
from benday._cli.batches import RowBatches
from benday._cli.columns import Layout, name_key
from benday._cli.data_files import DataFile
from benday._cli.jobs.base import Task
from benday._cli.jobs.evaluation import Miss
from benday._cli.jobs.labelled import TABLE_FLAGS, LabelledJob
from benday._cli.jobs.pixels import Pixels, check_image
from benday._cli.jobs.recipe import Tuning
from benday._cli.jobs.scoring import Scorer
from benday._cli.models import ModelFile
from benday._cli.output import counted, listed, note
from benday._cli.progress import progress
from benday._cli.tables import SUFFIXES as TABLE_SUFFIXES
from benday._cli.tables import Table, Text, read_table

_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif"}
_SUFFIXES |= {".ppm", ".pgm", ".heic", ".heif"}  # The last two are refused, and not passed over.
_PATH_NAMES = ["image", "imagepath", "path", "filepath", "filename", "file", "img"]
_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}
_DEBRIS = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}


class _ImageBatches(RowBatches):
    def __init__(self, pixels: Pixels, paths: Sequence[Text], size: int, augments: bool) -> None:
        super().__init__(paths, None, size)
        self._pixels, self._paths, self._augments = pixels, paths, augments

    def settings(self) -> object:
        sizes = [Path(path).stat().st_size for (path,) in self._paths]
        return [self._pixels.metadata(), self._augments, sizes]

    def tokens_in(self, rows: Array) -> Array:
        height, width = self._pixels.preprocessor.size
        return np.full(len(rows), height * width // 14**2 + 1)

    def inputs(self, group: Array, random: np.random.Generator | None) -> Arrays:
        jitters = (
            random.random((len(group), 3)) if random and self._augments else [None] * len(group)
        )
        paths = [Path(self._paths[row][0]) for row in group.tolist()]
        return {self._pixels.name: np.stack(list(map(self._pixels.read, paths, jitters)))}


class ImageJob(LabelledJob):
    what = "images"
    flags = (*TABLE_FLAGS, "augment")
    json_key = "image"
    tuning = Tuning(rate=1e-5, rate_at_base_size=1e-5, batch_size=16, least_steps=30, most_epochs=5)

    def __init__(self, model: ModelFile, args: argparse.Namespace) -> None:
        super().__init__(model, args)
        self._pixels = Pixels(model, model.inputs[0])

    def read(
        self, data: DataFile, layout: Layout, classes: Sequence[str], predicting: bool
    ) -> Table:
        if data.is_folder:
            options.refuse_given(self.args, TABLE_FLAGS[:4], "is for a table, and not a folder")
            if layout.weight_column and layout.needs_weights:
                raise Error("--row-weights needs a table of paths, with a column of weights")
            return _checked(_read_folder(data.path, predicting))
        if not layout.text_columns:
            named = (
                name for row in data.first_rows() for name in row if name_key(name) in _PATH_NAMES
            )
            layout = replace(layout, text_columns=[name] if (name := next(named, None)) else [])
        table = read_table(data, layout, classes, predicting=predicting, noun="paths")
        if len(table.texts[0]) > 1:
            raise Error("--text-column can be given once, for the paths")
        paths: list[Text] = [(str(_find(path, data.path.parent)),) for (path,) in table.texts]
        return _checked(replace(table, texts=paths))

    def batches(self, rows: Sequence[Text], size: int) -> RowBatches:
        return _ImageBatches(
            self._pixels, rows, size, getattr(self.args, "augment", None) is not False
        )

    def prepare(self, task: Task, table: Table, labels: Array) -> None:
        task.metadata |= self._pixels.metadata()

    def miss(self, text: Text, label: str, predicted: str) -> Miss:
        return Miss(text[0], label, predicted, Path(text[0]))

    def table_to_run(self, data: DataFile | list[str], scorer: Scorer) -> Table:
        if isinstance(data, list) and len(data) == 1:
            path = Path(data[0])
            if path.is_dir() or path.suffix.lower() in TABLE_SUFFIXES or data == ["-"]:
                return super().table_to_run(DataFile(path, self.args.encoding), scorer)
        return _checked(super().table_to_run(data, scorer))


def _find(name: str, folder: Path) -> Path:
    """Beside the table, or else from the working folder. Windows writes backslashes."""
    spellings = [name, name.replace("\\", "/")]
    places = [start / spelling for start in (folder, Path()) for spelling in spellings]
    return next((place for place in places if os.access(place, os.F_OK)), places[0])


def _entries(folder: Path) -> list[Path]:
    return sorted(p for p in folder.iterdir() if p.name[0] != "." and p.name.lower() not in _DEBRIS)


def _files_under(folder: Path, above: frozenset[Path] = frozenset()) -> list[Path]:
    if (real := folder.resolve()) in above:  # A link has led back.
        return []
    return [
        file
        for entry in _entries(folder)
        for file in (_files_under(entry, above | {real}) if entry.is_dir() else [entry])
    ]


def _read_folder(folder: Path, predicting: bool) -> Table:
    inner = [entry.name for entry in _entries(folder) if entry.is_dir()]
    if inner and {name.lower() for name in inner} <= _SPLITS and not predicting:
        raise Error(
            f"'{folder}' holds {listed(inner)}, which are parts of the data and no classes; give "
            "one of them, and another as --validation"
        )
    files = _files_under(folder)
    images = [file for file in files if file.suffix.lower() in _SUFFIXES]
    if others := [str(file) for file in files if file.suffix.lower() not in _SUFFIXES]:
        note(f"{folder}: {counted(len(others), 'file')} not named as images, from '{others[0]}'")
    if not images:
        raise Error(f"'{folder}' has no images")
    depth = len(folder.parts)
    labels = [file.parts[depth] if len(file.parts) > depth + 1 else "" for file in images]
    if not predicting and not all(labels):
        raise Error(f"'{images[labels.index('')]}' has no class; put it in a folder of that name")
    if empty := sorted(set(inner).difference(labels)):
        note(f"{folder}: no images in {listed(empty)}")
    note(f"{folder}: {counted(len(images), 'image')}")
    return Table(folder, [], [(str(file),) for file in images], labels if any(labels) else None)


def _checked(table: Table) -> Table:
    with warnings.catch_warnings(action="ignore"):
        for row, (path,) in enumerate(progress("checking", table.texts)):
            try:
                check_image(Path(path))
            except Error as error:
                raise Error(f"{table.place(row)}: {error}" if table.lines else str(error)) from None
    return table
