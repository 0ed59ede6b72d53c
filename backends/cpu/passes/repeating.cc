// The backward pass keeps the inputs of a GELU, a gate or a norm for its
// derivative, and so can compute its output again. For a tensor that would
// leave the caches, that takes little longer than reading it back.

#include <algorithm>
#include <cstdint>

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

bool IsWorthRepeating(const Node& node) {
  return std::ranges::any_of(kRepeatable, [&](const Repeatable& kind) {
    return node.is(kind.op) &&
           node.output().type().bytes() >= kind.least_bytes &&
           std::ranges::any_of(node.input().uses(), [&](const Use& use) {
             return use.user != nullptr && use.user->is(kind.gradient);
           });
  });
}

// A new value for that input of `reader`, or null. A rounded copy is repeated
// with its source. `repeated` goes by the ids of nodes.
Value Again(Builder& b, const Node& reader, int input, Values& repeated) {
  const Node* node = reader.input(input).producer();
  if (node == nullptr || node->origin().role != Role::kForward ||
      node->origin().placement != reader.origin().placement) {
    return {};
  }
  if (repeated[node->id()]) return repeated[node->id()];
  Values inputs = node->inputs();
  if (node->is(op::kCast) || node->is(op::kReshape)) {
    inputs[0] = Again(b, *node, 0, repeated);
    if (!inputs[0]) return {};
  } else if (!IsWorthRepeating(*node)) {
    return {};
  }
  Origin origin = node->origin();
  origin.role = Role::kRecompute;
  b.set_origin(origin);
  return repeated[node->id()] = b.Clone(*node, inputs).Get(0);
}

absl::StatusOr<bool> RepeatIn(const Registry& registry, Graph& graph) {
  Builder b(registry, graph);
  Values repeated(graph.node_count());
  bool changed = false;
  for (Node* reader : graph.nodes()) {
    if (reader->origin().role != Role::kBackward) continue;
    b.InsertBefore(reader);
    for (int i = 0; i < reader->input_count(); ++i) {
      const Value again = Again(b, *reader, i, repeated);
      ABSL_RETURN_IF_ERROR(b.status());
      if (!again) continue;
      graph.SetInput(reader, i, again);
      changed = true;
    }
  }
  if (changed) graph.EraseUnused();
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
