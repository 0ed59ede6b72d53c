// Places the forward pass.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "core/ir/rewrite.h"
#include "patterns/place/passes.h"
#include "patterns/runs.h"
#include "patterns/strategy/notes.h"
#include "patterns/strategy/strategy.h"

namespace benday::place {
namespace {

// Those that will be left after constants have been folded.
std::vector<Node*> RunningNodes(const Graph& graph) {
  std::vector<bool> runs(graph.node_count());
  std::vector<Node*> nodes;
  for (Node* node : graph.nodes()) {
    runs[node->id()] = std::ranges::any_of(node->inputs(), [&](Value input) {
      return input.producer()
                 ? runs[input.producer()->id()]
                 : input.is_parameter() && !input.is(VariableKind::kFrozen);
    });
    if (runs[node->id()]) nodes.push_back(node);
  }
  return nodes;
}

bool AnyHasPeriod(const std::vector<Node*>& nodes) {
  return std::ranges::any_of(nodes, [](const Node* node) {
    return node->origin().placement.period >= 0;
  });
}

absl::Status CheckRange(const Node& node, const char* what, int number,
                        int count) {
  if (count == 0 || number < count) return absl::OkStatus();
  return Invalid(node.origin().source, " is placed in ", what, " ", number,
                 ", but there are only ", count);
}

absl::Status CheckFlow(const Graph& graph, const char* what) {
  for (const Node* node : graph.nodes()) {
    for (Value input : node->inputs()) {
      if (input.producer() == nullptr) continue;
      const Origin& from = input.producer()->origin();
      if (from.placement.period <= node->origin().placement.period) continue;
      return Invalid(node->origin().source, " reads '", from.tensor,
                     "' from a later ", what);
    }
  }
  return absl::OkStatus();
}

absl::Status PlaceByPhase(Graph& graph, const Strategy& strategy) {
  for (Node* node : graph.nodes()) {
    Placement placement = node->origin().placement;
    ABSL_RETURN_IF_ERROR(
        CheckRange(*node, "phase", placement.period, strategy.phases));
    const int device =
        placement.period < 0 ? -1 : placement.period % strategy.devices;
    if (device >= 0 && placement.device >= 0 &&
        placement.device % strategy.devices != device) {
      return Invalid(node->origin().source, " is on device ", placement.device,
                     ", but its phase ", placement.period, " runs on device ",
                     device);
    }
    placement.device = device;
    SetPlacement(graph, node, placement);
  }
  Settle(graph, {.device = 0, .period = 0});
  return CheckFlow(graph, "phase");
}

// Returns the device of each stage, as the model numbers them.
absl::StatusOr<std::map<int, int>> FindStages(Graph& graph,
                                              const std::vector<Node*>& nodes) {
  const bool annotated = AnyHasPeriod(nodes);
  std::map<int, int> devices;
  for (Node* node : nodes) {
    Placement placement = node->origin().placement;
    if (!annotated) placement.period = placement.device;
    if (placement.period < 0) {
      return Invalid(node->origin().source,
                     " has no pipeline stage, though other nodes have one");
    }
    SetPlacement(graph, node, placement);
    const int device =
        devices.emplace(placement.period, placement.device).first->second;
    if (device != placement.device) {
      return Invalid("pipeline stage ", placement.period, " is on the devices ",
                     device, " and ", placement.device, ", but must be on one");
    }
  }
  return devices;
}

// Numbers the stages from 0, with neighbours on one device as one.
absl::Status PlaceByStage(Program& program, const std::vector<Node*>& nodes) {
  Graph& graph = *program.graph;
  ABSL_ASSIGN_OR_RETURN(const auto devices, FindStages(graph, nodes));
  std::map<int, int> numbers;
  std::vector<int> forward;
  for (const auto& [stage, device] : devices) {
    if (!numbers.empty() && !numbers.contains(stage - 1)) {
      return Invalid("the pipeline has a stage ", stage, " but no stage ",
                     stage - 1);
    }
    if (numbers.empty() || forward.back() != device) {
      forward.push_back(device);
    }
    numbers[stage] = static_cast<int>(forward.size()) - 1;
  }
  program.facts.Set(Pipelining{std::move(forward)});
  Settle(graph, {.device = 0, .period = 0});
  ABSL_RETURN_IF_ERROR(CheckFlow(graph, "pipeline stage"));
  for (Node* node : graph.nodes()) {
    Placement placement = node->origin().placement;
    placement.period = numbers[placement.period];
    SetPlacement(graph, node, placement);
  }
  return absl::OkStatus();
}

absl::Status CheckPipeline(const Program& program, const PassContext& context) {
  const Strategy& strategy = StrategyOf(context);
  const auto forward = std::ssize(StageDevices(program));
  const int64_t stages = context.training ? 2 * forward - 1 : forward;
  const int64_t parts = strategy.steps * strategy.micro_batches;
  const bool accumulates = strategy.micro_batches > 1;
  if (parts < stages) {
    return Invalid("a pipeline of ", stages, " stages needs at least ", stages,
                   accumulates ? " micro-batches" : " steps", ", but has ",
                   parts);
  }
  if (stages > 1 && !accumulates && context.training != nullptr &&
      !context.training->clip_groups.empty()) {
    return Invalid("a pipeline can clip gradients only with accumulation, ",
                   "since its stages otherwise update at different times");
  }
  return absl::OkStatus();
}

// An integer that falls as the node's priority rises.
int64_t Lateness(const Node& node) {
  const auto bits =
      std::bit_cast<int64_t>(node.origin().notes.GetFloat(kPriorityNote));
  return bits < 0 ? bits & INT64_MAX : -bits;
}

absl::Status Complete(Program& program, const PassContext& context) {
  const Strategy& strategy = StrategyOf(context);
  Graph& graph = *program.graph;
  if (strategy.phases > 1) {
    ABSL_RETURN_IF_ERROR(PlaceByPhase(graph, strategy));
  } else if (HasPlacements(strategy)) {
    const std::vector<Node*> nodes = RunningNodes(graph);
    std::vector<Placement> given;
    for (const Node* node : nodes) {
      const Placement& placement = given.emplace_back(node->origin().placement);
      if (placement.device < 0) {
        return Invalid(node->origin().source,
                       " has no device (virtual graph), ",
                       "which manual placement needs on every node");
      }
      ABSL_RETURN_IF_ERROR(
          CheckRange(*node, "device", placement.device, strategy.devices));
    }
    // Constants go wherever they are read.
    for (Node* node : graph.nodes()) SetPlacement(graph, node, {});
    for (size_t i = 0; i < nodes.size(); ++i) {
      SetPlacement(graph, nodes[i], given[i]);
    }
    if (strategy.pipeline && !nodes.empty()) {
      ABSL_RETURN_IF_ERROR(PlaceByStage(program, nodes));
      ABSL_RETURN_IF_ERROR(CheckPipeline(program, context));
    } else {
      Settle(graph, {.device = 0});
    }
  }
  SortNodes(graph, [](const Node& node) {
    return Ints{node.origin().placement.period, Lateness(node)};
  });
  return absl::OkStatus();
}

bool IsAutomatic(const Graph& graph, const Strategy& strategy) {
  return strategy.phases > 1 ? !AnyHasPeriod(graph.nodes())
                             : strategy.placing == Placing::kAutomatic;
}

// Moves each cut to the end of the model's node that it falls in. A running
// statistic that one stage read and the next one wrote would miss updates.
void KeepSourcesWhole(const std::vector<Node*>& nodes, std::vector<int>& runs) {
  for (size_t i = 1; i < nodes.size(); ++i) {
    const bool inside = nodes[i]->origin() == nodes[i - 1]->origin();
    runs[i] = runs[i - 1] + (!inside && runs[i] > runs[i - 1] ? 1 : 0);
  }
}

// Makes the notes on where a node runs its placement, as far as the strategy
// has a use for them. Returns whether it had any, or a placement.
absl::StatusOr<bool> TakeNotes(Graph& graph, Node* node,
                               const Strategy& strategy) {
  constexpr int64_t kHighest = 65535;
  if (node->origin().notes.empty() && node->origin().placement == Placement())
    return false;
  Origin origin = node->origin();
  int device = origin.placement.device;
  int stage = origin.placement.period;
  int phase = origin.placement.period;
  for (const auto& [note, number] :
       {std::pair(+kDeviceNote, &device), std::pair(+kStageNote, &stage),
        std::pair(+kPhaseNote, &phase)}) {
    if (!origin.notes.Has(note)) continue;
    const int64_t given = origin.notes.GetInt(note, kHighest + 1);
    if (given < -1 || given > kHighest) {
      return Invalid(origin.source, ": attribute '", note,
                     "' must be an int from 0 to ", kHighest);
    }
    *number = static_cast<int>(given);
    origin.notes.Erase(note);
  }
  const bool manual = strategy.placing == Placing::kManual;
  origin.placement = {manual ? device : -1,
                      manual && strategy.pipeline ? stage : -1};
  if (strategy.phases > 1) origin.placement.period = phase;
  graph.SetOrigin(node, std::move(origin));
  return std::max({device, stage, phase}) >= 0;
}

bool AssignsVariables(const Graph& graph) {
  return std::ranges::any_of(graph.results(), [](const Result& result) {
    return static_cast<bool>(result.tied_to);
  });
}

}  // namespace

absl::StatusOr<bool> PlaceAsAnnotated(Program& program,
                                      const PassContext& context) {
  const Strategy& strategy = StrategyOf(context);
  const bool manual = strategy.placing == Placing::kManual;
  const Strategy none;
  bool annotated = false;
  const auto filter = [&](Graph& graph) -> absl::StatusOr<bool> {
    // A region runs wherever its node does.
    const bool top = &graph == program.graph.get();
    for (Node* node : graph.nodes()) {
      if (top && manual && graph.EraseIfUnused(node)) continue;
      annotated |= node->origin().notes.Has(kPriorityNote);
      ABSL_ASSIGN_OR_RETURN(const bool asked,
                            TakeNotes(graph, node, top ? strategy : none));
      annotated |= asked;
    }
    return true;
  };
  ABSL_RETURN_IF_ERROR(ForEachGraph(*program.graph, filter).status());
  if (!annotated && !HasPlacements(strategy)) return false;
  if (IsAutomatic(*program.graph, strategy)) return true;
  ABSL_RETURN_IF_ERROR(Complete(program, context));
  return true;
}

absl::StatusOr<bool> PlaceAutomatically(Program& program,
                                        const PassContext& context) {
  const Strategy& strategy = StrategyOf(context);
  Graph& graph = *program.graph;
  if (!IsAutomatic(graph, strategy)) return false;
  const bool phased = strategy.phases > 1;
  const std::vector<Node*> nodes = RunningNodes(graph);
  std::vector<int> runs =
      CutIntoRuns(graph, nodes, phased ? strategy.phases : strategy.devices,
                  /*with_weights=*/true);
  if (strategy.pipeline && AssignsVariables(graph)) {
    KeepSourcesWhole(nodes, runs);
  }
  for (Node* node : graph.nodes()) SetPlacement(graph, node, {});
  for (size_t i = 0; i < nodes.size(); ++i) {
    SetPlacement(graph, nodes[i],
                 phased ? Placement{.period = runs[i]} : Placement{runs[i]});
  }
  ABSL_RETURN_IF_ERROR(Complete(program, context));
  return true;
}

}  // namespace benday::place
