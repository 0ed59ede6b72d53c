"""Initializers whose bytes are in files that the program names."""

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from benday import _checks, _native
from popart import _arguments
from popart._errors import popart_exception, translated

FileName = str | os.PathLike[str]
Places = Mapping[str, tuple[str, int]]  # The location and the offset, by id.

# A model may read these wherever they are, since the program itself has named them.
_named: set[bytes] = set()


def named_files() -> list[bytes]:
    return list(_named)


def _name(filename: FileName) -> str:
    _named.add(_checks.path("the file name", Path(filename).absolute()))
    return os.fspath(filename)


def places_of(model: _native.Model) -> dict[str, tuple[str, int]]:
    return {id: (location, offset) for id, (location, offset, _) in model.external_places().items()}


def set_places(model: _native.Model, places: Places) -> None:
    for id, (location, offset) in places.items():
        model.set_external_place(id, location, offset)


def _append(model: _native.Model, ids: Sequence[str], location: str, offset: int) -> None:
    for id in ids:
        offset = model.set_external_place(id, location, offset)


@translated()
def save(model: _native.Model, ids: Sequence[str], filename: FileName) -> None:
    """Writes them, and notes that in `model`. A file that it uses already is added to."""
    ids = _arguments.converted("saveInitializersExternally", "ids", _arguments.texts, ids)
    stored, places = {id for id, _, _ in model.initializers()}, places_of(model)
    for index, id in enumerate(ids):
        if id not in stored:
            raise popart_exception(f"Tensor '{id}' is not an initializer")
        if id in places or id in ids[:index]:
            raise popart_exception(f"Tensor '{id}' already has an external data_location")
    path = Path(filename)
    if not path.parent.is_dir():
        raise popart_exception(f"Cannot write '{path}': its parent directory does not exist")
    in_use = path.exists() and any(path.resolve() == Path(f).resolve() for f, _ in places.values())
    location = _name(filename)
    _append(model, ids, location, path.stat().st_size if in_use else 0)
    model.write_external(location, list(ids), in_use)


def rewrite(model: _native.Model, state: Mapping[str, str]) -> None:
    """Updates the files of `model`, and adds the `state`, which gives the weight of each id."""
    places = places_of(model)
    locations = dict.fromkeys(location for location, _ in places.values())
    for location in locations:
        if not Path(location).is_file():
            raise popart_exception(f"Unrecognised file name '{location}': it no longer exists")
    for location in locations:
        ids = [id for id, place in places.items() if place[0] == location]
        added = [id for id, weight in state.items() if weight in ids and id not in places]
        _append(model, added, location, Path(location).stat().st_size)
        model.write_external(_name(location), ids + added, True)


def relocated(places: Places, source: FileName, target: FileName) -> dict[str, tuple[str, int]]:
    """Copies the file, and gives `places` with the copy in its stead."""
    old, new = Path(source), Path(target)
    failure = f"Cannot move external tensors from '{os.fspath(source)}' to '{os.fspath(target)}'"
    if not old.is_file():
        raise popart_exception(f"{failure}, but file '{os.fspath(source)}' does not exist")
    files = {id: Path(location).resolve() for id, (location, _) in places.items()}
    moved = {id for id, file in files.items() if file == old.resolve()}
    if not moved:
        raise popart_exception(
            f"No ONNX model initializers have external location set to '{os.fspath(source)}'"
        )
    if new.resolve() != old.resolve() and new.resolve() in files.values():
        raise popart_exception(f"{failure}, which holds other tensors of the model")
    try:
        new.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=new.parent, prefix=".") as folder:
            Path(shutil.copy(old, folder)).replace(new)
    except OSError as error:
        raise popart_exception(f"{failure}: {error.strerror}") from None
    location = _name(target)
    return {id: (location, place[1]) if id in moved else place for id, place in places.items()}
