// Linear quantisation, and arithmetic on the result.

#include <cstdint>
#include <utility>

#include "core/base/rounding.h"
#include "ops/onnx/casts.h"
#include "ops/onnx/codes.h"
#include "ops/onnx/rule.h"
#include "ops/onnx/stored_codes.h"
#include "ops/onnx/windows.h"

namespace benday::onnx_ops {
namespace {

// A scale or zero point, in a shape that broadcasts to x. There is one for the
// whole of x, for each position along `axis`, or for each `block` of them.
Value Spread(OpBuilder b, Value parameter, Value x, int64_t axis,
             int64_t block = 0) {
  if (!parameter) return {};
  if (parameter.size() == 1) return b.Reshape(parameter, {});
  axis = Axis(b, axis, x.rank());
  if (block == 0) {
    RequireShape(b, parameter, {x.dim(axis)}, "a scale or zero point");
    return Along(b, parameter, axis, x.rank());
  }
  if (!RequireExtent(b, block, 1, "block_size") ||
      !RequireShape(b, parameter,
                    WithDim(x.shape(), axis, CeilDiv(x.dim(axis), block)),
                    "a blocked scale or zero point")) {
    return {};
  }
  return b.Gather(parameter, b.Div(b.Iota(x.dim(axis)), b.IntScalar(block)),
                  axis);
}

Value SpreadInput(OpBuilder b, const Node& node, int input) {
  return Spread(b, node.input(input), node.input(),
                node.attrs().GetInt("axis", 1),
                node.attrs().GetInt("block_size"));
}

// x minus its optional zero point, as `dtype`. A float has the gradient.
Value Center(OpBuilder b, Value x, Value zero, DType dtype) {
  if (!IsStorageOnly(x.dtype())) RequireInteger(b, x, "quantised values");
  Require(b, !zero || zero.dtype() == x.dtype(),
          "a zero point must have the type of its values, ",
          LongDTypeName(x.dtype()));
  const Value levels = IsFloat(dtype) ? LevelsOf(x) : Value();
  x = b.Cast(levels ? levels : x, dtype);
  return zero ? b.Sub(x, b.Cast(zero, dtype)) : x;
}

std::pair<double, double> RangeOf(DType integers) {
  const auto count = static_cast<double>(1 << BitWidth(integers));
  const bool is_unsigned =
      IsUnsigned(integers) || integers == DType::kU4 || integers == DType::kU2;
  const double low = is_unsigned ? 0 : -count / 2;
  return {low, low + count - 1};
}

// Its gradient passes straight through, but for where it saturates.
Value QuantizeToFloats(OpBuilder b, const Node& node, Value level,
                       DType dtype) {
  const Value exact = Convert(b, node, level, dtype);
  if (dtype == DType::kF8E8M0 || !node.attrs().GetBool("saturate", true))
    return exact;
  const Value inside =
      b.Cast(Clamp(b, level, -LargestOf(dtype), LargestOf(dtype)), DType::kF32);
  const Value error = b.Sub(b.Cast(exact, DType::kF32), inside);
  return Coded(b, exact, b.Add(inside, b.StopGradient(error)));
}

// `steps` is already in units of the scale.
Value Quantize(OpBuilder b, const Node& node, Value steps, Value zero,
               DType dtype) {
  Require(b, IsInteger(dtype) || IsStorageOnly(dtype),
          "can only quantise to integers and floats of up to 8 bits, not ",
          LongDTypeName(dtype));
  Require(b, !zero || zero.dtype() == dtype,
          "the zero point must have the type of the result, ",
          LongDTypeName(dtype));
  const bool rounds = IsInteger(dtype) || IsNarrowInteger(dtype);
  Value level =
      rounds ? Through(b, op::kRound, b.Widen(steps)) : b.Widen(steps);
  if (zero) level = b.Add(level, b.Cast(zero, level.dtype()));
  if (!rounds) return QuantizeToFloats(b, node, level, dtype);
  if (BitWidth(dtype) > 16) return b.Cast(level, dtype);  // It saturates.
  const auto [low, high] = RangeOf(dtype);
  level = Clamp(b, level, low, high);
  return Coded(b, b.Cast(level, dtype), level);
}

// A scale may be a power of two that is stored as its exponent.
Value ScaleOf(OpBuilder b, const Node& node) {
  Value scale = SpreadInput(b, node, 1);
  return scale.dtype() == DType::kF8E8M0 ? b.Cast(scale, DType::kF32) : scale;
}

Value QuantizeLinear(OpBuilder b, const Node& node) {
  Value scale = ScaleOf(b, node);
  Value zero = SpreadInput(b, node, 2);
  DType precision = TypeAttribute(b, node, "precision", scale.dtype());
  if (!IsFloat(precision)) precision = DType::kF64;
  const DType dtype =
      TypeAttribute(b, node, "output_dtype", zero ? zero.dtype() : DType::kU8);
  return Quantize(
      b, node, b.Div(b.Cast(node.input(), precision), b.Cast(scale, precision)),
      zero, dtype);
}

Value DequantizeLinear(OpBuilder b, const Node& node) {
  Value scale = ScaleOf(b, node);
  const DType dtype = TypeAttribute(b, node, "output_dtype", scale.dtype());
  RequireFloat(b, scale, "the scale");
  Require(b, IsFloat(dtype), "output_dtype must be floating-point");
  if (const Value weight = WidenStored(
          b, node.input(0), node.input(1), node.input(2),
          node.attrs().GetInt("axis", 1), node.attrs().GetInt("block_size"))) {
    return b.Cast(weight, dtype);
  }
  scale = b.Widen(scale);
  Value steps = Center(b, node.input(), SpreadInput(b, node, 2), scale.dtype());
  return b.Cast(b.Mul(steps, scale), dtype);
}

// The scale and the zero point count as constants.
Values DynamicQuantizeLinear(OpBuilder b, const Node& node) {
  constexpr double kHighest = 255;
  Value x = node.input();
  RequireFloat(b, x, "the input");
  const auto extreme = [&](op::Key key) {
    return b.StopGradient(b.Reshape(b.Reduce(key, x, AllAxes(x.rank())), {}));
  };
  const auto bounded = [&](Value level) {
    level = Through(b, op::kMax, {level, b.Scalar(x.dtype(), 0)});
    return Through(b, op::kMin, {level, b.Scalar(x.dtype(), kHighest)});
  };
  Value low = b.Min(extreme(op::kReduceMin), 0);
  Value range = b.Sub(b.Max(extreme(op::kReduceMax), 0), low);
  Value scale = b.Select(b.Equal(range, 0), 1, b.Div(range, kHighest));
  Value zero = bounded(b.Round(b.Div(b.Neg(low), scale)));
  Value levels = bounded(b.Add(Through(b, op::kRound, b.Div(x, scale)), zero));
  return {Coded(b, b.Cast(levels, DType::kU8), levels), scale,
          b.Cast(zero, DType::kU8)};
}

// A vector of parameters has one for each row of a left operand.
Value ForRows(OpBuilder b, Value parameter) {
  const bool varies = parameter.rank() == 1 && parameter.size() != 1;
  return varies ? Along(b, parameter, 0, 2) : parameter;
}

// For a weight with a zero point for each position along `axis`, which `spread`
// has in a shape that broadcasts.
Value CenterWeight(OpBuilder b, Value codes, Value zero, int64_t axis,
                   Value spread, DType dtype) {
  const Value stored =
      dtype == DType::kF32 && zero.rank() <= 1
          ? WidenStored(b, codes, b.Scalar(dtype, 1), zero, axis)
          : Value();
  return stored ? stored : Center(b, codes, spread, dtype);
}

// Sums in f32 are exact up to 2^24, and beyond it rounded as their readers
// would round them. They are far faster, and have a gradient.
Value CenteredProduct(OpBuilder b, Value x, Value x_zero, Value y, Value y_zero,
                      DType dtype) {
  return b.Emit("onnx.MatMul", {Center(b, x, ForRows(b, x_zero), dtype),
                                CenterWeight(b, y, y_zero, -1, y_zero, dtype)});
}

Value CenteredConv(OpBuilder b, const Node& node, Value x_zero, Value filters,
                   Value filter_zero, DType dtype) {
  Value x = node.input();
  return b.Emit("onnx.Conv",
                {Center(b, x, Spread(b, x_zero, x, 1), dtype),
                 CenterWeight(b, filters, filter_zero, 0,
                              Spread(b, filter_zero, filters, 0), dtype)},
                node.attrs());
}

// The QLinear ops end with the result's scale and zero point, as inputs 6
// and 7.
Value Requantize(OpBuilder b, const Node& node, Value sums, Value first_scale,
                 Value second_scale) {
  Value scale = b.Div(b.Mul(b.Widen(first_scale), b.Widen(second_scale)),
                      b.Widen(node.input(6)));
  Value steps = b.Mul(sums, b.Cast(scale, sums.dtype()));
  return Quantize(b, node, steps, node.input(7), node.input(7).dtype());
}

Value MatMulInteger(OpBuilder b, const Node& node) {
  const auto sums = [&](DType dtype) {
    return CenteredProduct(b, node.input(0), node.input(2), node.input(1),
                           node.input(3), dtype);
  };
  const Value exact = sums(DType::kI32);
  return Coded(b, exact, sums(DType::kF32));
}

Value QLinearMatMul(OpBuilder b, const Node& node) {
  Value sums = CenteredProduct(b, node.input(0), node.input(2), node.input(3),
                               node.input(5), DType::kF32);
  return Requantize(b, node, sums, ForRows(b, node.input(1)), node.input(4));
}

// f64 holds every sum of these products exactly.
Value ConvInteger(OpBuilder b, const Node& node) {
  const auto sums = [&](DType dtype) {
    return CenteredConv(b, node, node.input(2), node.input(1), node.input(3),
                        dtype);
  };
  const Value exact = b.Cast(sums(DType::kF64), DType::kI32);
  return Coded(b, exact, sums(DType::kF32));
}

Value QLinearConv(OpBuilder b, const Node& node) {
  Value sums = AddBias(b,
                       CenteredConv(b, node, node.input(2), node.input(3),
                                    node.input(5), DType::kF32),
                       node.input(8));
  Require(b, node.input(1).size() == 1, "x_scale must be a scalar");
  return Requantize(b, node, sums, node.input(1),
                    Spread(b, node.input(4), sums, 1));
}

}  // namespace

OnnxOps QuantizationOps() {
  return {
      {"ConvInteger", {2, 4}, kConvAttributes, ConvInteger},
      {"DequantizeLinear",
       {2, 3},
       "axis:int? block_size:int? output_dtype:int?",
       DequantizeLinear},
      {"DynamicQuantizeLinear", {1}, "", DynamicQuantizeLinear},
      {"MatMulInteger", {2, 4}, "", MatMulInteger},
      {"QLinearConv", {8, 9}, kConvAttributes, QLinearConv},
      {"QLinearMatMul", {8}, "", QLinearMatMul},
      {"QuantizeLinear",
       {2, 3},
       "axis:int? block_size:int? output_dtype:int? precision:int? "
       "saturate:int?",
       QuantizeLinear},
  };
}

}  // namespace benday::onnx_ops
