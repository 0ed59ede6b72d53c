// Keeps chosen variables in streaming memory: each is loaded just before it is
// read, and stored as soon as it has been updated.

#include <algorithm>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/ir/alias_analysis.h"
#include "ops/op_builder.h"
#include "patterns/memory/passes.h"

namespace benday {
namespace {

// Gives each cluster of nearby readers a load of its own.
void SplitLoad(Builder& b, const AliasAnalysis& order, Node& load) {
  constexpr int kNearby = 32;
  std::vector<Use> uses(load.output().uses().begin(),
                        load.output().uses().end());
  std::erase_if(uses, [](Use use) { return use.user == nullptr; });
  std::ranges::sort(uses, {},
                    [&](Use use) { return order.Position(*use.user); });
  Value loaded;
  int previous = 0;
  for (const Use& use : uses) {
    const int position = order.Position(*use.user);
    if (!loaded || position > previous + kNearby) {
      b.InsertBefore(use.user);
      // As a forward node, so that it too can be dropped and repeated.
      b.set_origin({load.origin().source, use.user->origin().placement});
      loaded = b.Clone(load, load.inputs()).Get(0);
      if (!loaded) return;
    }
    b.graph().SetInput(use.user, use.index, loaded);
    previous = position;
  }
  b.graph().EraseIfUnused(&load);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Graph>> WithStreamedVariables(
    const Registry& registry, const Graph& graph,
    const std::set<std::string>& names) {
  auto streamed = std::make_unique<Graph>();
  Builder b(registry, *streamed);
  Values arguments;
  std::vector<Node*> loads;
  for (Value parameter : graph.parameters()) {
    TensorType type = parameter.type();
    if (names.contains(parameter.name())) type.space = MemorySpace::kStreaming;
    Value argument =
        streamed->AddParameter(parameter.name(), type, parameter.kind());
    if (type.space != parameter.type().space) {
      argument = b.Emit(op::kLoad, argument);
      loads.push_back(argument.producer());
    }
    arguments.push_back(argument);
  }
  const Values values = b.Inline(graph, arguments);
  for (size_t i = 0; i < values.size() && b.ok(); ++i) {
    Result result = graph.results()[i];
    result.value = values[i];
    if (result.tied_to)
      result.tied_to = streamed->parameters()[result.tied_to.index()];
    if (result.tied_to && result.tied_to.type() != result.value.type()) {
      const Node* producer = result.value.producer();
      b.InsertBefore(producer != nullptr ? producer->next() : nullptr);
      b.set_origin(producer != nullptr ? producer->origin() : Origin());
      result.value = b.Emit(op::kStore, result.value);
    }
    if (b.ok()) streamed->AddResult(std::move(result));
  }
  ABSL_RETURN_IF_ERROR(b.status());
  const AliasAnalysis order(*streamed);
  for (Node* load : loads) SplitLoad(b, order, *load);
  ABSL_RETURN_IF_ERROR(b.status());
  return streamed;
}

absl::StatusOr<bool> AddPrefetches(const Registry& registry, Graph& graph) {
  Builder b(registry, graph);
  Node* previous = nullptr;
  bool changed = false;
  for (Node* node : graph.nodes()) {
    if (!node->is(op::kLoad)) continue;
    if (Node* earlier = std::exchange(previous, node)) {
      b.InsertBefore(earlier);
      b.set_origin(earlier->origin());
      const Value loaded = b.Emit(op::kLoad, {earlier->input(), node->input()});
      ABSL_RETURN_IF_ERROR(b.status());
      graph.ReplaceAllUses(earlier->output(), loaded);
      graph.EraseIfUnused(earlier);
      changed = true;
    }
  }
  return changed;
}

}  // namespace benday
