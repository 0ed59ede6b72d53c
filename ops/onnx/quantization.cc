// Linear quantisation, and arithmetic on the result.

#include <cstdint>

#include "core/base/rounding.h"
#include "ops/onnx/casts.h"
#include "ops/onnx/rule.h"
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

// x minus its optional zero point, as `dtype`.
Value Center(OpBuilder b, Value x, Value zero, DType dtype) {
  if (!IsStorageOnly(x.dtype())) RequireInteger(b, x, "quantised values");
  Require(b, !zero || zero.dtype() == x.dtype(),
          "a zero point must have the type of its values, ",
          LongDTypeName(x.dtype()));
  return zero ? b.Sub(b.Cast(x, dtype), b.Cast(zero, dtype)) : b.Cast(x, dtype);
}

// `steps` is already in units of the scale. Casts to the wider integers
// saturate, which is the clamping that these ops ask for.
Value Quantize(OpBuilder b, const Node& node, Value steps, Value zero,
               DType dtype) {
  Require(b, IsInteger(dtype) || IsStorageOnly(dtype),
          "can only quantise to integers and 8-bit floats, not ",
          LongDTypeName(dtype));
  Require(b, !zero || zero.dtype() == dtype,
          "the zero point must have the type of the result, ",
          LongDTypeName(dtype));
  Value level = IsFloat8(dtype) ? b.Widen(steps) : b.Round(b.Widen(steps));
  if (zero) level = b.Add(level, b.Cast(zero, level.dtype()));
  if (dtype == DType::kI4) level = Clamp(b, level, -8, 7);
  if (dtype == DType::kU4) level = Clamp(b, level, 0, 15);
  return Convert(b, node, level, dtype);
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
  scale = b.Widen(scale);
  Value steps = Center(b, node.input(), SpreadInput(b, node, 2), scale.dtype());
  return b.Cast(b.Mul(steps, scale), dtype);
}

Values DynamicQuantizeLinear(OpBuilder b, const Node& node) {
  Value x = node.input();
  RequireFloat(b, x, "the input");
  const auto extreme = [&](op::Key key) {
    return b.Reshape(b.Reduce(key, x, AllAxes(x.rank())), {});
  };
  Value low = b.Min(extreme(op::kReduceMin), 0);
  Value range = b.Sub(b.Max(extreme(op::kReduceMax), 0), low);
  Value scale = b.Select(b.Equal(range, 0), 1, b.Div(range, 255));
  Value zero = Quantize(b, node, b.Div(b.Neg(low), scale), {}, DType::kU8);
  return {Quantize(b, node, b.Div(x, scale), zero, DType::kU8), scale, zero};
}

// A vector of parameters has one for each row of a left operand.
Value ForRows(OpBuilder b, Value parameter) {
  const bool varies = parameter.rank() == 1 && parameter.size() != 1;
  return varies ? Along(b, parameter, 0, 2) : parameter;
}

Value CenteredProduct(OpBuilder b, Value x, Value x_zero, Value y,
                      Value y_zero) {
  const DType dtype =
      IsFloat8(x.dtype()) || IsFloat8(y.dtype()) ? DType::kF64 : DType::kI32;
  return b.Emit("onnx.MatMul", {Center(b, x, ForRows(b, x_zero), dtype),
                                Center(b, y, y_zero, dtype)});
}

// In f64, which holds every sum of these products exactly.
Value CenteredConv(OpBuilder b, const Node& node, Value x_zero, Value filters,
                   Value filter_zero) {
  Value x = node.input();
  return b.Emit(
      "onnx.Conv",
      {Center(b, x, Spread(b, x_zero, x, 1), DType::kF64),
       Center(b, filters, Spread(b, filter_zero, filters, 0), DType::kF64)},
      node.attrs());
}

// The QLinear ops end with the result's scale and zero point, as inputs 6
// and 7.
Value Requantize(OpBuilder b, const Node& node, Value sums, Value first_scale,
                 Value second_scale) {
  Value scale = b.Div(b.Mul(b.Widen(first_scale), b.Widen(second_scale)),
                      b.Widen(node.input(6)));
  Value steps = b.Mul(b.Cast(sums, DType::kF64), b.Cast(scale, DType::kF64));
  return Quantize(b, node, steps, node.input(7), node.input(7).dtype());
}

Value MatMulInteger(OpBuilder b, const Node& node) {
  return CenteredProduct(b, node.input(0), node.input(2), node.input(1),
                         node.input(3));
}

Value QLinearMatMul(OpBuilder b, const Node& node) {
  Value sums = CenteredProduct(b, node.input(0), node.input(2), node.input(3),
                               node.input(5));
  return Requantize(b, node, sums, ForRows(b, node.input(1)), node.input(4));
}

Value ConvInteger(OpBuilder b, const Node& node) {
  return b.Cast(
      CenteredConv(b, node, node.input(2), node.input(1), node.input(3)),
      DType::kI32);
}

Value QLinearConv(OpBuilder b, const Node& node) {
  Value sums = AddBias(
      b, CenteredConv(b, node, node.input(2), node.input(3), node.input(5)),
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
