// The ops that give a host backend the IPU's rounding and traps.

#ifndef BENDAY_BACKENDS_IPU_SIM_ROUNDING_H_
#define BENDAY_BACKENDS_IPU_SIM_ROUNDING_H_

#include "core/plugin/registry.h"
#include "ops/vocabulary.h"

namespace benday::ipu_sim {

// The backend that does the simulator's computing.
inline constexpr char kHostBackend[] = "cpu";

// ipu_round(x: f32, key: i64[]?) stream=S nan_on_overflow=0 -> f16. With a key,
// x becomes the half above it with a probability that grows linearly from the
// one below, by the random values of that key and stream. Infinities stay.
inline constexpr op::Key kRound = "ipu_round";

// ipu_trap(y, x...) what="op": a view of y, which fails if y has an infinity or
// a NaN though no x has.
inline constexpr op::Key kTrap = "ipu_trap";

void AddRoundingOps(Registry& registry);

}  // namespace benday::ipu_sim

#endif  // BENDAY_BACKENDS_IPU_SIM_ROUNDING_H_
