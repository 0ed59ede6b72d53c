// The time of the ops that do not use the matrix unit. Their tensors are spread
// evenly over `tiles`, and like elements of two tensors are on the same tile.

#ifndef BENDAY_BACKENDS_IPU_SIM_MODEL_VECTOR_COST_H_
#define BENDAY_BACKENDS_IPU_SIM_MODEL_VECTOR_COST_H_

#include <cstdint>

#include "absl/types/span.h"
#include "core/ir/graph.h"

namespace benday::ipu_sim {

// Whether it only picks or reorders elements, which it can send to any tile.
bool IsMovement(const Node& node);

// Whether it can be part of a loop over elements, as a reduction can.
bool IsFusible(const Node& node);

// Whether it only changes the precision in which one node of the model works,
// which a kernel does as it loads or stores.
bool IsAbsorbed(const Node& cast);

// Of one kernel that computes `whole` by way of `parts`, which are fusible.
// Values between the parts stay in registers.
double FusedCycles(const Node& whole, absl::Span<const Node* const> parts,
                   int64_t tiles);

// Of any primitive but a product.
double PrimitiveCycles(const Node& node, int64_t tiles);

}  // namespace benday::ipu_sim

#endif  // BENDAY_BACKENDS_IPU_SIM_MODEL_VECTOR_COST_H_
