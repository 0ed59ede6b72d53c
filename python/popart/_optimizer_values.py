"""What PopART's optimizers are made from: values, their maps, and clipping groups."""

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from popart._errors import popart_exception


def _number(what: str, value: Any) -> float:
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    if not isinstance(value, numbers.Real) or math.isnan(value):
        raise popart_exception(f"{what} must be a number, not {value!r}")
    return float(value)


class OptimizerValue:
    """A hyperparameter, and whether it is compiled in as a constant."""

    __module__ = "popart"

    def __init__(self, val: float | Sequence[Any] = 0.0, isConst: bool = True) -> None:
        if isinstance(val, tuple | list) and len(val) == 2:
            val, isConst = val
        self._val = _number("An optimizer's value", val)
        self._is_const = bool(isConst)

    def val(self) -> float:
        return self._val

    def isConst(self) -> bool:
        return self._is_const

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, OptimizerValue):
            return NotImplemented
        return (self._val, self._is_const) == (other._val, other._is_const)

    def __hash__(self) -> int:
        return hash((self._val, self._is_const))

    def __repr__(self) -> str:
        return f"OptimizerValue({self._val}, {self._is_const})"


Given = Mapping[str, Sequence[Any] | OptimizerValue]


def optimizer_value(key: str, given: Any) -> OptimizerValue:
    if isinstance(given, OptimizerValue):
        return given
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise popart_exception(f"'{key}' must be a pair (value, isConst), not {given!r}")
    return OptimizerValue(_number(f"The value of '{key}'", given[0]), given[1])


class OptimizerValueMap:
    """One hyperparameter's default, and its values for particular weights."""

    __module__ = "popart"

    def __init__(
        self, default: OptimizerValue, specifics: Mapping[str, OptimizerValue] | None = None
    ) -> None:
        self._default = default
        self._specifics = dict(specifics or {})

    def get(self, id: str) -> OptimizerValue:
        return self._specifics.get(id, self._default)

    def getDefault(self) -> OptimizerValue:
        return self._default

    def getSpecifics(self) -> dict[str, OptimizerValue]:
        return dict(self._specifics)

    def hasSpecific(self, id: str | None = None) -> bool:
        return bool(self._specifics) if id is None else id in self._specifics


class ClipNormSettings:
    """Weights whose gradients are scaled together to a norm of at most `maxNorm`."""

    __module__ = "popart"

    def __init__(self, weightIds: Iterable[str], maxNorm: float) -> None:
        if isinstance(weightIds, str) or not isinstance(weightIds, Iterable):
            raise popart_exception(f"weightIds must be a list of ids, not {weightIds!r}")
        self.weightIds = list(weightIds)
        self.maxNorm = _number("maxNorm", maxNorm)
        self._all_weights = False
        if self.maxNorm <= 0:
            raise popart_exception(f"maxNorm must be positive, but is {maxNorm}")

    @staticmethod
    def clipWeights(weightIds: Iterable[str], maxNorm: float) -> "ClipNormSettings":
        return ClipNormSettings(weightIds, maxNorm)

    @staticmethod
    def clipAllWeights(maxNorm: float) -> "ClipNormSettings":
        settings = ClipNormSettings([], maxNorm)
        settings._all_weights = True
        return settings

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ClipNormSettings):
            return NotImplemented
        return vars(self) == vars(other)
