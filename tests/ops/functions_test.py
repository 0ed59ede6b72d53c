"""A model's own functions, with their defaults and their opsets."""

import numpy as np
import onnx
import pytest
from nodes import NEWEST, onnxruntime_session, run
from onnx import numpy_helper, parser

import benday

X = np.float32([[[-2, -1], [1, 3]]])


def model(body, *functions, opset=18):
    """The body makes y of z, which equals x."""
    source = parser.parse_model(f"""<ir_version: 10, opset_import: ["": {opset}, "f": 1]>
        g (float[1, 2, 2] x) => (float[n, m, k] y) {{ z = Mul(x, w) {body} }}
        {"".join(functions)}""")
    source.graph.initializer.append(numpy_helper.from_array(np.ones((2, 2), np.float32), "w"))
    return source


def function(head, body, opset=18, imports='"f": 1'):
    return f'<domain: "f", opset_import: ["": {opset}, {imports}]> {head} (a) => (b) {{ {body} }}'


def assert_gives(source, expected, folder):
    """In a run, and in ONNX Runtime after an export."""
    np.testing.assert_allclose(run(source, {"x": X})[0], expected, rtol=1e-6)
    sgd = benday.optim.SGD(0.1)
    benday.Trainer(source, loss="mse", optimizer=sgd, train=["w"]).export(folder / "out.onnx")
    exported = onnx.load(folder / "out.onnx")
    onnx.checker.check_model(exported, full_check=True)
    (y,) = onnxruntime_session(exported).run(None, {"x": X})
    np.testing.assert_allclose(y, expected, rtol=1e-6)


LEAK = function("Leak <slope: float = 0.25>", "b = LeakyRelu <alpha: float = @slope> (a)")
PASS_ON = "b = f.Leak <slope: float = @given> (a)"
BRANCH = """c = Constant <value = bool {1}> ()
    b = If(c) <then_branch = t () => (float[1, 2, 2] r) { r = f.Leak <slope: float = @given> (a) },
               else_branch = e () => (float[1, 2, 2] s) { s = Neg(a) }>"""


@pytest.mark.parametrize(
    ("body", "outer", "slope"),
    [
        ("y = f.Leak(z)", "", 0.25),
        ("y = f.Leak <slope = 0.5> (z)", "", 0.5),
        ("h = f.Leak <slope = 0.5> (z) y = f.Leak(h)", "", 0.125),
        ("y = f.Outer(z)", function("Outer", "b = f.Leak(a)"), 0.25),
        ("y = f.Outer(z)", function("Outer <given>", PASS_ON), 0.25),
        ("h = f.Outer(z) y = f.Outer <given = 2.0> (h)", function("Outer <given>", PASS_ON), 0.5),
        ("y = f.Outer(z)", function("Outer <given: float = 0.75>", PASS_ON), 0.75),
        ("y = f.Outer(z)", function("Outer <given: float = 0.75>", BRANCH), 0.75),
        ("y = f.Outer(z)", function("Outer <given>", BRANCH), 0.25),
    ],
)
def test_an_attribute_that_is_not_given_has_its_default(body, outer, slope, tmp_path):
    assert_gives(model(body, LEAK, outer), np.where(X < 0, slope * X, X), tmp_path)


@pytest.mark.parametrize(("own", "opset"), [(17, 18), (21, 18), (11, 21), (14, 13)])
def test_ops_that_mean_the_same_at_both_opsets(own, opset, tmp_path):
    body = "r = Relu(a) c = Cast <to = 1> (r) s = Softmax <axis = -1> (c) b = Mul(a, s)"
    powers = np.exp(np.maximum(X, 0))
    expected = X * powers / powers.sum(-1, keepdims=True)
    assert_gives(model("y = f.F(z)", function("F", body, own), opset=opset), expected, tmp_path)


def test_a_domain_that_only_a_function_imports(tmp_path):
    body = "i = Constant <value = int64[1] {1}> () b = ai.onnx.ml.ArrayFeatureExtractor(a, i)"
    source = model("y = f.F(z)", function("F", body, imports='"ai.onnx.ml": 1'))
    assert_gives(source, X[..., 1:], tmp_path)


@pytest.mark.parametrize(
    ("op", "attributes", "own", "opset"),
    [
        ("Softmax", "", 11, 13),
        ("Softmax", "<axis = 1>", 13, 12),
        ("ReduceMean", "<axes = [1]>", 17, 18),
        ("Gelu", "", 20, 18),
        ("Split", "", 13, 18),
    ],
)
def test_an_op_that_would_change_its_meaning_is_refused(op, attributes, own, opset):
    source = model("y = f.F(z)", function("F", f"b = {op} {attributes} (a)", own), opset=opset)
    with pytest.raises(benday.Error, match=f"'F' has {op} of opset {own}.* opset {opset}"):
        benday.Runner(source)


def test_a_function_that_is_not_called_does_not_count(tmp_path):
    assert_gives(model("y = Neg(z)", function("F", "b = Softmax(a)", 11)), -X, tmp_path)


@pytest.mark.parametrize("opset", [0, NEWEST + 1, 99, 2**40])
def test_an_opset_that_does_not_exist_is_refused(opset):
    in_function = model("y = f.F(z)", function("F", "b = Neg(a)", opset))
    for source in (model("y = Neg(z)", opset=opset), in_function):
        with pytest.raises(benday.Error, match=f"opset {opset} of ai.onnx"):
            benday.Runner(source)
