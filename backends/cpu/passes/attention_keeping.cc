// Recomputing attention's probabilities takes a quarter of its gradient's time,
// so they are kept where that costs little memory.

#include <cstdint>
#include <map>
#include <vector>

#include "backends/cpu/attention_ops.h"
#include "backends/cpu/passes/passes.h"
#include "core/base/status.h"
#include "core/ir/builder.h"
#include "core/ir/rewrite.h"
#include "core/plugin/pass.h"
#include "ops/composites/vocabulary.h"

namespace benday::cpu {
namespace {

// The probabilities grow with the square of the length, and q, k and v do not.
bool IsWorthKeeping(const Node& attention) {
  if (!HasF32Elements(attention) || attention.attrs().GetBool("keeps")) {
    return false;
  }
  int64_t parts = 0;
  for (int i = 0; i < MaskInput(attention); ++i) {
    parts += attention.input(i).size();
  }
  const TensorType kept = KeptType(attention);
  return kept.size() <= parts && kept.bytes() < kLargeActivationBytes;
}

// What attention and its gradient have in common.
Ints Operands(const Node& node) {
  Ints operands;
  for (int i = 0; i <= MaskInput(node) + 1; ++i) {
    const Value input = node.input(i);
    operands.push_back(BeforeReshapes(input).id());
    operands.insert(operands.end(), input.shape().begin(), input.shape().end());
  }
  return operands;
}

// Returns the outputs of the node that takes its place.
Values ReplaceByKeeping(Builder& b, Node* node, op::Key key,
                        const Values& inputs) {
  Attributes attrs = node->attrs();
  attrs.Set("keeps", 1);
  b.InsertBefore(node);
  b.set_origin(node->origin());
  Values outputs = b.EmitAll(key, inputs, attrs);
  if (!b.ok()) return {};
  for (Value output : node->outputs()) {
    b.graph().ReplaceAllUses(output, outputs[output.index()]);
  }
  b.graph().EraseIfUnused(node);
  return outputs;
}

absl::StatusOr<bool> KeepIn(const Registry& registry, Graph& graph) {
  Builder b(registry, graph);
  std::map<Ints, Node*> unpaired;
  std::vector<std::pair<Node*, Node*>> pairs;
  for (Node* node : graph.nodes()) {
    if (node->is(op::kAttention) || node->is(kAttention)) {
      if (IsWorthKeeping(*node)) unpaired[Operands(*node)] = node;
    } else if (IsAttentionGrad(*node)) {
      const auto found = unpaired.find(Operands(*node));
      Attributes shared = node->attrs();
      shared.Erase(op::kGivesMask);
      if (found == unpaired.end() || found->second->attrs() != shared) continue;
      pairs.emplace_back(found->second, node);
      unpaired.erase(found);
    }
  }
  for (const auto& [forward, gradient] : pairs) {
    const Value kept =
        ReplaceByKeeping(b, forward, kAttention, forward->inputs()).Get(1);
    Values inputs = gradient->inputs();
    inputs.push_back(kept);
    ReplaceByKeeping(b, gradient, kAttentionGrad, inputs);
    ABSL_RETURN_IF_ERROR(b.status());
  }
  return !pairs.empty();
}

absl::StatusOr<bool> Run(Program& program, const PassContext& context) {
  if (context.savings.arena_target) return false;
  return ForEachGraph(*program.graph, [&](Graph& graph) {
    return KeepIn(context.registry, graph);
  });
}

}  // namespace

void AddAttentionKeeping(Registry& registry) {
  registry.AddPass({.name = "cpu_keep_attention",
                    .section = Section::kBackend,
                    .after = {"cpu_pack_attention"},
                    .run = Run,
                    .backend = kBackend,
                    .summary = "Keeps the probabilities of short sequences, "
                               "unless memory is short"});
}

}  // namespace benday::cpu
