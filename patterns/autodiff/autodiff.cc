// Reverse-mode autodiff: adds the gradient of each trained weight as a result.

#include <string>
#include <vector>

#include "core/ir/rewrite.h"
#include "core/plugin/plugin.h"
#include "ops/backpropagate.h"
#include "ops/op_builder.h"

namespace benday {
namespace {

absl::StatusOr<Value> FindLoss(const Graph& graph, const std::string& name) {
  for (const Result& result : graph.results()) {
    if (result.name != name) continue;
    if (result.value.size() == 1 && IsFloat(result.value.dtype())) {
      return result.value;
    }
    return Invalid("the loss '", name, "' must be one float, but it is ",
                   LongDTypeName(result.value.dtype()),
                   ShapeToString(result.value.shape()));
  }
  return Invalid("the loss '", name, "' is no result of the program");
}

absl::StatusOr<bool> Differentiate(Program& program,
                                   const PassContext& context) {
  if (context.training == nullptr) return false;
  Graph& graph = *program.graph;
  ABSL_RETURN_IF_ERROR(Decompose(context.registry, graph, [](const Node& node) {
                         return !node.def().gradient;
                       }).status());
  ABSL_ASSIGN_OR_RETURN(const Value loss,
                        FindLoss(graph, context.training->loss));
  Values weights;
  for (const WeightGroup& group : context.training->groups) {
    for (const std::string& name : group.weights) {
      if (Value weight = graph.FindParameter(name)) weights.push_back(weight);
    }
  }

  Builder b(context.registry, graph);
  b.set_origin({.role = Role::kBackward});
  const Values gradients =
      Backpropagate(b, loss, OpBuilder(b).Full(loss.type(), 1), weights);
  ABSL_RETURN_IF_ERROR(b.status());
  for (size_t i = 0; i < weights.size(); ++i) {
    if (!gradients[i]) continue;
    graph.AddResult({gradients[i], GradientName(weights[i].name())});
  }
  // Rules give the gradient of every input, needed or not.
  for (Node* node : graph.nodes()) graph.EraseIfUnused(node);
  return true;
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) {
  registry.AddPass({.name = "autodiff",
                    .stage = benday::Stage::kDifferentiate,
                    .run = benday::Differentiate,
                    .required = true});
}
