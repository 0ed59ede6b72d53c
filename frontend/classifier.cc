#include "frontend/classifier.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "core/model/model_builder.h"
#include "frontend/model_queries.h"

namespace benday {
namespace {

constexpr std::string_view kWeightName = "classifier.weight";
constexpr std::string_view kBiasName = "classifier.bias";

// Uniform within 1 / sqrt(fan_in), as a new layer is in PyTorch.
absl::StatusOr<Tensor> RandomWeights(const TensorType& type, int64_t fan_in,
                                     int64_t seed) {
  ABSL_ASSIGN_OR_RETURN(Tensor weights,
                        Tensor::Zeros({DType::kF32, type.shape}));
  std::mt19937_64 random(seed);
  const double bound = 1 / std::sqrt(static_cast<double>(fan_in));
  for (float& weight : weights.mutable_values<float>()) {
    // The standard fixes what its engines give, but not its distributions.
    const double unit = std::ldexp(static_cast<double>(random()), -64);
    weight = static_cast<float>((2 * unit - 1) * bound);
  }
  return weights.Cast(type.dtype);
}

// An input of a node that reads an initializer, perhaps transposed or cast.
struct Parameter {
  size_t node;
  size_t input;
  std::string initializer;
  TensorType type;  // As the node sees it.
};

std::optional<Parameter> FindParameter(const ModelGraph& graph,
                                       const ModelNode& node, size_t input) {
  if (input >= node.inputs.size()) return std::nullopt;
  std::string name = node.inputs[input];
  std::optional<DType> cast;
  bool transposed = false;
  for (const ModelNode* step = graph.FindProducer(name);
       IsOp(step, {"Identity", "Transpose", "Cast"});
       step = graph.FindProducer(name)) {
    transposed ^= step->op_type == "Transpose";
    if (!cast) cast = DTypeFromOnnx(step->attrs.GetInt("to"));
    name = step->inputs[0];
  }
  const Initializer* initializer = graph.FindInitializer(name);
  if (initializer == nullptr) return std::nullopt;
  TensorType type = initializer->tensor.type();
  type.dtype = cast.value_or(type.dtype);
  if (!IsFloat(type.dtype) || type.size() == 0) return std::nullopt;
  if (transposed) std::ranges::reverse(type.shape);
  return Parameter{static_cast<size_t>(&node - graph.nodes.data()), input, name,
                   type};
}

struct LinearLayer {
  Parameter weight;
  std::optional<Parameter> bias;
  int class_axis;       // Of the weight.
  bool channels_first;  // Whether the classes are axis 1 of the output.
};

std::optional<LinearLayer> AsLinearLayer(const ModelGraph& graph,
                                         const ModelNode* node) {
  if (IsOp(node, {"Add"}) && node->inputs.size() == 2) {
    for (size_t side : {0, 1}) {
      const ModelNode* product = graph.FindProducer(node->inputs[side]);
      std::optional<Parameter> bias = FindParameter(graph, *node, 1 - side);
      if (!bias || !IsOp(product, {"MatMul", "Gemm"})) continue;
      std::optional<LinearLayer> layer = AsLinearLayer(graph, product);
      if (!layer || layer->bias) continue;
      layer->bias = bias;
      return layer;
    }
  }
  if (!IsOp(node, {"Gemm", "MatMul", "Conv"})) return std::nullopt;
  const std::optional<Parameter> weight = FindParameter(graph, *node, 1);
  const bool convolves = node->op_type == "Conv";
  if (!weight || node->attrs.GetInt("group", 1) != 1 ||
      (convolves ? weight->type.rank() < 3 : weight->type.rank() != 2)) {
    return std::nullopt;
  }
  return LinearLayer{*weight, FindParameter(graph, *node, 2),
                     convolves || node->attrs.GetBool("transB") ? 0 : 1,
                     convolves};
}

std::optional<LinearLayer> FindLastLinearLayer(const ModelGraph& graph,
                                               const std::string& output) {
  const std::string scores =
      TraceBack(graph, output,
                {"Identity", "Cast", "Softmax", "LogSoftmax", "Sigmoid",
                 "Flatten", "Squeeze", "GlobalAveragePool"});
  return AsLinearLayer(graph, graph.FindProducer(scores));
}

// The value keeps the old name unless something else, such as a tied embedding,
// reads the old one too.
absl::Status ReplaceParameter(Model& model, const Parameter& parameter,
                              std::string_view new_name, Tensor value) {
  const std::string& old_name = parameter.initializer;
  int64_t readers = 0;
  for (const ModelNode& node : model.graph.nodes) {
    readers += std::ranges::count(node.Reads(), old_name);
  }
  if (readers == 1 &&
      model.graph.nodes[parameter.node].inputs[parameter.input] == old_name) {
    const auto is_old = [&](const auto& item) { return item.name == old_name; };
    for (ValueInfo& input : model.graph.inputs) {
      if (!is_old(input)) continue;
      input.shape.emplace();
      for (int64_t size : value.shape()) input.shape->push_back({size});
    }
    std::erase_if(model.graph.value_infos, is_old);
    std::ranges::find_if(model.graph.initializers, is_old)->tensor =
        std::move(value);
    return absl::OkStatus();
  }
  ModelBuilder builder(std::move(model));
  const std::string name = builder.AddInitializer(new_name, std::move(value));
  ABSL_ASSIGN_OR_RETURN(model, std::move(builder).Build());
  model.graph.nodes[parameter.node].inputs[parameter.input] = name;
  return absl::OkStatus();
}

// Corrects what the graph declares about the tensors that follow `layer`.
void RedeclareShapes(ModelGraph& graph, const LinearLayer& layer,
                     int64_t classes) {
  std::set<std::string> changed;
  for (size_t i = layer.weight.node; i < graph.nodes.size(); ++i) {
    const ModelNode& node = graph.nodes[i];
    const auto is_changed = [&](const auto& name) {
      return !name.empty() && changed.contains(name);
    };
    if (i == layer.weight.node ||
        std::ranges::any_of(node.inputs, is_changed)) {
      changed.insert(node.outputs.begin(), node.outputs.end());
    }
  }
  std::erase_if(graph.value_infos, [&](const ValueInfo& info) {
    return changed.contains(info.name);
  });
  for (ValueInfo& output : graph.outputs) {
    if (!changed.contains(output.name) || !output.shape) continue;
    std::vector<Dim>& shape = *output.shape;
    if (shape.empty()) continue;
    Dim& axis =
        layer.channels_first && shape.size() > 1 ? shape[1] : shape.back();
    if (axis.size == layer.weight.type.shape[layer.class_axis]) {
      axis.size = classes;
    }
  }
}

absl::Status ReplaceLayer(Model& model, const LinearLayer& layer,
                          int64_t classes, int64_t seed) {
  TensorType type = layer.weight.type;
  const int64_t fan_in = type.size() / type.shape[layer.class_axis];
  type.shape[layer.class_axis] = classes;
  ABSL_ASSIGN_OR_RETURN(Tensor weights, RandomWeights(type, fan_in, seed));
  ABSL_RETURN_IF_ERROR(
      ReplaceParameter(model, layer.weight, kWeightName, std::move(weights)));
  if (layer.bias) {
    ABSL_ASSIGN_OR_RETURN(Tensor bias, Tensor::Zeros({type.dtype, {classes}}));
    ABSL_RETURN_IF_ERROR(
        ReplaceParameter(model, *layer.bias, kBiasName, std::move(bias)));
  }
  RedeclareShapes(model.graph, layer, classes);
  RemoveUnused(model.graph);
  return absl::OkStatus();
}

// Features are [batch, width], [batch, tokens, width] or [batch, width, ...].
size_t WidthAxis(size_t rank) { return rank == 3 ? 2 : 1; }

// The type of `features`, with the rank and the width known.
absl::StatusOr<ValueInfo> DescribeFeatures(const Registry& registry,
                                           const Model& model,
                                           const std::string& features) {
  for (const ValueInfo& info : model.graph.outputs) {
    if (info.name == features && info.dtype && info.shape &&
        info.shape->size() > 1 &&
        (*info.shape)[WidthAxis(info.shape->size())].is_fixed()) {
      return info;
    }
  }
  // The file does not say, so try the model: short text first, then an image.
  absl::StatusOr<TensorType> type;
  for (int64_t free_size : {2, 224}) {
    TensorMap inputs;
    for (const ValueInfo& input : model.graph.RequiredInputs()) {
      TensorType example = {input.dtype.value_or(DType::kF32)};
      for (const Dim& dim : input.shape.value_or(std::vector<Dim>())) {
        example.shape.push_back(dim.is_fixed() ? dim.size : free_size);
      }
      inputs[input.name] = Tensor::Placeholder(example);
    }
    type = InferType(registry, model, features, inputs);
    if (type.ok()) break;
  }
  ABSL_RETURN_IF_ERROR(InContext(
      absl::StrCat("finding the width of '", features, "'"), type.status()));
  std::vector<Dim> shape(type->shape.size());
  if (shape.size() > 1) {
    const size_t axis = WidthAxis(shape.size());
    shape[axis].size = type->shape[axis];
  }
  return ValueInfo{features, type->dtype, shape};
}

std::optional<std::string> FindTokenMask(const ModelGraph& graph) {
  for (const ValueInfo& input : graph.RequiredInputs()) {
    if (absl::StrContainsIgnoreCase(input.name, "mask") &&
        (!input.shape || input.shape->size() == 2)) {
      return input.name;
    }
  }
  return std::nullopt;
}

// The axis is an input from opset `input_since`, and an attribute before.
std::string OnAxis(ModelBuilder& b, std::string_view op_type,
                   int64_t input_since, const std::string& x, int64_t axis) {
  if (b.opset() < input_since)
    return b.Op(op_type, {x}, {{"axes", Ints{axis}}});
  return b.Op(op_type, {x, b.Constant(Tensor::Of<int64_t>({1}, {axis}))});
}

// Gives [batch, 1, width].
std::string MeanOfTokens(ModelBuilder& b, const std::string& tokens,
                         DType dtype) {
  const std::optional<std::string> mask = FindTokenMask(b.model().graph);
  if (!mask) return OnAxis(b, "ReduceMean", 18, tokens, 1);
  const std::string row = OnAxis(
      b, "Unsqueeze", 13, b.Op("Cast", {*mask}, {{"to", OnnxCode(dtype)}}), 1);
  const std::string count = b.Op("Max", {OnAxis(b, "ReduceSum", 13, row, 2),
                                         b.Constant(Tensor::Scalar(dtype, 1))});
  return b.Op("MatMul", {b.Op("Div", {row, count}), tokens});
}

absl::StatusOr<std::string> AppendLayer(Model& model, const ValueInfo& features,
                                        int64_t classes, int64_t seed) {
  const std::vector<Dim> shape = features.shape.value_or(std::vector<Dim>());
  const DType dtype = features.dtype.value_or(DType::kF32);
  if (shape.size() < 2 || !IsFloat(dtype)) {
    return Invalid("num_classes needs a batch of float features, but '",
                   features.name, "' is ", features.TypeToString(),
                   "; choose another output");
  }
  const int64_t width = shape[WidthAxis(shape.size())].size;
  ABSL_ASSIGN_OR_RETURN(Tensor weights,
                        RandomWeights({dtype, {classes, width}}, width, seed));
  ABSL_ASSIGN_OR_RETURN(Tensor bias, Tensor::Zeros({dtype, {classes}}));

  ModelBuilder b(std::move(model));
  if (b.opset() < 8) {
    return Unsupported("adding a classifier needs opset 8 or later, and the ",
                       "model has ", b.opset());
  }
  std::string pooled = features.name;
  if (shape.size() > 2) {
    pooled = b.Op("Flatten",
                  {shape.size() == 3 ? MeanOfTokens(b, pooled, dtype)
                                     : b.Op("GlobalAveragePool", {pooled})});
  }
  std::string logits = b.AddNode(
      {.op_type = "Gemm",
       .inputs = {pooled, b.AddInitializer(kWeightName, std::move(weights)),
                  b.AddInitializer(kBiasName, std::move(bias))},
       .outputs = {"logits"},
       .attrs = {{"transB", 1}}})[0];
  ABSL_ASSIGN_OR_RETURN(model, std::move(b).Build());
  model.graph.outputs.insert(
      model.graph.outputs.begin(),
      ValueInfo{logits, dtype, std::vector<Dim>{shape[0], {classes}}});
  return logits;
}

}  // namespace

absl::StatusOr<std::string> AddClassifier(const Registry& registry,
                                          Model& model,
                                          const std::string& output,
                                          int64_t classes, int64_t seed) {
  if (classes < 1) {
    return Invalid("num_classes must be at least 1, not ", classes);
  }
  std::string scores = output;
  if (auto layer = FindLastLinearLayer(model.graph, output)) {
    ABSL_RETURN_IF_ERROR(ReplaceLayer(model, *layer, classes, seed));
  } else {
    ABSL_ASSIGN_OR_RETURN(ValueInfo features,
                          DescribeFeatures(registry, model, output));
    ABSL_ASSIGN_OR_RETURN(scores, AppendLayer(model, features, classes, seed));
  }
  return scores;
}

}  // namespace benday
