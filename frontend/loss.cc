#include "frontend/loss.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "frontend/heads/activation.h"
#include "frontend/heads/written_activations.h"
#include "frontend/model_queries.h"
#include "frontend/rows/parts.h"
#include "ops/losses/vocabulary.h"

namespace benday {
namespace {

struct StockLossDef {
  std::string_view name;
  std::string_view op_type;
  std::string_view activation;  // That it applies itself.
  size_t outputs;
};

constexpr std::string_view kCrossEntropy = "cross_entropy";

constexpr std::array<StockLossDef, 5> kStockLosses = {{
    {kCrossEntropy, loss_op::kCrossEntropy, loss_op::kSoftmax, 4},
    {"binary_cross_entropy", loss_op::kBinaryCrossEntropy, loss_op::kSigmoid,
     6},
    {"mse", loss_op::kMeanSquaredError, "", 2},
    {"l1", loss_op::kMeanAbsoluteError, "", 2},
    {kNextTokenLoss, loss_op::kNextToken, loss_op::kSoftmax, 2},
}};

const StockLossDef* FindStockLoss(std::string_view name) {
  for (const StockLossDef& def : kStockLosses) {
    if (def.name == name) return &def;
  }
  return nullptr;
}

std::string ListStockLosses() {
  std::vector<std::string> names;
  names.reserve(kStockLosses.size());
  for (const StockLossDef& def : kStockLosses) names.emplace_back(def.name);
  return ListNames(names);
}

// Tells `loss` where the logits behind the probabilities are.
absl::Status BypassActivation(ModelBuilder& builder, ModelNode& loss) {
  const ModelGraph& graph = builder.model().graph;
  const std::string output = loss.inputs[0];
  const bool of_classes = loss.op_type != loss_op::kBinaryCrossEntropy;
  if (const std::optional<Channels> channels = FindChannels(graph, output)) {
    loss.attrs.Set("likely_axis", channels->axis)
        .Set("likely_sizes", channels->sizes);
  }
  const ModelNode* last =
      graph.FindProducer(TraceBack(graph, output, {"Identity", "Cast"}));
  if (const ModelNode* sigmoid = SigmoidOfPair(graph, last)) {
    // The softmax of (0, z) is that pair, and so is the sigmoid of (-z, z).
    const std::string z = sigmoid->inputs[0];
    const Attributes axis = last->attrs;
    const std::string other =
        of_classes ? builder.Op("Sub", {z, z}) : builder.Op("Neg", {z});
    loss.inputs[0] = builder.Op("Concat", {other, z}, axis);
    loss.attrs.Set("likely_axis", axis.GetInt("axis"));
    return absl::OkStatus();
  }
  const Activation found = FindActivation(builder.model(), output);
  if (found.kind.empty()) return absl::OkStatus();
  if (found.highest > 1 && !of_classes) {
    return Invalid("'", output, "' holds probabilities that are scaled up to ",
                   found.highest, "; choose another output for ", loss.name);
  }
  loss.attrs.Set("activation", std::string(found.kind));
  if (found.activated.empty()) return absl::OkStatus();
  loss.inputs.insert(loss.inputs.end(), {"", found.logits, found.activated});
  loss.attrs.Set("scale", found.scale)
      .Set("softmax_axis", found.axis)
      .Set("flattens", int64_t{found.flattens});
  return absl::OkStatus();
}

absl::Status RequireInput(ModelBuilder& builder, const std::string& name,
                          std::string_view what) {
  const ModelGraph& graph = builder.model().graph;
  if (!HasTensor(graph, name)) {
    builder.AddInput({.name = name});
  } else if (graph.FindInput(name) == nullptr) {
    return Invalid("the model already has a tensor '", name, "'; give the ",
                   what, " of the loss another name");
  }
  return absl::OkStatus();
}

absl::Status AddWeights(ModelBuilder& builder, const StockLoss& loss,
                        ModelNode& node) {
  if (!loss.row_weights.empty()) {
    ABSL_RETURN_IF_ERROR(RequireInput(builder, loss.row_weights, "weights"));
    node.inputs.resize(loss_op::kRowWeightsInput);
    node.inputs.push_back(loss.row_weights);
  }
  if (loss.class_weights.empty() && loss.label_smoothing == 0)
    return absl::OkStatus();
  if (!loss.name.ends_with(kCrossEntropy)) {
    return Invalid("the loss ", loss.name,
                   " takes neither class weights nor label smoothing");
  }
  if (!(loss.label_smoothing >= 0) || loss.label_smoothing >= 1) {
    return Invalid("label smoothing must be at least 0 and below 1, not ",
                   loss.label_smoothing);
  }
  for (const double weight : loss.class_weights) {
    if (!std::isfinite(weight) || weight < 0)
      return Invalid("a class weight must be 0 or more, not ", weight);
  }
  node.attrs.Set("smoothing", loss.label_smoothing);
  if (!loss.class_weights.empty())
    node.attrs.Set("class_weights", loss.class_weights);
  return absl::OkStatus();
}

LossTensors FromOutputs(std::vector<std::string> names) {
  names.resize(6);
  return {names[0], names[1], names[2], names[3], names[4], names[5]};
}

ModelNode& NodeOf(ModelGraph& graph, const std::string& tensor) {
  return graph.nodes[graph.FindProducer(tensor) - graph.nodes.data()];
}

}  // namespace

std::vector<std::string> LossTensors::Counts() const {
  std::vector<std::string> names = {count, correct, judged, found, positives};
  std::erase(names, "");
  return names;
}

absl::StatusOr<LossTensors> AddStockLoss(ModelBuilder& builder,
                                         const StockLoss& loss,
                                         const std::string& output) {
  const ModelGraph& graph = builder.model().graph;
  const StockLossDef* def = FindStockLoss(loss.name);
  if (def == nullptr) {
    return Invalid("there is no stock loss '", loss.name, "'; there are ",
                   ListStockLosses());
  }
  if (loss.axis && loss.name != kCrossEntropy) {
    return Invalid("the loss ", loss.name, " takes no axis");
  }
  if (!HasTensor(graph, output)) {
    return Invalid("the model has no tensor '", output, "' to take a loss of");
  }
  ABSL_RETURN_IF_ERROR(RequireInput(builder, loss.labels, "labels"));

  ModelNode node = {
      .op_type = std::string(def->op_type),
      .inputs = {output, loss.labels},
      .outputs = {"benday/loss", "benday/count", "benday/correct",
                  "benday/judged", "benday/found", "benday/positives"},
      .domain = loss_op::kDomain,
      .name = loss.name};
  node.outputs.resize(def->outputs);
  if (loss.axis) node.attrs.Set("axis", *loss.axis);
  if (!def->activation.empty()) {
    ABSL_RETURN_IF_ERROR(BypassActivation(builder, node));
  }
  ABSL_RETURN_IF_ERROR(AddWeights(builder, loss, node));
  return FromOutputs(builder.AddNode(std::move(node)));
}

LossTensors AddMeasures(ModelBuilder& builder, const std::string& loss,
                        size_t first_node, const std::string& output) {
  const ModelGraph& graph = builder.model().graph;
  const std::vector<bool> needed = graph.NodesNeededFor({loss});
  std::vector<ModelNode> stock;
  bool reads_output = false;
  for (size_t i = first_node; i < graph.nodes.size(); ++i) {
    const ModelNode& node = graph.nodes[i];
    if (!needed[i]) continue;
    reads_output |= std::ranges::count(node.inputs, output) > 0;
    if (node.domain == loss_op::kDomain && node.outputs.size() > 2)
      stock.push_back(node);
  }
  // A node of its own, since the one of the loss is rewritten for cut batches.
  if (stock.size() == 1) {
    LossTensors tensors = FromOutputs(builder.AddNode(stock[0]));
    tensors.loss = loss;
    tensors.count.clear();
    return tensors;
  }
  const std::string labels = StockLoss().labels;
  if (!reads_output ||
      std::ranges::count(graph.InputsNeededFor({loss}), labels) == 0) {
    return {loss};
  }
  const std::vector<std::string> counts =
      builder.AddNode({.op_type = loss_op::kAccuracy,
                       .inputs = {output, labels},
                       .outputs = {"benday/correct", "benday/judged"},
                       .domain = loss_op::kDomain});
  return {.loss = loss, .correct = counts[0], .judged = counts[1]};
}

absl::StatusOr<std::string> AddOutputGradients(
    ModelBuilder& builder, OutputGradients& gradients,
    const std::vector<std::string>& outputs) {
  const ModelGraph& graph = builder.model().graph;
  if (gradients.inputs.empty()) {
    for (const std::string& output : outputs) {
      const auto info =
          std::ranges::find(graph.outputs, output, &ValueInfo::name);
      if (info == graph.outputs.end() ||
          IsFloat(info->dtype.value_or(DType::kF32))) {
        gradients.inputs[output] = absl::StrCat("sens/", output);
      }
    }
  }
  std::string sum;
  for (const auto& [output, input] : gradients.inputs) {
    if (!HasTensor(graph, output)) {
      return Invalid("the model has no output '", output, "' to take the ",
                     "gradient '", input, "'; it has ",
                     ListNames(NamesOf(graph.outputs)));
    }
    if (input.empty() || HasTensor(graph, input)) {
      return Invalid("the gradient of '", output, "' needs a name of its own, ",
                     "not '", input, "'");
    }
    const std::string term =
        builder.AddNode({.op_type = loss_op::kInnerProduct,
                         .inputs = {output, builder.AddInput({.name = input})},
                         .outputs = {"benday/product"},
                         .attrs = {{"output", output}, {"input", input}},
                         .domain = loss_op::kDomain,
                         .name = "sens"})[0];
    sum = sum.empty() ? term : builder.Op("Add", {sum, term});
  }
  if (sum.empty()) return Invalid("no output of the model holds floats");
  return sum;
}

void IgnoreFiller(ModelGraph& graph, const std::string& tensor) {
  std::vector<std::string>& inputs = NodeOf(graph, tensor).inputs;
  if (inputs.size() <= loss_op::kRealRowsInput) inputs.emplace_back();
  inputs[loss_op::kRealRowsInput] = kRealRows;
}

absl::StatusOr<TensorType> InferLabelType(const Registry& registry, Model model,
                                          const std::string& loss,
                                          const TensorMap& inputs,
                                          const Variables& variables) {
  ModelNode& node = NodeOf(model.graph, loss);
  if (node.op_type != loss_op::kCrossEntropy) {
    ABSL_ASSIGN_OR_RETURN(
        TensorType type,
        InferType(registry, model, node.inputs[0], inputs, &variables));
    if (node.op_type != loss_op::kNextToken || type.shape.empty()) return type;
    type.shape.pop_back();
    return TensorType{DType::kI64, type.shape};
  }
  node.op_type = loss_op::kExampleLabels;
  node.inputs[1].clear();
  if (node.inputs.size() > loss_op::kRowWeightsInput) node.inputs.pop_back();
  node.outputs.resize(1);
  return InferType(registry, model, loss, inputs, &variables);
}

std::string_view ActivationFor(const Loss& loss) {
  const auto* stock = std::get_if<StockLoss>(&loss);
  const StockLossDef* def =
      stock != nullptr ? FindStockLoss(stock->name) : nullptr;
  return def != nullptr ? def->activation : "";
}

bool PredictsTokens(const Loss& loss) {
  const auto* stock = std::get_if<StockLoss>(&loss);
  return stock != nullptr && stock->name == kNextTokenLoss;
}

absl::StatusOr<Loss> ResolveLoss(const ModelGraph& graph, const Loss& loss) {
  if (const auto* build = std::get_if<LossFunction>(&loss); build && !*build) {
    return Invalid("the loss function is empty");
  }
  const auto* name = std::get_if<std::string>(&loss);
  if (name == nullptr || HasTensor(graph, *name)) return loss;
  if (FindStockLoss(*name) != nullptr) return StockLoss{*name};
  return Invalid("the loss '", *name, "' is neither a tensor of the model (",
                 "its outputs are ", ListNames(NamesOf(graph.outputs)),
                 ") nor a stock loss (", ListStockLosses(), ")");
}

}  // namespace benday
