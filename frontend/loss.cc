#include "frontend/loss.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "frontend/loss_ops.h"
#include "frontend/model_queries.h"

namespace benday {
namespace {

struct StockLossDef {
  std::string_view name;
  std::string_view op_type;
  bool classifies;
};

constexpr std::string_view kCrossEntropy = "cross_entropy";

constexpr std::array<StockLossDef, 4> kStockLosses = {{
    {kCrossEntropy, loss_op::kCrossEntropy, true},
    {"binary_cross_entropy", loss_op::kBinaryCrossEntropy, true},
    {"mse", loss_op::kMeanSquaredError, false},
    {"l1", loss_op::kMeanAbsoluteError, false},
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

// If `joined` is Concat(1 - p, p), the Sigmoid that gives p.
const ModelNode* SigmoidOfPair(const ModelBuilder& builder,
                               const ModelNode* joined) {
  if (!IsOp(joined, {"Concat"}) || joined->inputs.size() != 2) return nullptr;
  const ModelGraph& graph = builder.model().graph;
  const ModelNode* rest = graph.FindProducer(joined->inputs[0]);
  const ModelNode* sigmoid = graph.FindProducer(joined->inputs[1]);
  if (!IsOp(rest, {"Sub"}) || rest->inputs.size() != 2 ||
      rest->inputs[1] != joined->inputs[1] || !IsOp(sigmoid, {"Sigmoid"})) {
    return nullptr;
  }
  const Initializer* one = graph.FindInitializer(rest->inputs[0]);
  const bool is_one = one != nullptr && one->tensor.has_data() &&
                      one->tensor.size() == 1 && one->tensor.DoubleAt(0) == 1;
  return is_one ? sigmoid : nullptr;
}

// Makes `loss` read the logits behind the probabilities that it was given.
void BypassActivation(ModelBuilder& builder, ModelNode& loss) {
  const ModelGraph& graph = builder.model().graph;
  const ModelNode* last = graph.FindProducer(
      TraceBack(graph, loss.inputs[0], {"Identity", "Cast"}));
  if (const ModelNode* sigmoid = SigmoidOfPair(builder, last)) {
    // The softmax of (0, z) is that pair, and so is the sigmoid of (-z, z).
    const std::string z = sigmoid->inputs[0];
    const Attributes axis = last->attrs;
    const std::string other = loss.op_type == loss_op::kCrossEntropy
                                  ? builder.Op("Sub", {z, z})
                                  : builder.Op("Neg", {z});
    loss.inputs[0] = builder.Op("Concat", {other, z}, axis);
    return;
  }
  if (!IsOp(last, {"Softmax", "LogSoftmax", "Sigmoid"})) return;
  loss.inputs[0] = last->inputs[0];
  if (loss.op_type == loss_op::kCrossEntropy && last->op_type != "Sigmoid") {
    loss.attrs.Set("softmax_axis",
                   last->attrs.GetInt("axis", builder.opset() < 13 ? 1 : -1));
  }
}

}  // namespace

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
  if (!HasTensor(graph, loss.labels)) {
    builder.AddInput({.name = loss.labels});
  } else if (graph.FindInput(loss.labels) == nullptr) {
    return Invalid("the model already has a tensor '", loss.labels,
                   "'; give the labels of the loss another name");
  }

  ModelNode node = {.op_type = std::string(def->op_type),
                    .inputs = {output, loss.labels},
                    .outputs = {"benday/loss", "benday/count"},
                    .domain = loss_op::kDomain,
                    .name = loss.name};
  if (loss.name == kCrossEntropy) {
    node.attrs.Set("axis", loss.axis.value_or(-1));
  }
  if (def->classifies) {
    node.outputs.emplace_back("benday/correct");
    BypassActivation(builder, node);
  }
  std::vector<std::string> names = builder.AddNode(std::move(node));
  names.resize(3);
  return LossTensors{names[0], names[1], names[2]};
}

absl::StatusOr<std::string> AddOutputGradients(
    ModelBuilder& builder, OutputGradients gradients,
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

void AcceptPadding(ModelGraph& graph, const LossTensors& tensors) {
  graph.inputs.push_back({kRealRows, DType::kBool});
  graph.initializers.push_back({kRealRows, Tensor::Scalar(DType::kBool, 1)});
  for (ModelNode& node : graph.nodes) {
    if (node.outputs.empty() || node.outputs[0] != tensors.loss) continue;
    node.inputs.emplace_back(kRealRows);
  }
}

TensorType LabelTypeFor(const StockLoss& loss, const TensorType& output) {
  if (loss.name != kCrossEntropy) return output;
  Shape shape = output.shape;
  int64_t axis = loss.axis.value_or(-1);
  if (axis < 0) axis += output.rank();
  if (axis >= 0 && axis < output.rank()) shape.erase(shape.begin() + axis);
  return {DType::kI64, shape};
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
