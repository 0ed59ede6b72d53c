#include "frontend/trainer/model_with_loss.h"

#include <cstddef>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "core/model/model_builder.h"
#include "frontend/heads/classifier.h"
#include "frontend/model_queries.h"
#include "frontend/weights/constant_weights.h"

namespace benday {
namespace {

absl::StatusOr<std::string> ChooseOutput(const ModelGraph& graph,
                                         const std::string& output) {
  if (output.empty()) {
    // A classifier may give the class first, which has no gradient.
    for (const ValueInfo& info : graph.outputs) {
      if (IsFloat(info.dtype.value_or(DType::kF32))) return info.name;
    }
    return graph.outputs.empty() ? std::string() : graph.outputs[0].name;
  }
  if (HasTensor(graph, output)) return output;
  return Invalid("the model has no output '", output, "'; it has ",
                 ListNames(NamesOf(graph.outputs)));
}

template <typename T>
std::vector<T> After(const std::vector<T>& all, const std::vector<T>& first) {
  return {all.begin() + std::ssize(first), all.end()};
}

std::vector<std::string> NewWeights(const std::vector<Initializer>& before,
                                    const ModelGraph& graph) {
  std::set<const void*> old;
  for (const Initializer& stored : before) old.insert(stored.tensor.data());
  std::vector<std::string> names;
  for (const Initializer& stored : graph.initializers) {
    if (IsFloat(stored.tensor.dtype()) && !old.contains(stored.tensor.data()))
      names.push_back(stored.name);
  }
  return names;
}

absl::StatusOr<LossTensors> AddLoss(ModelBuilder& builder, Loss& loss,
                                    const std::string& output,
                                    const std::vector<std::string>& outputs) {
  if (const auto* name = std::get_if<std::string>(&loss))
    return LossTensors{*name};
  if (const auto* stock = std::get_if<StockLoss>(&loss)) {
    return AddStockLoss(builder, *stock, output);
  }
  LossTensors tensors;
  if (auto* gradients = std::get_if<OutputGradients>(&loss)) {
    ABSL_ASSIGN_OR_RETURN(tensors.loss,
                          AddOutputGradients(builder, *gradients, outputs));
    return tensors;
  }
  const size_t first_node = builder.model().graph.nodes.size();
  ABSL_ASSIGN_OR_RETURN(tensors.loss,
                        std::get<LossFunction>(loss)(builder, outputs));
  if (!HasTensor(builder.model().graph, tensors.loss)) {
    return Invalid("the loss function returned '", tensors.loss,
                   "', which is no tensor of the model");
  }
  loss = tensors.loss;
  return AddMeasures(builder, tensors.loss, first_node, output);
}

}  // namespace

absl::StatusOr<ModelWithLoss> ModelWithLoss::Create(const Registry& registry,
                                                    Model model,
                                                    TrainerOptions& options,
                                                    bool appends) {
  ModelWithLoss result;
  std::string& output = result.output;
  ABSL_ASSIGN_OR_RETURN(const std::string chosen,
                        ChooseOutput(model.graph, options.output));
  output = ScoresBehind(model.graph, chosen);
  Loss& loss = options.loss;
  ABSL_ASSIGN_OR_RETURN(loss, ResolveLoss(model.graph, loss));
  result.is_stock = std::holds_alternative<StockLoss>(loss);
  if (std::holds_alternative<std::string>(loss) &&
      (options.num_classes || !options.output.empty())) {
    return Invalid("the loss is a tensor of the model, so neither output nor ",
                   "num_classes can apply to it");
  }
  if (options.num_classes) {
    if (result.is_stock && !appends) result.before_classifier = model;
    // The map of the old classes goes, so the scores take its place.
    if (output != chosen)
      model.graph.outputs.push_back({output, DType::kF32, std::vector<Dim>(2)});
    // Its old last layer may be among them.
    if (!appends) StoreConstantWeights(registry, model.graph, {output}, {});
    const std::vector<Initializer> before = model.graph.initializers;
    ABSL_ASSIGN_OR_RETURN(
        output, AddClassifier(registry, model, output,
                              {*options.num_classes, options.kept_classes,
                               options.session.seed, ActivationFor(loss),
                               appends, options.pooling}));
    result.new_weights = NewWeights(before, model.graph);
  } else if (!options.kept_classes.empty() || options.pooling) {
    return Invalid(options.pooling ? "pooling" : "kept_classes",
                   " needs num_classes");
  }
  std::vector<std::string> outputs = NamesOf(model.graph.outputs);
  if (!options.output.empty()) outputs = {output};

  ModelBuilder builder(model);
  ABSL_ASSIGN_OR_RETURN(result.loss, AddLoss(builder, loss, output, outputs));
  ABSL_ASSIGN_OR_RETURN(const Model whole, std::move(builder).Build());
  result.added = {
      .graph = {.inputs = After(whole.graph.inputs, model.graph.inputs),
                .initializers =
                    After(whole.graph.initializers, model.graph.initializers),
                .nodes = After(whole.graph.nodes, model.graph.nodes)},
      .opsets = whole.opsets};
  result.model = std::move(model);
  return result;
}

}  // namespace benday
