// The backward pass keeps the inputs of a GELU, a gate or a norm for its
// derivative, and so can compute its output again. For a tensor that would
// leave the caches, that takes little longer than reading it back.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "backends/cpu/passes/passes.h"
#include "core/base/status.h"
#include "core/ir/builder.h"
#include "core/ir/rewrite.h"
#include "core/plugin/pass.h"
#include "ops/composites/vocabulary.h"

namespace benday::cpu {
namespace {

struct Repeatable {
  op::Key op;
  op::Key gradient;
  int64_t least_bytes;
};

// A smaller GELU shares its work with its derivative instead.
constexpr Repeatable kRepeatable[] = {
    {op::kGelu, op::kGeluGrad, kLargeActivationBytes},
    {op::kGate, op::kGateGrad, 1 << 20},
    {op::kRmsNorm, op::kRmsNormGrad, 1 << 20}};

// The node that gives that input, if it is worth repeating.
const Node* WorthRepeating(const Node& reader, int input) {
  for (const Repeatable& kind : kRepeatable) {
    const Node* node = reader.ProducerOf(input, kind.op);
    if (node != nullptr && node->origin().role == Role::kForward &&
        node->output().type().bytes() >= kind.least_bytes &&
        std::ranges::any_of(node->input().uses(), [&](const Use& use) {
          return use.user != nullptr && use.user->is(kind.gradient);
        })) {
      return node;
    }
  }
  return nullptr;
}

absl::StatusOr<bool> RepeatIn(const Registry& registry, Graph& graph) {
  Builder b(registry, graph);
  std::vector<Value> repeated(graph.node_count());  // By the node's id.
  bool changed = false;
  for (Node* reader : graph.nodes()) {
    if (reader->origin().role != Role::kBackward) continue;
    for (int i = 0; i < reader->input_count(); ++i) {
      const Node* source = WorthRepeating(*reader, i);
      if (source == nullptr) continue;
      Value& again = repeated[source->id()];
      if (!again) {
        Origin origin = source->origin();
        origin.role = Role::kRecompute;
        b.InsertBefore(reader);
        b.set_origin(origin);
        again = b.Clone(*source, source->inputs()).Get(0);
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

void AddRepeating(Registry& registry) {
  registry.AddPass({.name = "cpu_repeat_gelu",
                    .section = Section::kBackend,
                    .before = {"cpu_share_gelu"},
                    .run = Run,
                    .backend = kBackend,
                    .summary = "Computes a large GELU, gate or RMS norm again "
                               "rather than keep its output"});
}

}  // namespace benday::cpu
