#include "patterns/widen/roundings.h"

#include <algorithm>
#include <set>
#include <vector>

#include "core/ir/op.h"
#include "ops/vocabulary.h"

namespace benday::widen {
namespace {

// The nodes of a region are looked at on their own.
bool IsExact(const Node& node) {
  return node.def().exact || !node.regions().empty();
}

bool IsStatedCast(const Node& node) {
  return node.is(op::kCast) && node.attrs().GetBool("stated");
}

// A formula in f32 ends with a cast that the model does not state. So does the
// copy of a weight that trains, which computes nothing.
bool ComputesHalves(const Node& node) {
  if (!IsHalf(node.output().dtype()) || IsExact(node)) return false;
  return !node.is(op::kCast) ||
         !(IsStatedCast(node) || node.input().kind() == ValueKind::kVariable);
}

bool IsCastBack(Value half) {
  std::set<const Node*> seen;
  for (Values waiting = half; !waiting.empty();) {
    const Value value = waiting.back();
    waiting.pop_back();
    for (const Use& use : value.uses()) {
      if (use.user == nullptr || !seen.insert(use.user).second) continue;
      if (IsStatedCast(*use.user)) return true;
      if (IsExact(*use.user)) waiting.push_back(use.user->output());
    }
  }
  return false;
}

bool IsAlsoReadExactly(Value wide) {
  return std::ranges::any_of(wide.uses(), [](const Use& use) {
    return use.user != nullptr && !use.user->is(op::kCast);
  });
}

void AddNodes(const Graph& graph, std::vector<const Node*>& nodes) {
  for (const Node* node : graph.nodes()) {
    nodes.push_back(node);
    for (const Region& region : node->regions()) AddNodes(*region, nodes);
  }
}

}  // namespace

std::set<const Node*> DeliberateRoundings(const Graph& graph) {
  std::vector<const Node*> nodes;
  AddNodes(graph, nodes);
  const bool is_mixed = std::ranges::any_of(
      nodes, [](const Node* node) { return ComputesHalves(*node); });
  std::set<const Node*> roundings;
  for (const Node* node : nodes) {
    if (!IsStatedCast(*node) || !IsHalf(node->output().dtype())) continue;
    if (!is_mixed ||
        (IsAlsoReadExactly(node->input()) && IsCastBack(node->output()))) {
      roundings.insert(node);
    }
  }
  return roundings;
}

}  // namespace benday::widen
