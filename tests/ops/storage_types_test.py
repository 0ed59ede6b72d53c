"""8-bit floats and 4-bit integers, against the package ml_dtypes."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from element_types import TYPES
from nodes import make_model, run
from onnx import helper, numpy_helper

import benday
from benday.onnx_backend import run_node

SIGNED_FLOATS = [TYPES[name] for name in TYPES if name.startswith(("float8e4", "float8e5"))]
POWERS, INTEGERS = ml_dtypes.float8_e8m0fnu, [ml_dtypes.int4, ml_dtypes.uint4]
ALL = [*SIGNED_FLOATS, POWERS, *INTEGERS]


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def apply(op, *inputs, opset=None, **attributes):
    node = helper.make_node(op, [f"x{i}" for i in range(len(inputs))], ["y"], **attributes)
    return run_node(node, list(inputs), opset_version=opset)[0]


def every_value(dtype):
    return np.arange(16 if dtype in INTEGERS else 256, dtype=np.uint8).view(dtype)


def assert_same(got, want):
    assert got.dtype == want.dtype
    got, want = np.float64(got), np.float64(want)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[got == 0]))


@pytest.mark.parametrize("dtype", ALL)
def test_every_value_is_decoded(dtype):
    x = every_value(dtype)
    assert_same(apply("Cast", x, to=code(np.float32)), x.astype(np.float32))
    assert_same(apply("Cast", x[::-3], to=code(np.float64)), x[::-3].astype(np.float64))


@pytest.mark.parametrize("dtype", SIGNED_FLOATS)
def test_every_half_is_rounded(dtype):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = np.float32([*x[~np.isnan(x)], np.nan])
    assert_same(apply("Cast", x, to=code(dtype), saturate=0), x.astype(dtype))
    largest = float(ml_dtypes.finfo(dtype).max)
    assert_same(apply("Cast", x, to=code(dtype)), x.clip(-largest, largest).astype(dtype))


def test_infinity_saturates_in_every_type_only_from_opset_24():
    x, to = np.float32([np.inf, 1e9]), code(ml_dtypes.float8_e4m3fnuz)
    np.testing.assert_array_equal(np.float32(apply("Cast", x, to=to, opset=23)), [np.nan, 240])
    np.testing.assert_array_equal(np.float32(apply("Cast", x, to=to, opset=24)), [240, 240])


@pytest.mark.parametrize(
    ("mode", "expected"), [("up", [1, 2, 2, 2]), ("down", [1] * 4), ("nearest", [1, 1, 2, 2])]
)
def test_rounding_to_powers_of_two(mode, expected):
    x = np.float32([1, 1.1, 1.5, 1.9, 0, np.inf])
    for saturate, ends in [(1, [2.0**-127, 2.0**127]), (0, [np.nan, np.nan])]:
        got = apply("Cast", x, to=code(POWERS), round_mode=mode, saturate=saturate)
        np.testing.assert_array_equal(np.float64(got), [*expected, *ends])


def test_integers_wrap_in_casts_and_saturate_in_quantisation():
    x = np.array([-9, -1, 7, 8, 2**62 + 3])
    assert apply("Cast", x, to=code(ml_dtypes.int4)).tolist() == [7, -1, 7, -8, 3]
    assert apply("Cast", x[1:2].astype(ml_dtypes.int4), to=code(np.uint8)).tolist() == [255]
    levels = apply("QuantizeLinear", np.float32(x), np.float32(1), np.array(0, ml_dtypes.int4))
    assert levels.tolist() == [-8, -1, 7, 7, 7]


def test_scales_that_are_powers_of_two():
    x, scale = np.float32([[1, 3], [-20, 48]]), np.array([[0.5], [8]], POWERS)
    blocks = {"axis": 1, "block_size": 2}
    levels = apply("QuantizeLinear", x, scale, output_dtype=code(SIGNED_FLOATS[0]), **blocks)
    assert levels.tolist() == [[2, 6], [-2.5, 6]]
    assert_same(apply("DequantizeLinear", levels, scale, output_dtype=1, **blocks), x)


def test_product_of_8_bit_floats():
    a, zero = np.array([[0.5, 1.5]], SIGNED_FLOATS[0]), np.array(0, SIGNED_FLOATS[0])
    one, two = np.float32(1), np.float32(2)
    assert apply("QLinearMatMul", a, one, zero, a.T, one, zero, two, zero).tolist() == [[1.25]]


def test_bitcast_keeps_bits():
    x = np.float32([1, -2])
    assert_same(apply("BitCast", x, to=code(np.int32)), x.view(np.int32))
    assert apply("BitCast", every_value(ml_dtypes.uint4), to=code(ml_dtypes.int4))[-1] == -1
    assert apply("BitCast", np.uint8([0, 2]), to=code(bool)).view(np.uint8).tolist() == [0, 1]


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("dtype", ALL)
def test_quantised_weight_stays_as_it_is_beside_one_that_trains(dtype, raw, tmp_path):
    stored, x = np.array([1, 2, 4], dtype), {"x": np.float32([1, 1, 1])}
    nodes = [
        helper.make_node("Cast", ["stored"], ["wide"], to=code(np.float32)),
        helper.make_node("Sum", ["x", "wide", "bias"], ["y"]),
    ]
    model = make_model(nodes, x, ["y"], constants={"bias": np.float32([0, 0, 0])})
    listed = helper.make_tensor("stored", code(dtype), [3], [1, 2, 4])
    model.graph.initializer.append(numpy_helper.from_array(stored, "stored") if raw else listed)
    assert run(model, x)[0].tolist() == [2, 3, 5]

    trainer = benday.Trainer(model, loss="mse", optimizer=benday.optim.SGD(lr=1.5))
    trainer.step(x | {"labels": np.float32([0, 0, 0])})
    trainer.export(tmp_path / "tuned.onnx")
    bias, kept = map(numpy_helper.to_array, onnx.load(tmp_path / "tuned.onnx").graph.initializer)
    np.testing.assert_allclose(bias, [-2, -3, -5], rtol=1e-6)
    assert_same(kept, stored)
