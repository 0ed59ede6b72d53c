"""The DATA of a command: a file or a folder, or from Python a table in memory."""

import functools
import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from benday import _checks
from benday._checks import Error
from benday._cli import extras, json_records, records
from benday._cli.decoding import read_text

PARQUET_SUFFIXES = (".parquet", ".pq")

_HEAD_ROWS = 30


class DataFile:
    """Reads nothing until it is asked, and a text only once, since it may be stdin."""

    def __init__(self, path: Path, encoding: str | None = None, table: Any = None) -> None:
        self.path, self._encoding, self._table = path, encoding, table

    @staticmethod
    def of(given: Any, encoding: str | None, name: str = "the table") -> "DataFile":
        if isinstance(given, str | os.PathLike):
            return DataFile(Path(given), encoding)
        return DataFile(Path(name), table=_rows_of(given, name))

    @property
    def is_folder(self) -> bool:
        return self._table is None and self.path.is_dir()

    @property
    def is_arrays(self) -> bool:
        return self.path.suffix.lower() in (".npz", ".npy")

    @property
    def has_objects(self) -> bool:
        """Rather than lines of text."""
        return self._is_binary or json_records.is_json(self.text, self.path)

    @functools.cached_property
    def text(self) -> str:
        return read_text(self.path, self._encoding)

    def objects(self) -> Iterator[tuple[int, object]]:
        """As JSON's, each with its line or its row."""
        if not self._is_binary:
            return json_records.values(self.text, self.path)
        rows = _parquet_rows(self.path) if self._table is None else self._table
        return enumerate(map(_as_json, rows), 1)

    def first_rows(self) -> list[list[str]]:
        """Those that may name the columns."""
        if self.has_objects:
            _, first = next(self.objects(), (0, None))
            return [list(first)] if isinstance(first, dict) else []
        head = records.first_records(*records.find_delimiter(self.text)[::-1])
        return [list(row.fields) for row in head[:_HEAD_ROWS]]

    @property
    def _is_binary(self) -> bool:
        return self._table is not None or self.path.suffix.lower() in PARQUET_SUFFIXES


def _as_json(value: Any) -> object:
    if isinstance(value, str | bool | None):
        return value
    if hasattr(value, "tolist"):
        return _as_json(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [_as_json(item) for item in value]
    if isinstance(value, int | float):
        return None if math.isnan(value) else json_records.Number(value)
    return [f"{len(value)} bytes"] if isinstance(value, bytes) else str(value)


def _rows_of(table: Any, name: str) -> list[Any]:
    if hasattr(table, "notna"):  # Pandas has several values for what is missing.
        table = table.astype(object).where(table.notna(), None).to_dict("list")
    elif hasattr(table, "to_arrow"):
        table = table.to_arrow()
    if hasattr(table, "to_pylist"):
        return list(_arrow_rows(table.schema, table.to_batches()))
    if hasattr(table, "features") and hasattr(table, "with_format"):
        return _rows_of(table.with_format("arrow")[:], name)
    if isinstance(table, Mapping):
        if not all(hasattr(c, "__len__") and not isinstance(c, str) for c in table.values()):
            _checks.refuse(f"each column of {name}", "a list", table)
        if len(lengths := set(map(len, table.values()))) > 1:
            raise Error(f"the columns of {name} differ in length: {sorted(lengths)}")
        return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    if not isinstance(table, Iterable) or isinstance(table, bytes):
        _checks.refuse(name, "a path, a list of rows or a dict of columns", table)
    return list(table)


def _parquet_rows(path: Path) -> Iterator[dict[str, Any]]:
    parquet = extras.require("pyarrow.parquet", "parquet", "reading Parquet")
    errors = extras.require("pyarrow", "parquet", "reading Parquet").ArrowException
    try:
        with path.open("rb") as opened:
            file = parquet.ParquetFile(opened)
            yield from _arrow_rows(file.schema_arrow, file.iter_batches(4096))
    except (errors, OSError, UnicodeDecodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise Error(f"cannot read '{path}' as Parquet: {cause}") from None


def _arrow_rows(schema: Any, batches: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """Without the index of pandas, and with the names that `datasets` keeps for classes."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    classes = {
        column: dict(enumerate(names))
        for column, feature in described.get("info", {}).get("features", {}).items()
        if isinstance(feature, dict)
        if (names := feature.get("feature", feature).get("names"))
    }
    kept = [name for name in schema.names if not name.startswith("__index_level_")]
    for batch in batches:
        for row in batch.select(kept).to_pylist():
            for column in classes.keys() & row.keys():
                names, cell = classes[column], row[column]
                is_list = isinstance(cell, list)
                row[column] = [names.get(i, i) for i in cell] if is_list else names.get(cell, cell)
            yield row
