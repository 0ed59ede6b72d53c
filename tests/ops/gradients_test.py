"""Each op's gradient agrees with finite differences, or the op is declared to have none."""

import functools

import numpy as np
import pytest
from cases import CASES, NO_DERIVATIVE, STRAIGHT_THROUGH
from differences import check_gradients, gradients
from nodes import RANDOM, REGISTERED, make_model, run
from onnx import helper, parser


@pytest.mark.parametrize("op", sorted({*REGISTERED} - STRAIGHT_THROUGH))
def test_gradient_matches_differences_or_is_declared_absent(op):
    has_slope = False
    for case in CASES:
        if case.op == op and case.variables:
            for opset in {case.opsets[0], case.opsets[-1]}:
                print(case.name, "at opset", opset)
                build = functools.partial(case.model, opset)
                has_slope |= check_gradients(build, case.variables, case.expect == RANDOM)
    assert has_slope == (op not in NO_DERIVATIVE)


def test_declarations_name_registered_ops():
    assert NO_DERIVATIVE.keys() <= set(REGISTERED)


FUNCTIONS = [
    """<domain: "local", opset_import: ["": 21]>
    Gate <slope> (x, w) => (y) {
        product = MatMul(x, w)
        y = LeakyRelu<alpha: float = @slope>(product)
    }""",
    """<domain: "local", opset_import: ["": 21, "local": 1]>
    Block (x, w) => (y) {
        product = local.Gate<slope = 0.25>(x, w)
        again = local.Gate<slope = 0.5>(product, w)
        y = Add(x, again)
    }""",
]


def test_nested_functions_with_attributes():
    def build(dtype):
        random = np.random.default_rng(0)
        inputs = {name: dtype(np.float32(random.normal(size=(3, 3)))) for name in "xw"}
        node = helper.make_node("Block", ["x", "w"], ["y"], domain="local")
        functions = [parser.parse_function(text) for text in FUNCTIONS]
        return make_model([node], inputs, ["y"], 21, functions=functions), inputs

    model, inputs = build(np.float64)
    x, w = inputs.values()
    inner = np.maximum(x @ w, 0.25 * x @ w) @ w
    np.testing.assert_allclose(run(model, inputs)[0], x + np.maximum(inner, 0.5 * inner))
    assert check_gradients(build, ["x", "w"])


@pytest.mark.parametrize(
    ("op", "x", "expected", "attributes"),
    [
        ("ReduceProd", [2, 0, 3], [0, 6, 0], {}),
        ("ReduceProd", [0, 0, 3], [0, 0, 0], {}),
        ("ReduceL2", [0, 0], [0, 0], {}),
        ("ReduceMax", [1, 3, 3], [0, 0.5, 0.5], {}),
        ("ReduceLogSumExp", [1000, 1000, -1e30], [0.5, 0.5, 0], {}),
        ("Softplus", [-1000, 0, 1000], [0, 0.5, 1], {}),
        ("Sigmoid", [-1000, 1000], [0, 0], {}),
        ("Mish", [-1000, 1000], [0, 1], {}),
        ("Elu", [-1000, 1000], [0, 1], {}),
        ("Asinh", [0, 1e200], [1, 0], {}),
        ("Clip", [-1, 0, 1, 2], [0, 1, 1, 0], {"min": 0.0, "max": 1.0}),
    ],
)
def test_gradient_at_zeros_ties_and_extremes(op, x, expected, attributes):
    inputs = {"x": np.float64(x)}
    model = make_model([helper.make_node(op, ["x"], ["y"], **attributes)], inputs, ["y"])
    weights = {"y": np.ones_like(run(model, inputs)[0])}
    np.testing.assert_allclose(gradients(model, inputs, ["x"], weights)["x"], expected, atol=1e-12)
