"""An op that nothing defines is refused where it may run, and only there."""

import numpy as np
import pytest
from onnx import numpy_helper, parser

import benday

W = np.float32([[1, -2], [0.5, 3]])
REFUSAL = "unsupported ops: other.Unknown"
UNKNOWN, KNOWN = "r = other.Unknown(z)", "r = Tanh(z)"


def choice(condition, first, second, result="y"):
    first, second = (body.replace("r =", f"{result}_r =") for body in (first, second))
    return f"""{result} = If({condition}) <
        then_branch = t () => (float[n, 2] {result}_r) {{ {first} }},
        else_branch = e () => (float[n, 2] {result}_r) {{ {second} }}>"""


def model(condition, inputs="", rows="n", tail=None):
    """y = tanh(x w), as long as `condition` makes c false."""
    source = parser.parse_model(f"""<ir_version: 10, opset_import: ["": 18, "other": 1]>
        g (float[{rows}, 2] x {inputs}) => (float[{rows}, 2] y) {{
            z = MatMul(x, w) {condition} {tail or choice("c", UNKNOWN, KNOWN)} }}""")
    source.graph.initializer.append(numpy_helper.from_array(W, "w"))
    return source


def rows(count):
    return np.linspace(-1, 1, 2 * count, dtype=np.float32).reshape(count, 2)


def trainer_of(source):
    return benday.Trainer(source, loss="mse", optimizer=benday.optim.SGD(0.1))


def assert_works(source, x, **settings):
    y = np.tanh(x @ W)
    np.testing.assert_allclose(benday.Runner(source).run({"x": x, **settings})["y"], y, atol=1e-6)
    gradients = trainer_of(source).gradients({"x": x, "labels": 0 * y, **settings})
    np.testing.assert_allclose(gradients["w"], x.T @ (2 * y * (1 - y * y)) / y.size, atol=1e-6)


FALSE = "c = Constant <value = bool {0}> ()"
SHORT = "s = Size(x) least = Constant <value = int64 {5}> () c = Less(s, least)"
BY_DATA = (
    "s = ReduceSum <keepdims = 0> (x) most = Constant <value = float {9}> () d = Less(most, s)"
)


def test_a_constant_rules_it_out():
    assert_works(model(FALSE), rows(3))


def test_a_constant_rules_it_out_within_a_branch_that_data_decides():
    inner = choice("c", UNKNOWN, KNOWN, "inner") + " r = Identity(inner)"
    outer = choice("d", "r = Neg(z)", "NESTED").replace(
        "NESTED", inner.replace(" r = I", " y_r = I")
    )
    assert_works(model(f"{FALSE} {BY_DATA}", tail=outer), rows(3))


def test_shapes_rule_it_out():
    assert_works(model(SHORT), rows(3))
    runner = benday.Runner(model(SHORT))
    with pytest.raises(benday.Error, match=REFUSAL):
        runner.run({"x": rows(2)})


def test_a_setting_rules_it_out():
    condition = "low = Constant <value = int64 {8000}> () c = Equal(rate, low)"
    source = model(condition, ", int64 rate")
    assert_works(source, rows(3), rate=np.array(16000))
    runner = benday.Runner(source)
    runner.run({"x": rows(3), "rate": np.array(16000)})
    with pytest.raises(benday.Error, match=REFUSAL):
        runner.run({"x": rows(3), "rate": np.array(8000)})


@pytest.mark.parametrize(
    "source",
    [
        model(FALSE.replace("{0}", "{1}")),
        model(SHORT, rows=2),
        model(BY_DATA.replace("d =", "c =")),
    ],
    ids=["constant", "fixed shape", "data"],
)
def test_one_that_may_run_with_any_inputs_is_refused_at_once(source):
    for create in (benday.Runner, trainer_of):
        with pytest.raises(benday.Error, match=REFUSAL):
            create(source)
