// Reverse-mode autodiff: adds the gradient of each trained weight as a result.

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "core/ir/rewrite.h"
#include "core/plugin/plugin.h"
#include "ops/backpropagate.h"
#include "ops/op_builder.h"
#include "patterns/step.h"

namespace benday {
namespace {

// What needs a gradient, under the name that the gradient gets.
std::vector<Result> Sources(const Graph& graph, const Training& training) {
  std::vector<Result> sources;
  for (const WeightGroup& group : training.groups) {
    for (const std::string& name : group.weights) {
      if (Value weight = graph.FindParameter(name)) {
        sources.push_back(
            {.value = weight, .name = GradientName(name), .gradient_of = name});
      }
    }
  }
  for (const Node* node : graph.nodes()) {
    if (node->is(op::kMark) && node->attrs().Has("watched")) {
      sources.push_back({node->output(),
                         PartGradientName(node->attrs().GetString("watched"))});
    }
  }
  return sources;
}

// NaN counts as large.
Value CountLarge(OpBuilder b, Value gradient, double edge) {
  EmitAfter(b.builder(), gradient);
  const Value small = b.Less(b.Abs(b.Widen(gradient)), edge);
  const Value count = b.Total(b.Cast(b.Not(small), DType::kI32));
  const Value size =
      b.Full({DType::kI32, {1}}, static_cast<double>(gradient.size()));
  return b.Concat({b.Reshape(count, {1}), size}, 0);
}

// Puts counts beside the gradients of tracked tensors, or in their place.
void AddCounts(OpBuilder b, const Training& training,
               std::vector<Result>& results) {
  for (const std::string& name : training.tracked) {
    const auto found =
        std::ranges::find(results, PartGradientName(name), &Result::name);
    if (found == results.end()) continue;
    Result count = {CountLarge(b, found->value, training.large_gradient),
                    LargeCountName(name)};
    if (std::ranges::count(training.watched, name) == 0) results.erase(found);
    results.push_back(std::move(count));
  }
}

absl::StatusOr<bool> Differentiate(Program& program,
                                   const PassContext& context) {
  if (context.training == nullptr) return false;
  Graph& graph = *program.graph;
  ABSL_RETURN_IF_ERROR(Decompose(context.registry, graph, [](const Node& node) {
                         return !node.def().gradient;
                       }).status());
  const Training& training = *context.training;
  const Value loss = graph.FindResult(training.loss);
  if (!loss) return Invalid("the loss '", training.loss, "' is no result");
  const std::vector<Result> sources = Sources(graph, training);
  Values values;
  for (const Result& source : sources) values.push_back(source.value);

  Builder builder(context.registry, graph);
  const OpBuilder b(builder);
  Origin origin = loss.producer() ? loss.producer()->origin() : Origin();
  origin.role = Role::kBackward;
  builder.set_origin(origin);
  const Value seed = b.Broadcast(
      b.Cast(LossScale(builder, training), loss.dtype()), loss.shape());
  const Values gradients = Backpropagate(builder, loss, seed, values);
  ABSL_RETURN_IF_ERROR(builder.status());

  std::vector<Result> results = graph.results();
  std::erase_if(results, [&](const Result& result) {
    return !training.checked && result.name == training.loss;
  });
  for (size_t i = 0; i < sources.size(); ++i) {
    if (gradients[i]) results.emplace_back(sources[i]).value = gradients[i];
  }
  AddCounts(b, training, results);
  ABSL_RETURN_IF_ERROR(builder.status());
  graph.SetResults(std::move(results));
  for (const std::string& name : training.watched) {
    if (graph.FindResult(PartGradientName(name))) continue;
    return Invalid("'", name,
                   "' has no gradient: it does not lead to the loss");
  }
  // Rules give the gradient of every input, needed or not.
  graph.EraseUnused();
  return true;
}

// Marks have done their job, but for those on what the model keeps.
absl::StatusOr<bool> Unmark(Program& program, const PassContext& context) {
  const auto drop = [](Builder&, const Node& mark) {
    const Origin& origin = mark.origin();
    return origin.notes.empty() || mark.attrs().Has("watched") ? mark.input()
                                                               : Value();
  };
  return Rewrite(context.registry, *program.graph, {{op::kMark, drop}});
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) {
  registry.AddPass({.name = "autodiff",
                    .section = benday::Section::kDifferentiate,
                    .run = benday::Differentiate,
                    .required = true,
                    .summary = "Adds the gradients, in reverse mode"});
  registry.AddPass({.name = "unmark",
                    .section = benday::Section::kAddOptimizer,
                    .after = {"add_optimizer?", "place_rest?"},
                    .run = benday::Unmark,
                    .summary = "Drops the marks that kept tensors apart"});
}
