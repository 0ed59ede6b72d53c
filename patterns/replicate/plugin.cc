#include "core/plugin/plugin.h"

#include "patterns/replicate/passes.h"

BENDAY_PLUGIN(registry) {
  benday::AddExchangeOps(registry);
  registry.AddPass({.name = "replicate",
                    .section = benday::Section::kDifferentiate,
                    .after = {benday::kOtherPasses, "autodiff?",
                              "place_backward?", "accumulate?"},
                    .run = benday::Replicate,
                    .required = true,
                    .summary = "Sums the gradients over replicas"});
  registry.AddPass({.name = "unify_norms",
                    .section = benday::Section::kSaveMemory,
                    .after = {"preschedule?", "shard?"},
                    .run = benday::UnifyNorms,
                    .required = true,
                    .summary = "Gives every rank the same bits for a norm"});
  registry.AddPass(
      {.name = "overlap_exchanges",
       .section = benday::Section::kPlan,
       .after = {benday::kOtherPasses, "reschedule?"},
       .before = {"plan_buffers?"},
       .run = benday::OverlapExchanges,
       .required = true,
       .summary = "Starts sums among ranks early, and waits for them late"});
}
