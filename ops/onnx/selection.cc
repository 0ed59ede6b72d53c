// Ops that select as many things as the data has.

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <utility>

#include "ops/onnx/rule.h"
#include "ops/ordering/vocabulary.h"

namespace benday::onnx_ops {
namespace {

// The outputs of a selecting op, of which all but `whole` lose their filler.
Values Counted(OpBuilder b, Values lists, int whole = -1) {
  if (!b.ok()) return {};
  const int64_t count = KnownInt(b, lists.back(), "the size of its result");
  lists.pop_back();
  for (int i = 0; i < std::ssize(lists); ++i) {
    if (i != whole) lists[i] = b.SliceAxis(lists[i], 0, 0, count);
  }
  return lists;
}

// Models select by one mask again and again, which need be counted only once.
Value NonZeroOffsets(OpBuilder b, Value x) {
  for (const Use& use : x.uses()) {
    if (use.user != nullptr && use.user->is(op::kNonZero) &&
        x.graph() == &b.builder().graph()) {
      return Counted(b, use.user->outputs()).Get(0);
    }
  }
  return Counted(b, b.EmitAll(op::kNonZero, x)).Get(0);
}

Value NonZero(OpBuilder b, const Node& node) {
  Value x = node.input();
  Value offsets = NonZeroOffsets(b, x);
  Value strides = Along(b, b.IntVector(RowMajorStrides(x.shape())), 0, 2);
  return b.Rem(b.Div(offsets, strides), Along(b, b.IntVector(x.shape()), 0, 2));
}

// Without an axis, the node works on the flattened input.
std::pair<Value, int64_t> InputAndAxis(OpBuilder b, const Node& node) {
  if (node.attrs().Has("axis")) return {node.input(), AxisOf(b, node, 0)};
  return {b.Reshape(node.input(), {node.input().size()}), 0};
}

Value Compress(OpBuilder b, const Node& node) {
  const auto [x, axis] = InputAndAxis(b, node);
  RequireRank(b, node.input(1), 1, 1, "the condition");
  Value kept = NonZeroOffsets(b, node.input(1));
  return b.Gather(x, b.CheckedIndices(kept, x.dim(axis)), axis);
}

Values Unique(OpBuilder b, const Node& node) {
  const auto [x, axis] = InputAndAxis(b, node);
  Values lists =
      Counted(b,
              b.EmitAll(op::kUnique, ToMatrix(b, b.MoveAxis(x, axis, 0), 1),
                        {{"sorted", node.attrs().GetInt("sorted", 1)}}),
              /*whole=*/1);
  lists.insert(lists.begin(), b.Gather(x, lists.Get(0), axis));
  return lists;
}

Value NonMaxSuppression(OpBuilder b, const Node& node) {
  Value boxes = b.Cast(node.input(0), DType::kF32);
  const Value scores = b.Cast(node.input(1), DType::kF32);
  if (!RequireShape(b, boxes, {scores.dim(0), scores.dim(2), 4}, "the boxes"))
    return {};
  if (node.attrs().GetBool("center_point_box")) {
    const Value centres = b.SliceAxis(boxes, 2, 0, 2);
    const Value reach = b.Mul(b.SliceAxis(boxes, 2, 2, 2), 0.5);
    boxes = b.Concat({b.Sub(centres, reach), b.Add(centres, reach)}, 2);
  }
  const auto threshold = [&](int input, double otherwise) {
    if (!node.input(input)) return b.Scalar(DType::kF32, otherwise);
    Require(b, node.input(input).size() == 1,
            "a threshold must have one element");
    return b.Reshape(b.Cast(node.input(input), DType::kF32), {});
  };
  const int64_t most =
      node.input(2) ? KnownInt(b, node.input(2), "max_output_boxes_per_class")
                    : 0;
  return Counted(b,
                 b.EmitAll(
                     op::kSuppress,
                     {boxes, scores, threshold(3, 0), threshold(4, -kInfinity)},
                     {{"most", std::clamp<int64_t>(most, 0, boxes.dim(1))}}))
      .Get(0);
}

}  // namespace

OnnxOps SelectionOps() {
  return {
      {"Compress", {2}, "axis:int?", Compress},
      {"NonMaxSuppression", {2, 5}, "center_point_box:int?", NonMaxSuppression},
      {"NonZero", {1}, "", NonZero},
      {"Unique", {1}, "axis:int? sorted:int?", Unique},
  };
}

}  // namespace benday::onnx_ops
