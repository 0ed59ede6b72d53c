#include "core/plugin/plugin.h"

#include "core/ir/rewrite.h"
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
  using benday::Stage;
  // So that loads and gathers go where their readers end up.
  registry.AddPass(
      {"preschedule", Stage::kSaveMemory, -45, benday::RunSchedule});
  registry.AddPass(
      {"recompute_for_budget", Stage::kSaveMemory, 0, benday::RunRecompute});
  registry.AddPass({"schedule", Stage::kSchedule, 0, benday::RunSchedule});
  // A backend's fusion may have moved a read past a write.
  registry.AddPass({"reschedule", Stage::kPlan, -1, benday::RunSchedule});
  registry.AddPass({.name = "plan_buffers",
                    .stage = Stage::kPlan,
                    .run = benday::RunPlan,
                    .required = true});
}
