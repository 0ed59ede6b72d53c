#include "ops/onnx/casts.h"

#include <cstdint>
#include <limits>
#include <optional>
#include <string>

namespace benday::onnx_ops {
namespace {

constexpr char kBitcast[] = "bitcast";
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// Before opset 24, the types without a negative zero turn infinities into NaN.
Value Saturate(OpBuilder b, const Node& node, Value x, DType float8) {
  Value clamped = Clamp(b, x, -LargestOf(float8), LargestOf(float8));
  const bool unsigned_zero =
      float8 == DType::kF8E4M3FNUZ || float8 == DType::kF8E5M2FNUZ;
  if (!unsigned_zero || Opset(node) >= 24) return clamped;
  return b.Select(b.Equal(b.Abs(x), kInfinity), x, clamped);
}

// The IR's cast gives the nearest power, which is at most one step out.
Value ToPowerOfTwo(OpBuilder b, Value x, const std::string& rounding,
                   bool saturates) {
  x = b.Cast(x, DType::kF64);
  Value inside = Clamp(b, x, 0x1p-127, 0x1p127);
  x = saturates ? inside : b.Select(b.Equal(inside, x), x, kNan);
  Value power = b.Cast(b.Cast(x, DType::kF8E8M0), DType::kF64);
  if (rounding == "up") {
    power = b.Select(b.Less(power, x), b.Mul(power, 2), power);
  } else if (rounding == "down") {
    power = b.Select(b.Greater(power, x), b.Mul(power, 0.5), power);
  }
  return b.Cast(power, DType::kF8E8M0);
}

DType TargetOf(OpBuilder b, const Node& node) {
  Require(b, node.attrs().GetInt("to") != 0, "'to' must name an element type");
  return TypeAttribute(b, node, "to", DType::kF32);
}

bool IsHalf(DType dtype) {
  return dtype == DType::kF16 || dtype == DType::kBF16;
}

Value StatedCast(OpBuilder b, const Node& node, DType dtype) {
  const Value x = node.input(0);
  if (x.dtype() == dtype || IsFloat8(dtype) ||
      !(IsHalf(x.dtype()) || IsHalf(dtype))) {
    return Convert(b, node, x, dtype);
  }
  Choice(b, node, "round_mode", {"up", "down", "nearest"});
  return b.Emit(op::kCast, x,
                {{"to", std::string(DTypeName(dtype))}, {"stated", 1}});
}

Value Cast(OpBuilder b, const Node& node) {
  return StatedCast(b, node, TargetOf(b, node));
}

Value CastLike(OpBuilder b, const Node& node) {
  return StatedCast(b, node, node.input(1).dtype());
}

// A byte becomes a bool by value, since no bits but 0 and 1 are valid as one.
Value BitCast(OpBuilder b, const Node& node) {
  const DType dtype = TargetOf(b, node);
  const DType viewed = dtype == DType::kBool ? DType::kU8 : dtype;
  return b.Cast(b.Emit(kBitcast, {node.input()},
                       {{"to", std::string(DTypeName(viewed))}}),
                dtype);
}

absl::StatusOr<Types> InferBitcast(const Node& node) {
  const DType from = node.input().dtype();
  const std::string name = node.attrs().GetString("to");
  const std::optional<DType> to = DTypeFromName(name);
  if (!to || *to == DType::kBool) return Invalid("cannot give '", name, "'");
  if (BitWidth(from) != BitWidth(*to)) {
    return Invalid(LongDTypeName(from), " and ", LongDTypeName(*to),
                   " differ in width");
  }
  return Types{{*to, node.input().shape()}};
}

}  // namespace

double LargestOf(DType narrow_float) {
  if (narrow_float == DType::kF4E2M1) return 6;
  if (narrow_float == DType::kF8E4M3FN) return 448;
  return narrow_float == DType::kF8E4M3FNUZ ? 240 : 57344;
}

Value Convert(OpBuilder b, const Node& node, Value x, DType dtype) {
  const std::string rounding =
      Choice(b, node, "round_mode", {"up", "down", "nearest"});
  const bool saturates = node.attrs().GetBool("saturate", true);
  if (!IsFloat8(dtype) || x.dtype() == dtype) return b.Cast(x, dtype);
  if (dtype == DType::kF8E8M0) return ToPowerOfTwo(b, x, rounding, saturates);
  return b.Cast(saturates ? Saturate(b, node, AsReal(b, x), dtype) : x, dtype);
}

OpDef BitcastDefinition() {
  return {
      .key = kBitcast,
      .attributes = "to:string",
      .infer = InferBitcast,
      .gradient = [](Builder&, const Node&,
                     const Cotangents&) { return Values(); },
      .view = [](const Node&) { return std::optional<int64_t>(0); },
  };
}

OnnxOps CastOps() {
  return {
      {"BitCast", {1}, "to:int", BitCast},
      {"Cast", {1}, "to:int saturate:int? round_mode:string?", Cast},
      {"CastLike", {2}, "saturate:int? round_mode:string?", CastLike},
  };
}

}  // namespace benday::onnx_ops
