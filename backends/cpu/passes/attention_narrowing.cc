// Attention that rounds its queries, keys and values gets them rounded, so that
// they are kept for its gradient in half the memory.

#include <algorithm>
#include <map>
#include <set>

#include "backends/cpu/attention_ops.h"
#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/passes/passes.h"
#include "core/ir/rewrite.h"
#include "ops/op_builder.h"

namespace benday::cpu {
namespace {

bool IsAttention(const Node& node) {
  return node.is(op::kAttention) || node.is(kAttention) ||
         IsAttentionGrad(node);
}

Values PartsOf(const Node& attention) {
  const Values& inputs = attention.inputs();
  return {inputs.begin(), inputs.begin() + MaskInput(attention)};
}

bool CanNarrow(const Node& node) {
  return IsAttention(node) && node.attrs().GetBool("rounds") &&
         HasF32Elements(node) &&
         std::ranges::all_of(PartsOf(node), [](Value part) {
           return part.dtype() == DType::kF32 && part.dim(-1) % 2 == 0;
         });
}

// Padding is put back after the rounding, which halves that copy.
Value Rounded(OpBuilder b, Value x) {
  const Node* gather = x.producer();
  if (gather == nullptr || !gather->is(op::kGather) ||
      gather->input().size() > x.size()) {
    return b.Cast(x, DType::kBF16);
  }
  return b.Emit(op::kGather,
                {b.Cast(gather->input(0), DType::kBF16), gather->input(1)},
                gather->attrs());
}

absl::StatusOr<bool> NarrowIn(const Registry& registry, Graph& graph) {
  const auto source_of = [](const Node& node) {
    return BeforeReshapes(node.input()).id();
  };
  std::set<int> forward;
  std::set<int> kept;  // The queries that both directions read.
  for (const Node* node : graph.nodes()) {
    if (!CanNarrow(*node)) continue;
    if (!IsAttentionGrad(*node)) {
      forward.insert(source_of(*node));
    } else if (forward.contains(source_of(*node))) {
      kept.insert(source_of(*node));
    }
  }

  Builder builder(registry, graph);
  const OpBuilder b(builder);
  std::map<int, Value> rounded;
  for (Node* node : graph.nodes()) {
    if (!CanNarrow(*node) || !kept.contains(source_of(*node))) continue;
    builder.InsertBefore(node);
    builder.set_origin(node->origin());
    Values inputs = node->inputs();
    for (int i = 0; i < MaskInput(*node); ++i) {
      const Value source = BeforeReshapes(inputs[i]);
      Value& narrow = rounded[source.id()];
      if (!narrow) narrow = Rounded(b, source);
      inputs[i] = b.Reshape(narrow, inputs[i].shape());
    }
    const Values outputs =
        builder.EmitAll(IsAttentionGrad(*node) ? kAttentionGrad : kAttention,
                        inputs, node->attrs());
    ABSL_RETURN_IF_ERROR(builder.status());
    for (const Value output : node->outputs()) {
      graph.ReplaceAllUses(output, outputs[output.index()]);
    }
  }
  if (!kept.empty()) graph.EraseUnused();
  return !kept.empty();
}

absl::StatusOr<bool> Run(Program& program, const PassContext& context) {
  if (!MultipliesPairs()) return false;
  return ForEachGraph(*program.graph, [&](Graph& graph) {
    return NarrowIn(context.registry, graph);
  });
}

}  // namespace

void AddAttentionNarrowing(Registry& registry) {
  registry.AddPass({.name = "cpu_narrow_attention",
                    .section = Section::kBackend,
                    .after = {"cpu_pack_attention", "cpu_keep_attention"},
                    .before = {"cpu_narrow_rows"},
                    .run = Run,
                    .backend = kBackend,
                    .summary = "Keeps rounded queries, keys and values in "
                               "bfloat16, if the processor has AVX-512 BF16"});
}

}  // namespace benday::cpu
