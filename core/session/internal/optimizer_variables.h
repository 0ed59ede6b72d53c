// The variables that training adds to those of the weights.

#ifndef BENDAY_CORE_SESSION_INTERNAL_OPTIMIZER_VARIABLES_H_
#define BENDAY_CORE_SESSION_INTERNAL_OPTIMIZER_VARIABLES_H_

#include "core/base/status.h"
#include "core/plugin/optimizer.h"
#include "core/plugin/pass.h"
#include "core/plugin/registry.h"
#include "core/session/internal/variable_store.h"

namespace benday {

// Checks `training`, and adds its slots and hyperparameters. Any that the store
// has already stay: tasks that share an optimizer share them. After an error in
// `training` the store is as it was.
absl::Status AddOptimizerVariables(const Registry& registry,
                                   const Training& training,
                                   const Division& division,
                                   VariableStore& store);

}  // namespace benday

#endif  // BENDAY_CORE_SESSION_INTERNAL_OPTIMIZER_VARIABLES_H_
