// Folds a multiplication into the sum that follows it, as in variances, norms
// and the gradients of scales, so that the products are never stored.

#include <string>

#include "backends/cpu/passes/passes.h"
#include "core/base/status.h"
#include "core/ir/rewrite.h"
#include "core/plugin/pass.h"
#include "ops/op_builder.h"
#include "ops/type_rules.h"

namespace benday::cpu {
namespace {

absl::StatusOr<Types> Infer(const Node& node) {
  const Value x = node.input(0);
  ABSL_RETURN_IF_ERROR(
      ExpectType(node.input(1), x.type(), "the second factor"));
  return InferReduce(node);
}

Value Decomposed(OpBuilder b, const Node& node) {
  return b.Emit(op::kReduceSum, b.Mul(node.input(0), node.input(1)),
                node.attrs());
}

Value Fold(OpBuilder b, const Node& sum) {
  const Node* mul = sum.ProducerOf(0, op::kMul);
  if (mul == nullptr || !sum.input().has_one_use() || !HasF32Elements(sum) ||
      mul->input(0).type() != mul->input(1).type()) {
    return {};
  }
  return b.Emit(kSumOfProducts, mul->inputs(), sum.attrs());
}

absl::StatusOr<bool> Run(Program& program, const PassContext& context) {
  return Rewrite(context.registry, *program.graph, {{op::kReduceSum, Fold}});
}

}  // namespace

void AddSumFolding(Registry& registry) {
  registry.AddOp({.key = std::string(kSumOfProducts),
                  .inputs = {2},
                  .attributes = "axes:ints",
                  .infer = Infer,
                  .decompose = Decomposed});
  registry.AddPass(
      {.name = "cpu_fold_sums",
       .section = Section::kBackend,
       .before = {"watch_updates?", "cpu_expand"},
       .run = Run,
       .backend = kBackend,
       .summary = "Merges a multiplication with the sum that follows"});
}

}  // namespace benday::cpu
