#include "frontend/heads/activation.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "frontend/heads/written_activations.h"
#include "frontend/model_queries.h"
#include "ops/losses/vocabulary.h"

namespace benday {
namespace {

using loss_op::kLogSigmoid;
using loss_op::kLogSoftmax;
using loss_op::kSigmoid;
using loss_op::kSoftmax;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kSlack = 1e-3;  // For shares that were rounded.

// Bounds the search, each step of which goes through the graph.
constexpr int kMaxVisits = 256;

// What a tensor's elements lie between, and the activation that bounds them.
struct Range {
  double low = -kInfinity;
  double high = kInfinity;
  Activation source;
  bool weighted = false;  // By a softmax, so that its sums are as bounded.
};

Activation Mixed(Activation first, const Activation& second) {
  if (first.kind.empty()) return second;
  if (!second.kind.empty() && second.kind != first.kind) first.kind = kSigmoid;
  return first;
}

Range Either(const Range& x, const Range& y) {
  return {std::min(x.low, y.low), std::max(x.high, y.high),
          Mixed(x.source, y.source)};
}

// That which an op of another domain ends in, or none.
std::string_view BuiltInActivation(const ModelNode* node) {
  if (IsMicrosoftOp(node, {"QLinearSoftmax"})) return kSoftmax;
  if (IsMicrosoftOp(node, {"QLinearSigmoid"})) return kSigmoid;
  if (IsMicrosoftOp(node, {"FusedConv", "FusedGemm"})) {
    return node->attrs.GetString("activation").ends_with("Sigmoid") ? kSigmoid
                                                                    : "";
  }
  if (!IsMlOp(node, {"LinearClassifier", "LinearRegressor"})) return "";
  const std::string transform = node->attrs.GetString("post_transform");
  if (transform == "LOGISTIC") return kSigmoid;
  return transform.starts_with("SOFTMAX") ? kSoftmax : "";
}

// Follows probabilities through the ops that keep them so.
class RangeFinder {
 public:
  explicit RangeFinder(const Model& model)
      : model_(model), graph_(model.graph) {}

  Range Of(const std::string& tensor) {
    if (tensor.empty() || ++visits_ > kMaxVisits) return {};
    if (const std::optional<Tensor> value = ConstantValue(graph_, tensor)) {
      if (value->size() == 0) return {};
      const auto [low, high] = std::ranges::minmax(value->ToDoubles());
      return {low, high};
    }
    if (const Activation found = ActivationThatGives(model_, tensor);
        found.kind == kSoftmax || found.kind == kSigmoid) {
      return {0, 1, found, found.kind == kSoftmax};
    }
    const ModelNode* node = graph_.FindProducer(tensor);
    if (const auto input = RearrangedInput(node)) return Of(*input);
    if (const std::string_view kind = BuiltInActivation(node); !kind.empty()) {
      return {0, 1, {.kind = kind, .logits = tensor}, kind == kSoftmax};
    }
    if (IsMicrosoftOp(node, {"DequantizeLinear", "QuantizeLinear"}))
      return Of(node->inputs[0]);
    if (IsMlOp(node, {"Normalizer"}) && node->attrs.GetString("norm") == "L1") {
      Activation source = Of(node->inputs[0]).source;
      if (source.kind.empty()) return {};
      source.kind = kSoftmax;
      return {0, 1, source, true};
    }
    if (IsOp(node, {"AveragePool", "DequantizeLinear", "GatherElements",
                    "GatherND", "GlobalAveragePool", "GlobalMaxPool", "MaxPool",
                    "QuantizeLinear", "ReduceMax", "ReduceMean", "ReduceMin",
                    "Resize", "Tile", "Upsample"})) {
      return Of(node->inputs[0]);
    }
    if (IsOp(node, {"ReduceSum"})) return Summed(*node);
    if (IsOp(node, {"MatMul"}) && node->inputs.size() == 2)
      return Regrouped(*node);
    if (IsOp(node, {"Abs", "Relu", "Sqrt"}) ||
        (IsOp(node, {"Pow"}) && node->inputs.size() == 2 &&
         ConstantNumber(graph_, node->inputs[1]).value_or(0) > 0)) {
      const Range range = Of(node->inputs[0]);
      if (range.low < 0 || range.high > 1) return {};
      return {0, 1, range.source, range.weighted};
    }
    // As nan_to_num is written.
    if (IsOp(node, {"Where"}) && node->inputs.size() == 3 &&
        IsOp(graph_.FindProducer(
                 TraceBack(graph_, node->inputs[0], {"And", "Cast"})),
             {"IsInf", "IsNaN"})) {
      return Of(node->inputs[2]);
    }
    if (IsOp(node, {"HardSigmoid"})) {
      return {0, 1, {.kind = kSigmoid, .logits = node->inputs[0]}};
    }
    return node != nullptr ? Combined(*node) : Range();
  }

 private:
  Range Summed(const ModelNode& node) {
    Range terms = Of(node.inputs[0]);
    const ModelNode* stack = graph_.FindProducer(node.inputs[0]);
    if (IsOp(stack, {"Concat"}) &&
        IsOp(graph_.FindProducer(stack->inputs[0]), {"Unsqueeze"})) {
      terms.high *= static_cast<double>(stack->inputs.size());
      return terms;
    }
    return terms.weighted && terms.high < 1 + kSlack ? terms : Range();
  }

  // By a matrix of shares, such as one that maps classes to groups.
  Range Regrouped(const ModelNode& node) {
    const std::optional<Tensor> shares = ConstantValue(graph_, node.inputs[1]);
    if (!shares || shares->shape().size() != 2) return {};
    const int64_t columns = shares->shape()[1];
    for (int64_t start = 0; start < shares->size(); start += columns) {
      double sum = 0;
      for (int64_t i = start; i < start + columns && sum >= 0; ++i) {
        sum = shares->DoubleAt(i) < 0 ? -1 : sum + shares->DoubleAt(i);
      }
      if (std::abs(sum - 1) > kSlack) return {};
    }
    const Range range = Of(node.inputs[0]);
    return range.weighted ? range : Range();
  }

  Range Combined(const ModelNode& node) {
    if (IsOp(&node, {"Clip"})) return Clipped(node);
    if (!IsOp(&node, {"Add", "Concat", "Div", "Max", "Mean", "Min", "Mul",
                      "Sub", "Sum", "Where"})) {
      return {};
    }
    const size_t first = node.op_type == "Where" && node.inputs.size() > 1;
    Range range = Of(node.inputs[first]);
    for (const std::string& input : node.inputs | std::views::drop(first + 1)) {
      if (range.low == -kInfinity) return {};
      range = Apply(node.op_type, range, Of(input));
    }
    // Columns of 1 - p and p are the softmax of two classes.
    if (SigmoidOfPair(graph_, &node) != nullptr) range.source.kind = kSoftmax;
    return range;
  }

  static Range Apply(const std::string& op_type, const Range& x,
                     const Range& y) {
    const Activation source = Mixed(x.source, y.source);
    if (IsOneOf(op_type, {"Add", "Sum"})) {
      return {x.low + y.low, x.high + y.high, source};
    }
    if (op_type == "Sub") return {x.low - y.high, x.high - y.low, source};
    if (!IsOneOf(op_type, {"Mul", "Div"})) return Either(x, y);
    if (x.low < 0 || y.low < 0) return {};
    if (op_type == "Mul") {
      return {x.low * y.low, x.high * y.high, source, x.weighted || y.weighted};
    }
    return y.low > 0 ? Range{x.low / y.high, x.high / y.low, source} : Range();
  }

  Range Clipped(const ModelNode& node) {
    Range range = Of(node.inputs[0]);
    if (range.source.kind.empty()) return {};
    const auto bound = [&](const char* name, size_t input, double otherwise) {
      if (input >= node.inputs.size()) {
        return node.attrs.GetFloat(name, otherwise);
      }
      return ConstantNumber(graph_, node.inputs[input]).value_or(otherwise);
    };
    range.low = std::max(range.low, bound("min", 1, range.low));
    range.high = std::min(range.high, bound("max", 2, range.high));
    return range;
  }

  const Model& model_;
  const ModelGraph& graph_;
  int visits_ = 0;
};

Activation AsProbabilities(const Model& model, const std::string& tensor) {
  Range range = RangeFinder(model).Of(tensor);
  // A stretched sigmoid may well bound logits, but a softmax stays one.
  const bool fits = range.source.kind == kSoftmax ? range.high < kInfinity
                                                  : range.high < 1 + kSlack;
  if (range.source.kind.empty() || range.low < -kSlack || !fits) return {};
  range.source.activated.clear();
  if (range.high > 1 + kSlack) range.source.highest = range.high;
  return range.source;
}

}  // namespace

Activation FindActivation(const Model& model, const std::string& output) {
  std::string tensor = ScoresBehind(model.graph, output);
  const ModelNode* last = nullptr;
  for (const ModelNode& node : std::views::reverse(model.graph.nodes)) {
    if (std::ranges::count(node.outputs, tensor) == 0) continue;
    last = &node;
    const std::optional<std::string> input = RearrangedInput(&node);
    if (!input) break;
    tensor = *input;
  }
  Activation found = ActivationThatGives(model, tensor);
  if (!found.kind.empty()) {
    // Probabilities that are normalised again.
    const Activation earlier = AsProbabilities(model, found.logits);
    if (found.activated.empty() && !earlier.kind.empty())
      found.logits = earlier.logits;
    return found;
  }
  if (!IsOp(last, {"Log"})) return AsProbabilities(model, tensor);
  found = AsProbabilities(model, last->inputs[0]);
  if (!found.kind.empty()) {
    found.kind = found.kind == kSoftmax ? kLogSoftmax : kLogSigmoid;
  }
  return found;
}

std::optional<Channels> FindChannels(const ModelGraph& graph,
                                     std::string output) {
  std::vector<Ints> transposes;
  std::optional<int64_t> axis;
  std::optional<Tensor> weights;
  bool reshaped = false;
  for (const ModelNode& node : std::views::reverse(graph.nodes)) {
    if (std::ranges::count(node.outputs, output) == 0) continue;
    if (IsOp(&node, {"BatchNormalization", "Conv", "ConvTranspose",
                     "DeformConv", "DepthToSpace", "InstanceNormalization"})) {
      axis = 1;
    } else if (IsOp(&node, {"Gemm", "MatMul"})) {
      axis = -1;
    }
    if (axis && node.inputs.size() > 1) {
      weights = ConstantValue(
          graph,
          TraceBack(graph, node.inputs[1], {"Cast", "Identity", "Transpose"}));
    }
    reshaped |= IsOp(&node, {"Flatten", "Reshape"});
    if (axis || node.inputs.empty() ||
        IsOp(&node, {"Einsum", "Loop", "Scan"})) {
      break;
    }
    if (IsOp(&node, {"Transpose"})) {
      transposes.push_back(node.attrs.GetInts("perm"));
    }
    // A bias may come first, and so may a condition.
    const bool second =
        node.inputs.size() > 1 &&
        (IsOp(&node, {"Where"}) || graph.FindInitializer(node.inputs[0]));
    output = RearrangedInput(&node).value_or(node.inputs[second ? 1 : 0]);
  }
  if (!axis || (!weights && (reshaped || axis == -1))) return std::nullopt;
  for (const Ints& perm : std::views::reverse(transposes)) {
    if (perm.empty()) return std::nullopt;
    const int64_t last = std::ssize(perm) - 1;
    axis = std::ranges::find(perm, *axis < 0 ? last : *axis) - perm.begin();
    if (axis == last) axis = -1;
  }
  return Channels{*axis, reshaped && weights ? weights->shape() : Ints()};
}

}  // namespace benday
