"""The compiler's rewrites keep the values that are not finite, and the roundings that are meant."""

import numpy as np
import pytest
import torch
from nodes import onnxruntime_session, run
from onnx import TensorProto, numpy_helper, parser

import benday

RANDOM = np.random.default_rng(0)
NAN, INF = float("nan"), float("inf")


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def model(signature, body, **constants):
    source = parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 20]> g {signature} {{{body}}}'
    )
    source.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()
    )
    return source


def gradients(source, batch, names, **options):
    """Of the sum of y."""
    options |= {"loss": benday.loss.sens(), "optimizer": benday.optim.SGD(0.1), "threads": 1}
    return benday.Trainer(source, train=names, **options).gradients(batch)


SCORES = {
    "hidden": "m = Where(seen, s, hidden)",
    "negated": "n = Not(seen) m = Where(n, hidden, s)",
    "twice": "a = Where(seen, s, hidden) m = Where(first, a, hidden)",
    "scaled": "a = Where(seen, s, hidden) m = Mul(a, half)",
    "turned": "a = Where(seen, s, hidden) m = Mul(a, minus)",
    "added before": "a = Add(s, bias) m = Where(seen, a, hidden)",
    "added after": "a = Where(seen, s, hidden) m = Add(a, bias)",
    "added only": "m = Add(s, bias)",
}
GUARDS = {"": "p = Softmax(m)", "guarded": "r = Softmax(m) o = IsNaN(r) p = Where(o, zero, r)"}


def attention(scores, guard="", **weights):
    """The second of the two sequences has four keys, and its last query sees none."""
    seen = np.ones((2, 5, 6), bool)
    seen[1, :, 4:] = seen[1, 4] = False
    bias = normal(2, 5, 6)
    bias[1, :2, 4:], bias[1, 2, 5] = -INF, NAN
    numbers = {"hidden": -INF, "half": 0.5, "minus": -2, "zero": 0}
    inputs = [f"float[2, {shape}] {name}" for name, shape in SHAPES.items() if name not in weights]
    return model(
        f"({', '.join(inputs)}) => (float[2, 5, 7] y)",
        f"s = MatMul(q, k) {SCORES[scores]} {GUARDS[guard]} y = MatMul(p, v)",
        seen=seen,
        first=np.arange(6) > 0,
        bias=bias,
        **{name: np.float32(number) for name, number in numbers.items()},
        **weights,
    )


SHAPES = {"q": "5, 8", "k": "8, 6", "v": "6, 7"}


def operands(missing):
    inputs = {"q": normal(2, 5, 8), "k": normal(2, 8, 6), "v": normal(2, 6, 7)}
    inputs["k"][1, 0, 4:] = missing
    return inputs


@pytest.mark.parametrize("missing", [1, NAN, INF])
@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("scores", SCORES)
def test_attention_gives_what_its_parts_give(scores, guard, missing):
    source, inputs = attention(scores, guard), operands(missing)
    (expected,) = onnxruntime_session(source).run(None, inputs)
    for device in ("cpu", "reference"):
        np.testing.assert_allclose(run(source, inputs, device)[0], expected, atol=1e-5)


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("missing", [1, NAN, INF])
def test_no_gradient_reaches_a_hidden_score(missing, device):
    """Not even from the query that sees no key, whose probabilities are NaN."""
    inputs = operands(missing)
    source = attention("hidden", k=inputs["k"])
    source.graph.node[-1].output[0] = "all"
    source.graph.node.append(parser.parse_node("y = Where(asks, all, zero)"))
    (seen,) = (numpy_helper.to_array(t) for t in source.graph.initializer if t.name == "seen")
    asks = seen.any(-1, keepdims=True)
    source.graph.initializer.append(numpy_helper.from_array(asks, "asks"))

    q, k, v = (torch.tensor(array, requires_grad=True) for array in inputs.values())
    y = torch.where(torch.tensor(seen), q @ k, -INF).softmax(-1) @ v
    torch.where(torch.tensor(asks), y, 0).sum().backward()
    assert k.grad.isfinite().all()
    batch = {"q": inputs["q"], "v": inputs["v"], "sens/y": np.ones((2, 5, 7), np.float32)}
    actual = gradients(source, batch, ["k"], device=device)["k"]
    np.testing.assert_allclose(actual, k.grad, atol=1e-5)


@pytest.mark.parametrize(
    "body",
    [
        "y = Mul(x, zero)",
        "y = Sub(x, x)",
        "y = Div(x, x)",
        "y = Div(zero, x)",
        "c = Equal(x, x) y = Cast <to = 1> (c)",
        "c = Less(x, zero) n = Not(c) y = Where(n, x, zero)",
        "c = IsNaN(x) y = Where(c, zero, x)",
        "h = Cast <to = 10> (x) y = Cast <to = 1> (h)",
        "h = Cast <to = 16> (x) y = Cast <to = 1> (h)",
        "h = Cast <to = 9> (x) y = Cast <to = 1> (h)",
        "l = Log(x) y = Exp(l)",
        "r = Sqrt(x) y = Mul(r, r)",
    ],
)
def test_tempting_identities_are_not_applied(body):
    source = model("(float[7] x) => (float[7] y)", body, zero=np.float32(0))
    inputs = {"x": np.float32([NAN, INF, -INF, 0, -1.2345678, 1e-9, 1e9])}
    (expected,) = onnxruntime_session(source).run(None, inputs)
    np.testing.assert_allclose(run(source, inputs)[0], expected, rtol=1e-5)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_sample_outside_an_image_is_zero_whatever_its_edge_holds(mode):
    source = model(
        "(float[1, 1, 3, 3] x, float[1, 1, 3, 2] grid) => (float[1, 1, 1, 3] y)",
        f'y = GridSample <mode = "{mode}"> (x, grid)',
    )
    inputs = {"x": normal(1, 1, 3, 3), "grid": np.float32([[[[-3, -3], [3, -3], [0.3, 0.3]]]])}
    inputs["x"][0, 0, 0] = NAN, 1, INF
    (expected,) = onnxruntime_session(source).run(None, inputs)
    np.testing.assert_allclose(run(source, inputs)[0], expected, atol=1e-6)


HALVES = {TensorProto.FLOAT16: torch.float16, TensorProto.BFLOAT16: torch.bfloat16}
X, W = 30 * normal(4, 3), normal(3, 3)


def step(body, weight=W, **constants):
    """The mean of the square of y, and its gradient by w."""
    source = model("(float[4, 3] x) => (float[4, 3] y)", body, w=weight, **constants)
    trainer = benday.Trainer(source, loss="mse", optimizer=benday.optim.SGD(0.1), train=["w"])
    batch = {"x": X, "labels": 0 * X}
    slope = trainer.gradients(batch)["w"]
    return trainer.step(batch), slope


def rounded(array, half):
    return torch.tensor(array).to(HALVES[half]).float().numpy()


@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize(
    "trip",
    [
        "h = Cast <to = HALF> (z) r = Cast <to = 1> (h)",
        "h = Cast <to = HALF> (z) r = CastLike(h, z)",
        "h = Cast <to = HALF> (z) t = Transpose(h) u = Cast <to = 1> (t) r = Transpose(u)",
    ],
)
@pytest.mark.parametrize("mixed", [False, True])
def test_a_step_keeps_what_a_rounding_loses(half, trip, mixed):
    start = "z = MatMul(x, w)"
    if mixed:  # In halves that hold it, a product by one.
        start = "u1 = Cast <to = 10> (one) u2 = Sqrt(u1) u3 = Cast <to = 1> (u2) z0 = MatMul(x, w)"
        start += " z = Mul(z0, u3)"
    trip = trip.replace("HALF", str(half))
    loss, _ = step(f"{start} {trip} y = Sub(z, r)", one=np.float32([1, 1, 1]))
    assert loss == pytest.approx(np.mean((X @ W - rounded(X @ W, half)) ** 2), rel=0.02)


@pytest.mark.parametrize("half", HALVES)
def test_the_gradient_of_a_rounded_weight_is_not_rounded(half):
    """It would underflow in float16."""
    body = f"h = Cast <to = {half}> (w) r = Cast <to = 1> (h) z = MatMul(x, r) y = Mul(z, tiny)"
    loss, slope = step(body, tiny=np.float32(1e-6))
    y = 1e-6 * X @ rounded(W, half)
    assert loss == pytest.approx(np.mean(y * y), rel=1e-5)
    np.testing.assert_allclose(slope, 1e-6 * X.T @ (2 * y) / y.size, rtol=1e-4)


def test_a_rounding_keeps_infinities_and_overflows():
    body = """z = MatMul(x, w) a = Add(z, far) h = Cast <to = 10> (a) r = Cast <to = 1> (h)
        c = IsInf(r) y = Where(c, z, zero)"""
    loss, _ = step(body, far=np.float32([-INF, 1e5, 0]), zero=np.float32(0))
    assert loss == pytest.approx(np.mean((X @ W * [1, 1, 0]) ** 2), rel=1e-5)


def test_a_mixed_model_trains_in_float32():
    """As a converter writes it, with casts there and back around the ops that it leaves alone."""
    body = """a = Cast <to = 10> (x) z = MatMul(a, w) b = Cast <to = 1> (z) c = Add(b, b)
        d = Cast <to = 10> (c) e = Cast <to = 1> (d) y = Neg(e)"""
    weight = W.astype(np.float16)
    loss, slope = step(body, weight)
    y = 2 * X @ np.float32(weight)
    assert loss == pytest.approx(np.mean(y * y), rel=2e-6)
    np.testing.assert_allclose(slope, 2 * X.T @ (2 * y) / y.size, rtol=1e-5)
