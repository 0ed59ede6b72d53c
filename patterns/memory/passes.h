// The passes that decide when nodes run and where their values live.

#ifndef BENDAY_PATTERNS_MEMORY_PASSES_H_
#define BENDAY_PATTERNS_MEMORY_PASSES_H_

#include <cstdint>

#include "core/base/status.h"
#include "core/ir/buffer_plan.h"
#include "core/ir/graph.h"
#include "core/plugin/registry.h"

namespace benday {

// Delays the nodes that give tied results until they can work in place: after
// the other readers of the parameter and, for a variable, after all checks.
// Otherwise the order stays. Returns whether it changed.
bool Schedule(Graph& graph);

// Drops forward values, and computes them again where they are next read, until
// the live values fit in `target` bytes or nothing more helps. Returns whether
// it changed the graph.
absl::StatusOr<bool> Recompute(const Registry& registry, Graph& graph,
                               int64_t target);

// Plans the graph in its present order.
BufferPlan PlanBuffers(const Graph& graph);

}  // namespace benday

#endif  // BENDAY_PATTERNS_MEMORY_PASSES_H_
