#include "frontend/heads/classifier.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "core/model/model_builder.h"
#include "frontend/heads/activation.h"
#include "frontend/heads/classifier_tail.h"
#include "frontend/heads/last_layer.h"
#include "frontend/heads/plain_tail.h"
#include "frontend/model_queries.h"
#include "ops/losses/vocabulary.h"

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

// Copies into `fresh` what `old` holds for the classes that stay.
absl::StatusOr<Tensor> WithKeptRows(const Tensor& fresh, const Tensor& stored,
                                    bool classes_first, bool transposed,
                                    int64_t old_classes,
                                    const NewLayer& wanted) {
  ABSL_ASSIGN_OR_RETURN(Tensor rows, fresh.Cast(DType::kF64));
  const int64_t width = fresh.size() / wanted.classes;
  for (int64_t to = 0; to < std::ssize(wanted.kept); ++to) {
    const std::optional<int64_t> from = wanted.kept[to];
    for (int64_t i = 0; from && i < width; ++i) {
      const int64_t at = classes_first != transposed ? *from * width + i
                                                     : i * old_classes + *from;
      rows.mutable_values<double>()[classes_first ? to * width + i
                                                  : i * wanted.classes + to] =
          stored.DoubleAt(at % stored.size());  // A bias may broadcast.
    }
  }
  return rows.Cast(fresh.dtype());
}

absl::Status ReplaceWeights(Model& model, const ScoringLayer& layer,
                            const NewLayer& wanted) {
  for (const std::optional<int64_t> from : wanted.kept) {
    if (from && (*from < 0 || *from >= layer.classes())) {
      return Invalid("kept_classes has ", *from, ", but the last layer has ",
                     layer.classes(), " classes");
    }
  }
  const auto replace = [&](const Parameter& parameter, std::string_view name,
                           Tensor value, bool classes_first) -> absl::Status {
    if (!wanted.kept.empty()) {
      ABSL_ASSIGN_OR_RETURN(
          value,
          WithKeptRows(
              value, model.graph.FindInitializer(parameter.initializer)->tensor,
              classes_first, parameter.transposed, layer.classes(), wanted));
    }
    return ReplaceParameter(model, parameter, name, std::move(value));
  };
  TensorType type = layer.weight.type;
  const int64_t fan_in = type.size() / layer.classes();
  type.shape[layer.class_axis] = wanted.classes;
  ABSL_ASSIGN_OR_RETURN(Tensor weights,
                        RandomWeights(type, fan_in, wanted.seed));
  ABSL_RETURN_IF_ERROR(replace(layer.weight, kWeightName, std::move(weights),
                               layer.class_axis == 0));
  if (!layer.bias) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(Tensor bias,
                        Tensor::Zeros({type.dtype, {wanted.classes}}));
  return replace(*layer.bias, kBiasName, std::move(bias), true);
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
  const absl::StatusOr<TensorType> type =
      ExampleType(registry, model, features);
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
                                        const NewLayer& wanted) {
  const int64_t classes = wanted.classes;
  const Pooling pooling = wanted.pooling.value_or(Pooling::kMean);
  const std::vector<Dim> shape = features.shape.value_or(std::vector<Dim>());
  const DType dtype = features.dtype.value_or(DType::kF32);
  if (shape.size() < 2 || !IsFloat(dtype)) {
    return Invalid("num_classes needs a batch of float features, but '",
                   features.name, "' is ", features.TypeToString(),
                   "; choose another output");
  }
  if (pooling != Pooling::kMean && shape.size() != 3) {
    return Invalid("that pooling needs features of [batch, tokens, width], ",
                   "but '", features.name, "' is ", features.TypeToString(),
                   "; choose another output");
  }
  const int64_t width = shape[WidthAxis(shape.size())].size;
  ABSL_ASSIGN_OR_RETURN(Tensor weights, RandomWeights({dtype, {classes, width}},
                                                      width, wanted.seed));
  ABSL_ASSIGN_OR_RETURN(Tensor bias, Tensor::Zeros({dtype, {classes}}));

  ModelBuilder b(std::move(model));
  if (b.opset() < 8) {
    return Unsupported("adding a classifier needs opset 8 or later, and the ",
                       "model has ", b.opset());
  }
  const std::string weight = b.AddInitializer(kWeightName, std::move(weights));
  ModelNode last = {.op_type = "Gemm",
                    .inputs = {features.name, weight,
                               b.AddInitializer(kBiasName, std::move(bias))},
                    .outputs = {"logits"},
                    .attrs = {{"transB", 1}}};
  std::vector<Dim> scores = {shape[0], {classes}};
  std::string& read = last.inputs[0];
  if (pooling == Pooling::kNone) {
    const std::string product = b.Op(
        "MatMul", {read, b.Op("Transpose", {weight}, {{"perm", Ints{1, 0}}})});
    last = {"Add", {product, last.inputs[2]}, last.outputs};
    scores.insert(scores.begin() + 1, shape[1]);
  } else if (pooling == Pooling::kFirst) {
    read = b.Op("Gather", {read, b.Constant(Tensor::Scalar(DType::kI64, 0))},
                {{"axis", 1}});
  } else if (shape.size() > 2) {
    read = b.Op("Flatten",
                {shape.size() == 3 ? MeanOfTokens(b, read, dtype)
                                   : b.Op("GlobalAveragePool", {read})});
  }
  std::string logits = b.AddNode(std::move(last))[0];
  ABSL_ASSIGN_OR_RETURN(model, std::move(b).Build());
  model.graph.outputs.insert(model.graph.outputs.begin(),
                             ValueInfo{logits, dtype, scores});
  return logits;
}

}  // namespace

absl::StatusOr<std::string> AddClassifier(const Registry& registry,
                                          Model& model,
                                          const std::string& output,
                                          const NewLayer& wanted) {
  if (wanted.classes < 1) {
    return Invalid("num_classes must be at least 1, not ", wanted.classes);
  }
  if (!wanted.kept.empty() && std::ssize(wanted.kept) != wanted.classes) {
    return Invalid("kept_classes has ", wanted.kept.size(), " entries for ",
                   wanted.classes, " classes");
  }
  model.metadata.erase(kClassNamesKey);
  const bool appends = wanted.appends || wanted.pooling;
  if (!appends) ABSL_RETURN_IF_ERROR(MakeTailPlain(registry, model, output));
  const Activation activation =
      appends ? Activation() : FindActivation(model, output);
  const std::string& scores =
      activation.kind.empty() ? output : activation.logits;
  if (const auto layer = FindLastLayer(model.graph, scores);
      layer && !appends) {
    const absl::StatusOr<TensorType> before =
        ExampleType(registry, model, output);
    ABSL_RETURN_IF_ERROR(ReplaceWeights(model, *layer, wanted));
    ABSL_RETURN_IF_ERROR(
        FitTail(registry, model, {*layer, activation, output, before}, wanted));
    return output;
  }
  if (!wanted.kept.empty()) {
    return Invalid("the model's classes cannot be kept, since '", output,
                   "' does not come from a linear layer");
  }
  // A sigmoid may well squash features, but a softmax hides them.
  const bool hidden = activation.kind == loss_op::kSoftmax ||
                      activation.kind == loss_op::kLogSoftmax;
  ABSL_ASSIGN_OR_RETURN(
      const ValueInfo features,
      DescribeFeatures(registry, model, hidden ? scores : output));
  return AppendLayer(model, features, wanted);
}

}  // namespace benday
