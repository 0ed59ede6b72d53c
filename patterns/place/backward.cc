// Places the nodes that the model does not: gradients, sums and updates.

#include <algorithm>
#include <ranges>
#include <utility>
#include <vector>

#include "core/ir/rewrite.h"
#include "patterns/place/passes.h"
#include "patterns/step.h"
#include "patterns/strategy/strategy.h"

namespace benday::place {
namespace {

// The backward pass mirrors the forward one. Without periods, -1.
int LastPeriod(const Program& program, const Strategy& strategy) {
  const int forward = strategy.phases > 1
                          ? strategy.phases
                          : static_cast<int>(StageDevices(program).size());
  return forward > 0 ? 2 * (forward - 1) : -1;
}

}  // namespace

void SetPlacement(Graph& graph, Node* node, Placement placement) {
  if (node->origin().placement == placement) return;
  Origin origin = node->origin();
  origin.placement = placement;
  graph.SetOrigin(node, std::move(origin));
}

void Settle(Graph& graph, Placement otherwise) {
  const std::vector<Node*> nodes = graph.nodes();
  for (Node* node : nodes) {
    Placement latest;
    for (Value input : node->inputs()) {
      if (input.producer() == nullptr) continue;
      const Placement& from = input.producer()->origin().placement;
      if (from.device >= 0 && from.period >= latest.period) latest = from;
    }
    Placement placement = node->origin().placement;
    if (placement.device < 0) {
      placement = latest;
    } else if (node->origin().role != Role::kForward) {
      placement.period = std::max(placement.period, latest.period);
    }
    SetPlacement(graph, node, placement);
  }
  for (Node* node : std::views::reverse(nodes)) {
    if (node->origin().placement.device >= 0) continue;
    const Placement* first = nullptr;
    for (Value output : node->outputs()) {
      for (const Use& use : output.uses()) {
        if (use.user == nullptr) continue;
        const Placement& to = use.user->origin().placement;
        if (first == nullptr || to.period < first->period) first = &to;
      }
    }
    SetPlacement(graph, node, first != nullptr ? *first : otherwise);
  }
}

absl::StatusOr<bool> PlaceBackward(Program& program,
                                   const PassContext& context) {
  if (!HasPlacements(StrategyOf(context))) return false;
  for (Node* node : program.graph->nodes()) {
    if (node->origin().role != Role::kBackward) continue;
    Placement placement = node->origin().placement;
    if (placement.period >= 0) {
      placement.period =
          LastPeriod(program, StrategyOf(context)) - placement.period;
    }
    SetPlacement(*program.graph, node, placement);
  }
  return true;
}

absl::StatusOr<bool> PlaceRest(Program& program, const PassContext& context) {
  const Strategy& strategy = StrategyOf(context);
  if (!HasPlacements(strategy)) return false;
  const int device =
      StageDevices(program).empty() ? 0 : StageDevices(program)[0];
  Settle(*program.graph, {device, LastPeriod(program, strategy)});
  SortNodes(*program.graph, [&](const Node& node) {
    return Ints{IsAfterLoop(strategy, node) ? 1 : 0,
                strategy.phases > 1 ? node.origin().placement.period : 0};
  });
  return true;
}

}  // namespace benday::place
