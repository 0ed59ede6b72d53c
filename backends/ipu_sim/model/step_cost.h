// What it costs to run each step of a program once.

#ifndef BENDAY_BACKENDS_IPU_SIM_MODEL_STEP_COST_H_
#define BENDAY_BACKENDS_IPU_SIM_MODEL_STEP_COST_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "backends/host/residence.h"
#include "backends/ipu_sim/model/device.h"
#include "backends/ipu_sim/model/estimate.h"
#include "backends/ipu_sim/model/tile.h"
#include "core/base/status.h"
#include "core/plugin/registry.h"

namespace benday::ipu_sim {

// A step that runs regions costs nothing besides their steps.
struct StepCost {
  enum class Kind : uint8_t { kCompute, kLink, kCollective, kStreaming, kHost };

  Kind kind = Kind::kCompute;
  double cycles = 0;
  Spread scratch;
  int64_t rounds = 1;        // Of compute or exchange, in its code.
  bool over_budget = false;  // No plan meets the memory proportion.

  // What a product's fullest tile holds beyond `scratch`, and its exchanges'
  // messages on each tile, unless an earlier step has the same plan.
  int64_t fullest_extra_bytes = 0;
  int64_t messages = 0;

  // One of kRoleNames. In a region that calls share, it is that of the call.
  std::string_view role;
};

absl::StatusOr<std::vector<StepCost>> CostSteps(
    const Registry& registry, const host::Residence& residence,
    const Device& device, const EstimateOptions& options);

double HostCycles(const Device& device, int64_t bytes);

// Such as "f32[2,3] f32[3] -> f32[2,3]".
std::string TypesOf(const Node& node);

}  // namespace benday::ipu_sim

#endif  // BENDAY_BACKENDS_IPU_SIM_MODEL_STEP_COST_H_
