#include "frontend/heads/last_layer.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <ranges>
#include <string>

#include "frontend/model_queries.h"

namespace benday {
namespace {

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
                   type, transposed};
}

std::optional<ScoringLayer> AsLinearLayer(const ModelGraph& graph,
                                          const ModelNode* node) {
  if (IsOp(node, {"Add"}) && node->inputs.size() == 2) {
    for (size_t side : {0, 1}) {
      const ModelNode* product = graph.FindProducer(node->inputs[side]);
      std::optional<Parameter> bias = FindParameter(graph, *node, 1 - side);
      if (!bias || !IsOp(product, {"MatMul", "Gemm"})) continue;
      std::optional<ScoringLayer> layer = AsLinearLayer(graph, product);
      if (!layer || layer->bias) continue;
      layer->bias = bias;
      layer->output = node->outputs[0];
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
  return ScoringLayer{*weight, FindParameter(graph, *node, 2),
                      convolves || node->attrs.GetBool("transB") ? 0 : 1,
                      convolves, node->outputs[0]};
}

// The input that has the classes of the output, if the node keeps them apart.
std::optional<std::string> ScoresBefore(const ModelGraph& graph,
                                        const ModelNode& node) {
  if (IsOp(&node, {"GlobalAveragePool", "Neg", "Resize", "Upsample"})) {
    return node.inputs[0];
  }
  if (IsOp(&node, {"Div", "Mul", "Sub"}) && node.inputs.size() == 2) {
    // A temperature, or the maximum that keeps a softmax from overflowing.
    const ModelNode* other = graph.FindProducer(
        TraceBack(graph, node.inputs[1], {"Expand", "Reshape", "Unsqueeze"}));
    if (ConstantNumber(graph, node.inputs[1]) || IsOp(other, {"ReduceMax"})) {
      return node.inputs[0];
    }
    if (ConstantNumber(graph, node.inputs[0])) return node.inputs[1];
  }
  // What picks from a layer's outputs takes them for features.
  if (IsOp(&node, {"Dropout", "Gather", "Slice", "Split"})) return std::nullopt;
  return RearrangedInput(&node);
}

}  // namespace

std::optional<ScoringLayer> FindLastLayer(const ModelGraph& graph,
                                          std::string scores) {
  for (const ModelNode& node : std::views::reverse(graph.nodes)) {
    if (std::ranges::count(node.outputs, scores) == 0) continue;
    const std::optional<std::string> before = ScoresBefore(graph, node);
    if (!before) return AsLinearLayer(graph, &node);
    scores = *before;
  }
  return std::nullopt;
}

}  // namespace benday
