"""A method of Builder that adds one kind of node, described as data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from benday import _native
from popart import _arguments
from popart._arguments import Attribute, converted, incompatible
from popart._errors import popart_exception, translated

REQUIRED: Any = object()
UNBOUNDED = 2**31 - 1

# ONNX's shape inference allocates for each output.
_MOST_OUTPUTS = 1 << 16


@dataclass(frozen=True)
class Parameter:
    """`encode` gives the attributes that stand for an argument."""

    name: str
    encode: Callable[[Any], Mapping[str, Attribute]]
    default: Any = REQUIRED


def parameter(name: str, kind: str, default: Any = REQUIRED) -> Parameter:
    """An attribute of that name. An empty list stands for none, if that is the default."""

    def encode(value: Any) -> dict[str, Attribute]:
        if kind == "graph":
            return {name: (kind, _graph_of(value))}
        if kind not in _arguments.BY_KIND:
            raise popart_exception(f"The attribute '{name}' is a {kind}, which is not supported")
        value = _arguments.BY_KIND[kind](value)
        return {} if default == [] and not value else {name: (kind, value)}

    return Parameter(name, encode, default)


def _graph_of(builder: object) -> _native.ModelBuilder:
    graph = getattr(builder, "_graph", None)
    if not isinstance(graph, _native.ModelBuilder):
        raise TypeError(f"must be a Builder, not {type(builder).__name__}")
    return graph


@dataclass(frozen=True)
class Operator:
    """`inputs` and `outputs` are the least and the most that a node can have.

    The last `trailing` parameters come after `debugContext`.
    """

    method: str
    domain: str
    op_type: str
    parameters: Sequence[Parameter] = ()
    inputs: tuple[int, int] = (1, 1)
    outputs: tuple[int, int] = (1, 1)
    trailing: int = 0

    def names(self) -> list[str]:
        own = [each.name for each in self.parameters]
        own.insert(len(own) - self.trailing, "debugContext")
        return [
            *(["args"] if self.inputs[1] > 0 else []),
            *(["num_outputs"] if self.outputs[0] != self.outputs[1] else []),
            *own,
        ]

    def signature(self) -> str:
        defaults = {each.name: each.default for each in self.parameters} | {"debugContext": ""}
        shown = [
            name if defaults.get(name, REQUIRED) is REQUIRED else f"{name}={defaults[name]!r}"
            for name in self.names()
        ]
        return f"{self.method}({', '.join(shown)})"

    def add(
        self,
        graph: _native.ModelBuilder,
        positional: Sequence[Any],
        named: Mapping[str, Any],
        notes: Mapping[str, Attribute] | None = None,
    ) -> str | list[str]:
        given = self._bind(positional, named)
        inputs = converted(self.method, "args", _arguments.texts, given.get("args", []))
        count = given.get("num_outputs", self.outputs[0])
        count = converted(self.method, "num_outputs", _arguments.integer, count)
        name = converted(
            self.method, "debugContext", _arguments.text, given.get("debugContext", "")
        )
        attributes = dict(notes or {})
        for each in self.parameters:
            value = given.get(each.name)
            if value is not None or each.default is REQUIRED:
                attributes |= converted(self.method, each.name, each.encode, value)
        self._check_count("inputs", len(inputs), *self.inputs)
        self._check_count("outputs", count, self.outputs[0], min(self.outputs[1], _MOST_OUTPUTS))
        outputs = add_node(graph, self.domain, self.op_type, inputs, count, attributes, name)
        return outputs if self.outputs[1] > 1 else outputs[0]

    def _bind(self, positional: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        names = self.names()
        if len(positional) > len(names):
            incompatible(self.method, f"there are too many for {self.signature()}")
        given = dict(zip(names, positional, strict=False))
        for key, value in named.items():
            name = "debugContext" if key == "debugPrefix" else key
            if name not in names or name in given:
                incompatible(self.method, f"'{key}' is unknown or repeated in {self.signature()}")
            given[name] = value
        optional = {each.name for each in self.parameters if each.default is not REQUIRED}
        for name in names:
            if name not in given and name not in {*optional, "debugContext"}:
                incompatible(self.method, f"'{name}' is missing from {self.signature()}")
        return given

    def _check_count(self, what: str, count: int, least: int, most: int) -> None:
        if not least <= count <= most:
            wanted = f"at least {least}" if most == UNBOUNDED else f"{least} to {most}"
            raise popart_exception(
                f"{self.op_type} has invalid number of {what} {count}. "
                f"It must have {least if least == most else wanted}"
            )


@translated()
def add_node(
    graph: _native.ModelBuilder,
    domain: str,
    op_type: str,
    inputs: list[str],
    count: int,
    attributes: dict[str, Attribute],
    name: str,
) -> list[str]:
    outputs = [f"{op_type}:{index}" for index in range(count)]
    return graph.add_node(domain, op_type, inputs, outputs, attributes, name)


class Opset:
    """The operators of one version of a domain, as methods."""

    def __init__(
        self,
        graph: _native.ModelBuilder,
        name: str,
        version: int,
        operators: Mapping[str, Operator],
    ) -> None:
        self.version = version
        self._name = name
        self._graph = graph
        self._operators = operators

    def __str__(self) -> str:
        return f"{self._name}{self.version}"

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._operators]

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or name not in self._operators:
            version = self.__dict__.get("version")
            raise AttributeError(f"opset {version} of this domain has no operator '{name}'")
        operator = self._operators[name]

        def method(*positional: Any, **named: Any) -> str | list[str]:
            # The nodes of a loaded model keep its opset, and new ones have their own.
            is_own = self._graph.opsets().get(operator.domain) != self.version
            notes = {"__opset": ("int", self.version)} if is_own else {}
            return operator.add(self._graph, positional, named, notes)

        method.__name__ = name
        method.__doc__ = f"{operator.signature()}\n\nAdds a node of the type {operator.op_type}."
        return method
