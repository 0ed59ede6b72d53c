// Has a product round its results while they are in registers. A cast would
// read them back, often from the cache of another core.

#include <vector>

#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/passes/passes.h"
#include "core/ir/rewrite.h"
#include "ops/op_builder.h"

namespace benday::cpu {
namespace {

// Of a product's result, through any reshapes.
struct Readers {
  std::vector<Node*> roundings;
  bool has_others = false;
};

void FindReaders(const Node& product, Value x, Readers& readers) {
  for (const auto& [user, index] : x.uses()) {
    if (user != nullptr && user->is(op::kReshape)) {
      FindReaders(product, user->output(), readers);
    } else if (user != nullptr && user->is(op::kCast) &&
               user->output().dtype() == DType::kBF16 &&
               user->origin().placement == product.origin().placement &&
               // Or its copy would be held until the backward pass.
               user->origin().role == product.origin().role) {
      readers.roundings.push_back(user);
    } else {
      readers.has_others = true;
    }
  }
}

bool CanNarrow(const Node& node) {
  return (node.is(kMatMulAdd) || node.is(kMatMulMul) ||
          node.is(kCodedMatMul)) &&
         node.attrs().GetBool("rounds") && !node.attrs().Has("gives") &&
         HasF32Elements(node);
}

absl::StatusOr<bool> NarrowIn(const PassContext& context, Graph& graph) {
  Builder builder(context.registry, graph);
  const OpBuilder b(builder);
  bool changed = false;
  for (Node* product : graph.nodes()) {
    if (!CanNarrow(*product) || !context.backend.Supports(*product)) continue;
    Readers readers;
    FindReaders(*product, product->output(), readers);
    if (readers.roundings.empty()) continue;

    const bool gives_both = readers.has_others || !NeedsNoWideResult(*product);
    builder.InsertBefore(product);
    builder.set_origin(product->origin());
    const Values results =
        builder.EmitAll(product->op(), product->inputs(),
                        Attributes(product->attrs())
                            .Set("gives", gives_both ? "both" : "narrow"));
    ABSL_RETURN_IF_ERROR(builder.status());
    for (const Node* cast : readers.roundings) {
      const Value narrow = b.Reshape(results.back(), cast->output().shape());
      ABSL_RETURN_IF_ERROR(builder.status());
      graph.ReplaceAllUses(cast->output(), narrow);
    }
    if (gives_both) graph.ReplaceAllUses(product->output(), results[0]);
    changed = true;
  }
  if (changed) graph.EraseUnused();
  return changed;
}

absl::StatusOr<bool> Run(Program& program, const PassContext& context) {
  if (!MultipliesPairs()) return false;
  return ForEachGraph(*program.graph,
                      [&](Graph& graph) { return NarrowIn(context, graph); });
}

}  // namespace

void AddProductNarrowing(Registry& registry) {
  registry.AddPass({.name = "cpu_narrow_products",
                    .section = Section::kBackend,
                    .after = {"cpu_narrow_attention", "cpu_fold_branches"},
                    .before = {"watch_updates?", "cpu_expand"},
                    .run = Run,
                    .backend = kBackend,
                    .summary = "Merges a product with the rounding of its "
                               "result, if the processor has AVX-512 BF16"});
}

}  // namespace benday::cpu
