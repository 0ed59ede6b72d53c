// Local rewrites: a rule looks at one node and builds its replacement.
//
//   // Replaces neg(neg(x)) with x.
//   Value CancelNegations(Builder&, const Node& outer) {
//     const Node* inner = outer.ProducerOf(0, "neg");
//     return inner != nullptr ? inner->input() : Value();
//   }
//
//   Rewrite(registry, graph, {{"neg", CancelNegations}});

#ifndef BENDAY_CORE_IR_REWRITE_H_
#define BENDAY_CORE_IR_REWRITE_H_

#include <functional>
#include <string_view>

#include "absl/types/span.h"
#include "core/base/status.h"
#include "core/ir/builder.h"
#include "core/ir/graph.h"

namespace benday {

struct RewriteRule {
  std::string_view op;  // The op that it matches, or empty for any.

  // Returns a value of the same type for each output, or nothing (or one null)
  // to leave the node alone. The builder inserts in front of the node, with its
  // origin. Nodes that end up unused are erased.
  std::function<Values(Builder&, const Node&)> replace;
};

// Applies the first matching rule to each node, in regions too, until none
// matches. Returns whether anything changed.
absl::StatusOr<bool> Rewrite(const Registry& registry, Graph& graph,
                             absl::Span<const RewriteRule> rules);

// Replaces the composites that `chosen` picks with their decompositions.
absl::StatusOr<bool> Decompose(const Registry& registry, Graph& graph,
                               const std::function<bool(const Node&)>& chosen);

// Reorders the nodes: of those whose inputs are ready, the one with the lowest
// `rank` goes next, and ties keep their order. Returns whether any moved.
bool SortNodes(Graph& graph, const std::function<Ints(const Node&)>& rank);

// Calls `visit` once on each region inside `graph`, innermost first, and then
// on `graph`. Returns whether any call returned true.
absl::StatusOr<bool> ForEachGraph(
    Graph& graph, const std::function<absl::StatusOr<bool>(Graph&)>& visit);

}  // namespace benday

#endif  // BENDAY_CORE_IR_REWRITE_H_
