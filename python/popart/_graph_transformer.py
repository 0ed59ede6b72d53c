"""Edits a model without compiling it."""

from collections.abc import Sequence

from popart import _arguments, _dialect, _external
from popart._enums import DataType
from popart._errors import popart_exception, translated


class GraphTransformer:
    """Works on a copy of the model, which `getModelProto` returns."""

    __module__ = "popart"

    def __init__(self, modelProtoOrFilename: _dialect.ModelSource) -> None:
        self._model = _dialect.load(modelProtoOrFilename)

    @translated()
    def getModelProto(self) -> bytes:
        return self._model.serialize_as_popart()

    def convertFloatsToHalfs(self) -> None:
        self._convert(DataType.FLOAT, DataType.FLOAT16)

    def convertDoublesToFloats(self) -> None:
        self._convert(DataType.DOUBLE, DataType.FLOAT)

    def convertDoublesToHalfs(self) -> None:
        self._convert(DataType.DOUBLE, DataType.FLOAT16)

    def convertBFloats16ToFloat32(self) -> None:
        self._convert(DataType.BFLOAT16, DataType.FLOAT)

    def convertUINT8ToINT32(self) -> None:
        self._convert(DataType.UINT8, DataType.INT32)

    def convertUINT16ToINT32(self) -> None:
        self._convert(DataType.UINT16, DataType.INT32)

    def convertINT8ToINT32(self) -> None:
        self._convert(DataType.INT8, DataType.INT32)

    def convertINT16ToINT32(self) -> None:
        self._convert(DataType.INT16, DataType.INT32)

    def convertINT64ToINT32(self, clip: bool = False) -> None:
        self._convert(DataType.INT64, DataType.INT32, bool(clip))

    def convertInitializersToConstants(self, ids: Sequence[str]) -> None:
        ids = _arguments.converted("convertInitializersToConstants", "ids", _arguments.texts, ids)
        stored = {id for id, _, _ in self._model.initializers()}
        for id in ids:
            if id not in stored:  # Programs match PopART's spelling.
                raise popart_exception(f"TensorId {id} not in the model initalizers")
        self._model.make_constants(list(ids))

    def convertAllFixedPointInitializersToConstants(self) -> None:
        stored = self._model.initializers()
        self._model.make_constants([id for id, dtype, _ in stored if "float" not in dtype])

    def removeUnusedInputs(self) -> None:
        self._model.remove_unused_inputs()

    def prepareNodesForTraining(self) -> None:
        self._model.complete_batch_norms()

    def saveInitializersExternally(self, ids: Sequence[str], filename: _external.FileName) -> None:
        changed = self._model.copy()
        _external.save(changed, ids, filename)
        self._model = changed

    @translated()
    def _convert(self, source: DataType, target: DataType, clip: bool = False) -> None:
        self._model.convert_elements(int(source), int(target), clip)
