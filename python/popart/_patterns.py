"""PopART's patterns. They never alter the mathematics, so only the choice is recorded."""

from collections.abc import Iterable

from popart._enums import PatternsLevel
from popart._errors import popart_exception

_GRADIENTS = """MatMulLhs MatMulRhs MulArg SubtractArg1 DivArg0 DivArg1 PowArg0 PowArg1 Atan2Arg0
    Atan2Arg1 FmodArg0 Abs Sin Cos Exp Expm1 Log Log1p Sqrt Reciprocal ConvFlipWeights"""
_MANDATORY = frozenset(
    ["MatMulOp", "CoshOp", "ConvDataGrad", "ConvTranspose", "ZerosLikeOpPattern"]
    + [f"{name}GradOp" for name in _GRADIENTS.split()]
)
_USUAL = frozenset(
    [
        "PreUniRepl",
        "OpToIdentity",
        "InPlace",
        "DecomposeBinaryConstScalar",
        "PostNRepl",
        "PadSum",
        "SoftmaxGradDirect",
        "NlllWithSoftmaxGradDirect",
        "SplitGradOpToConcat",
        "SplitOp",
        "UpsampleToResize",
        "PackedDataBlock",
        "LambSerialisedWeight",
        "UpdateInplacePrioritiesForIpu",
        "NegativeOneScale",
        "ConvFlipWeightsDoubleFlip",
        "ExpandCast",
        "InitAccumulate",
        "SumToAdd",
        "ViewSimplifyPattern",
        "RandomNormalLikeOpPattern",
        "RandomUniformLikeOpPattern",
    ]
)
_UNUSUAL = frozenset(
    ["LSTMOp", "Slice2SliceSubsample", "TiedGather", "TiedGatherAccumulate", "SplitGather"]
)
# Those that programs for BERT load from a library.
_BROUGHT = """TiedGather TiedGatherAccumulate SparseAccumulate AccumulatePriority
    LambSerialisedWeight"""
_KNOWN = _MANDATORY | _USUAL | _UNUSUAL | {f"{name}Pattern" for name in _BROUGHT.split()}
_REFUSED = "DisableAttnDropoutBwdPattern"
_PROPERTIES = {
    "SoftMaxGradDirect": "SoftmaxGradDirect",
    "NlllWithSoftMaxGradDirect": "NlllWithSoftmaxGradDirect",
}
_LEVELS = {
    PatternsLevel.NoPatterns: frozenset[str](),
    PatternsLevel.Minimal: _MANDATORY,
    PatternsLevel.Default: _MANDATORY | _USUAL,
    PatternsLevel.All: _KNOWN,
}


def _known(name: str) -> str:
    if name == _REFUSED:
        raise popart_exception(f"{name} changes the gradients, so it can only be disabled")
    if name not in _KNOWN:
        raise popart_exception(f"Unknown pattern '{name}'")
    return name


class Patterns:
    """Those of a level, or exactly the named ones. Each is also a boolean property."""

    __module__ = "popart"

    def __init__(
        self,
        patterns: PatternsLevel | Iterable[str] = PatternsLevel.Default,
        *,
        level: PatternsLevel | None = None,
    ) -> None:
        chosen = level or patterns
        names = _LEVELS[chosen] if isinstance(chosen, PatternsLevel) else chosen
        self._enabled = {_known(name) for name in names}
        self._asserts = True

    def enablePattern(self, name: str, enable: bool) -> "Patterns":
        if enable:
            self._enabled.add(_known(name))
        elif name in _MANDATORY:
            raise popart_exception(f"Pattern '{name}' must be enabled: it is mandatory")
        elif name != _REFUSED:
            self._enabled.discard(_known(name))
        return self

    def enableRuntimeAsserts(self, enable: bool) -> "Patterns":
        """Whether a session insists on the mandatory patterns."""
        self._asserts = bool(enable)
        return self

    def isPatternEnabled(self, name: str) -> bool:
        return name != _REFUSED and _known(name) in self._enabled

    def __getattr__(self, name: str) -> bool:
        name = _PROPERTIES.get(name, name)
        if name not in _KNOWN:
            raise AttributeError(f"'Patterns' object has no attribute '{name}'")
        return name in self._enabled

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        elif getattr(self, name) != bool(value):
            self._enabled ^= {_PROPERTIES.get(name, name)}

    def __repr__(self) -> str:
        return f"Patterns({sorted(self._enabled)})"

    def _check_mandatory(self) -> None:
        if self._asserts and (missing := sorted(_MANDATORY - self._enabled)):
            raise popart_exception(
                f"Pattern '{missing[0]}' must be enabled: it is mandatory. Enable it, or call "
                "enableRuntimeAsserts(False) on the patterns"
            )
