// Primitives that rearrange elements in a way that is known at compile time.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "ops/op_builder.h"
#include "ops/primitives/families.h"
#include "ops/type_rules.h"

namespace benday {
namespace {

// The input's element type under the attribute "shape".
absl::StatusOr<TensorType> TypeFromShapeAttribute(const Node& node) {
  TensorType type = {node.input().dtype(), node.attrs().GetInts("shape")};
  ABSL_RETURN_IF_ERROR(type.Validate());
  return type;
}

absl::StatusOr<Types> InferReshape(const Node& node) {
  ABSL_ASSIGN_OR_RETURN(TensorType type, TypeFromShapeAttribute(node));
  if (type.size() != node.input().size()) {
    return Invalid("cannot reshape ", ShapeToString(node.input().shape()),
                   " to ", ShapeToString(type.shape));
  }
  type.space = node.input().type().space;
  return Types{type};
}

Value ReshapeGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  return b.Reshape(c.dy[0], node.input().shape());
}

absl::StatusOr<Types> InferTranspose(const Node& node) {
  const Value x = node.input();
  const Ints perm = node.attrs().GetInts("perm");
  if (!std::ranges::is_permutation(perm, AllAxes(x.rank()))) {
    return Invalid(ShapeToString(perm), " is no permutation of the axes of ",
                   ShapeToString(x.shape()));
  }
  Shape shape;
  for (int64_t axis : perm) shape.push_back(x.dim(axis));
  return Types{{x.dtype(), shape}};
}

Value TransposeGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  return b.Transpose(c.dy[0], InversePermutation(node.attrs().GetInts("perm")));
}

absl::StatusOr<Types> InferBroadcast(const Node& node) {
  ABSL_ASSIGN_OR_RETURN(const TensorType type, TypeFromShapeAttribute(node));
  if (BroadcastShapes(node.input().shape(), type.shape) != type.shape) {
    return Invalid("cannot broadcast ", ShapeToString(node.input().shape()),
                   " to ", ShapeToString(type.shape));
  }
  return Types{type};
}

// Whether the window of `sizes` that `node` describes lies within `whole`.
absl::Status CheckWindow(const Node& node, const Shape& whole,
                         const Shape& sizes) {
  const Ints starts = node.attrs().GetInts("starts");
  const Ints steps = node.attrs().GetInts("steps", Ints(whole.size(), 1));
  bool inside = sizes.size() == whole.size() && starts.size() == whole.size() &&
                steps.size() == whole.size();
  for (size_t axis = 0; inside && axis < whole.size(); ++axis) {
    const __int128 last =
        starts[axis] + __int128{steps[axis]} * (sizes[axis] - __int128{1});
    inside = steps[axis] != 0 && sizes[axis] >= 0 &&
             (sizes[axis] == 0 ||
              (starts[axis] >= 0 && last >= 0 && starts[axis] < whole[axis] &&
               last < whole[axis]));
  }
  if (inside) return absl::OkStatus();
  return Invalid(ShapeToString(sizes), " elements from ", ShapeToString(starts),
                 " in steps of ", ShapeToString(steps), " are not within ",
                 ShapeToString(whole));
}

absl::StatusOr<Types> InferSlice(const Node& node) {
  const Shape sizes = node.attrs().GetInts("sizes");
  ABSL_RETURN_IF_ERROR(CheckWindow(node, node.input().shape(), sizes));
  return Types{{node.input().dtype(), sizes}};
}

std::optional<int64_t> SliceView(const Node& node) {
  const Value x = node.input();
  const Value y = node.output();
  if (x.type().space != y.type().space || y.size() == 0) return std::nullopt;
  const Ints starts = node.attrs().GetInts("starts");
  const Ints steps = node.attrs().GetInts("steps");
  int64_t offset = 0;
  bool whole_from_here = false;  // After the first axis with several elements.
  for (int axis = 0; axis < x.rank(); ++axis) {
    if ((y.dim(axis) > 1 && steps[axis] != 1) ||
        (whole_from_here && y.dim(axis) != x.dim(axis))) {
      return std::nullopt;
    }
    whole_from_here = whole_from_here || y.dim(axis) > 1;
    offset = offset * x.dim(axis) + starts[axis];
  }
  return offset * ByteWidth(x.dtype());
}

Value SliceGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  return b.Unslice(c.dy[0], node.attrs().GetInts("starts"),
                   node.input().shape(), node.attrs().GetInts("steps"));
}

absl::StatusOr<Types> InferUnslice(const Node& node) {
  ABSL_ASSIGN_OR_RETURN(const TensorType type, TypeFromShapeAttribute(node));
  ABSL_RETURN_IF_ERROR(CheckWindow(node, type.shape, node.input().shape()));
  return Types{type};
}

Value UnsliceGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  return b.Slice(c.dy[0], node.attrs().GetInts("starts"), node.input().shape(),
                 node.attrs().GetInts("steps"));
}

absl::StatusOr<Types> InferUpdateSlice(const Node& node) {
  const Value x = node.input(0);
  const Value y = node.input(1);
  ABSL_RETURN_IF_ERROR(ExpectType(y, {x.dtype(), y.shape()}, "the slice"));
  ABSL_RETURN_IF_ERROR(CheckWindow(node, x.shape(), y.shape()));
  return Types{{x.dtype(), x.shape()}};
}

Values UpdateSliceGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  const Value y = node.input(1);
  return {b.Emit(op::kUpdateSlice, {c.dy[0], b.ZerosLike(y)}, node.attrs()),
          b.Slice(c.dy[0], node.attrs().GetInts("starts"), y.shape())};
}

absl::StatusOr<Types> InferConcat(const Node& node) {
  const int64_t axis = node.attrs().GetInt("axis");
  const Value first = node.input();
  ABSL_RETURN_IF_ERROR(ExpectAxis(first, axis));
  TensorType type = {first.dtype(), first.shape()};
  int64_t total = 0;
  for (Value part : node.inputs()) {
    type.shape[axis] = part.dim(axis);
    if (part.dtype() != type.dtype || part.shape() != type.shape ||
        __builtin_add_overflow(total, part.dim(axis), &total)) {
      return Invalid("cannot join ", first.type().ToString(), " and ",
                     part.type().ToString(), " along axis ", axis);
    }
  }
  type.shape[axis] = total;
  return Types{type};
}

Values ConcatGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  const int64_t axis = node.attrs().GetInt("axis");
  Values gradients;
  int64_t start = 0;
  for (Value part : node.inputs()) {
    gradients.push_back(b.SliceAxis(c.dy[0], axis, start, part.dim(axis)));
    start += part.dim(axis);
  }
  return gradients;
}

absl::StatusOr<Types> InferSame(const Node& node) {
  return Types{node.input().type()};
}

Value PassGradient(Builder& /*b*/, const Node& /*node*/, const Cotangents& c) {
  return c.dy[0];
}

absl::StatusOr<Types> InferUnpackBits(const Node& node) {
  const TensorType type = {node.attrs().GetDType("to"),
                           node.attrs().GetInts("shape")};
  ABSL_RETURN_IF_ERROR(type.Validate());
  if (BitWidth(type.dtype) >= 8)
    return Invalid("it gives elements of under 8 bits, not ",
                   LongDTypeName(type.dtype));
  ABSL_RETURN_IF_ERROR(ExpectType(node.input(), PackedType(type), "its input"));
  return Types{type};
}

}  // namespace

void AddMovementOps(Registry& registry) {
  registry.AddOp({.key = std::string(op::kUnpackBits),
                  .attributes = "to:string shape:ints",
                  .infer = InferUnpackBits});
  registry.AddOp({.key = std::string(op::kReshape),
                  .attributes = "shape:ints",
                  .infer = InferReshape,
                  .gradient = ReshapeGradient,
                  .view = ViewsWholeInput,
                  .exact = true,
                  .takes_strings = true,
                  .rearranges = true});
  registry.AddOp({.key = std::string(op::kStopGradient),
                  .infer = InferSame,
                  .gradient = NoGradient,
                  .view = ViewsWholeInput,
                  .exact = true,
                  .takes_strings = true});
  registry.AddOp({.key = std::string(op::kCheckFinite),
                  .attributes = "what:string",
                  .infer = InferSame,
                  .gradient = PassGradient,
                  .view = ViewsWholeInput,
                  .exact = true,
                  .can_fail = true});
  registry.AddOp({.key = std::string(op::kMark),
                  .attributes = "watched:string?",
                  .infer = InferSame,
                  .gradient = PassGradient,
                  .view = ViewsWholeInput,
                  .exact = true,
                  .takes_strings = true});
  registry.AddOp({.key = std::string(op::kUpdateSlice),
                  .inputs = {2},
                  .attributes = "starts:ints",
                  .infer = InferUpdateSlice,
                  .gradient = UpdateSliceGradient,
                  .may_overwrite = OverwritesFirstInput,
                  .exact = true,
                  .takes_strings = true});
  registry.AddOp({.key = std::string(op::kTranspose),
                  .attributes = "perm:ints",
                  .infer = InferTranspose,
                  .gradient = TransposeGradient,
                  .exact = true,
                  .takes_strings = true,
                  .rearranges = true});
  registry.AddOp({.key = std::string(op::kBroadcast),
                  .attributes = "shape:ints",
                  .infer = InferBroadcast,
                  .gradient = PassGradient,
                  .exact = true,
                  .takes_strings = true,
                  .rearranges = true});
  registry.AddOp({.key = std::string(op::kSlice),
                  .attributes = "starts:ints sizes:ints steps:ints",
                  .infer = InferSlice,
                  .gradient = SliceGradient,
                  .view = SliceView,
                  .exact = true,
                  .takes_strings = true,
                  .rearranges = true});
  registry.AddOp({.key = std::string(op::kUnslice),
                  .attributes = "starts:ints steps:ints shape:ints",
                  .infer = InferUnslice,
                  .gradient = UnsliceGradient,
                  .exact = true,
                  .takes_strings = true});
  registry.AddOp({.key = std::string(op::kConcat),
                  .inputs = {1, kVariadic},
                  .attributes = "axis:int",
                  .infer = InferConcat,
                  .gradient = ConcatGradient,
                  .exact = true,
                  .takes_strings = true});
}

}  // namespace benday
