#include <algorithm>
#include <cstdint>
#include <string>

#include "ops/op_builder.h"
#include "ops/type_rules.h"
#include "patterns/padding/padding.h"
#include "patterns/padding/vocabulary.h"

namespace benday::padding {
namespace {

absl::Status ExpectIndices(Value indices, int64_t count) {
  return ExpectType(indices, {DType::kI64, {count}}, "the indices");
}

absl::StatusOr<Types> InferOrder(const Node& node) {
  const int64_t rows = node.input().size();
  const int64_t slots = node.attrs().GetInt("slots");
  ABSL_RETURN_IF_ERROR(
      ExpectType(node.input(), {DType::kBool, {rows}}, "the flags"));
  if (slots < 1 || slots > rows) {
    return Invalid("it needs 1 to ", rows, " slots, not ", slots);
  }
  const TensorType by_slot = {DType::kI64, {slots}};
  const TensorType by_row = {DType::kI64, {rows}};
  return Types{by_slot, by_row, by_row, by_slot};
}

Kernel PrepareOrder(const Node& node, const KernelContext& /*context*/) {
  return {[rows = node.input().size(),
           slots = node.output().size()](const KernelArgs& args) {
    auto* pack = args.out<int64_t>(0);
    auto* pack_back = args.out<int64_t>(1);
    auto* unpack = args.out<int64_t>(2);
    auto* unpack_back = args.out<int64_t>(3);
    int64_t used = 0;
    for (int64_t row = 0; row < rows; ++row) {
      const bool is_live = args.in<bool>()[row];
      pack_back[row] = is_live ? used : slots;  // Out of range gives zeros.
      unpack[row] = is_live ? used : 0;
      if (!is_live) continue;
      if (used == slots) {
        return Invalid("more than ", slots, " rows are live; an input has ",
                       "changed during the call");
      }
      pack[used] = unpack_back[used] = row;
      ++used;
    }
    std::fill(pack + used, pack + slots, used > 0 ? pack[0] : 0);
    std::fill(unpack_back + used, unpack_back + slots, rows);
    return absl::OkStatus();
  }};
}

absl::StatusOr<Types> InferMove(const Node& node) {
  ABSL_RETURN_IF_ERROR(ExpectAxis(node.input(0), 0));
  ABSL_RETURN_IF_ERROR(ExpectIndices(node.input(1), node.input(1).size()));
  ABSL_RETURN_IF_ERROR(ExpectIndices(node.input(2), node.input(0).dim(0)));
  Shape shape = node.input(0).shape();
  shape[0] = node.input(1).size();
  return Types{{node.input(0).dtype(), shape}};
}

Value Move(OpBuilder b, const Node& node) {
  return b.Gather(node.input(0), node.input(1), 0);
}

Value MoveGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  return b.Gather(c.dy[0], node.input(2), 0);
}

absl::StatusOr<Types> InferDropout(const Node& node) {
  const Value x = node.input(0);
  ABSL_RETURN_IF_ERROR(ExpectFloat(x));
  ABSL_RETURN_IF_ERROR(ExpectAxis(x, 0));
  ABSL_RETURN_IF_ERROR(ExpectType(node.input(1), {DType::kI64, {}}, "the key"));
  ABSL_RETURN_IF_ERROR(ExpectIndices(node.input(2), x.dim(0)));
  const double ratio = node.attrs().GetFloat("ratio");
  if (ratio >= 0 && ratio < 1) return Types{{x.dtype(), x.shape()}};
  return Invalid("the ratio must be in [0, 1), not ", ratio);
}

Value Dropout(OpBuilder b, const Node& node) {
  const Value x = node.input(0);
  Shape whole = x.shape();
  whole[0] = node.attrs().GetInt("of");
  const Value factors =
      b.Emit(op::kDropout, {b.Full({DType::kF32, whole}, 1), node.input(1)},
             {{"ratio", node.attrs().GetFloat("ratio")},
              {"stream", node.attrs().GetInt("stream")},
              {"offset", node.attrs().GetInt("offset")}});
  const Value kept = b.Greater(b.Gather(factors, node.input(2), 0), 0);
  const double scale = 1 / (1 - node.attrs().GetFloat("ratio"));
  return b.Select(kept, b.Cast(b.Mul(b.Widen(x), scale), x.dtype()), 0);
}

Value DropoutGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  return b.Emit(op::kDropoutRows, {c.dy[0], node.input(1), node.input(2)},
                node.attrs());
}

}  // namespace

void AddRowOps(Registry& registry) {
  registry.AddOp({.key = std::string(op::kOrderRows),
                  .attributes = "slots:int",
                  .infer = InferOrder,
                  .can_fail = true});
  registry.AddKernel({"reference", std::string(op::kOrderRows), PrepareOrder});
  registry.AddOp({.key = std::string(op::kMoveRows),
                  .inputs = {3},
                  .infer = InferMove,
                  .decompose = Move,
                  .gradient = MoveGradient,
                  .exact = true});
  registry.AddOp({.key = std::string(op::kDropoutRows),
                  .inputs = {3},
                  .attributes = "of:int ratio:float stream:int offset:int?",
                  .infer = InferDropout,
                  .decompose = Dropout,
                  .gradient = DropoutGradient,
                  .may_overwrite = OverwritesFirstInput});
}

}  // namespace benday::padding
