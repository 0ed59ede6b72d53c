// Gives each reader of a quantised weight or a rounded operand its own nodes
// for widening it. Otherwise the forward pass's wide copy would last until the
// backward pass had read it. Most readers later take those nodes in.

#include <cstddef>

#include "backends/cpu/passes/passes.h"
#include "core/ir/builder.h"
#include "ops/composites/vocabulary.h"
#include "ops/convolution/vocabulary.h"
#include "ops/quantized/vocabulary.h"

namespace benday::cpu {
namespace {

bool Converts(const Node* node) {
  return node != nullptr && (node->is(op::kReshape) || node->is(op::kCast));
}

bool Multiplies(const Node& node) {
  return node.is(op::kMatMul) || node.is(op::kLinearCrossEntropy) ||
         node.is(op::kConv) || node.is(op::kConvInputGrad) ||
         node.is(op::kConvFilterGrad);
}

// Where the conversions that give `factor` start to be worth sharing. That is
// `factor` itself if all are.
Value SharedSourceOf(const Node& reader, Value factor) {
  Value source = factor;
  while (Converts(source.producer())) source = source.producer()->input();
  const Node* producer = source.producer();
  if (producer != nullptr && producer->is(op::kDequantize))
    return producer->input();
  const Value narrow = NarrowSourceOf(factor);
  if (!narrow) return factor;
  // The backward product of a matrix that trains comes just before its update,
  // which has to fetch the weight anyway.
  const bool rounds_again =
      source.is(VariableKind::kFrozen) ||
      (reader.is(op::kMatMul) && source.is(VariableKind::kWeight));
  return rounds_again ? source : narrow;
}

Value CopyFrom(Builder& b, Value source, Value x) {
  if (x == source) return x;
  const Node& node = *x.producer();
  Values inputs = node.inputs();
  inputs[0] = CopyFrom(b, source, inputs[0]);
  for (size_t i = 1; i < inputs.size(); ++i) {
    // dequantize reads halves as they are.
    const Node* cast = inputs[i].producer();
    if (cast != nullptr && cast->is(op::kCast) && IsF32(*cast) &&
        IsFloat(cast->input().dtype())) {
      inputs[i] = cast->input();
    }
  }
  return b.Clone(node, inputs).Get(0);
}

absl::StatusOr<bool> Run(Program& program, const PassContext& context) {
  Graph& graph = *program.graph;
  Builder b(context.registry, graph);
  bool changed = false;
  for (Node* node : graph.nodes()) {
    if (!Multiplies(*node)) continue;
    for (const int input : {0, 1}) {
      const Value factor = node->input(input);
      const Value source = SharedSourceOf(*node, factor);
      if (source == factor) continue;
      b.InsertBefore(node);
      b.set_origin(node->origin());
      const Value copy = CopyFrom(b, source, factor);
      ABSL_RETURN_IF_ERROR(b.status());
      graph.SetInput(node, input, copy);
      changed = true;
    }
  }
  if (changed) graph.EraseUnused();
  return changed;
}

}  // namespace

void AddLateWidening(Registry& registry) {
  registry.AddPass({.name = "cpu_widen_late",
                    .section = Section::kLower,
                    .after = {kOtherPasses, "cpu_channels_last", "lower?",
                              "simplify_lowered?"},
                    .before = {"cpu_pack_weights"},
                    .run = Run,
                    .backend = kBackend,
                    .summary = "Widens a quantised or rounded operand for each "
                               "product on its own"});
}

}  // namespace benday::cpu
