"""Elementwise ops, reductions, products, quantisation and the ops that create tensors."""

import ml_dtypes
import numpy as np
from nodes import EVALUATOR, RANDOM, Fixed, X, case, floats, ints, positive, scalar
from onnx import TensorProto, numpy_helper

FLOAT8 = ml_dtypes.float8_e4m3fn
BOOLS = np.array([[True, False, True], [False, False, True]])
BITS = np.array([[1, 6, 3], [4, 5, 2]], np.uint8)
SPECIAL = np.array([1, np.inf, -np.inf, np.nan], np.float32)

UNARY = """Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu
    Mish Neg Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Swish Tanh
    ThresholdedRelu"""
BINARY = {
    "Add": np.add,
    "Div": np.divide,
    "Equal": np.equal,
    "Greater": np.greater,
    "Less": np.less,
    "Mul": np.multiply,
    "Pow": np.power,
    "Sub": np.subtract,
}
LOGIC = {"And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor}


def elementwise():
    for op in UNARY.split():
        yield case(op, X(3, 5, low=-4, high=4))
    for op in ("Acos", "Asin", "Atanh", "Tan"):
        yield case(op, X(3, 5, low=-0.9, high=0.9))
    for op in ("Log", "Reciprocal", "Sqrt"):
        yield case(op, positive(3, 5))
    yield case("Acosh", X(3, 5, low=1.1, high=4))
    for op in ("Celu", "Elu", "LeakyRelu", "Swish", "ThresholdedRelu"):
        yield case(op, X(3, 5), alpha=0.4)
    yield case("Gelu", X(3, 5), approximate="tanh")
    yield case("HardSigmoid", X(3, 5), alpha=0.6, beta=0.3)
    yield case("Selu", X(3, 5), alpha=0.6, gamma=1.5)
    yield case("Shrink", X(3, 5), bias=0.3, lambd=0.8)
    yield case("Clip", X(3, 5), scalar(-1, np.float32), scalar(1, np.float32))
    yield case("Clip", X(3, 5), X(low=-1, high=-0.5), X(low=0.5, high=1))
    yield case("Clip", X(3, 5), None, X(low=0.5, high=1))
    yield case("Clip", X(3, 5), min=-0.5, max=0.7)
    yield case("Clip", X(3, 5), max=0.7)
    yield case("PRelu", X(2, 3, 4), X(3, 1), since=7)
    yield case(
        "PRelu", X(2, 3, 3), X(3), until=6, expect=lambda x, a: np.where(x > 0, x, x * a[:, None])
    )
    yield case("IsNaN", SPECIAL)
    yield case("IsInf", SPECIAL)
    yield case("IsInf", SPECIAL, detect_negative=0)
    yield case("IsInf", SPECIAL, detect_positive=0)
    yield case("Where", BOOLS, X(2, 1, 3), X(3))
    yield case("Cast", X(2, 3), to=TensorProto.DOUBLE)
    yield case("Cast", X(2, 3, low=-9, high=9), to=TensorProto.INT16)
    yield case("CastLike", X(2, 3), scalar(0, np.float64))
    large = X(3, 5, low=-900, high=900)
    overflow = {"saturate": 0, "round_mode": "up", "expect": lambda x, *_: x.astype(FLOAT8)}
    yield case("Cast", large, to=TensorProto.FLOAT8E4M3FN, **overflow)
    yield case("CastLike", large, scalar(0, FLOAT8), **overflow)
    yield case("BitCast", BITS, to=TensorProto.INT8)


def pairwise():
    def from_axis_1(function):
        return lambda x, y: function(x, y[:, None])

    for op, function in BINARY.items():
        yield case(op, positive(2, 1, 3), positive(4, 1), since=11 if op == "Equal" else 7)
        x, y = (BITS.astype(int), [1, 5]) if op == "Equal" else (positive(2, 3), positive(2))
        yield case(op, x, y, broadcast=1, axis=0, expect=from_axis_1(function))
    for op, function in LOGIC.items():
        yield case(op, BOOLS, BOOLS[0], since=7)
        yield case(op, BOOLS, BOOLS[0, :2], broadcast=1, axis=0, expect=from_axis_1(function))
    yield case("Equal", BITS.astype(int), [1, 5, 3], since=7)
    yield case("Add", X(2, 3, 3, 3), X(3, 3), broadcast=1, expect=np.add)
    yield case("Add", X(2, 3, 3), X(3), broadcast=1, axis=1, expect=from_axis_1(np.add))
    yield case("Pow", X(2, 3), np.array([2, 3, 1]), since=12)
    yield case("Pow", X(2, 3), scalar(3, np.float32), since=7)
    for op in ("GreaterOrEqual", "LessOrEqual"):
        yield case(op, BITS.astype(np.float32), floats(1, 5, 3))
    for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor"):
        yield case(op, BITS, BITS[1])
    yield case("BitwiseNot", BITS)
    yield case("Not", BOOLS)
    for direction in ("LEFT", "RIGHT"):
        yield case("BitShift", BITS, BITS[0] % 3, direction=direction)
    yield case("Mod", X(2, 3, low=-9, high=9), positive(3), fmod=1)
    for fmod in (0, 1):
        yield case("Mod", [7, -7, 7, -7, 6], [3, 3, -3, -3, -3], fmod=fmod)
    for op in ("Max", "Mean", "Min", "Sum"):
        yield case(op, X(2, 3), X(2, 3), X(2, 3))
        yield case(op, X(2, 3))
    for op in ("Max", "Min", "Sum"):
        yield case(op, X(2, 1), X(3), X(), since=8)


def reductions():
    for kind in [
        "L1",
        "L2",
        "LogSum",
        "LogSumExp",
        "Max",
        "Mean",
        "Min",
        "Prod",
        "Sum",
        "SumSquare",
    ]:
        op, x = f"Reduce{kind}", positive(2, 3, 2) if kind == "LogSum" else X(2, 3, 2)
        yield case(op, x, ints(-1), keepdims=0)
        yield case(op, x, ints(2, 0))
        yield case(op, x)
        yield case(op, x, ints(), noop_with_empty_axes=1)
        yield case(op, x, axes=[2, 0], keepdims=0)
    for op in ("ArgMax", "ArgMin"):
        yield case(op, X(3, 4))
        yield case(op, X(3, 4, 2), axis=1, keepdims=0)
        yield case(op, np.float32([[1, 3, 3, 1], [2, 2, 2, 2]]), axis=-1, select_last_index=1)
    for op in ("CumProd", "CumSum"):
        yield case(op, X(2, 3), scalar(1))
        yield case(op, X(5, 2), scalar(0), exclusive=1)
        yield case(op, X(2, 5), scalar(-1), reverse=1)
        yield case(op, X(2, 4), scalar(1), exclusive=1, reverse=1)


def products():
    for left, right in [
        ((2, 3), (3, 4)),
        ((3,), (3,)),
        ((3,), (2, 3, 4)),
        ((2, 4, 3), (3,)),
        ((2, 1, 2, 3), (3, 3, 2)),
    ]:
        yield case("MatMul", X(*left), X(*right))
    yield case("Gemm", X(2, 3), X(3, 4), X(2, 4))
    yield case("Gemm", X(3, 2), X(4, 3), X(2, 1), transA=1, transB=1, alpha=0.5, beta=2.0, since=7)
    yield case("Gemm", X(2, 3), X(4, 3), transB=1)
    yield case("Gemm", X(2, 3), X(3, 4), X(4), broadcast=1, expect=lambda a, b, c: a @ b + c)
    for equation, *shapes in [
        ("ij,jk->ki", (2, 3), (3, 4)),
        ("ba,Ab", (2, 3), (4, 2)),
        ("...ij, ...jk -> ...ik", (2, 1, 2, 3), (3, 3, 2)),
        ("iji->j", (3, 2, 3)),
        ("ii", (3, 3)),
        ("i,j,ij->", (2,), (3,), (2, 3)),
        ("bhqd,bhkd->bhqk", (2, 2, 3, 2), (2, 2, 4, 2)),
        ("ij,->ji", (2, 3), ()),
    ]:
        yield case(
            "Einsum",
            *(X(*shape) for shape in shapes),
            equation=equation,
            expect=lambda *xs, equation=equation: np.einsum(equation, *xs),
        )
    yield case("Det", X(2, 2))
    yield case("Det", X(2, 4, 4))
    yield case("DFT", X(2, 5, 1))
    yield case("DFT", X(2, 3, 4, 2), axis=2, inverse=1)
    yield case("DFT", X(2, 4, 3, 1), None, scalar(1), onesided=1)
    yield case("DFT", X(1, 5, 2), scalar(8))
    yield case("DFT", X(1, 5, 2), scalar(4), inverse=1)
    for length in (6, 7):
        yield case(
            "DFT",
            X(1, 4, 2),
            scalar(length),
            inverse=1,
            onesided=1,
            expect=lambda x, n: np.fft.irfft(x[..., 0] + 1j * x[..., 1], n)[..., None],
        )
    # Long enough to be split.
    yield case("DFT", X(2, 3, 2), scalar(1100), expect=EVALUATOR)
    yield case("STFT", X(2, 12, 1), scalar(3), X(4))
    yield case("STFT", X(1, 12, 1), scalar(2), None, scalar(5), onesided=0)


def quantized():
    levels = np.arange(24, dtype=np.uint8).reshape(2, 3, 4) * 9
    image, filters = levels.reshape(1, 2, 3, 4), levels[:, :2, :].reshape(4, 1, 2, 2)
    zero, half = np.uint8(7), np.float32(0.5)
    wide = X(2, 3, 4, low=-90, high=90)
    yield case("QuantizeLinear", wide, half, zero)
    yield case("QuantizeLinear", wide, positive(4), np.int8([1, -2, 3, 0]), axis=-1)
    yield case("QuantizeLinear", wide, positive(2, 2, 4), block_size=2, output_dtype=5)
    yield case("QuantizeLinear", wide, half, precision=TensorProto.FLOAT)
    float8 = np.array(0, FLOAT8)
    yield case("QuantizeLinear", wide, np.float32(0.1), float8, saturate=0, expect=EVALUATOR)
    yield case("DequantizeLinear", levels, positive(), zero)
    yield case("DequantizeLinear", levels, positive(2), np.uint8([3, 200]), axis=0)
    yield case("DequantizeLinear", levels, positive(2, 3, 2), axis=2, block_size=3)
    yield case("DequantizeLinear", levels, half, output_dtype=TensorProto.FLOAT)
    yield case("DynamicQuantizeLinear", X(3, 4), outputs=3)
    yield case("MatMulInteger", levels, levels[0].T, zero, np.uint8([1, 2, 3]))
    yield case("MatMulInteger", levels, levels[0].T)
    output = np.float32(130), zero
    yield case("QLinearMatMul", levels, half, zero, levels[0].T, half, zero, *output)
    for window in [
        {"pads": [1, 0, 0, 1], "dilations": [1, 2], "kernel_shape": [2, 2]},
        {"auto_pad": "SAME_LOWER", "strides": [2, 1]},
    ]:
        yield case("ConvInteger", image, filters, zero, zero, group=2, **window)
        weights = filters, np.float32([0.5, 0.3, 0.2, 0.7]), np.uint8([7] * 4)
        bias = np.int32([100, -900, 0, 5000])
        yield case("QLinearConv", image, half, zero, *weights, *output, bias, group=2, **window)


def created():
    yield case("Constant", value=numpy_helper.from_array(np.float32([[1, 2]])))
    yield case("Constant", value_float=1.5)
    yield case("Constant", value_floats=[1.5, 2.0])
    yield case("Constant", value_int=3)
    yield case("Constant", value_ints=[3, 2**60 + 1])
    yield case("ConstantOfShape", ints(2, 3))
    yield case("ConstantOfShape", ints(), value=numpy_helper.from_array(np.int32([4])))
    yield case("EyeLike", X(3, 4))
    yield case("EyeLike", X(3, 4), k=-1, dtype=TensorProto.INT64)
    yield case("Range", *(scalar(value, np.float32) for value in (1, 6, 2)))
    yield case("Range", scalar(10), scalar(-3), scalar(-4))
    yield case("Range", scalar(3), scalar(1), scalar(1))
    yield case("Range", *(scalar(v, np.float16) for v in (0, 2, 0.25)), stash_type=1)
    yield case("Shape", X(2, 3, 4))
    yield case("Shape", X(2, 3, 4), start=-9, end=-1)
    yield case("Size", X(2, 3))
    yield case("OneHot", [[0, 2], [5, 1]], scalar(3), X(2))
    yield case("OneHot", [[0, -1], [-3, 1]], scalar(3), X(2), axis=1, since=11)
    for op in ("BlackmanWindow", "HammingWindow", "HannWindow"):
        yield case(op, scalar(7))
        yield case(op, scalar(6), periodic=0, output_datatype=TensorProto.DOUBLE)
    edges = scalar(20, np.float32), scalar(4000, np.float32)
    yield case("MelWeightMatrix", scalar(5), scalar(64), scalar(8000), *edges, output_datatype=1)
    tokens = np.int32([[1, 2, 1, 3, 2, 3], [3, 3, 1, 1, 2, 2]])
    pool = {"pool_int64s": [1, 3, 1, 2, 2, 3, 1, 2, 3], "ngram_counts": [0, 2, 6]}
    lengths = {"min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 1}
    yield case(
        "TfIdfVectorizer", tokens, mode="TF", ngram_indexes=[4, 0, 1, 6, 2], **pool, **lengths
    )
    for mode in ("IDF", "TFIDF"):
        weighted = {"ngram_indexes": range(5), "weights": [0.5, 1.5, 2.0, 3.0, 4.0]}
        yield case("TfIdfVectorizer", tokens[0], mode=mode, **weighted, **pool, **lengths)


def random():
    double = {"dtype": TensorProto.DOUBLE, "seed": 3.0, "expect": RANDOM}
    yield case("Bernoulli", X(2, 3, low=0, high=1), expect=RANDOM)
    yield case("Bernoulli", X(2, 3, low=0, high=1), **double)
    yield case("Multinomial", X(2, 3), sample_size=4, dtype=7, seed=1.0, expect=RANDOM)
    yield case("RandomNormal", shape=[2, 3], mean=1.0, scale=2.0, **double)
    yield case("RandomNormalLike", X(2, 3), mean=1.0, scale=2.0, **double)
    yield case("RandomUniform", shape=[2, 3], low=1.0, high=2.0, **double)
    yield case("RandomUniformLike", X(2, 3), low=1.0, high=2.0, **double)
    ratio, training = scalar(0.25, np.float32), Fixed(np.array(True))
    yield case("Dropout", X(3, 4), since=7)
    yield case("Dropout", X(3, 4), ratio, outputs=2)
    yield case("Dropout", X(3, 4), ratio=0.25, since=7)
    yield case("Dropout", X(3, 4), ratio=0.25, is_test=1, expect=lambda x: x)
    yield case("Dropout", X(3, 4), ratio, training, outputs=2, seed=5, expect=RANDOM)


CASES = [
    *elementwise(),
    *pairwise(),
    *reductions(),
    *products(),
    *quantized(),
    *created(),
    *random(),
]
