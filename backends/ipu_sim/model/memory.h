// What each tile of an IPU holds during a program.

#ifndef BENDAY_BACKENDS_IPU_SIM_MODEL_MEMORY_H_
#define BENDAY_BACKENDS_IPU_SIM_MODEL_MEMORY_H_

#include <cstdint>
#include <vector>

#include "backends/host/report.h"
#include "backends/host/residence.h"
#include "backends/ipu_sim/model/step_cost.h"

namespace benday::ipu_sim {

// The bytes of an IPU at its peak, by what a user can do about them.
struct Usage {
  int64_t weights = 0;  // And constants.
  int64_t optimizer_state = 0;
  int64_t activations = 0;  // And gradients.
  int64_t scratch = 0;
  int64_t code = 0;

  int64_t total() const {
    return weights + optimizer_state + activations + scratch + code;
  }
};

struct Memory {
  host::Report::Device report;  // But for its name and its time.
  Usage usage;
};

// The last `io_tiles` of the `tiles` hold no tensors.
Memory MapMemory(const host::Residence& residence,
                 const std::vector<StepCost>& costs, int ipu, int tiles,
                 int io_tiles);

}  // namespace benday::ipu_sim

#endif  // BENDAY_BACKENDS_IPU_SIM_MODEL_MEMORY_H_
