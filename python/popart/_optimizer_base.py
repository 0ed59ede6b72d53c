"""What PopART's optimizers share, and the plan that a session reads from one."""

import copy
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from popart._enums import DataType
from popart._errors import popart_exception
from popart._optimizer_values import (
    ClipNormSettings,
    Given,
    OptimizerValue,
    OptimizerValueMap,
    optimizer_value,
)


@dataclass(frozen=True)
class WeightGroup:
    weights: tuple[str, ...]
    values: dict[str, float]
    constants: frozenset[str]


@dataclass(frozen=True)
class ClipGroup:
    weights: tuple[str, ...]
    bound: float


@dataclass(frozen=True)
class OptimizerPlan:
    """An optimizer in the terms of the C++ session. Types are NumPy's names."""

    name: str
    groups: tuple[WeightGroup, ...]
    clip_groups: tuple[ClipGroup, ...]
    loss_scale: float
    loss_scale_changes: bool
    accumulator_type: str | None  # None for the weight's.
    state_types: dict[str, str]  # By slot. One that is absent has its usual type.
    saved_prefixes: dict[str, str]  # By slot. One that is absent is not saved.


@dataclass(frozen=True)
class Key:
    """One of PopART's hyperparameters."""

    name: str  # As in insertSpecific.
    target: str  # The registered optimizer's name for it.
    words: str
    default: float
    positive: bool = False


Values = dict[str, OptimizerValue]  # By Key.target.

_TYPE_NAMES = {
    DataType.UNDEFINED: None,
    DataType.FLOAT16: "float16",
    DataType.FLOAT: "float32",
    DataType.DOUBLE: "float64",
}


def type_name(what: str, given: DataType) -> str | None:
    if not isinstance(given, DataType) or given not in _TYPE_NAMES:
        raise popart_exception(f"{what} must be FLOAT, FLOAT16, DOUBLE or UNDEFINED, not {given}")
    return _TYPE_NAMES[given]


def _finite(bound: float) -> float:
    return min(bound, sys.float_info.max)


class Optimizer:
    """The base of SGD, Adam and Adaptive. It only describes: a session keeps the state."""

    __module__ = "popart"

    _FAMILY: ClassVar[str]
    _KEYS: ClassVar[tuple[Key, ...]]
    _PREFIXES: ClassVar[dict[str, str]]

    def __init__(
        self,
        values: Given | None,
        clip_norm_settings: Iterable[ClipNormSettings],
        *,
        name: str,
        flags: Mapping[str, bool],
        accumulator_type: str | None,
        state_types: Mapping[str, str | None],
    ) -> None:
        self._name = name
        self._flags = dict(flags)
        self._accumulator_type = accumulator_type
        self._state_types = {slot: kind for slot, kind in state_types.items() if kind}
        self._clipping = copy.deepcopy(list(clip_norm_settings))
        if not all(isinstance(each, ClipNormSettings) for each in self._clipping):
            raise popart_exception("clip_norm_settings must be a list of ClipNormSettings")

        targets = {self._default_key(key.name): key.target for key in self._KEYS}
        targets |= {alias: targets[key] for alias, key in self._aliases().items()}
        given = self._parse({} if values is None else values, targets | {"lossScaling": "scale"})
        self._loss_scaling = given.pop("scale", OptimizerValue(1.0))
        scale = self._loss_scaling.val()
        if scale == 0 or math.isinf(scale):
            raise popart_exception(f"Loss scaling cannot be {scale:g} in {self._FAMILY}")
        self._defaults = {key.target: OptimizerValue(key.default) for key in self._KEYS} | given
        self._specifics: dict[str, Values] = {}
        self._check(self._defaults)

    def insertSpecific(self, id: str, values: Given) -> None:
        """Gives one weight its own values. Those left out are the optimizer's defaults."""
        if id in self._specifics:
            raise popart_exception(f"'{id}' already has specific values in {self._FAMILY}")
        merged = self._defaults | self._parse(values, {key.name: key.target for key in self._KEYS})
        self._check(merged)
        self._specifics[id] = merged

    def hasSpecific(self, id: str | None = None) -> bool:
        return bool(self._specifics) if id is None else id in self._specifics

    def learningRates(self) -> OptimizerValueMap:
        return self._map("lr")

    def weightDecays(self) -> OptimizerValueMap:
        return self._map("weight_decay")

    def lossScaling(self) -> OptimizerValue:
        return self._loss_scaling

    def getLossScalingVal(self) -> float:
        return self._loss_scaling.val()

    def getClipNormSettings(self) -> list[ClipNormSettings]:
        return copy.deepcopy(self._clipping)

    def _plan(self, weights: Sequence[str]) -> OptimizerPlan:
        """Groups depend only on which ids are overridden, so a replacement's line up."""
        usual = [id for id in weights if id not in self._specifics]
        groups = [self._group(usual, self._defaults)] if usual else []
        groups += [self._group([id], self._specifics[id]) for id in weights if self.hasSpecific(id)]
        return OptimizerPlan(
            name=self._name,
            groups=tuple(groups),
            clip_groups=tuple(self._clip_group(each, weights) for each in self._clipping),
            loss_scale=self._loss_scaling.val(),
            loss_scale_changes=not self._loss_scaling.isConst(),
            accumulator_type=self._accumulator_type,
            state_types=dict(self._state_types),
            saved_prefixes=dict(self._PREFIXES),
        )

    def _check_replaceable_by(self, new: "Optimizer") -> None:
        """Raises unless `new` differs only in values that are not constant."""
        if reason := self._difference(new):
            raise popart_exception(f"New optimizer is not a valid replacement: {reason}")

    def _difference(self, new: "Optimizer") -> str | None:
        if not isinstance(new, Optimizer) or new._FAMILY != self._FAMILY:
            return f"it is {type(new).__name__}, not {self._FAMILY}"
        if (new._name, new._flags) != (self._name, self._flags):
            return "its mode or variant differs"
        if (new._accumulator_type, new._state_types) != (self._accumulator_type, self._state_types):
            return "the types of its accumulator or state differ"
        if new._clipping != self._clipping:
            return "its clip norm settings differ"
        if odd := sorted(new._specifics.keys() ^ self._specifics.keys()):
            return f"only one of the two has specific values for '{odd[0]}'"
        pairs = [("the loss scaling", self._loss_scaling, new._loss_scaling)]
        for key in self._KEYS:
            old, now = self._map(key.target), new._map(key.target)
            pairs.append((f"the default {key.words}", old.getDefault(), now.getDefault()))
            pairs += [
                (f"the {key.words} of '{id}'", old.get(id), now.get(id)) for id in self._specifics
            ]
        for what, before, after in pairs:
            if before.isConst() != after.isConst():
                return f"{what} is constant in only one of the two"
            if before.isConst() and before != after:
                return f"{what} is the constant {before.val()}, and cannot become {after.val()}"
        return None

    def _default_key(self, name: str) -> str:
        return name if name == "nesterov" else f"default{name[0].upper()}{name[1:]}"

    def _aliases(self) -> dict[str, str]:
        return {}

    def _parse(self, given: Given, targets: Mapping[str, str]) -> Values:
        if not isinstance(given, Mapping):
            raise popart_exception(
                f"{self._FAMILY} takes a dict from name to (value, isConst), not {given!r}"
            )
        for key in given:
            if key not in targets:
                raise popart_exception(
                    f"Invalid key '{key}' in {self._FAMILY}; the keys are {', '.join(targets)}"
                )
        return {targets[key]: optimizer_value(key, value) for key, value in given.items()}

    def _check(self, values: Values) -> None:
        for key in self._KEYS:
            value = values[key.target].val()
            if key.positive and value <= 0:
                raise popart_exception(f"Non-positive {key.words} ({value}) in {self._FAMILY}")
            if value < 0:
                raise popart_exception(f"Negative {key.words} ({value}) in {self._FAMILY}")
            if math.isinf(value) and key.target != "max_weight_norm":
                raise popart_exception(f"Infinite {key.words} in {self._FAMILY}")
        if values["lr"] == OptimizerValue(0.0, isConst=True):
            raise popart_exception(
                f"Constant, zero learning rate in {self._FAMILY}: no weight could ever change"
            )

    def _map(self, target: str) -> OptimizerValueMap:
        specifics = {id: values[target] for id, values in self._specifics.items()}
        return OptimizerValueMap(self._defaults[target], specifics)

    def _registered_values(self, values: Values) -> Values:
        """Exactly those that the registered optimizer takes."""
        flags = dict(self._flags)
        if "momentum" in values:
            flags["keep_velocity"] = not values["momentum"].isConst()
        return values | {name: OptimizerValue(float(flag)) for name, flag in flags.items()}

    def _group(self, weights: Sequence[str], values: Values) -> WeightGroup:
        values = self._registered_values(values)
        return WeightGroup(
            tuple(weights),
            {name: _finite(value.val()) for name, value in values.items()},
            frozenset(name for name, value in values.items() if value.isConst()),
        )

    def _clip_group(self, settings: ClipNormSettings, weights: Sequence[str]) -> ClipGroup:
        if unknown := sorted(set(settings.weightIds) - set(weights)):
            raise popart_exception(f"ClipNormSettings names '{unknown[0]}', which is not a weight")
        chosen = weights if settings._all_weights else settings.weightIds
        return ClipGroup(tuple(dict.fromkeys(chosen)), _finite(settings.maxNorm))
