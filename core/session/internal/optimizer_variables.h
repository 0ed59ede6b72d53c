// The variables that training adds to those of the weights.

#ifndef BENDAY_CORE_SESSION_INTERNAL_OPTIMIZER_VARIABLES_H_
#define BENDAY_CORE_SESSION_INTERNAL_OPTIMIZER_VARIABLES_H_

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/plugin/optimizer.h"
#include "core/plugin/registry.h"

namespace benday {

// Checks `training`, and returns its state and hyperparameters at their start.
absl::StatusOr<TensorMap> OptimizerVariables(const Registry& registry,
                                             const Training& training,
                                             const TensorMap& weights);

}  // namespace benday

#endif  // BENDAY_CORE_SESSION_INTERNAL_OPTIMIZER_VARIABLES_H_
