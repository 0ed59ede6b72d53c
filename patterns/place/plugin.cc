#include "core/plugin/plugin.h"

#include "patterns/place/passes.h"

namespace benday::place {
namespace {

void AddPasses(Registry& registry) {
  registry.AddPass({.name = "place",
                    .section = Section::kSimplify,
                    .before = {kOtherPasses},
                    .run = PlaceAsAnnotated,
                    .required = true,
                    .summary = "Checks and completes the model's devices, "
                               "stages and phases, or drops them"});
  registry.AddPass({.name = "place_automatically",
                    .section = Section::kForward,
                    .after = {kOtherPasses, "hoist_slices?"},
                    .run = PlaceAutomatically,
                    .required = true,
                    .summary = "Cuts the model among devices or phases"});
  registry.AddPass({.name = "place_backward",
                    .section = Section::kDifferentiate,
                    .after = {kOtherPasses, "autodiff?"},
                    .run = PlaceBackward,
                    .required = true,
                    .summary = "Mirrors the placements in the backward pass"});
  registry.AddPass({.name = "place_rest",
                    .section = Section::kAddOptimizer,
                    .after = {"add_optimizer?"},
                    .run = PlaceRest,
                    .required = true,
                    .summary = "Places the sums and the updates"});
  registry.AddPass({.name = "copy_between_devices",
                    .section = Section::kSaveMemory,
                    .after = {"recompute?", "shard?", "offload_variables?"},
                    .run = CopyBetweenDevices,
                    .required = true,
                    .summary = "Copies what a node reads from another device"});
}

}  // namespace
}  // namespace benday::place

BENDAY_PLUGIN(registry) { benday::place::AddPasses(registry); }
