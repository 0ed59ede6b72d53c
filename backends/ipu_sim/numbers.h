// The IPU's arithmetic, as a rewrite that a host backend can then run.

#ifndef BENDAY_BACKENDS_IPU_SIM_NUMBERS_H_
#define BENDAY_BACKENDS_IPU_SIM_NUMBERS_H_

#include <memory>

#include "core/base/status.h"
#include "core/ir/graph.h"
#include "core/plugin/registry.h"

namespace benday::ipu_sim {

struct Arithmetic {
  bool stochastic_rounding = false;
  bool nan_on_overflow = false;  // Otherwise a half saturates.

  // Fails the run when a node makes an infinity or a NaN from finite numbers.
  bool traps = false;
};

// Refuses inputs, weights and outputs of the types that the hardware lacks.
absl::Status CheckTypes(const Graph& graph);

// A copy of `graph`, with the same parameters and results, in which each node
// that computes halves does so in f32 and then rounds as an IPU does. For
// stochastic rounding the graph must have kSeedVariable and kStepVariable.
absl::StatusOr<std::unique_ptr<Graph>> WithArithmetic(
    const Registry& registry, const Graph& graph, const Arithmetic& arithmetic);

}  // namespace benday::ipu_sim

#endif  // BENDAY_BACKENDS_IPU_SIM_NUMBERS_H_
