// Composites that read an axis at the positions in a table.

#include <cstdint>
#include <string>
#include <utility>

#include "ops/composites/families.h"
#include "ops/composites/vocabulary.h"
#include "ops/op_builder.h"
#include "ops/type_rules.h"

namespace benday {
namespace {

absl::StatusOr<Types> InferBlend(const Node& node) {
  const Value x = node.input(0);
  const Value picks = node.input(1);
  const int64_t axis = node.attrs().GetInt("axis");
  ABSL_RETURN_IF_ERROR(ExpectFloat(x));
  ABSL_RETURN_IF_ERROR(ExpectAxis(x, axis));
  const Shape table = {picks.dim(-2), picks.dim(-1)};
  ABSL_RETURN_IF_ERROR(ExpectType(picks, {DType::kI64, table}, "the picks"));
  ABSL_RETURN_IF_ERROR(
      ExpectType(node.input(2), {x.dtype(), table}, "the weights"));
  Shape shape = x.shape();
  if (node.is(op::kBlend)) {
    shape[axis] = table[1];
  } else if (shape[axis] == table[1]) {
    shape[axis] = node.attrs().GetInt("size");
  } else {
    return Invalid("the gradient must have ", table[1], " positions");
  }
  return Types{{x.dtype(), shape}};
}

// As they broadcast against what the picks gather.
Value WeightsOf(OpBuilder b, const Node& node) {
  Shape shape = node.input(2).shape();
  shape.resize(1 + node.input().rank() - node.attrs().GetInt("axis"), 1);
  return b.Reshape(node.input(2), shape);
}

Value WithTapAxis(OpBuilder b, Value y, int64_t axis) {
  Shape shape = y.shape();
  shape.insert(shape.begin() + axis, 1);
  return b.Reshape(y, shape);
}

Value Blend(OpBuilder b, const Node& node) {
  const int64_t axis = node.attrs().GetInt("axis");
  const Value samples = b.Gather(node.input(0), node.input(1), axis);
  return b.Reshape(b.ReduceSum(b.Mul(samples, WeightsOf(b, node)), {axis}),
                   node.output().shape());
}

Value BlendGrad(OpBuilder b, const Node& node) {
  const int64_t axis = node.attrs().GetInt("axis");
  const Value shares =
      b.Mul(WithTapAxis(b, node.input(0), axis), WeightsOf(b, node));
  return b.Scatter(b.Full(node.output().type(), 0), node.input(1), shares, axis,
                   "add");
}

Values BlendGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  if (c.wanted[2]) return b.Fail("the weights of a blend cannot be trained");
  const int64_t axis = node.attrs().GetInt("axis");
  return b.Emit(op::kBlendGrad, {c.dy[0], node.input(1), node.input(2)},
                {{"axis", axis}, {"size", node.input().dim(axis)}});
}

absl::StatusOr<Types> InferTakeFromRows(const Node& node) {
  const Value x = node.input(0);
  const Value positions = node.input(1);
  ABSL_RETURN_IF_ERROR(ExpectAxis(x, 0));
  Shape shape = x.shape();
  shape.back() = positions.dim(-1);
  if (positions.dtype() != DType::kI64 || positions.rank() != x.rank() ||
      BroadcastShapes(positions.shape(), shape) != shape) {
    return Invalid("positions of ", positions.type().ToString(),
                   " do not fit the rows of ", x.type().ToString());
  }
  return Types{{x.dtype(), shape}};
}

// The first axes that share their positions share their offsets too.
Value TakeFromRows(OpBuilder b, const Node& node) {
  const Value x = node.input(0);
  const Value positions = node.input(1);
  Shape rows = x.shape();
  rows.back() = 1;
  int64_t stack = 1;
  for (int axis = 0; axis + 1 < x.rank() && positions.dim(axis) == 1; ++axis) {
    stack *= std::exchange(rows[axis], 1);
  }
  const int64_t count = ElementCount(rows);
  const Value starts =
      b.Reshape(b.Mul(b.Iota(count), b.IntScalar(x.dim(-1))), rows);
  const Value offsets = b.Add(starts, positions);
  return b.Reshape(b.Gather(b.Reshape(x, {stack, count * x.dim(-1)}),
                            b.Reshape(offsets, {offsets.size()}), 1),
                   node.output().shape());
}

}  // namespace

void AddSamplingOps(Registry& registry) {
  registry.AddOp({.key = std::string(op::kBlend),
                  .inputs = {3},
                  .attributes = "axis:int",
                  .infer = InferBlend,
                  .decompose = Blend,
                  .gradient = BlendGradient});
  registry.AddOp({.key = std::string(op::kBlendGrad),
                  .inputs = {3},
                  .attributes = "axis:int size:int",
                  .infer = InferBlend,
                  .decompose = BlendGrad});
  registry.AddOp({.key = std::string(op::kTakeFromRows),
                  .inputs = {2},
                  .infer = InferTakeFromRows,
                  .decompose = TakeFromRows,
                  .exact = true});
}

}  // namespace benday
