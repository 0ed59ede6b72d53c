// Where only some tokens' results are gathered from attention, as when padding
// is left out, it is told which. It then skips the queries after them.

#include <vector>

#include "backends/cpu/attention_ops.h"
#include "backends/cpu/passes/passes.h"
#include "core/ir/rewrite.h"
#include "patterns/padding/vocabulary.h"

namespace benday::cpu {
namespace {

// The gather of whole tokens that alone reads the result, or null.
const Node* GatherOf(const Node& attention) {
  const Value y = attention.output();
  for (Value seen = y; seen.has_one_use();) {
    const auto& [user, index] = seen.uses()[0];
    if (user == nullptr || index != 0) break;
    if (user->is(op::kGather) && user->attrs().GetInt("axis") == 0 &&
        seen.dim(0) == y.dim(0) * y.dim(1)) {
      return user;
    }
    if (!user->is(op::kReshape)) break;
    seen = user->output();
  }
  return nullptr;
}

absl::StatusOr<bool> TrimIn(const Registry& registry, Graph& graph) {
  Builder b(registry, graph);
  std::vector<bool> has_run(graph.node_count());
  bool changed = false;
  for (Node* node : graph.nodes()) {
    has_run[node->id()] = true;
    // Only a gradient that trims does without the skipped probabilities.
    if (!(node->is(op::kAttention) || node->is(kAttention)) ||
        !node->attrs().GetBool(op::kTrims) || node->attrs().GetBool("reads") ||
        !HasF32Elements(*node)) {
      continue;
    }
    const Node* gather = GatherOf(*node);
    if (gather == nullptr) continue;
    const Value tokens = gather->input(1);
    if (tokens.size() == 0 ||
        (tokens.producer() != nullptr && !has_run[tokens.producer()->id()])) {
      continue;
    }
    Values inputs = node->inputs();
    inputs.push_back(tokens);
    b.InsertBefore(node);
    b.set_origin(node->origin());
    const Values outputs = b.EmitAll(kAttention, inputs,
                                     Attributes(node->attrs()).Set("reads", 1));
    ABSL_RETURN_IF_ERROR(b.status());
    for (const Value output : node->outputs()) {
      graph.ReplaceAllUses(output, outputs[output.index()]);
    }
    graph.EraseIfUnused(node);
    changed = true;
  }
  return changed;
}

absl::StatusOr<bool> Run(Program& program, const PassContext& context) {
  return ForEachGraph(*program.graph, [&](Graph& graph) {
    return TrimIn(context.registry, graph);
  });
}

}  // namespace

void AddAttentionTrimming(Registry& registry) {
  registry.AddPass({.name = "cpu_trim_attention",
                    .section = Section::kBackend,
                    .after = {"cpu_narrow_attention"},
                    .before = {"cpu_narrow_rows"},
                    .run = Run,
                    .backend = kBackend,
                    .summary = "Skips the queries after the last that is read "
                               "of each sequence"});
}

}  // namespace benday::cpu
