// Before the opsets that have them as ops, GELU and LayerNorm are spelt in at
// least float32: a half holds neither their constants nor a small epsilon.

#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <string>

#include "models/bert/blocks.h"

namespace benday::bert {
namespace {

DType Widened(DType dtype) {
  return dtype == DType::kF64 ? DType::kF64 : DType::kF32;
}

double Largest(DType dtype) {
  if (dtype == DType::kF16) return 65504;
  if (dtype == DType::kBF16) return 0x1.fep127;
  if (dtype == DType::kF32) return std::numeric_limits<float>::max();
  return std::numeric_limits<double>::max();
}

Id Gelu(BlockBuilder& b, const Id& given, bool by_tanh, DType dtype) {
  if (b.opset() >= 20) {
    return b.Op("Gelu", {given},
                {{"approximate", std::string(by_tanh ? "tanh" : "none")}});
  }
  const DType wide = Widened(dtype);
  const auto times = [&](const Id& value, double factor) {
    return b.Mul(value, b.Scalar(wide, factor));
  };
  const Id x = b.Convert(given, dtype, wide);
  Id gate;
  if (by_tanh) {
    const Id cubic = b.Add(x, times(b.Mul(b.Mul(x, x), x), 0.044715));
    gate = b.Op("Tanh", {times(cubic, std::sqrt(2 / std::numbers::pi))});
  } else {
    gate = b.Op("Erf", {times(x, 1 / std::numbers::sqrt2)});
  }
  const Id y = times(b.Mul(x, b.Add(gate, b.Scalar(wide, 1))), 0.5);
  return b.Convert(y, wide, dtype);
}

}  // namespace

Id Linear(BlockBuilder& b, const Id& x, const LinearMap& map, DType dtype) {
  Id y = b.MatMul(x, b.Weight(map.matrix, {map.in, map.out},
                              Start::kTruncatedNormal, dtype));
  if (map.bias.empty()) return y;
  return b.Add(y, b.Weight(map.bias, {map.out}, Start::kZeros, dtype));
}

Id Activate(BlockBuilder& b, const Id& x, Activation activation, DType dtype) {
  switch (activation) {
    case Activation::kRelu:
      return b.Op("Relu", {x});
    case Activation::kLeakyRelu:
      return b.Op("LeakyRelu", {x}, {{"alpha", 0.1}});
    case Activation::kGelu:
    case Activation::kGeluTanh:
      return Gelu(b, x, activation == Activation::kGeluTanh, dtype);
    case Activation::kGeluSigmoid:
      return b.Mul(x, b.Op("Sigmoid", {b.Mul(x, b.Scalar(dtype, 1.702))}));
    case Activation::kTanh:
      return b.Op("Tanh", {x});
    case Activation::kSigmoid:
      return b.Op("Sigmoid", {x});
    case Activation::kNone:
      break;
  }
  return x;
}

Id LayerNorm(BlockBuilder& b, const Id& x, DType dtype) {
  const bool is_op = b.opset() >= 17;
  const DType inner = is_op ? dtype : Widened(dtype);
  const Shape row = {b.config().hidden_size};
  const double epsilon = b.config().layer_norm_eps;
  const Id gamma = b.Weight("Gamma", row, Start::kOnes, inner);
  const Id beta = b.Weight("Beta", row, Start::kZeros, inner);
  if (is_op) {
    return b.Op("LayerNormalization", {x, gamma, beta}, {{"epsilon", epsilon}});
  }
  const auto mean = [&](const Id& value) {
    return b.Reduce("ReduceMean", value, {-1}, /*keep=*/true);
  };
  const Id wide = b.Convert(x, dtype, inner);
  const Id centred = b.Sub(wide, mean(wide));
  const Id variance = mean(b.Mul(centred, centred));
  const Id deviation =
      b.Op("Sqrt", {b.Add(variance, b.Scalar(inner, epsilon))});
  const Id normal = b.Op("Div", {centred, deviation});
  return b.Convert(b.Add(b.Mul(normal, gamma), beta), inner, dtype);
}

Id Dense(BlockBuilder& b, const Id& x, int64_t in, int64_t out,
         Activation activation) {
  const DType dtype = b.config().dtype;
  const Id matrix = b.Weight("W", {out, in}, Start::kTruncatedNormal, dtype);
  const Id y = b.MatMul(x, b.Transpose(matrix, {1, 0}));
  return Activate(b, b.Add(y, b.Weight("B", {out}, Start::kZeros, dtype)),
                  activation, dtype);
}

Id Norm(BlockBuilder& b, const Id& x, const Ints& axes, bool keep_dims) {
  return b.Reduce("ReduceL2", x, axes, keep_dims);
}

Id SaturateCast(BlockBuilder& b, const Id& x, DType from, DType to) {
  if (!IsFloat(from) || !IsFloat(to)) {
    return b.Fail("a saturating cast is between float types, not from ",
                  LongDTypeName(from), " to ", LongDTypeName(to));
  }
  const DType wide = to == DType::kF64 ? to : Widened(from);
  return b.Convert(b.Clamp(b.Convert(x, from, wide), wide, Largest(to)), wide,
                   to);
}

}  // namespace benday::bert
