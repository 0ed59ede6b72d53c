// What a user can do about an IPU that overflows.

#ifndef BENDAY_BACKENDS_IPU_SIM_MODEL_ADVICE_H_
#define BENDAY_BACKENDS_IPU_SIM_MODEL_ADVICE_H_

#include <string>
#include <vector>

#include "backends/host/report.h"
#include "backends/ipu_sim/model/memory.h"
#include "core/ir/program.h"

namespace benday::ipu_sim {

// The only note that is not about memory.
inline constexpr char kAbridgedNote[] =
    "The timeline is abridged: some spans stand for many. The totals count "
    "everything.";

// The IPU that has the fullest tile.
int FullestIpu(const host::Report& report);

// A sentence for each large share of `usage`, the largest first.
std::vector<std::string> Advise(const Usage& usage, const host::Report& report,
                                const Program& program);

}  // namespace benday::ipu_sim

#endif  // BENDAY_BACKENDS_IPU_SIM_MODEL_ADVICE_H_
