"""Loads models and plugins."""

import os
import runpy
from typing import TYPE_CHECKING, TypeAlias

from benday import _checks, _native

if TYPE_CHECKING:
    import onnx

ModelSource: TypeAlias = "_checks.Path | bytes | onnx.ModelProto | _native.Model"


class LibraryModel(_native.Model):
    """A model that outlives the trainers and runners that it is given to."""

    def _lend(self, training: bool) -> _native.Model:
        return _native.Model.copy(self)


def load_plugin(path: _checks.Path) -> None:
    """Adds a shared library's ops, passes, optimizers and backends, for the whole process.

    A Python file is run instead, for the ops that it defines with `benday.op`.
    """
    file = _checks.path("path", path)
    if not file.endswith(b".py"):
        _native.load_plugin(file)
        return
    try:
        runpy.run_path(os.fsdecode(file))
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise _checks.Error(f"cannot load plugin '{os.fsdecode(file)}': {cause}") from error


def load_model(model: ModelSource, *, training: bool = False) -> _native.Model:
    if isinstance(model, _native.Model):
        # Any other is taken over.
        return model._lend(training) if isinstance(model, LibraryModel) else model
    if isinstance(model, str | os.PathLike):
        return _native.Model.read(_checks.path("model", model))
    if isinstance(model, bytes | bytearray | memoryview):
        return _native.Model.parse(bytes(model))
    if _checks.is_pytorch(model):
        raise _checks.Error(
            "model is PyTorch's; write it with torch.onnx.export, and give that file"
        )
    if type(model).__name__ != "ModelProto":
        _checks.refuse("model", "a path, bytes or an onnx.ModelProto", model)
    try:
        content = model.SerializeToString()
    except Exception as error:  # Its class depends on the build of protobuf.
        raise _checks.Error(f"cannot serialise the model ({error}); save it to a file") from None
    return _native.Model.parse(content)
