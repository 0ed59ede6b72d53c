"""The ops of ai.graphcore, against NumPy formulas and their central differences."""

import math

import numpy as np
import pytest
from builder_support import evaluate, feed, normal, trainer

import benday
import popart
from popart import ReductionType, ScatterReduction, popart_exception

SUM, MEAN, NONE = ReductionType.Sum, ReductionType.Mean, ReductionType.NoReduction
X, Y, CUBE = normal(3, 4), normal(3, 4, seed=1), normal(2, 6, 5)
CHANCES = 0.1 + abs(normal(2, 3, 5)) / 4
LABELS = np.array([[0, 4, 2], [2, 1, 3]], np.int32)
BITS, OTHER_BITS = np.array([12, -3, 7], np.int32), np.array([10, 5, -1], np.int32)
OFFSETS, WINDOW = np.array([3, 1], np.uint32), np.s_[:, 3:5, 1:4]
PATCH = normal(2, 2, 3)
BINS = np.array([3, 0, 3, 1], np.int32)


def picked(p):
    return np.take_along_axis(p, LABELS[..., None], -1)[..., 0]


def written(x, window):
    x = x.copy()
    x[WINDOW] = window
    return x


def group_norm(x, scale, bias, groups, strided=False):
    channel = np.arange(x.shape[1])
    group = channel % groups if strided else channel // (x.shape[1] // groups)
    rows = np.stack([x[:, group == each].reshape(len(x), -1) for each in range(groups)], 1)
    mean, inverse = rows.mean(2), 1 / np.sqrt(rows.var(2) + 1e-3)
    along = (..., *[None] * (x.ndim - 2))
    y = (x - mean[:, group][along]) * inverse[:, group][along] * scale[along] + bias[along]
    return y, mean.ravel(), inverse.ravel()


def binned(x, combine, empty):
    columns = [combine(x[:, i == BINS], axis=1) if i in BINS else [empty] * 3 for i in range(5)]
    return np.stack(columns, 1)


def gelu(x):
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


# The method, its inputs, its other arguments, and a formula of the inputs.
CASES = [
    ("l1loss", [X], (0.1,), lambda x: 0.1 * abs(x).mean()),
    ("l1loss", [X], (0.1, SUM), lambda x: 0.1 * abs(x).sum()),
    ("l1loss", [X], (0.1, NONE), lambda x: 0.1 * abs(x)),
    ("identityloss", [X], (), np.mean),
    ("identityloss", [X], (SUM,), np.sum),
    ("identityloss", [X], (NONE,), lambda x: x),
    ("nllloss", [CHANCES, LABELS], (), lambda p, _: -np.log(picked(p)).mean()),
    ("nllloss", [CHANCES, LABELS], (MEAN, 2), lambda p, n: -np.log(picked(p))[n != 2].mean()),
    ("nllloss", [CHANCES, LABELS], (NONE, 2), lambda p, n: -np.log(picked(p)) * (n != 2)),
    ("nllloss", [CHANCES, LABELS], (SUM, None, True), lambda p, _: -picked(p).sum()),
    ("scale", [X], (0.3,), lambda x: 0.3 * x),
    ("scaledadd", [X, Y], (2, -0.5), lambda x, y: 2 * x - 0.5 * y),
    ("gelu", [X], (), gelu),
    ("geluerf", [X], (), lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))),
    (
        "groupnormalization",
        [CUBE, normal(6), normal(6, seed=1)],
        (3, 1e-3),
        lambda *inputs: group_norm(*inputs, 3),
    ),
    (
        "groupnormalization",
        [X, normal(4), normal(4, seed=1)],
        (1, 1e-3),
        lambda *inputs: group_norm(*inputs, 1),
    ),
    ("reshape", [X], ([2, -1],), lambda x: x.reshape(2, 6)),
    ("dynamicslice", [CUBE, OFFSETS], ([1, 2], [2, 3]), lambda x, _: x[WINDOW]),
    ("dynamicupdate", [CUBE, OFFSETS, PATCH], ([1, 2], [2, 3]), lambda x, _, y: written(x, y)),
    (
        "dynamicadd",
        [CUBE, OFFSETS, PATCH],
        ([1, 2], [2, 3]),
        lambda x, _, y: written(x, x[WINDOW] + y),
    ),
    ("dynamiczero", [CUBE, OFFSETS], ([1, 2], [2, 3]), lambda x, _: written(x, 0)),
    ("replicatedallreduce", [X], (), lambda x: x),
    ("replicatedreducescatter", [X], (), np.ravel),
    ("nop", [X], (), lambda x: x),
    ("log1p", [abs(X)], (), np.log1p),
    ("expm1", [X], (), np.expm1),
    ("swish", [X], (), lambda x: x / (1 + np.exp(-x))),
    ("atan2", [X, Y], (), np.arctan2),
    ("fmod", [X, Y], (), np.fmod),
    ("remainder", [X, Y], (), np.remainder),
    ("round", [X], (), np.round),
    ("nearbyint", [X], (), np.rint),
    ("reverse", [CUBE], ([0, 2],), lambda x: x[::-1, :, ::-1]),
    ("subsample", [CUBE], ([1, 4, 2],), lambda x: x[:, ::4, ::2]),
    ("slice", [CUBE], ([5, 4], [3, 1], [1, 2]), lambda x: x[WINDOW]),
    ("depthtospace", [normal(1, 4, 1, 1)], (2,), lambda x: x.reshape(1, 1, 2, 2)),
    ("sort", [X], (0, True), lambda x: (-np.sort(-x, 0), np.argsort(-x, 0))),
    ("reducemedian", [X], ([1], 0), lambda x: (np.sort(x)[:, 1], np.argsort(x)[:, 1])),
    ("scatterreduce", [X, BINS], (5,), lambda x, _: binned(x, np.sum, 0)),
    ("scatterreduce", [X, BINS], (5, 1, ScatterReduction.Max), lambda x, _: binned(x, np.max, 0)),
    ("scatterreduce", [X, BINS], (5, 1, ScatterReduction.Mul), lambda x, _: binned(x, np.prod, 1)),
]
DISCRETE = [
    ("bitwisenot", [BITS], (), np.invert),
    ("bitwiseand", [BITS, OTHER_BITS], (), np.bitwise_and),
    ("bitwiseor", [BITS, OTHER_BITS], (), np.bitwise_or),
    ("bitwisexor", [BITS, OTHER_BITS], (), np.bitwise_xor),
    ("bitwisexnor", [BITS, OTHER_BITS], (), lambda x, y: ~(x ^ y)),
    ("bucketize", [BITS, np.sort(BITS)], (), lambda x, edges: np.searchsorted(edges, x)),
    ("bucketize", [BITS, np.sort(BITS)], (True,), lambda x, edges: edges.searchsorted(x, "right")),
]


def as_type(arrays, dtype):
    return [array.astype(dtype) if array.dtype.kind == "f" else array for array in arrays]


def listed(values):
    return list(values) if isinstance(values, list | tuple) else [values]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 2**-10)])
@pytest.mark.parametrize(("method", "arrays", "arguments", "formula"), CASES + DISCRETE)
def test_values(method, arrays, arguments, formula, dtype, tolerance):
    b = popart.Builder()
    arrays = as_type(arrays, dtype)
    inputs = {feed(b, array): array for array in arrays}
    outputs = listed(getattr(b.aiGraphcore, method)(list(inputs), *arguments))
    expected = listed(formula(*as_type(arrays, np.float64)))
    results = evaluate(b, outputs, inputs)
    assert results[0].dtype == arrays[0].dtype
    for result, wanted in zip(results, expected, strict=True):
        assert result.shape == np.shape(wanted)
        np.testing.assert_allclose(result, wanted, rtol=tolerance, atol=1e-6)


@pytest.mark.parametrize(("method", "arrays", "arguments", "formula"), CASES)
def test_gradients(method, arrays, arguments, formula):
    b = popart.Builder()
    ids = [b.addInitializedInputTensor(array) for array in arrays]
    y = listed(getattr(b.aiGraphcore, method)(ids, *arguments))[0]
    point = as_type(arrays, np.float64)
    dy = normal(*np.shape(listed(formula(*point))[0]), seed=7)
    loss = b.aiGraphcore.identityloss([b.aiOnnx.mul([y, b.aiOnnx.constant(dy)])], SUM)
    weights = {id: array for id, array in zip(ids, point, strict=True) if array.dtype.kind == "f"}
    gradients = trainer(b, loss, weights).gradients({})
    for id, array in weights.items():
        expected = np.zeros_like(array)
        for index in np.ndindex(array.shape):
            for step in (1e-6, -1e-6):
                array[index] += step
                expected[index] += (listed(formula(*point))[0] * dy).sum() / (2 * step)
                array[index] -= step
        np.testing.assert_allclose(gradients[id], expected, rtol=1e-3, atol=1e-5)


def test_strided_groups():
    b = popart.Builder()
    arrays = [CUBE, normal(6), normal(6, seed=1)]
    outputs = b.aiGraphcore.groupnormalization([b.aiOnnx.constant(x) for x in arrays], 2, 1e-3)
    results = evaluate(b, outputs, strided_groups=True)
    for result, wanted in zip(results, group_norm(*arrays, 2, strided=True), strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-5)


def test_l1_has_no_slope_at_zero_and_its_half_mean_does_not_overflow():
    b = popart.Builder()
    w = b.addInitializedInputTensor(np.array([-2, 0, 3], np.float32))
    many = b.aiOnnx.constant(np.full(1000, 1000, np.float16))
    assert evaluate(b, [b.aiGraphcore.l1loss([many], 1)]) == [1000]
    gradients = trainer(b, b.aiGraphcore.l1loss([w], 0.5, SUM), [w]).gradients({})
    np.testing.assert_array_equal(gradients[w], [-0.5, 0, 0.5])


def test_nll_bounds_small_probabilities():
    b = popart.Builder()
    chances = np.array([[0], [1e-8]], np.float32)
    p, labels = b.addInitializedInputTensor(chances), b.aiOnnx.constant(np.zeros(2, np.uint32))
    outputs = [
        b.aiGraphcore.nllloss([p, labels], NONE),
        b.aiGraphcore.nllloss([b.aiOnnx.cast([p], "FLOAT16"), labels]),
        b.aiGraphcore.nllloss([p, labels], ignoreIndex=0),
    ]
    single, half, ignored = evaluate(b, outputs)
    np.testing.assert_allclose(single, -np.log([1e-7, 1e-7]), rtol=1e-6)
    assert (half, ignored) == (np.float16(-np.log(6.104e-5)), 0)
    gradients = trainer(b, b.aiGraphcore.nllloss([p, labels], SUM), [p]).gradients({})
    np.testing.assert_allclose(gradients[p], [[-1e10], [-1e8]], rtol=1e-6)


def test_call_is_differentiable_and_detach_is_not():
    b = popart.Builder()
    x, y = b.addInitializedInputTensor(X), b.addInitializedInputTensor(Y)
    callee = b.createSubgraphBuilder()
    callee.addInputTensorFromParentGraph(x)
    other = callee.addUntypedInputTensor()
    callee.addOutputTensor(callee.aiOnnx.mul([x, callee.aiGraphcore.detach([other])]))
    (first,) = b.aiGraphcore.call([y, x], 1, callee)
    (second,) = b.aiGraphcore.call([x, first], 1, callee)
    assert b.getTensorShape(second) == [3, 4]
    loss = b.aiGraphcore.identityloss([b.aiOnnx.add([first, second])], SUM)
    gradients = trainer(b, loss, [x, y]).gradients({})
    np.testing.assert_allclose(gradients[x], X * Y, rtol=1e-6)
    np.testing.assert_allclose(gradients[y], X, rtol=1e-6)
    with pytest.raises(popart_exception, match=r"number of inputs \(1\)"):
        b.aiGraphcore.call([x], 1, callee)
    with pytest.raises(popart_exception, match=r"number of outputs \(2\)"):
        b.aiGraphcore.call([x, y], 2, callee)


def test_calls_share_the_weights_of_their_callee():
    b = popart.Builder()
    callee = b.createSubgraphBuilder()
    w = callee.addInitializedInputTensor(X, "w")
    callee.addOutputTensor(callee.aiOnnx.mul([callee.addUntypedInputTensor(), w]))
    once = b.aiGraphcore.call([b.aiOnnx.constant(Y)], 1, callee)
    loss = b.aiGraphcore.identityloss(b.aiGraphcore.call(once, 1, callee), SUM)
    np.testing.assert_allclose(trainer(b, loss, [w]).gradients({})[w], 2 * X * Y, rtol=1e-6)


def test_init():
    b = popart.Builder()
    zeros = b.aiGraphcore.init([2, 3], popart.DataType.INT32, popart.InitType.Zero, "name")
    np.testing.assert_array_equal(evaluate(b, [zeros])[0], np.zeros((2, 3), "i4"), strict=True)


def test_shaped_dropout_shares_its_mask():
    b = popart.Builder()
    w = b.addInitializedInputTensor(np.ones((3, 200), np.float32))
    y = b.aiGraphcore.shapeddropout([w], [1, 200], 0.5)
    assert (evaluate(b, [y])[0] == 1).all()
    gradient = trainer(b, b.aiGraphcore.identityloss([y], SUM), [w]).gradients({})[w]
    assert set(gradient[0]) == {0, 2}
    assert (gradient == gradient[0]).all()


@pytest.mark.parametrize(
    ("method", "arrays", "arguments", "message"),
    [
        ("l1loss", [np.float32(1)], (0.1,), "at least one axis"),
        ("nllloss", [CHANCES, LABELS.T], (), r"labels must have the shape \[2,3\]"),
        ("groupnormalization", [CUBE, normal(6), normal(6)], (4,), "6 channels into 4 groups"),
        ("dynamicslice", [CUBE, OFFSETS], ([1], [2]), "an integer for each of the 1 axes"),
        ("dynamicslice", [CUBE, OFFSETS], ([1, 2], [2, 9]), "size 9 does not fit"),
        ("dynamicadd", [CUBE, OFFSETS, X], ([1, 2], [2, 3]), "the window's shape"),
        ("subsample", [X], ([0],), "must be positive"),
        ("reverse", [X], ([2],), "axis 2 is out of range"),
    ],
)
def test_bad_nodes_are_refused(method, arrays, arguments, message):
    b = popart.Builder()
    with pytest.raises(popart_exception, match=message):
        getattr(b.aiGraphcore, method)([feed(b, array) for array in arrays], *arguments)


@pytest.mark.parametrize(
    ("method", "arrays", "arguments", "message"),
    [
        ("nllloss", [CHANCES, LABELS + 1], (), "label"),
        ("dynamicslice", [CUBE, OFFSETS + 2], ([1, 2], [2, 3]), "offset"),
    ],
)
def test_positions_out_of_range_fail_the_run(method, arrays, arguments, message):
    b = popart.Builder()
    inputs = {feed(b, array): array for array in arrays}
    y = getattr(b.aiGraphcore, method)(list(inputs), *arguments)
    with pytest.raises(benday.Error, match=message):
        evaluate(b, [y], inputs)
