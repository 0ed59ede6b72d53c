// Folds the update of a weight into the product that gives its gradient. Each
// piece of the gradient is then used while it is in the L1 cache, and the
// weight and its state are fetched while the product computes.

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "backends/cpu/gemm.h"
#include "backends/cpu/kernels.h"
#include "core/base/status.h"
#include "core/ir/op.h"
#include "core/ir/rewrite.h"
#include "core/plugin/pass.h"
#include "ops/op_builder.h"
#include "optimizers/vocabulary.h"

namespace benday::cpu {
namespace {

constexpr int kWeight = 2;

struct UpdateOp {
  op::Key key;
  int tensors;  // The weight and its state.
  int scalars;
};

constexpr std::array<UpdateOp, 4> kUpdates = {{{op::kSgdUpdate, 1, 3},
                                               {op::kMomentumUpdate, 2, 6},
                                               {op::kMomentumAheadUpdate, 2, 6},
                                               {op::kAdamUpdate, 3, 9}}};

bool AreF32(const Values& values) {
  return std::ranges::all_of(
      values, [](Value value) { return value.dtype() == DType::kF32; });
}

// Of the first two inputs; or -1, unless they are matrices that agree on it.
int64_t DepthOf(const Node& node) {
  const Value a = node.input(0);
  const Value b = node.input(1);
  if (a.rank() != 2 || b.rank() != 2) return -1;
  const int64_t depth = a.dim(node.attrs().GetBool("transpose_a") ? 0 : 1);
  return depth == b.dim(node.attrs().GetBool("transpose_b") ? 1 : 0) ? depth
                                                                     : -1;
}

bool HasFoldableFactors(const Node& node) {
  const int64_t depth = DepthOf(node);
  return depth >= 1 && CanSink(node.input(0).size() / depth, depth,
                               node.input(1).size() / depth);
}

absl::StatusOr<Types> Infer(const Node& node) {
  const auto* update = std::ranges::find(
      kUpdates, node.attrs().GetString("update"), &UpdateOp::key);
  if (update == kUpdates.end() || !AreF32(node.inputs()) ||
      node.input_count() != kWeight + update->tensors + update->scalars) {
    return Invalid("takes two factors and the other f32 inputs of an update");
  }
  const int64_t depth = DepthOf(node);
  if (!HasFoldableFactors(node)) {
    return Invalid("takes matrices that share a side, of at most ", kMaxDepth,
                   " if their product is large");
  }
  const int64_t size =
      node.input(0).size() / depth * (node.input(1).size() / depth);
  Types types;
  for (int i = kWeight; i < node.input_count(); ++i) {
    const bool is_tensor = i < kWeight + update->tensors;
    if (node.input(i).size() != (is_tensor ? size : 1)) {
      return Invalid("input ", i, " cannot be ",
                     node.input(i).type().ToString());
    }
    if (is_tensor) types.push_back(node.input(i).type());
  }
  return types;
}

Attributes Transposes(const Node& node) {
  return {{"transpose_a", node.attrs().GetInt("transpose_a")},
          {"transpose_b", node.attrs().GetInt("transpose_b")}};
}

Values Decomposed(OpBuilder b, const Node& node) {
  const Value product =
      b.Emit(op::kMatMul, {node.input(0), node.input(1)}, Transposes(node));
  Values inputs(node.inputs().begin() + kWeight, node.inputs().end());
  inputs.insert(inputs.begin() + 1, b.Reshape(product, inputs[0].shape()));
  return b.builder().EmitAll(node.attrs().GetString("update"), inputs);
}

Values Fold(Builder& b, const Node& update) {
  // A smaller gradient stays in the L2 cache anyway.
  constexpr int64_t kSmallest = 64 << 10;
  const Node* product = SourceOf(update, 1, op::kMatMul, /*sole=*/true);
  if (product == nullptr || !AreF32(update.inputs()) ||
      !AreF32(update.outputs()) || !HasFoldableFactors(*product) ||
      product->output().size() < kSmallest) {
    return {};
  }
  Values inputs = update.inputs();
  inputs.erase(inputs.begin() + 1);
  inputs.insert(inputs.begin(), {product->input(0), product->input(1)});
  Attributes attrs = Transposes(*product);
  attrs.Set("update", std::string(update.op()));
  b.set_origin(product->origin());
  return b.EmitAll(kMatMulUpdate, inputs, attrs);
}

absl::StatusOr<bool> Run(Program& program, const PassContext& context) {
  std::vector<RewriteRule> rules;
  rules.reserve(kUpdates.size());
  for (const UpdateOp& update : kUpdates) rules.push_back({update.key, Fold});
  return Rewrite(context.registry, *program.graph, rules);
}

}  // namespace

void AddUpdateFolding(Registry& registry) {
  registry.AddOp(
      {.key = std::string(kMatMulUpdate),
       .inputs = {kWeight + 1, kVariadic},
       .attributes = "update:string transpose_a:int? transpose_b:int?",
       .infer = Infer,
       .decompose = Decomposed,
       .may_overwrite = [](const Node&, int output, int input) {
         return input == kWeight + output;
       }});
  registry.AddPass({"cpu_fold_updates", Stage::kBackend, 10, Run, kBackend});
}

}  // namespace benday::cpu
