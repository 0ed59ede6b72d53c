"""The values of a session's optimizer that may change between updates."""

from collections.abc import Mapping

import numpy as np

from benday import _native
from benday._arrays import Array
from popart._enums import (
    reservedDefaultScaledLearningRate0Prefix,
    reservedDefaultWeightDecayScaleFactor0Prefix,
    reservedLossScalingPrefix,
)
from popart._loss_scaling import LossScaler
from popart._optimizers import SGD, Optimizer


class Hyperparameters:
    """`divisor` is what a Mean reduction divides by, and a loss scale may reach `most`."""

    def __init__(
        self,
        native: _native.Session,
        optimizer: Optimizer,
        weights: list[str],
        divisor: int,
        scaler: LossScaler | None,
        most: float,
    ) -> None:
        self._native = native
        self._optimizer = optimizer
        self._weights = weights
        self._divisor = divisor
        self._scaler = scaler
        self._most = most

    def replace(self, optimizer: Optimizer) -> None:
        self._optimizer._check_replaceable_by(optimizer)
        self._optimizer = optimizer
        plan = optimizer._plan(self._weights)
        values = {
            _native.hyperparameter_name(index, name): value
            for index, group in enumerate(plan.groups)
            for name, value in group.values.items()
            if name not in group.constants
        }
        if plan.loss_scale_changes:
            values[_native.LOSS_SCALE_VARIABLE] = self._loss_scale()
        self._write(values)

    def after_update(self, results: Mapping[str, Array]) -> None:
        if self._scaler is not None:
            self._scaler.observe(results, self._most / abs(self._optimizer.getLossScalingVal()))
            self._write({_native.LOSS_SCALE_VARIABLE: self._loss_scale()})

    def anchors(self) -> dict[str, np.float32]:
        """Under the ids that PopART has for them, and in its compound forms."""
        scale, sgd = np.float32(self._loss_scale()), self._optimizer
        values = {reservedLossScalingPrefix(): scale}
        if isinstance(sgd, SGD):
            lr, dampening, decay = (
                np.float32(each.getDefault().val())
                for each in (sgd.learningRates(), sgd.dampenings(), sgd.weightDecays())
            )
            rate = lr * (1 - dampening)
            values[reservedDefaultScaledLearningRate0Prefix()] = rate / scale / self._divisor
            values[reservedDefaultWeightDecayScaleFactor0Prefix()] = 1 - rate * decay
        return {f"{prefix}FLOAT": value for prefix, value in values.items()}

    def _loss_scale(self) -> float:
        return self._optimizer.getLossScalingVal() * (self._scaler.factor if self._scaler else 1)

    def _write(self, values: Mapping[str, float]) -> None:
        self._native.write_variables({name: np.array(x, np.float64) for name, x in values.items()})
