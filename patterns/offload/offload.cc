// Keeps tensors in streaming memory between their uses. Each is stored as soon
// as it has been computed, and loaded just before it is read.

#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "core/ir/alias_analysis.h"
#include "core/ir/rewrite.h"
#include "core/plugin/plugin.h"
#include "ops/op_builder.h"
#include "patterns/step.h"
#include "patterns/strategy/strategy.h"

namespace benday {
namespace {

class ActivationOffloader {
 public:
  ActivationOffloader(const PassContext& context, Graph& graph)
      : strategy_(StrategyOf(context)),
        graph_(graph),
        aliases_(graph),
        b_(context.registry, graph) {}

  absl::StatusOr<bool> Run() {
    std::vector<std::pair<Use, Value>> changes;
    for (Node* node : graph_.nodes()) {
      if (node->origin().role > Role::kBackward) continue;
      for (int i = 0; i < node->input_count(); ++i) {
        const Value root = aliases_.Root(node->input(i));
        if (root.producer() == nullptr ||
            Period(*node) <= Period(*root.producer()) + 1 ||
            !StorageOfActivation(strategy_, root).off_chip) {
          continue;
        }
        changes.emplace_back(Use{node, i}, Load(*node, node->input(i)));
      }
    }
    ABSL_RETURN_IF_ERROR(b_.status());
    for (const auto& [use, loaded] : changes) {
      graph_.SetInput(use.user, use.index, loaded);
    }
    if (stored_.empty()) return false;
    graph_.EraseUnused();
    return true;
  }

 private:
  // A value is worth storing if it sits out a whole period. Without phases,
  // that is the turn from the forward pass to the backward one.
  int Period(const Node& node) const {
    const Origin& origin = node.origin();
    if (strategy_.phases > 1) return origin.placement.period;
    return origin.role == Role::kForward ? 0 : 2;
  }

  // `value`, as the same view of a root that has been loaded for `reader`.
  Value Load(Node& reader, Value value) {
    const Node& producer = *value.producer();
    Origin origin = reader.origin();
    origin.tensor = producer.origin().tensor;
    Value& loaded =
        loaded_[{value.id(), Period(reader), origin.placement.device}];
    if (loaded) return loaded;
    const bool is_root = aliases_.Root(value) == value;
    const Value source =
        is_root ? Store(value) : Load(reader, producer.input());
    b_.InsertBefore(&reader);
    b_.set_origin(std::move(origin));
    if (is_root) return loaded = b_.Emit(op::kLoad, source);
    // A check is a view, and has passed.
    return loaded =
               CanFail(producer) ? source : b_.Clone(producer, source).Get(0);
  }

  Value Store(Value root) {
    Value& stored = stored_[root.id()];
    if (stored) return stored;
    EmitAfter(b_, root);
    return stored = b_.Emit(op::kStore, root);
  }

  const Strategy& strategy_;
  Graph& graph_;
  AliasAnalysis aliases_;
  Builder b_;
  std::map<int, Value> stored_;  // By value id.
  std::map<std::tuple<int, int, int>, Value> loaded_;
};

// A pipeline keeps its activations in stashes, and places those itself.
absl::StatusOr<bool> OffloadActivations(Program& program,
                                        const PassContext& context) {
  if (StageDevices(program).size() > 1) return false;
  return ActivationOffloader(context, *program.graph).Run();
}

bool IsOffChip(const PassContext& context, Value parameter) {
  return context.savings.streamed.contains(parameter.name()) ||
         StorageOfVariable(StrategyOf(context), parameter).off_chip;
}

absl::StatusOr<bool> OffloadVariables(Program& program,
                                      const PassContext& context) {
  Graph& graph = *program.graph;
  Builder b(context.registry, graph);
  std::vector<Node*> loads;
  for (Value parameter : Values(graph.parameters())) {
    if (!IsOffChip(context, parameter)) continue;
    TensorType type = parameter.type();
    type.space = MemorySpace::kStreaming;
    b.InsertBefore(graph.first_node());
    const Value loaded =
        b.Emit(op::kLoad, graph.ReplaceParameter(parameter, type));
    ABSL_RETURN_IF_ERROR(b.status());
    graph.ReplaceAllUses(parameter, loaded);
    loads.push_back(loaded.producer());
  }
  if (loads.empty()) return false;

  std::vector<Result> results = graph.results();
  for (Result& result : results) {
    if (result.tied_to.type().space == MemorySpace::kDevice) continue;
    EmitAfter(b, result.value);
    result.value = b.Emit(op::kStore, result.value);
  }
  ABSL_RETURN_IF_ERROR(b.status());
  graph.SetResults(std::move(results));
  const AliasAnalysis order(graph);
  for (Node* load : loads) {
    SplitAmongReaders(b, StrategyOf(context), order, *load);
  }
  ABSL_RETURN_IF_ERROR(b.status());
  return true;
}

// Tells each load which value the next one reads, if that exists already.
absl::StatusOr<bool> AddPrefetches(const Registry& registry, Graph& graph) {
  Builder b(registry, graph);
  Node* previous = nullptr;
  bool changed = false;
  for (Node* node : graph.nodes()) {
    if (!node->is(op::kLoad)) continue;
    Node* earlier = std::exchange(previous, node);
    if (earlier == nullptr || !node->input().is_parameter()) continue;
    b.InsertBefore(earlier);
    b.set_origin(earlier->origin());
    const Value loaded = b.Emit(op::kLoad, {earlier->input(), node->input()});
    ABSL_RETURN_IF_ERROR(b.status());
    graph.ReplaceAllUses(earlier->output(), loaded);
    graph.EraseIfUnused(earlier);
    changed = true;
  }
  return changed;
}

absl::StatusOr<bool> Prefetch(Program& program, const PassContext& context) {
  return ForEachGraph(*program.graph, [&](Graph& graph) {
    return AddPrefetches(context.registry, graph);
  });
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) {
  registry.AddPass({.name = "offload_activations",
                    .section = benday::Section::kSaveMemory,
                    .after = {"recompute?"},
                    .run = benday::OffloadActivations,
                    .summary = "Keeps activations in streaming memory"});
  registry.AddPass({.name = "offload_variables",
                    .section = benday::Section::kSaveMemory,
                    .after = {"offload_activations", "shard?", "unify_norms?"},
                    .run = benday::OffloadVariables,
                    .required = true,
                    .summary = "Keeps variables in streaming memory"});
  registry.AddPass({.name = "prefetch",
                    .section = benday::Section::kSchedule,
                    .after = {benday::kOtherPasses, "schedule?"},
                    .run = benday::Prefetch,
                    .summary = "Tells each load what the next one reads"});
}
