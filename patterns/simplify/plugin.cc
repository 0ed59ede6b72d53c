// Runs the simplifier after each section that leaves it something to do.

#include "core/plugin/plugin.h"

#include <utility>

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
  const auto add = [&](PassDef def, void (*add_more)(Rules&) = nullptr) {
    Rules own = rules;
    if (add_more != nullptr) add_more(own);
    def.run = [own](Program& program, const PassContext& context) {
      // A copy, since folding counts what it makes.
      return Run(Rules(own), program, context);
    };
    registry.AddPass(std::move(def));
  };
  add({.name = "simplify",
       .section = Section::kSimplify,
       .summary = "Folds constants, removes dead and repeated nodes, and "
                  "applies identities"});
  for (const auto& [name, section] :
       {std::pair("simplify_recognized", Section::kRecognize),
        std::pair("simplify_gradients", Section::kAddOptimizer)}) {
    add({.name = name,
         .section = section,
         .after = {kOtherPasses},
         .summary = "Simplifies again"});
  }
  add({.name = "simplify_lowered",
       .section = Section::kLower,
       .after = {kOtherPasses},
       .summary = "Simplifies again, and merges transposes across joined axes"},
      AddLateLayoutRules);
  add({.name = "hoist_slices",
       .section = Section::kForward,
       .summary = "Computes only the tokens that a classifier reads"},
      AddHoistingRules);
}

}  // namespace
}  // namespace benday::simplify

BENDAY_PLUGIN(registry) { benday::simplify::AddPasses(registry); }
