"""Ops of your own, written in ONNX's.

@benday.op("com.example", "Snake", weights=[1])
def snake(builder, inputs, attributes):
    x, alpha = inputs
    return x + builder.op("Sin", alpha * x) ** 2 / alpha
"""

import numbers
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar

import numpy as np

from benday import _checks, _native
from benday._checks import Error

__all__ = ["Builder", "Decomposition", "Tensor", "op"]

_DEFAULT_OPSET = 21

# A plain number among the inputs of these has the type of the last tensor.
_ON_ONE_TYPE = frozenset(
    {"Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Mean", "Sum", "Clip", "PRelu", "Where"}
    | {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
)


def _operator(op_type: str, *, reflected: bool = False) -> Callable[["Tensor", Any], "Tensor"]:
    def apply(self: "Tensor", other: Any) -> "Tensor":
        return self._builder.op(op_type, *((other, self) if reflected else (self, other)))

    return apply


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value of the program that is being compiled. It has no elements yet.

    Attributes:
        dtype: NumPy's name for its type, such as "float32".
        shape: Is fixed, since each new shape is compiled anew.
    """

    _builder: "Builder" = field(repr=False)
    _position: int = field(repr=False)
    dtype: str
    shape: tuple[int, ...]

    __array_ufunc__ = None  # So that an array on the left defers to these.
    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", reflected=True)
    __pow__, __rpow__ = _operator("Pow"), _operator("Pow", reflected=True)
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")

    def __neg__(self) -> "Tensor":
        return self._builder.op("Neg", self)

    def __bool__(self) -> NoReturn:
        raise Error("a tensor has no elements while it is compiled; choose with the op Where")


class Builder:
    """Emits ONNX's ops, inside an op's function.

    Attributes:
        opset: Decides the form that they take.
    """

    def __init__(self, native: _native.Expansion, opset: int) -> None:
        self._native = native
        self.opset = opset

    def constant(self, value: Any, dtype: str | None = None) -> Tensor:
        """By default an array keeps its type, Python's floats become float32 and its ints int64."""
        if value is None or isinstance(value, str | Tensor):
            _checks.refuse("a constant", "a number or an array", value)
        array = np.asarray(value)
        if dtype is None:
            plain = not hasattr(value, "dtype") and array.dtype == np.float64
            dtype = "float32" if plain else array.dtype.name
        return self._tensor(self._native.constant(array, _checks.text("dtype", dtype)))

    def op(self, op_type: str, *inputs: Any, **attributes: Any) -> Tensor:
        """An op's first output. Numbers and arrays become constants, and None is left out."""
        return self.ops(op_type, 1, *inputs, **attributes)[0]

    def ops(self, op_type: str, count: int, /, *inputs: Any, **attributes: Any) -> list[Tensor]:
        """As `op`, for the first `count` outputs."""
        key = f"onnx.{_checks.text('op_type', op_type)}"
        types = [each.dtype for each in inputs if isinstance(each, Tensor) and each.dtype != "bool"]
        shared = types[-1] if types and op_type in _ON_ONE_TYPE else None
        positions = [self._position(each, shared) for each in inputs]
        values = {k: int(v) if isinstance(v, bool) else v for k, v in attributes.items()}
        count = _checks.integer("count", count, 1, 1 << 16)
        outputs = self._native.emit(key, positions, values, self.opset, count)
        given = [self._tensor(each) for each in outputs[:count] if each is not None]
        if len(given) < count:
            raise Error(f"{op_type} gives {len(given)} outputs here, not {count}")
        return given

    def _tensor(self, handle: "_native.ValueHandle") -> Tensor:
        position, dtype, shape = handle
        return Tensor(self, position, dtype, tuple(shape))

    def _position(self, value: Any, number_type: str | None = None) -> int | None:
        if value is None:
            return None
        if not isinstance(value, Tensor):
            is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
            # Nothing may cut off a fraction unasked.
            fits = is_number and ("float" in (number_type or "") or float(value).is_integer())
            value = self.constant(value, number_type if fits else None)
        if value._builder is not self:
            raise Error("a tensor of another node cannot be used; get it from `inputs`")
        return int(value._position)


Decomposition = Callable[[Builder, list[Any], dict[str, Any]], Tensor | Sequence[Tensor | None]]
"""Takes a builder, a node's inputs, with None for absent ones, and its attributes."""

_Function = TypeVar("_Function", bound=Decomposition)


@dataclass
class _Definition:
    function: Decomposition
    opset: int
    weights: list[int]

    def __call__(
        self,
        native: _native.Expansion,
        inputs: "list[_native.ValueHandle | None]",
        attributes: dict[str, Any],
    ) -> list[int | None]:
        builder = Builder(native, self.opset)
        tensors = [None if each is None else builder._tensor(each) for each in inputs]
        try:
            result = self.function(builder, tensors, attributes)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if frame.filename != __file__] or frames
            cause = error if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            raise Error(f"{cause} (in {own[-1].filename}, line {own[-1].lineno})") from None
        outputs = list(result) if isinstance(result, list | tuple) else [result]
        if result is None or not all(isinstance(each, Tensor | None) for each in outputs):
            _checks.refuse("the result of an op's function", "a tensor or a list of them", result)
        return [builder._position(each) for each in outputs]


_definitions: dict[str, _Definition] = {}


def op(
    domain: str, name: str, *, weights: Iterable[int] = (), opset: int = _DEFAULT_OPSET
) -> Callable[[_Function], _Function]:
    """Registers the decorated function as an op's decomposition, for the whole process.

    The op then has gradients, and runs on every device. Defining it again replaces the function
    for whatever is compiled afterwards.

    Args:
        domain: That of the model's nodes; "" for ONNX's own.
        name: Their op_type.
        weights: The positions of the inputs that are learned, whatever they look like.
        opset: The version of ONNX's ops that the function is written in.
    """
    prefix = _checks.text("domain", domain)
    if not _checks.text("name", name):
        _checks.refuse("name", "the type of an op", name)
    key = f"{'onnx' if prefix in ('', 'ai.onnx') else prefix}.{name}"
    if isinstance(weights, str) or not isinstance(weights, Iterable):
        _checks.refuse("weights", "a list of positions", weights)
    last = _native.MAX_OP_INPUTS - 1
    learned = sorted({_checks.integer("each of weights", each, 0, last) for each in weights})
    version = _checks.integer("opset", opset, 1, _native.newest_opset(""))

    def register(function: _Function) -> _Function:
        if not callable(function):
            _checks.refuse("an op", "a function (builder, inputs, attributes)", function)
        known = _definitions.get(key)
        if known is None:
            definition = _Definition(function, version, learned)
            _native.add_op(key, learned, definition)
            _definitions[key] = definition
        elif known.weights != learned:
            raise Error(f"'{key}' is already defined with weights={known.weights}")
        else:
            known.function, known.opset = function, version
        return function

    return register
