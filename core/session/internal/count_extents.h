// Evaluates the counter that a pass has given to PassContext::fix_extents.

#ifndef BENDAY_CORE_SESSION_INTERNAL_COUNT_EXTENTS_H_
#define BENDAY_CORE_SESSION_INTERNAL_COUNT_EXTENTS_H_

#include <cstdint>

#include "core/base/tensor.h"
#include "core/ir/graph.h"
#include "core/plugin/registry.h"

namespace benday {

Ints CountExtents(const Registry& registry, const Graph& counter,
                  const TensorMap& inputs, int64_t parts);

}  // namespace benday

#endif  // BENDAY_CORE_SESSION_INTERNAL_COUNT_EXTENTS_H_
