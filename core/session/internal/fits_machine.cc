#include "core/session/internal/fits_machine.h"

#include <cstdint>

#include "core/base/machine_memory.h"

namespace benday {

absl::Status CheckFitsMachine(const MemoryPlan& plan, const Program& program) {
  const int64_t available = MachineMemoryBytes();
  int64_t needed = plan.peak_bytes();
  for (const Result& result : program.graph->results()) {
    if (!result.tied_to)
      needed += result.value.type().bytes() * program.local_replicas();
  }
  if (needed <= available) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("these inputs need ", BytesToString(needed),
                   " of memory, and the machine has ", BytesToString(available),
                   " for this process; use a smaller batch or, to train, set a "
                   "memory_budget"));
}

}  // namespace benday
