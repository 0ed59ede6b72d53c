// What stands in for a decoder's inputs that a batch leaves out.

#include "ops/losses/families.h"
#include "ops/op_builder.h"

namespace benday::loss_op {
namespace {

bool HasTokens(OpBuilder b, const Node& node) {
  const Value ids = node.input(1);
  if (ids.rank() != 2)
    b.Fail("input_ids must be [batch, length], not ",
           ShapeToString(ids.shape()));
  return b.ok();
}

Values PastOrEmpty(OpBuilder b, const Node& node) {
  if (node.input().rank() > 0 || !HasTokens(b, node)) return node.input();
  return b.Full({node.input().dtype(),
                 {node.input(1).dim(0), node.attrs().GetInt("heads"), 0,
                  node.attrs().GetInt("size")}},
                0);
}

Value Live(OpBuilder b, Value mask) {
  return b.Cast(b.Cast(mask, DType::kBool), DType::kI64);
}

Values MaskOrOnes(OpBuilder b, const Node& node) {
  if (!HasTokens(b, node)) return {};
  const Value mask = node.input();
  const Value ids = node.input(1);
  const Shape shape = {
      ids.dim(0), ids.dim(1) + (node.input(2) ? node.input(2).dim(-2) : 0)};
  if (mask.rank() == 0) return b.Full({mask.dtype(), shape}, 1);
  if (mask.rank() == 2 && mask.shape() != shape) {
    return b.Fail("attention_mask has shape ", ShapeToString(mask.shape()),
                  ", but the past and the new tokens need ",
                  ShapeToString(shape));
  }
  if (!node.attrs().GetBool("pads_right") || mask.rank() != 2 ||
      mask.size() == 0)
    return mask;
  const Value live = Live(b, mask);
  const Value before = b.Concat(
      {b.SliceAxis(live, 1, 0, 1), b.SliceAxis(live, 1, 0, shape[1] - 1)}, 1);
  const Value rises = b.Emit(op::kCheckRange, b.Max(b.Sub(live, before), 0),
                             {{"low", 0},
                              {"high", 1},
                              {"what",
                               "this model takes padding only on the right, so "
                               "attention_mask's rise by"}});
  return b.Cast(b.Add(live, rises), mask.dtype());
}

Values PositionsOrCounts(OpBuilder b, const Node& node) {
  if (node.input().rank() > 0 || !HasTokens(b, node)) return node.input();
  const Value ids = node.input(1);
  const Value live = node.input(2) ? Live(b, node.input(2))
                                   : b.Full({DType::kI64, ids.shape()}, 1);
  const Value counts =
      b.Sub(b.Emit("onnx.CumSum", {live, b.IntScalar(1)}), live);
  return b.Cast(b.SliceAxis(counts, 1, live.dim(1) - ids.dim(1), ids.dim(1)),
                node.input().dtype());
}

}  // namespace

void AddDecoderInputs(Registry& registry) {
  AddMacro(registry, kPastOrEmpty, {2}, PastOrEmpty, "heads:int size:int");
  AddMacro(registry, kMaskOrOnes, {2, 3}, MaskOrOnes, "pads_right:int");
  AddMacro(registry, kPositionsOrCounts, {2, 3}, PositionsOrCounts);
}

}  // namespace benday::loss_op
