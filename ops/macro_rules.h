// What the rules of several domains need for nodes that come from a file.

#ifndef BENDAY_OPS_MACRO_RULES_H_
#define BENDAY_OPS_MACRO_RULES_H_

#include <algorithm>
#include <cstdint>

#include "ops/op_builder.h"  // IWYU pragma: export

namespace benday {

// A flag that is not ONNX's, on the few of its ops that PopART reads otherwise.
// docs/ops.md lists them.
inline constexpr char kPopartAttribute[] = "popart";

// Returns whether the builder is still without error.
template <typename... Parts>
bool Require(OpBuilder b, bool condition, const Parts&... parts) {
  if (!condition) b.Fail(parts...);
  return b.ok();
}

// An axis in [-rank, rank), made non-negative. Zero after an error.
inline int64_t Axis(OpBuilder b, int64_t axis, int rank) {
  if (!Require(b, axis >= -rank && axis < rank, "axis ", axis,
               " is out of range for a tensor with ", rank, " axes")) {
    return 0;
  }
  return axis < 0 ? axis + rank : axis;
}

// Distinct axes, made non-negative, in the order given. Empty after an error.
inline Ints Axes(OpBuilder b, const Ints& axes, int rank) {
  Ints result;
  for (int64_t given : axes) {
    const int64_t axis = Axis(b, given, rank);
    if (!Require(b, std::ranges::count(result, axis) == 0, "axis ", axis,
                 " is listed twice")) {
      return {};
    }
    result.push_back(axis);
  }
  return result;
}

// Floats as at least f32, and integers as f64, for formulas over the reals.
inline Value AsReal(OpBuilder b, Value x) {
  return IsFloat(x.dtype()) ? b.Widen(x) : b.Cast(x, DType::kF64);
}

}  // namespace benday

#endif  // BENDAY_OPS_MACRO_RULES_H_
