#include "core/plugin/plugin.h"

#include "core/ir/rewrite.h"
#include "patterns/memory/budget.h"
#include "patterns/memory/passes.h"

namespace benday {
namespace {

absl::StatusOr<bool> RunSchedule(Program& program,
                                 const PassContext& /*context*/) {
  return ForEachGraph(*program.graph, Schedule);
}

absl::StatusOr<bool> RunRecompute(Program& program,
                                  const PassContext& context) {
  if (!context.savings.arena_target) return false;
  return Recompute(context.registry, *program.graph,
                   *context.savings.arena_target);
}

absl::StatusOr<bool> RunPlan(Program& program, const PassContext& /*context*/) {
  program.plan = PlanBuffers(*program.graph);
  return true;
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) {
  registry.AddBudgetSearch(benday::MeetBudget);
  registry.AddPass({.name = "preschedule",
                    .section = benday::Section::kSaveMemory,
                    .after = {"recompute?", "offload_activations?"},
                    .before = {"shard?", "offload_variables?"},
                    .run = benday::RunSchedule,
                    .summary = "Orders the nodes, so that loads and gathers go "
                               "where their readers end up"});
  registry.AddPass(
      {.name = "recompute_for_budget",
       .section = benday::Section::kSaveMemory,
       .after = {benday::kOtherPasses, "preschedule", "offload_variables?"},
       .run = benday::RunRecompute,
       .summary = "Recomputes until the arena meets a budget"});
  registry.AddPass(
      {.name = "schedule",
       .section = benday::Section::kSchedule,
       .run = benday::RunSchedule,
       .summary = "Delays writes until they can be made in place"});
  registry.AddPass(
      {.name = "reschedule",
       .section = benday::Section::kPlan,
       .before = {benday::kOtherPasses, "plan_buffers"},
       .run = benday::RunSchedule,
       .summary =
           "Schedules again, as fusion may have moved a read past a write"});
  registry.AddPass({.name = "plan_buffers",
                    .section = benday::Section::kPlan,
                    .after = {benday::kOtherPasses},
                    .run = benday::RunPlan,
                    .required = true,
                    .summary = "Gives each value an offset in one arena"});
}
