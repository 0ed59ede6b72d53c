// Pieces of shape inference that the ops of the IR share.

#ifndef BENDAY_OPS_TYPE_RULES_H_
#define BENDAY_OPS_TYPE_RULES_H_

#include <cstdint>
#include <optional>
#include <utility>

#include "absl/types/span.h"
#include "core/base/status.h"
#include "core/ir/graph.h"
#include "core/ir/op.h"

namespace benday {

// The one element type of `values`, and the shape that they broadcast to.
inline absl::StatusOr<TensorType> CommonType(absl::Span<const Value> values) {
  TensorType common = {values[0].dtype(), {}};
  for (Value value : values) {
    if (value.dtype() != common.dtype) {
      return Invalid("its operands are ", LongDTypeName(common.dtype), " and ",
                     LongDTypeName(value.dtype()), ", but must have one type");
    }
    std::optional<Shape> shape = BroadcastShapes(common.shape, value.shape());
    if (!shape) {
      return Invalid("the shapes ", ShapeToString(common.shape), " and ",
                     ShapeToString(value.shape()), " do not broadcast");
    }
    common.shape = *std::move(shape);
  }
  return common;
}

inline absl::Status ExpectFloat(Value value) {
  if (IsFloat(value.dtype())) return absl::OkStatus();
  return Invalid("it needs floats, not ", LongDTypeName(value.dtype()));
}

inline absl::Status ExpectType(Value value, const TensorType& type,
                               std::string_view what) {
  if (value.dtype() == type.dtype && value.shape() == type.shape) {
    return absl::OkStatus();
  }
  return Invalid(what, " must be ", type.ToString(), ", not ",
                 value.type().ToString());
}

inline absl::Status ExpectAxis(Value value, int64_t axis) {
  if (axis >= 0 && axis < value.rank()) return absl::OkStatus();
  return Invalid(value.type().ToString(), " has no axis ", axis);
}

// For an op that reduces its first input over the attribute "axes".
inline absl::StatusOr<Types> InferReduce(const Node& node) {
  Shape shape = node.input().shape();
  int64_t previous = -1;
  for (int64_t axis : node.attrs().GetInts("axes")) {
    ABSL_RETURN_IF_ERROR(ExpectAxis(node.input(), axis));
    if (axis <= std::exchange(previous, axis)) {
      return Invalid("the axes must ascend, without repeats");
    }
    shape[axis] = 1;
  }
  return Types{{node.input().dtype(), shape}};
}

// For OpDef::may_overwrite.
inline bool OverwritesFirstInput(const Node& /*node*/, int output, int input) {
  return output == 0 && input == 0;
}

// For OpDef::view.
inline std::optional<int64_t> ViewsWholeInput(const Node& /*node*/) {
  return 0;
}

// For OpDef::gradient, where the derivative is zero wherever it exists.
inline Values NoGradient(Builder& /*b*/, const Node& /*node*/,
                         const Cotangents& /*cotangents*/) {
  return {};
}

}  // namespace benday

#endif  // BENDAY_OPS_TYPE_RULES_H_
