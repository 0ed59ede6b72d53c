// Decomposes the composites that the backend does not keep whole.

#include "core/ir/alias_analysis.h"
#include "core/ir/rewrite.h"
#include "core/plugin/plugin.h"

namespace benday {
namespace {

absl::StatusOr<bool> Lower(Program& program, const PassContext& context) {
  const auto unsupported = [&](const Node& node) {
    return !context.backend.Supports(node);
  };
  ABSL_ASSIGN_OR_RETURN(
      const bool changed,
      Decompose(context.registry, *program.graph, unsupported));
  const auto check = [&](Graph& graph) -> absl::StatusOr<bool> {
    for (const Node* node : graph.nodes()) {
      if (IsView(*node) || !unsupported(*node)) continue;
      return InContext(node->origin().source,
                       Unsupported("this device cannot run '", node->op(),
                                   "' on ", node->input().type().ToString()));
    }
    return changed;
  };
  return ForEachGraph(*program.graph, check);
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) {
  registry.AddPass({.name = "lower",
                    .section = benday::Section::kLower,
                    .run = benday::Lower,
                    .required = true,
                    .summary = "Decomposes what the backend lacks"});
}
