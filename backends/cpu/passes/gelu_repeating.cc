// The backward pass keeps a GELU's input for its derivative, and so can compute
// its output again. For a tensor that would leave the caches, that takes little
// longer than reading it back.

#include <algorithm>
#include <vector>

#include "backends/cpu/passes/passes.h"
#include "core/base/status.h"
#include "core/ir/builder.h"
#include "core/ir/rewrite.h"
#include "core/plugin/pass.h"

namespace benday::cpu {
namespace {

bool IsWorthRepeating(const Node& node) {
  return node.is(op::kGelu) && node.origin().role == Role::kForward &&
         node.output().type().bytes() >= kLargeActivationBytes &&
         std::ranges::any_of(node.input().uses(), [](const Use& use) {
           return use.user != nullptr && use.user->is(op::kGeluGrad);
         });
}

absl::StatusOr<bool> RepeatIn(const Registry& registry, Graph& graph) {
  Builder b(registry, graph);
  std::vector<Value> repeated(graph.node_count());  // By the id of a GELU.
  bool changed = false;
  for (Node* reader : graph.nodes()) {
    if (reader->origin().role != Role::kBackward) continue;
    for (int i = 0; i < reader->input_count(); ++i) {
      const Node* gelu = reader->ProducerOf(i, op::kGelu);
      if (gelu == nullptr || !IsWorthRepeating(*gelu)) continue;
      Value& again = repeated[gelu->id()];
      if (!again) {
        Origin origin = gelu->origin();
        origin.role = Role::kRecompute;
        b.InsertBefore(reader);
        b.set_origin(origin);
        again = b.Clone(*gelu, gelu->inputs()).Get(0);
        ABSL_RETURN_IF_ERROR(b.status());
      }
      graph.SetInput(reader, i, again);
      changed = true;
    }
  }
  return changed;
}

absl::StatusOr<bool> Run(Program& program, const PassContext& context) {
  return ForEachGraph(*program.graph, [&](Graph& graph) {
    return RepeatIn(context.registry, graph);
  });
}

}  // namespace

void AddGeluRepeating(Registry& registry) {
  registry.AddPass(
      {.name = "cpu_repeat_gelu",
       .section = Section::kBackend,
       .before = {"cpu_share_gelu"},
       .run = Run,
       .backend = kBackend,
       .summary = "Computes a large GELU again rather than keep its output"});
}

}  // namespace benday::cpu
