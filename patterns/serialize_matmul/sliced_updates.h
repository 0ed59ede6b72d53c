// Uses each slice of a weight's gradient as soon as it is computed.

#ifndef BENDAY_PATTERNS_SERIALIZE_MATMUL_SLICED_UPDATES_H_
#define BENDAY_PATTERNS_SERIALIZE_MATMUL_SLICED_UPDATES_H_

#include "core/base/status.h"
#include "core/ir/graph.h"

namespace benday {

class Registry;

// Where a sliced gradient leads only to an update or an accumulation, makes
// that slice by slice and in place, so that the gradient never exists whole.
absl::StatusOr<bool> SliceUpdates(const Registry& registry, Graph& graph);

}  // namespace benday

#endif  // BENDAY_PATTERNS_SERIALIZE_MATMUL_SLICED_UPDATES_H_
