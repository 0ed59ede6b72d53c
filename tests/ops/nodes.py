"""Describes one use of an op, and builds models of it at any opset and element type."""

import functools
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper, parser

import benday
from benday import _native

OLDEST, NEWEST = 6, onnx.defs.onnx_opset_version()
REGISTERED = sorted(
    op
    for kind, name, _ in _native.registry_entries()
    if kind == "op" and name.startswith("onnx.") and onnx.defs.has(op := name.removeprefix("onnx."))
)


class X:
    """An input of random floats, by which the op is differentiated."""

    def __init__(self, *shape, low=-2.0, high=2.0):
        self.shape, self.low, self.high = shape, low, high


def positive(*shape):
    return X(*shape, low=0.3)


@dataclass
class Fixed:
    """An initializer. Any other array is an input, so that kernels see it."""

    array: np.ndarray


def ints(*values):
    return Fixed(np.array(values, np.int64))


def floats(*values):
    return Fixed(np.array(values, np.float32))


def scalar(value, dtype=np.int64):
    return Fixed(np.array(value, dtype))


@functools.cache
def schemas(op):
    """The op's definitions from OLDEST on, each under the first of those opsets that has it."""
    found = {}
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: s.since_version):
        if schema.name == op and schema.domain == "":
            found[max(schema.since_version, OLDEST)] = schema
    return found


def describe(name, array):
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, element, array.shape)


def untyped(names):
    return [onnx.ValueInfoProto(name=name) for name in names]


def make_model(nodes, inputs, outputs, opset=NEWEST, constants=None, functions=()):
    """`inputs` and `constants` are arrays by name, and `outputs` are names."""
    graph = helper.make_graph(
        nodes,
        "graph",
        [describe(name, array) for name, array in inputs.items()],
        untyped(outputs),
        [numpy_helper.from_array(array, name) for name, array in (constants or {}).items()],
    )
    domains = [helper.make_opsetid(domain, 1) for domain in {f.domain for f in functions}]
    opsets = [helper.make_opsetid("", opset), *domains]
    return helper.make_model(graph, opset_imports=opsets, functions=functions, ir_version=10)


def run(model, inputs, device="cpu"):
    return list(benday.Runner(model, device, threads=1).run(inputs).values())


def onnxruntime_session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


@dataclass
class Case:
    """A node, whose inputs are named x0, x1, ... and whose outputs y0, y1, ..."""

    op: str
    inputs: tuple
    captured: tuple  # Further inputs of the model, which only subgraphs read.
    attributes: dict
    outputs: int
    since: int
    until: int
    expect: Callable | str | None
    before: str  # Nodes in ONNX's text form, which make the inputs that are given by name.
    after: str  # Nodes that turn the output r into y0.
    name: str = ""

    @property
    def output_names(self):
        return [f"y{i}" for i in range(self.outputs)]

    @property
    def variables(self):
        return [
            f"x{i}" for i, given in enumerate(self.inputs + self.captured) if isinstance(given, X)
        ]

    def node(self):
        names = [
            given or "" if isinstance(given, str | None) else f"x{i}"
            for i, given in enumerate(self.inputs)
        ]
        outputs = ["r"] if self.after else self.output_names
        return helper.make_node(self.op, names, outputs, **self.attributes)

    def model_of(self, node, opset, inputs, constants):
        before, after = (
            parser.parse_graph(f"g () => () {{ {text} }}").node
            for text in (self.before, self.after)
        )
        return make_model([*before, node, *after], inputs, self.output_names, opset, constants)

    def arrays(self, dtype=np.float32):
        """The inputs and the constants, by name. Each X has the same values in any `dtype`."""
        random = np.random.default_rng(zlib.crc32(self.name.encode()))
        inputs, constants = {}, {}
        for i, given in enumerate(self.inputs + self.captured):
            if isinstance(given, X):
                values = np.float32(random.uniform(given.low, given.high, given.shape))
                inputs[f"x{i}"] = np.asarray(values, dtype)
            elif not isinstance(given, str | None):
                fixed = isinstance(given, Fixed)
                array = np.asarray(given.array if fixed else given)
                array = array.astype(dtype) if array.dtype == np.float32 else array
                (constants if fixed else inputs)[f"x{i}"] = array
        return inputs, constants

    def model(self, opset, dtype=np.float32):
        """The model and its inputs."""
        inputs, constants = self.arrays(dtype)
        return self.model_of(self.node(), opset, inputs, constants), inputs

    @functools.cached_property
    def opsets(self):
        """One opset for each definition of the op that has the node's inputs and attributes."""
        return [
            opset
            for opset, schema in schemas(self.op).items()
            if self.since <= opset <= self.until
            and schema.min_input <= len(self.inputs) <= schema.max_input
            and schema.min_output <= self.outputs <= schema.max_output
            and self.attributes.keys() <= schema.attributes.keys()
            and all(name in self.attributes for name, a in schema.attributes.items() if a.required)
        ]


EVALUATOR, RANDOM = "evaluator", "random"


def case(
    op,
    *inputs,
    captured=(),
    outputs=1,
    since=OLDEST,
    until=NEWEST,
    expect=None,
    before="",
    after="",
    **attributes,
):
    """An input is an X, a Fixed, anything that makes an array, a name, or None if it is absent.

    Results are compared with ONNX Runtime's, or where it lacks the op with those of ONNX's
    evaluator. `expect` may instead be EVALUATOR, a function of the inputs, or RANDOM.
    """
    return Case(op, inputs, captured, attributes, outputs, since, until, expect, before, after)
