// Places the nodes that the model does not: gradients, sums and updates.

#include <algorithm>
#include <ranges>
#include <tuple>
#include <utility>
#include <vector>

#include "core/ir/rewrite.h"
#include "patterns/place/passes.h"
#include "patterns/step.h"

namespace benday::place {
namespace {

int LastStage(const Program& program) {
  return program.stage_devices.empty()
             ? -1
             : 2 * (static_cast<int>(program.stage_devices.size()) - 1);
}

int LastPhase(const Strategy& strategy) {
  return strategy.phases > 1 ? 2 * (strategy.phases - 1) : -1;
}

auto Time(const Placement& placement) {
  return std::tuple(placement.phase, placement.stage);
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
      if (from.device >= 0 && Time(from) >= Time(latest)) latest = from;
    }
    Placement placement = node->origin().placement;
    if (placement.device < 0) {
      placement = latest;
    } else if (node->origin().role != Role::kForward) {
      placement.stage = std::max(placement.stage, latest.stage);
      placement.phase = std::max(placement.phase, latest.phase);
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
        if (first == nullptr || Time(to) < Time(*first)) first = &to;
      }
    }
    SetPlacement(graph, node, first != nullptr ? *first : otherwise);
  }
}

absl::StatusOr<bool> PlaceBackward(Program& program,
                                   const PassContext& context) {
  if (!HasPlacements(context.strategy)) return false;
  for (Node* node : program.graph->nodes()) {
    if (node->origin().role != Role::kBackward) continue;
    Placement placement = node->origin().placement;
    if (placement.stage >= 0) {
      placement.stage = LastStage(program) - placement.stage;
    }
    if (placement.phase >= 0) {
      placement.phase = LastPhase(context.strategy) - placement.phase;
    }
    SetPlacement(*program.graph, node, placement);
  }
  return true;
}

absl::StatusOr<bool> PlaceRest(Program& program, const PassContext& context) {
  const Strategy& strategy = context.strategy;
  if (!HasPlacements(strategy)) return false;
  const int device =
      program.stage_devices.empty() ? 0 : program.stage_devices[0];
  Settle(*program.graph, {device, LastStage(program), LastPhase(strategy)});
  SortNodes(*program.graph, [&](const Node& node) {
    return Ints{IsAfterLoop(strategy, node) ? 1 : 0,
                node.origin().placement.phase};
  });
  return true;
}

}  // namespace benday::place
