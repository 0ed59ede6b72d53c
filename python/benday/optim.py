"""Optimizers and learning-rate schedules. Those that PyTorch has match it.

These objects only describe; a Trainer checks their values and keeps the state.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from benday import _checks

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "AdamWeightDecay",
    "Optimizer",
    "Schedule",
    "constant",
    "cosine",
    "get",
    "linear",
    "polynomial",
    "polynomial_decay",
]

_Overrides = Mapping[str, Mapping[str, Any]] | None

_NORM_WEIGHTS = ["*[Gg]amma", "*[Bb]eta", "*LayerNorm.weight", "*LayerNorm.bias"]


def _numbers(values: Mapping[str, Any]) -> dict[str, float]:
    values = dict(values)
    if "betas" in values:
        betas = values.pop("betas")
        if not isinstance(betas, tuple | list) or len(betas) != 2:
            _checks.refuse("betas", "a pair of numbers", betas)
        values["beta1"], values["beta2"] = betas
    return {name: _checks.number(name, value) for name, value in values.items()}


@dataclass(init=False)
class Schedule:
    """A registered function from the number of updates made to a learning rate."""

    name: str
    values: dict[str, float]

    def __init__(self, name: str, /, **values: float) -> None:
        self.name = _checks.text("the name of a schedule", name)
        self.values = _numbers(values)


def constant(lr: float, warmup: int = 0) -> Schedule:
    """Rises from 0 to `lr` over `warmup` steps, and stays there."""
    return Schedule("constant", lr=lr, warmup=warmup)


def linear(lr: float, steps: int, warmup: int = 0, end: float = 0.0) -> Schedule:
    """After the warm-up, falls in a straight line to `end` at step `steps`."""
    return Schedule("linear", lr=lr, steps=steps, warmup=warmup, end=end)


def cosine(lr: float, steps: int, warmup: int = 0, end: float = 0.0) -> Schedule:
    """After the warm-up, falls along half a cosine wave to `end` at step `steps`."""
    return Schedule("cosine", lr=lr, steps=steps, warmup=warmup, end=end)


def polynomial(
    lr: float, steps: int, warmup: int = 0, end: float = 0.0, power: float = 1.0
) -> Schedule:
    """After the warm-up, falls as the remaining share of the steps to the `power`."""
    return Schedule("polynomial", lr=lr, steps=steps, warmup=warmup, end=end, power=power)


def polynomial_decay(
    lr: float, steps: int, warmup: int = 0, end: float = 1e-4, power: float = 10.0
) -> Schedule:
    """BERT's. As `polynomial`, but the fall starts at step 0, and the warm-up hides its start."""
    return Schedule("polynomial_decay", lr=lr, steps=steps, warmup=warmup, end=end, power=power)


@dataclass(init=False)
class Optimizer:
    """A registered optimizer and its hyperparameters, of which `lr` may be a Schedule.

    `overrides` maps names or glob patterns of weights to other values; a later entry wins.
    """

    name: str
    values: dict[str, float]
    schedule: Schedule | None
    overrides: dict[str, dict[str, float]]

    def __init__(self, name: str, values: Mapping[str, Any], overrides: _Overrides = None) -> None:
        values = _checks.mapping("values", values)
        self.name = _checks.text("the name of an optimizer", name)
        self.schedule = values.pop("lr") if isinstance(values.get("lr"), Schedule) else None
        self.values = _numbers(values)
        # These come first, and may match no weight.
        self._default_overrides: dict[str, dict[str, float]] = {}
        self.overrides = {
            pattern: _numbers(_checks.mapping(f"overrides['{pattern}']", changes))
            for pattern, changes in _checks.mapping("overrides", overrides or {}).items()
        }


class SGD(Optimizer):
    """Stochastic gradient descent."""

    def __init__(
        self,
        lr: float | Schedule = 1e-3,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        *,
        dampening: float = 0.0,
        nesterov: bool = False,
        overrides: _Overrides = None,
    ) -> None:
        values = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay}
        super().__init__("sgd", values | {"dampening": dampening, "nesterov": nesterov}, overrides)


class Adam(Optimizer):
    """Adam, whose weight decay is added to the gradient."""

    def __init__(
        self,
        lr: float | Schedule = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        overrides: _Overrides = None,
    ) -> None:
        values = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__("adam", values, overrides)


class AdamW(Optimizer):
    """Adam, with weight decay applied to the weights directly."""

    def __init__(
        self,
        lr: float | Schedule = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        *,
        overrides: _Overrides = None,
    ) -> None:
        values = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__("adamw", values, overrides)


class AdamWeightDecay(Optimizer):
    """BERT's optimizer: AdamW without bias correction.

    `exempt` has names or glob patterns of the weights that do not decay. By default those are
    the scales and shifts of the norms, by their usual names; biases do decay.
    """

    def __init__(
        self,
        lr: float | Schedule = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.0,
        *,
        exempt: Iterable[str] | None = None,
        overrides: _Overrides = None,
    ) -> None:
        values = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__("adam_weight_decay", values, overrides)
        patterns = _NORM_WEIGHTS if exempt is None else _checks.texts("exempt", exempt)
        exemptions = {pattern: {"weight_decay": 0.0} for pattern in patterns}
        if exempt is None:
            self._default_overrides = exemptions
            return
        for pattern, changes in self.overrides.items():
            exemptions[pattern] = exemptions.pop(pattern, {}) | changes
        self.overrides = exemptions


def get(name: str, /, *, overrides: _Overrides = None, **values: Any) -> Optimizer:
    """Any registered optimizer, a plugin's included, with its defaults for other values."""
    return Optimizer(name, values, overrides)
