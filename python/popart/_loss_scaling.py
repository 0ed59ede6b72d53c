"""Automatic loss scaling. The compiler counts the large gradients, and this steers by them."""

from collections.abc import Mapping

import numpy as np

from benday import _native
from benday._arrays import Array
from popart._errors import popart_exception
from popart._model import Node
from popart._ranks import Ranks
from popart._settings import AutomaticLossScalingSettings, GradientTensorTrackingMethod

_LARGEST_HALF = 65504
_PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
_VIEWS = {"Concat", "Flatten", "Identity", "Nop", "Pad", "Reshape", "Reverse", "Slice", "Split"}
_VIEWS |= {"Squeeze", "Transpose", "Unsqueeze"}


class LossScaler:
    """The scale is the optimizer's times `factor`."""

    def __init__(self, settings: AutomaticLossScalingSettings, ranks: Ranks) -> None:
        for name in ("binEdgeLocation", "thresholdUpperCountProportion"):
            if not 0 <= getattr(settings, name) <= 1:
                raise popart_exception(f"{name} must be from 0 to 1, not {getattr(settings, name)}")
        if settings.updatePeriod < 1:
            raise popart_exception(f"updatePeriod must be at least 1, not {settings.updatePeriod}")
        self._settings = settings
        self._ranks = ranks
        self._updates = 0
        self.edge = _LARGEST_HALF * settings.binEdgeLocation
        self.factor = 1.0
        self.tracked: list[str] = []

    def track(self, nodes: list[Node], weights: list[str], tensors: set[str]) -> None:
        """The gradient of a tensor is what the ops that read it give back."""
        method, named = self._settings.gradientTensorTrackingMethod, self._settings.toTrackTensors
        if (method == GradientTensorTrackingMethod.GradientsOfUserSpecifiedTensors) != bool(named):
            raise popart_exception(
                "toTrackTensors and the method GradientsOfUserSpecifiedTensors need each other"
            )
        if unknown := sorted(set(named or ()) - tensors):
            raise popart_exception(f"toTrackTensors has '{unknown[0]}', which the model does not")
        only_products = method == GradientTensorTrackingMethod.ConvAndMatmulGradients
        active, read = set(weights), []
        for node in nodes:
            inputs = [id for id in node.inputs if id in active and id in tensors]
            if inputs or node.op_type in ("Call", "If", "Loop", "Scan"):
                active.update(node.outputs)
            if node.op_type in _PRODUCTS if only_products else node.op_type not in _VIEWS:
                read += inputs
        self.tracked = list(dict.fromkeys(named or read))

    def observe(self, results: Mapping[str, Array], room: float) -> None:
        """After an update. The factor cannot grow beyond `room`."""
        self._updates += 1
        if self._updates % self._settings.updatePeriod:
            return
        names = [name for name in map(_native.large_count_name, self.tracked) if name in results]
        own = np.concatenate([results[name].reshape(-1, 2) for name in names]).sum(0, np.int64)
        large, every = self._ranks.total("the count of large gradients", own)
        if large > self._settings.thresholdUpperCountProportion * every:
            self.factor = max(self.factor / 2, float(np.finfo(np.float32).tiny))
        elif 2 * self.factor <= room:
            self.factor *= 2
