// When each IPU of a replica does what. Times are in cycles.

#ifndef BENDAY_BACKENDS_IPU_SIM_MODEL_TIMELINE_H_
#define BENDAY_BACKENDS_IPU_SIM_MODEL_TIMELINE_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "backends/host/report.h"
#include "backends/host/residence.h"
#include "backends/ipu_sim/model/step_cost.h"

namespace benday::ipu_sim {

struct Timeline {
  double cycles = 0;
  std::vector<double> busy;    // For each IPU.
  std::vector<int64_t> calls;  // For each step.
  std::vector<host::Report::Span> spans;
  bool abridged = false;  // Some spans stand for many.
  std::optional<double> pipeline_utilisation;
};

// Transfers with the host take no time in it. With `overlap_streaming`, an IPU
// goes on computing during those with streaming memory.
Timeline Schedule(const host::Residence& residence,
                  const std::vector<StepCost>& costs, bool overlap_streaming);

}  // namespace benday::ipu_sim

#endif  // BENDAY_BACKENDS_IPU_SIM_MODEL_TIMELINE_H_
