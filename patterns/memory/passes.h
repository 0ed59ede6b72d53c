// The passes that decide when nodes run and where their values live.

#ifndef BENDAY_PATTERNS_MEMORY_PASSES_H_
#define BENDAY_PATTERNS_MEMORY_PASSES_H_

#include <cstdint>
#include <memory>
#include <set>
#include <string>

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

// A copy of `graph` whose parameters of these names are in streaming memory.
absl::StatusOr<std::unique_ptr<Graph>> WithStreamedVariables(
    const Registry& registry, const Graph& graph,
    const std::set<std::string>& names);

// Tells each load which value the next one reads. Returns whether any did.
absl::StatusOr<bool> AddPrefetches(const Registry& registry, Graph& graph);

// Plans the graph in its present order.
BufferPlan PlanBuffers(const Graph& graph);

}  // namespace benday

#endif  // BENDAY_PATTERNS_MEMORY_PASSES_H_
