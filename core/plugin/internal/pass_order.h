// Sorts passes by their sections and their constraints.

#ifndef BENDAY_CORE_PLUGIN_INTERNAL_PASS_ORDER_H_
#define BENDAY_CORE_PLUGIN_INTERNAL_PASS_ORDER_H_

#include <vector>

#include "core/base/status.h"
#include "core/plugin/pass.h"

namespace benday {

// Refuses a cycle, and a constraint that the sections contradict. A constraint
// on a pass that is not among `passes` counts for nothing. Names break ties, so
// the order does not depend on how the plugins were loaded.
absl::StatusOr<std::vector<const PassDef*>> SortPasses(
    std::vector<const PassDef*> passes);

// Refuses a constraint that is not optional, and names none of `passes`.
absl::Status CheckConstraintsExist(const std::vector<const PassDef*>& passes);

}  // namespace benday

#endif  // BENDAY_CORE_PLUGIN_INTERNAL_PASS_ORDER_H_
