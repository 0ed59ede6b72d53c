"""PopART's optimizers, as descriptions of the registered ones in optimizers/."""

import enum
from collections.abc import Iterable
from typing import ClassVar

from popart._enums import (
    AdamMode,
    AdaptiveMode,
    DataType,
    SGDAccumulatorAndMomentum,
    WeightDecayMode,
    reservedAccl1Prefix,
    reservedAccl2Prefix,
    reservedAccl3Prefix,
    reservedAcclPrefix,
    reservedStepPrefix,
)
from popart._errors import popart_exception
from popart._optimizer_base import Key, Optimizer, OptimizerPlan, Values, type_name
from popart._optimizer_values import ClipNormSettings, Given, OptimizerValue, OptimizerValueMap

__all__ = [
    "SGD",
    "Adam",
    "Adaptive",
    "ClipNormSettings",
    "ConstSGD",
    "Optimizer",
    "OptimizerPlan",
    "OptimizerValue",
    "OptimizerValueMap",
]

_WEIGHT_DECAY = Key("weightDecay", "weight_decay", "weight decay", 0.0)
_MOMENTUM = Key("momentum", "momentum", "momentum", 0.0)
_EPS = Key("eps", "eps", "eps", 1e-6, positive=True)


def _learning_rate(default: float) -> Key:
    return Key("learningRate", "lr", "learning rate", default)


def _expect(what: str, given: object, kind: type[enum.Enum]) -> None:
    if not isinstance(given, kind):
        raise popart_exception(f"{what} must be a member of {kind.__name__}, not {given!r}")


class SGD(Optimizer):
    """Stochastic gradient descent. A weight whose momentum is a constant 0 has no state."""

    __module__ = "popart"

    _FAMILY = "SGD"
    _KEYS = (
        _learning_rate(0.1),
        _WEIGHT_DECAY,
        _MOMENTUM,
        Key("dampening", "dampening", "dampening", 0.0),
        Key("velocityScaling", "velocity_scale", "velocity scaling", 1.0, positive=True),
        Key("nesterov", "nesterov", "nesterov", 0.0),
    )
    _PREFIXES: ClassVar = {"next_velocity": reservedAcclPrefix(), "velocity": reservedAccl1Prefix()}

    def __init__(
        self,
        dict: Given | None = None,
        clip_norm_settings: Iterable[ClipNormSettings] = (),
        accumulatorAndMomentum: SGDAccumulatorAndMomentum = SGDAccumulatorAndMomentum.Combined,
        accumType: DataType = DataType.UNDEFINED,
        accl1Type: DataType = DataType.UNDEFINED,
        debugContext: str = "",
    ) -> None:
        _expect("accumulatorAndMomentum", accumulatorAndMomentum, SGDAccumulatorAndMomentum)
        self._variant = accumulatorAndMomentum
        combined = accumulatorAndMomentum == SGDAccumulatorAndMomentum.Combined
        velocity = type_name("accl1Type", accl1Type)
        super().__init__(
            dict,
            clip_norm_settings,
            name="scaled_sgd",
            flags={"decay_ahead": combined},
            # Combined sums gradients in the precision of the velocity.
            accumulator_type=type_name("accumType", accumType) or (velocity if combined else None),
            state_types={"next_velocity" if combined else "velocity": velocity},
        )

    def momentums(self) -> OptimizerValueMap:
        return self._map("momentum")

    def dampenings(self) -> OptimizerValueMap:
        return self._map("dampening")

    def velocityScalings(self) -> OptimizerValueMap:
        return self._map("velocity_scale")

    def nesterovs(self) -> OptimizerValueMap:
        return self._map("nesterov")

    nesterov = nesterovs

    def getSGDAccumulatorAndMomentum(self) -> SGDAccumulatorAndMomentum:
        return self._variant

    def _check(self, values: Values) -> None:
        super()._check(values)
        nesterov = values["nesterov"].val()
        if nesterov not in (0, 1):
            raise popart_exception(f"nesterov must be True or False in SGD, not {nesterov}")
        if nesterov and (values["momentum"].val() == 0 or values["dampening"].val() != 0):
            raise popart_exception("Nesterov momentum requires a momentum and zero dampening")


class ConstSGD(SGD):
    """SGD without momentum, whose values are all constant."""

    __module__ = "popart"

    def __init__(
        self,
        learning_rate: float,
        weight_decay: float = 0.0,
        loss_scaling: float = 1.0,
        clip_norm_settings: Iterable[ClipNormSettings] = (),
        debugContext: str = "",
    ) -> None:
        values = {
            "defaultLearningRate": (learning_rate, True),
            "defaultWeightDecay": (weight_decay, True),
            "lossScaling": (loss_scaling, True),
        }
        super().__init__(values, clip_norm_settings)


class Adam(Optimizer):
    """Adam, Lamb or AdaMax."""

    __module__ = "popart"

    _FAMILY = "Adam"
    _KEYS = (
        _learning_rate(0.1),
        _WEIGHT_DECAY,
        Key("beta1", "beta1", "beta1", 0.9),
        Key("beta2", "beta2", "beta2", 0.999),
        _EPS,
        Key("maxWeightNorm", "max_weight_norm", "max weight norm", 10.0),
    )
    _PREFIXES: ClassVar = {
        "mean": reservedAccl1Prefix(),
        "mean_square": reservedAccl2Prefix(),
        "peak": reservedAccl2Prefix(),
        "step": reservedStepPrefix(),
    }
    _NAMES: ClassVar = {
        AdamMode.Adam: "scaled_adam",
        AdamMode.AdamNoBias: "scaled_adam",
        AdamMode.AdaMax: "adamax",
        AdamMode.Lamb: "lamb",
        AdamMode.LambNoBias: "lamb",
    }

    def __init__(
        self,
        values: Given | None = None,
        mode: AdamMode = AdamMode.Adam,
        weight_decay_mode: WeightDecayMode = WeightDecayMode.Decay,
        accum_type: DataType = DataType.UNDEFINED,
        accl1_type: DataType = DataType.FLOAT,
        accl2_type: DataType = DataType.FLOAT,
        clip_norm_settings: Iterable[ClipNormSettings] = (),
        scaled_optimizer_state: bool = False,
        debugContext: str = "",
    ) -> None:
        _expect("mode", mode, AdamMode)
        _expect("weight_decay_mode", weight_decay_mode, WeightDecayMode)
        second = "peak" if mode == AdamMode.AdaMax else "mean_square"
        super().__init__(
            values,
            clip_norm_settings,
            name=self._NAMES[mode],
            flags={
                "bias_correction": mode not in (AdamMode.AdamNoBias, AdamMode.LambNoBias),
                "decoupled": weight_decay_mode == WeightDecayMode.Decay,
                "scaled_state": bool(scaled_optimizer_state),
            },
            accumulator_type=type_name("accum_type", accum_type),
            state_types={
                "mean": type_name("accl1_type", accl1_type),
                second: type_name("accl2_type", accl2_type),
            },
        )

    def beta1s(self) -> OptimizerValueMap:
        return self._map("beta1")

    def beta2s(self) -> OptimizerValueMap:
        return self._map("beta2")

    def epss(self) -> OptimizerValueMap:
        return self._map("eps")

    def maxWeightNorms(self) -> OptimizerValueMap:
        return self._map("max_weight_norm")

    def useScaledOptimizerState(self) -> bool:
        return self._flags["scaled_state"]

    def _aliases(self) -> dict[str, str]:
        return {"maxWeightNorm": "defaultMaxWeightNorm"}

    def _registered_values(self, values: Values) -> Values:
        registered = super()._registered_values(values)
        if self._name != "lamb":
            del registered["max_weight_norm"]
        return registered


class Adaptive(Optimizer):
    """AdaGrad, RMSProp or AdaDelta."""

    __module__ = "popart"

    _FAMILY = "Adaptive"
    _KEYS = (
        _learning_rate(0.01),
        _WEIGHT_DECAY,
        Key("alpha", "alpha", "alpha", 0.99),
        _MOMENTUM,
        _EPS,
    )
    _PREFIXES: ClassVar = {
        "squares": reservedAccl1Prefix(),
        "mean": reservedAccl2Prefix(),
        "change_squares": reservedAccl2Prefix(),
        "velocity": reservedAccl3Prefix(),
    }
    _NAMES: ClassVar = {
        AdaptiveMode.AdaGrad: "adagrad",
        AdaptiveMode.RMSProp: "rmsprop",
        AdaptiveMode.CenteredRMSProp: "rmsprop",
        AdaptiveMode.AdaDelta: "adadelta",
    }

    def __init__(
        self,
        values: Given | None = None,
        mode: AdaptiveMode = AdaptiveMode.RMSProp,
        weight_decay_mode: WeightDecayMode = WeightDecayMode.Decay,
        accum_type: DataType = DataType.UNDEFINED,
        accl1_type: DataType = DataType.FLOAT,
        accl2_type: DataType = DataType.FLOAT,
        accl3_type: DataType = DataType.UNDEFINED,
        rmsprop_tf_variant: bool = False,
        debugContext: str = "",
    ) -> None:
        _expect("mode", mode, AdaptiveMode)
        _expect("weight_decay_mode", weight_decay_mode, WeightDecayMode)
        flags = {
            "decoupled": weight_decay_mode == WeightDecayMode.Decay,
            "tensorflow": bool(rmsprop_tf_variant),
        }
        if self._NAMES[mode] == "rmsprop":
            flags["centered"] = mode == AdaptiveMode.CenteredRMSProp
        second = "change_squares" if mode == AdaptiveMode.AdaDelta else "mean"
        super().__init__(
            values,
            (),
            name=self._NAMES[mode],
            flags=flags,
            accumulator_type=type_name("accum_type", accum_type),
            state_types={
                "squares": type_name("accl1_type", accl1_type),
                second: type_name("accl2_type", accl2_type),
                "velocity": type_name("accl3_type", accl3_type),
            },
        )

    def alphas(self) -> OptimizerValueMap:
        return self._map("alpha")

    def momentums(self) -> OptimizerValueMap:
        return self._map("momentum")

    def epss(self) -> OptimizerValueMap:
        return self._map("eps")

    def _registered_values(self, values: Values) -> Values:
        registered = super()._registered_values(values)
        if self._name == "adagrad":
            del registered["alpha"]
        return registered
