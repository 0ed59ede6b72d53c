"""Element types, and what is declared about a tensor."""

import math
import operator
from collections.abc import Iterable
from typing import Any, SupportsIndex

import numpy as np

from popart._enums import DataType, ExchangeStrategy, ReplicatedStreamMode, TileSet
from popart._errors import popart_exception

# NumPy's name, which is also Benday's, and the bytes of an element.
_ELEMENTS = {
    DataType.BOOL: ("bool", 1),
    DataType.INT8: ("int8", 1),
    DataType.INT16: ("int16", 2),
    DataType.INT32: ("int32", 4),
    DataType.INT64: ("int64", 8),
    DataType.UINT8: ("uint8", 1),
    DataType.UINT16: ("uint16", 2),
    DataType.UINT32: ("uint32", 4),
    DataType.UINT64: ("uint64", 8),
    DataType.FLOAT16: ("float16", 2),
    DataType.BFLOAT16: ("bfloat16", 2),
    DataType.FLOAT: ("float32", 4),
    DataType.DOUBLE: ("float64", 8),
}
_BY_NAME = {name: each for each, (name, _) in _ELEMENTS.items()} | dict(DataType.__members__)


def to_data_type(value: Any) -> DataType:
    """From a DataType, an ONNX name ("FLOAT"), a NumPy name ("float32") or a NumPy type."""
    if isinstance(value, DataType):
        return value
    if not isinstance(value, str | type | np.dtype):
        raise TypeError(f"a data type is a DataType, a name or a NumPy type, not {value!r}")
    name = value if isinstance(value, str) else np.dtype(value).name
    if name not in _BY_NAME:
        known = ", ".join(each.name for each in _ELEMENTS)
        raise popart_exception(f"Unknown data type '{name}'. The types are {known}")
    return _BY_NAME[name]


def dtype_name(data_type: DataType) -> str:
    """NumPy's and Benday's name, such as "float32"."""
    if data_type not in _ELEMENTS:
        raise popart_exception(f"Tensors of the type {data_type.name} are not supported")
    return _ELEMENTS[data_type][0]


class TensorInfo:
    """An element type and a shape: `TensorInfo("FLOAT", [2, 3])` or `TensorInfo(array)`."""

    def __init__(self, dataType: Any, shape: Iterable[SupportsIndex] | None = None) -> None:
        if shape is None:
            if not isinstance(dataType, np.ndarray | np.generic):
                raise TypeError("TensorInfo() takes a type and a shape, or an array")
            dataType, shape = dataType.dtype, dataType.shape
        self._type = to_data_type(dataType)
        self._shape = tuple(operator.index(size) for size in shape)

    def shape(self) -> list[int]:
        return list(self._shape)

    def rank(self) -> int:
        return len(self._shape)

    def nelms(self) -> int:
        return math.prod(self._shape)

    def nbytes(self) -> int:
        dtype_name(self._type)
        return self.nelms() * _ELEMENTS[self._type][1]

    def dim(self, i: int) -> int:
        if not 0 <= i < self.rank():
            raise popart_exception(f"Invalid input dimension {i}, tensor of rank {self.rank()}")
        return self._shape[i]

    def dataType(self) -> DataType:
        return self._type

    def data_type(self) -> str:
        return self._type.name

    def data_type_lcase(self) -> str:
        return dtype_name(self._type)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TensorInfo):
            return NotImplemented
        return (self._type, self._shape) == (other._type, other._shape)

    def __hash__(self) -> int:
        return hash((self._type, self._shape))

    def __repr__(self) -> str:
        return f"TensorInfo({self.data_type()!r}, {self.shape()})"


class InputShapeInfo:
    """The types of those inputs whose sizes a model leaves open."""

    def __init__(self) -> None:
        self._infos: dict[str, TensorInfo] = {}

    def add(self, id: str, info: TensorInfo) -> None:
        if not isinstance(id, str) or not isinstance(info, TensorInfo):
            raise TypeError("add(): incompatible function arguments: give an id and a TensorInfo")
        self._infos[id] = info

    def get(self, id: str) -> TensorInfo:
        if id not in self._infos:
            raise popart_exception(f"Tensor '{id}' is not in the InputShapeInfo")
        return self._infos[id]

    def has(self, id: str) -> bool:
        return id in self._infos

    def getAllTensorIds(self) -> list[str]:
        return list(self._infos)


class InputSettings:
    """How an input reaches the device. Only the stream mode changes results."""

    def __init__(
        self,
        *settings: TileSet | ExchangeStrategy | ReplicatedStreamMode,
        tileSet: TileSet = TileSet.Compute,
        exchangeStrategy: ExchangeStrategy = ExchangeStrategy.JustInTime,
        replicatedStreamMode: ReplicatedStreamMode = ReplicatedStreamMode.Replicate,
    ) -> None:
        self._tile_set = TileSet.Compute
        self._strategy = ExchangeStrategy.JustInTime
        self._mode = ReplicatedStreamMode.Replicate
        for setting in (tileSet, exchangeStrategy, replicatedStreamMode, *settings):
            if isinstance(setting, TileSet):
                self._tile_set = setting
            elif isinstance(setting, ExchangeStrategy):
                self._strategy = setting
            elif isinstance(setting, ReplicatedStreamMode):
                self._mode = setting
            else:
                raise TypeError(
                    "InputSettings() takes a TileSet, an ExchangeStrategy or a "
                    f"ReplicatedStreamMode, not {setting!r}"
                )

    def tileSet(self) -> TileSet:
        return self._tile_set

    def exchangeStrategy(self) -> ExchangeStrategy:
        return self._strategy

    def replicatedStreamMode(self) -> ReplicatedStreamMode:
        return self._mode
