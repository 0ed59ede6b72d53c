#include "core/plugin/plugin.h"

#include "patterns/replicate/passes.h"

BENDAY_PLUGIN(registry) {
  using benday::Stage;
  benday::AddExchangeOps(registry);
  const auto add = [&](const char* name, Stage stage, int order, auto run) {
    registry.AddPass({name, stage, order, run, "", /*required=*/true});
  };
  add("replicate", Stage::kDifferentiate, 30, benday::Replicate);
  add("unify_norms", Stage::kSaveMemory, -35, benday::UnifyNorms);
  // Its name puts it just before `plan_buffers`, so nothing moves its nodes.
  add("overlap_exchanges", Stage::kPlan, 0, benday::OverlapExchanges);
}
