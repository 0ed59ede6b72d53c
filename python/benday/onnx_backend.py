"""ONNX's backend interface, on the `cpu` backend. It needs the `onnx` package.

from benday import onnx_backend
outputs = onnx_backend.prepare(model).run([x, y])
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from benday._checks import Error
from benday._loading import ModelSource, load_model
from benday._runner import Runner

__all__ = ["PreparedModel", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class PreparedModel(base.BackendRep):
    """A model that compiles once for each set of input shapes."""

    def __init__(self, model: ModelSource, threads: int | None = None) -> None:
        loaded = load_model(model)
        self._inputs = [name for name, _, _ in loaded.inputs()]
        self._outputs = [name for name, _, _ in loaded.outputs()]
        self._result = base.namedtupledict("Outputs", self._outputs)
        self._runner = Runner(loaded, "cpu", threads)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position or name, for one array, a list of them or a dict by name."""
        outputs = self._runner.run(_by_name(self._inputs, inputs))
        return self._result(*(outputs[name] for name in self._outputs))


def supports_device(device: str) -> bool:
    return device in ("CPU", "CPU:0")


def is_compatible(model: ModelSource, device: str = "CPU", **kwargs: Any) -> bool:
    """Whether the model can be read and all its ops are known. Compiling may still refuse it."""
    try:
        return supports_device(device) and not load_model(model).unsupported_ops()
    except Error:
        return False


def prepare(
    model: ModelSource, device: str = "CPU", *, threads: int | None = None, **kwargs: Any
) -> PreparedModel:
    """Further keywords, which ONNX's test runner passes to every backend, have no effect."""
    if not supports_device(device):
        raise Error(f"the device must be 'CPU', not {device!r}")
    return PreparedModel(model, threads)


def run_model(
    model: ModelSource, inputs: Any, device: str = "CPU", **kwargs: Any
) -> tuple[Any, ...]:
    return prepare(model, device, **kwargs).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Any,
    device: str = "CPU",
    outputs_info: object = None,
    *,
    opset_version: int | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Runs one node, by default at the newest opset. Its outputs' types are inferred."""
    arrays = _by_name([name for name in node.input if name], inputs)
    graph = helper.make_graph(
        [node],
        node.op_type,
        [onnx.ValueInfoProto(name=name) for name in arrays],
        [onnx.ValueInfoProto(name=name) for name in node.output if name],
    )
    opset = helper.make_opsetid(node.domain, opset_version or onnx.defs.onnx_opset_version())
    return run_model(helper.make_model(graph, opset_imports=[opset]), arrays, device, **kwargs)


def _by_name(names: Sequence[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    if isinstance(inputs, np.ndarray | np.generic) or not isinstance(inputs, Sequence):
        inputs = [inputs]
    if len(inputs) != len(names):
        raise Error(f"the model takes {len(names)} inputs ({', '.join(names)}), not {len(inputs)}")
    return dict(zip(names, inputs, strict=True))
