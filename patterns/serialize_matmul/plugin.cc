// Computes the products that a model asks for in slices. `choose_matmuls` makes
// each one op, which no rewrite swallows and whose gradients are sliced alike.
// `serialize_matmuls` takes those ops apart, once the updates are known.

#include "core/plugin/plugin.h"

#include "core/ir/rewrite.h"
#include "patterns/serialize_matmul/sliced_product.h"
#include "patterns/serialize_matmul/sliced_updates.h"
#include "patterns/serialize_matmul/vocabulary.h"

namespace benday {
namespace {

absl::StatusOr<bool> Choose(Program& program, const PassContext& context) {
  return Rewrite(context.registry, *program.graph,
                 {{op::kMatMul, SliceAsNoted}});
}

absl::StatusOr<bool> Serialize(Program& program, const PassContext& context) {
  ABSL_ASSIGN_OR_RETURN(const bool updated,
                        SliceUpdates(context.registry, *program.graph));
  ABSL_ASSIGN_OR_RETURN(
      const bool expanded,
      Decompose(context.registry, *program.graph,
                [](const Node& node) { return node.is(op::kSlicedMatMul); }));
  return updated || expanded;
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) {
  registry.AddOp(benday::SlicedMatMulOp());
  registry.AddPass(
      {.name = "choose_matmuls",
       .section = benday::Section::kSimplify,
       .after = {"place?"},
       .before = {benday::kOtherPasses, "widen_halves?", "simplify?"},
       .run = benday::Choose,
       .summary = "Shields the products that are to be serialised from other "
                  "rewrites"});
  registry.AddPass(
      {.name = "serialize_matmuls",
       .section = benday::Section::kDistribute,
       .after = {benday::kOtherPasses, "sparse_updates?"},
       .run = benday::Serialize,
       .summary = "Cuts products into slices, and updates slice by slice"});
}
