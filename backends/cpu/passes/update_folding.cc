// Folds the update of a weight into the product that gives its gradient. Each
// piece of the gradient is then used while it is in the L1 cache, and the
// weight and its state are fetched while the product computes. Then folds in
// the look at what the update has written.

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/passes/passes.h"
#include "core/base/status.h"
#include "core/ir/op.h"
#include "core/ir/rewrite.h"
#include "core/plugin/pass.h"
#include "ops/op_builder.h"
#include "ops/regions.h"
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
  return depth >= 1 && CanHaveEpilogue(node.input(0).size() / depth, depth,
                                       node.input(1).size() / depth);
}

const UpdateOp* FindUpdate(std::string_view key) {
  const auto* update = std::ranges::find(kUpdates, key, &UpdateOp::key);
  return update != kUpdates.end() ? update : nullptr;
}

absl::StatusOr<Types> Infer(const Node& node) {
  const UpdateOp* update = FindUpdate(node.attrs().GetString("update"));
  if (update == nullptr || !IsFactor(node, 0) || !IsFactor(node, 1) ||
      !AreF32(Part(node.inputs(), kWeight)) ||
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
  if (node.attrs().GetBool("watched")) types.push_back({DType::kF32});
  return types;
}

absl::StatusOr<Types> InferWatched(const Node& node) {
  const UpdateOp* update = FindUpdate(node.attrs().GetString("update"));
  if (update == nullptr || !AreF32(node.inputs()) || node.input().size() == 0 ||
      node.input_count() != 1 + update->tensors + update->scalars) {
    return Invalid("takes the f32 inputs of an update");
  }
  Types types;
  for (int i = 0; i < node.input_count(); ++i) {
    const bool is_tensor = i <= update->tensors;
    if (node.input(i).size() != (is_tensor ? node.input().size() : 1)) {
      return Invalid("input ", i, " cannot be ",
                     node.input(i).type().ToString());
    }
    if (is_tensor && i != 1) types.push_back(node.input(i).type());
  }
  types.push_back({DType::kF32});
  return types;
}

Values Watched(OpBuilder b, const Node& node, const Values& inputs) {
  Values outputs = b.EmitAll(node.attrs().GetString("update"), inputs);
  const Value sum = b.Total(outputs.Get(outputs.size() == 3 ? 2 : 0));
  outputs.push_back(b.Sub(sum, sum));
  return outputs;
}

Attributes Transposes(const Node& node) {
  return {{"transpose_a", node.attrs().GetInt("transpose_a")},
          {"transpose_b", node.attrs().GetInt("transpose_b")}};
}

Values Decomposed(OpBuilder b, const Node& node) {
  const Value product = b.Emit(op::kMatMul,
                               {AsMultiplied(b, node, node.input(0)),
                                AsMultiplied(b, node, node.input(1))},
                               Transposes(node));
  Values inputs(node.inputs().begin() + kWeight, node.inputs().end());
  inputs.insert(inputs.begin() + 1, b.Reshape(product, inputs[0].shape()));
  if (node.attrs().GetBool("watched")) return Watched(b, node, inputs);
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

// Replaces `update`, and whatever watches its outputs, with one node.
void FoldWatches(Builder& b, Node& update) {
  Values watches;
  for (const Value output : update.outputs()) {
    for (const Use& use : output.uses()) {
      if (use.user == nullptr || !use.user->is(op::kUnsoundness)) continue;
      watches.push_back(use.user->output());
    }
  }
  if (watches.empty()) return;
  b.InsertBefore(&update);
  b.set_origin(update.origin());
  Attributes attrs = update.attrs();
  const Values outputs =
      update.is(kMatMulUpdate)
          ? b.EmitAll(kMatMulUpdate, update.inputs(), attrs.Set("watched", 1))
          : b.EmitAll(kWatchedUpdate, update.inputs(),
                      {{"update", std::string(update.op())}});
  if (!b.ok()) return;
  for (const Value watch : watches)
    b.graph().ReplaceAllUses(watch, outputs.back());
  for (const Value output : update.outputs()) {
    b.graph().ReplaceAllUses(output, outputs[output.index()]);
  }
}

absl::StatusOr<bool> FoldAllWatches(Program& program,
                                    const PassContext& context) {
  Builder b(context.registry, *program.graph);
  for (Node* node : program.graph->nodes()) {
    if (node->is(kMatMulUpdate) ||
        (FindUpdate(node->op()) != nullptr && AreF32(node->inputs()) &&
         node->input().size() > 0 &&
         node->input(1).size() == node->input().size())) {
      FoldWatches(b, *node);
    }
  }
  ABSL_RETURN_IF_ERROR(b.status());
  return program.graph->EraseUnused();
}

}  // namespace

void AddUpdateFolding(Registry& registry) {
  registry.AddOp({.key = std::string(kMatMulUpdate),
                  .inputs = {kWeight + 1, kVariadic},
                  .attributes = "update:string transpose_a:int? "
                                "transpose_b:int? watched:int? rounds:int?",
                  .infer = Infer,
                  .decompose = Decomposed,
                  .may_overwrite = [](const Node& node, int output, int input) {
                    return input == kWeight + output &&
                           !(node.attrs().GetBool("watched") &&
                             output == node.output_count() - 1);
                  }});
  registry.AddOp({.key = std::string(kWatchedUpdate),
                  .inputs = {1, kVariadic},
                  .attributes = "update:string",
                  .infer = InferWatched,
                  .decompose =
                      [](OpBuilder b, const Node& node) {
                        return Watched(b, node, node.inputs());
                      },
                  .may_overwrite =
                      [](const Node& node, int output, int /*input*/) {
                        return output < node.output_count() - 1;
                      }});
  registry.AddPass({.name = "cpu_fold_watches",
                    .section = Section::kBackend,
                    .after = {"watch_updates?"},
                    .before = {"lower_watches?"},
                    .run = FoldAllWatches,
                    .backend = kBackend,
                    .summary = "Watches an update within its own loop"});
  registry.AddPass({.name = "cpu_fold_updates",
                    .section = Section::kBackend,
                    .before = {"watch_updates?", "cpu_expand"},
                    .run = Run,
                    .backend = kBackend,
                    .summary = "Merges a weight's update with the product that "
                               "gives its gradient"});
}

}  // namespace benday::cpu
