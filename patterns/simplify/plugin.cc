// Runs the simplifier after each stage that leaves it something to do.

#include "core/plugin/plugin.h"

#include "core/ir/rewrite.h"
#include "patterns/simplify/rules.h"

namespace benday::simplify {
namespace {

bool Clean(Graph& graph) {
  const bool removed = graph.EraseUnused();
  return MergeCommonSubexpressions(graph) || removed;
}

// Many rules need a value to have one reader, which cleaning can bring about.
absl::StatusOr<bool> Run(const Rules& rules, Program& program,
                         const PassContext& context) {
  ABSL_ASSIGN_OR_RETURN(bool changed, ForEachGraph(*program.graph, Clean));
  for (bool again = true; again;) {
    ABSL_ASSIGN_OR_RETURN(again,
                          Rewrite(context.registry, *program.graph, rules));
    if (!again) break;
    changed = true;
    ABSL_ASSIGN_OR_RETURN(again, ForEachGraph(*program.graph, Clean));
  }
  return changed;
}

void AddPasses(Registry& registry) {
  Rules rules;
  AddFoldingRules(rules);
  AddArithmeticRules(rules);
  AddLayoutRules(rules);
  AddIndexingRules(rules);
  const auto add = [&](const char* name, Stage stage, int order) {
    registry.AddPass({name, stage, order,
                      [rules](Program& program, const PassContext& context) {
                        // A copy, since folding counts what it makes.
                        return Run(Rules(rules), program, context);
                      }});
  };
  add("simplify", Stage::kSimplify, 0);
  add("simplify_recognized", Stage::kRecognize, 100);
  add("simplify_gradients", Stage::kAddOptimizer, 100);
  add("simplify_lowered", Stage::kLower, 100);
  AddHoistingRules(rules);
  add("hoist_slices", Stage::kForward, 0);
}

}  // namespace
}  // namespace benday::simplify

BENDAY_PLUGIN(registry) { benday::simplify::AddPasses(registry); }
