// Removes nodes that repeat an earlier one.

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "core/ir/graph.h"
#include "core/ir/op.h"
#include "ops/vocabulary.h"
#include "patterns/simplify/rules.h"
#include "patterns/strategy/notes.h"

namespace benday::simplify {

bool MergeCommonSubexpressions(Graph& graph) {
  std::map<std::pair<std::vector<int>, const OpDef*>, std::vector<const Node*>>
      seen;
  bool changed = false;
  for (Node* node : graph.nodes()) {
    // Filling memory again is cheaper than keeping it, or than copying it for
    // each reader that overwrites it.
    if (node->is(op::kBroadcast) && node->input().constant() != nullptr) {
      continue;
    }
    // Each product cuts its own slices, so that none is kept for another.
    if (node->origin().notes.GetInt(kSliceCountNote) > 1) continue;
    std::vector<int> inputs;
    for (Value input : node->inputs()) inputs.push_back(input.id());
    std::vector<const Node*>& alike = seen[{std::move(inputs), &node->def()}];
    const auto twin = std::ranges::find_if(alike, [&](const Node* earlier) {
      return earlier->attrs() == node->attrs() &&
             earlier->regions() == node->regions() &&
             earlier->origin().placement == node->origin().placement;
    });
    if (twin == alike.end()) {
      alike.push_back(node);
      continue;
    }
    for (Value output : node->outputs()) {
      graph.ReplaceAllUses(output, (*twin)->output(output.index()));
    }
    graph.EraseIfUnused(node);
    changed = true;
  }
  return changed;
}

}  // namespace benday::simplify
