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

absl::StatusOr<bool> RunStream(Program& program, const PassContext& context) {
  if (context.savings.streamed.empty()) return false;
  Schedule(*program.graph);  // Loads go where their readers end up.
  ABSL_ASSIGN_OR_RETURN(program.graph,
                        WithStreamedVariables(context.registry, *program.graph,
                                              context.savings.streamed));
  return true;
}

absl::StatusOr<bool> RunPrefetch(Program& program, const PassContext& context) {
  return AddPrefetches(context.registry, *program.graph);
}

absl::StatusOr<bool> RunPlan(Program& program, const PassContext& /*context*/) {
  program.plan = PlanBuffers(*program.graph);
  return true;
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) {
  using benday::Stage;
  registry.AddPass({"recompute", Stage::kSaveMemory, 0, benday::RunRecompute});
  registry.AddPass({.name = "stream_variables",
                    .stage = Stage::kSaveMemory,
                    .order = -10,
                    .run = benday::RunStream,
                    .required = true});
  registry.AddPass({"prefetch", Stage::kSchedule, 10, benday::RunPrefetch});
  registry.AddPass({"schedule", Stage::kSchedule, 0, benday::RunSchedule});
  // A backend's fusion may have moved a read past a write.
  registry.AddPass({"reschedule", Stage::kPlan, -1, benday::RunSchedule});
  registry.AddPass({.name = "plan_buffers",
                    .stage = Stage::kPlan,
                    .run = benday::RunPlan,
                    .required = true});
}
