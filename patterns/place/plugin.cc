#include "core/plugin/plugin.h"

#include "patterns/place/passes.h"

namespace benday::place {
namespace {

void AddPasses(Registry& registry) {
  const auto add = [&](const char* name, Stage stage, int order, auto run) {
    registry.AddPass({name, stage, order, run, "", /*required=*/true});
  };
  add("place", Stage::kSimplify, -20, PlaceAsAnnotated);
  add("place_automatically", Stage::kForward, 10, PlaceAutomatically);
  add("place_backward", Stage::kDifferentiate, 10, PlaceBackward);
  add("place_rest", Stage::kAddOptimizer, 10, PlaceRest);
  add("copy_between_devices", Stage::kSaveMemory, -20, CopyBetweenDevices);
}

}  // namespace
}  // namespace benday::place

BENDAY_PLUGIN(registry) { benday::place::AddPasses(registry); }
