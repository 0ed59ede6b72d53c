#include "frontend/model_queries.h"

#include <fnmatch.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/model/import.h"

namespace benday {

bool IsOneOf(std::string_view word, Words words) {
  return std::ranges::find(words, word) != words.end();
}

namespace {

bool IsOpOf(std::string_view domain, const ModelNode* node, Words op_types) {
  return node != nullptr && node->domain == domain && !node->inputs.empty() &&
         !node->outputs.empty() && IsOneOf(node->op_type, op_types);
}

}  // namespace

bool IsOp(const ModelNode* node, Words op_types) {
  return IsOpOf("", node, op_types);
}

bool IsMicrosoftOp(const ModelNode* node, Words op_types) {
  return IsOpOf("com.microsoft", node, op_types);
}

bool IsMlOp(const ModelNode* node, Words op_types) {
  return IsOpOf("ai.onnx.ml", node, op_types);
}

std::string ScoresBehind(const ModelGraph& graph, const std::string& output) {
  const ModelNode* node =
      graph.FindProducer(TraceBack(graph, output, {"Identity"}));
  return IsMlOp(node, {"ZipMap"}) ? node->inputs[0] : output;
}

bool MatchesPattern(const std::string& name, const std::string& pattern) {
  return name == pattern ||
         fnmatch(pattern.c_str(), name.c_str(), FNM_NOESCAPE) == 0;
}

std::string ListNames(const std::vector<std::string>& names) {
  constexpr size_t kShown = 6;
  if (names.empty()) return "none";
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kShown); ++i) {
    absl::StrAppend(&text, i == 0 ? "'" : ", '", names[i], "'");
  }
  if (names.size() > kShown) {
    absl::StrAppend(&text, " and ", names.size() - kShown, " more");
  }
  return text;
}

std::vector<std::string> NamesOf(const std::vector<ValueInfo>& values) {
  std::vector<std::string> names;
  names.reserve(values.size());
  for (const ValueInfo& value : values) names.push_back(value.name);
  return names;
}

bool HasTensor(const ModelGraph& graph, std::string_view name) {
  return !name.empty() && (graph.FindProducer(name) != nullptr ||
                           graph.FindInput(name) != nullptr ||
                           graph.FindInitializer(name) != nullptr);
}

std::string TraceBack(const ModelGraph& graph, std::string tensor,
                      Words op_types) {
  // One pass suffices, since each node follows those that it reads from.
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (IsOp(&*node, op_types) && node->outputs[0] == tensor) {
      tensor = node->inputs[0];
    }
  }
  return tensor;
}

std::optional<Tensor> ConstantValue(const ModelGraph& graph,
                                    const std::string& tensor) {
  const std::string name =
      TraceBack(graph, tensor, {"Identity", "Cast", "CastLike"});
  if (const Initializer* stored = graph.FindInitializer(name)) {
    if (!stored->tensor.has_data()) return std::nullopt;
    return stored->tensor;
  }
  const ModelNode* node = graph.FindProducer(name);
  if (node == nullptr || node->OpKey() != "onnx.Constant") return std::nullopt;
  const Attributes& attrs = node->attrs;
  if (const Tensor* value = attrs.GetTensor("value")) return *value;
  if (attrs.Has("value_float")) {
    return Tensor::Scalar(DType::kF32, attrs.GetFloat("value_float"));
  }
  if (attrs.Has("value_int")) {
    return Tensor::Of<int64_t>({}, {attrs.GetInt("value_int")});
  }
  if (!attrs.Has("value_ints")) return std::nullopt;
  const Ints numbers = attrs.GetInts("value_ints");
  return Tensor::Of<int64_t>({std::ssize(numbers)}, numbers);
}

std::optional<double> ConstantNumber(const ModelGraph& graph,
                                     const std::string& tensor) {
  const std::optional<Tensor> value = ConstantValue(graph, tensor);
  if (!value || value->size() != 1) return std::nullopt;
  return value->DoubleAt(0);
}

std::optional<Ints> ReducedAxes(const ModelGraph& graph,
                                const ModelNode& node) {
  if (node.inputs.size() < 2 || node.inputs[1].empty()) {
    return node.attrs.GetInts("axes");
  }
  // PyTorch's newer exporter reshapes a single axis into a list.
  const std::optional<Tensor> axes = ConstantValue(
      graph, TraceBack(graph, node.inputs[1], {"Reshape", "Unsqueeze"}));
  if (!axes) return std::nullopt;
  return axes->ToInts();
}

bool ReadsOnlyShape(const ModelNode& node) {
  return IsOp(&node, {"Shape", "Size", "EyeLike", "RandomNormalLike",
                      "RandomUniformLike"});
}

std::optional<std::string> RearrangedInput(const ModelNode* node) {
  if (IsOp(node, {"Cast", "CastLike", "Dropout", "Expand", "Flatten", "Gather",
                  "Identity", "Reshape", "Slice", "Split", "Squeeze",
                  "Transpose", "Unsqueeze"})) {
    return node->inputs[0];
  }
  // PyTorch writes the squeeze of a dynamic axis so.
  if (!IsOp(node, {"If"}) || node->outputs.size() != 1) return std::nullopt;
  std::optional<std::string> source;
  for (const ModelGraph* branch : node->Subgraphs()) {
    if (branch->outputs.size() != 1) return std::nullopt;
    const std::string name =
        TraceBack(*branch, branch->outputs[0].name,
                  {"Identity", "Reshape", "Squeeze", "Unsqueeze"});
    if (HasTensor(*branch, name) || source.value_or(name) != name) {
      return std::nullopt;
    }
    source = name;
  }
  return source;
}

std::vector<const ModelNode*> AllNodes(const ModelGraph& graph) {
  std::vector<const ModelNode*> nodes;
  for (const ModelNode& node : graph.nodes) {
    for (const ModelGraph* subgraph : node.Subgraphs()) {
      const std::vector<const ModelNode*> inner = AllNodes(*subgraph);
      nodes.insert(nodes.end(), inner.begin(), inner.end());
    }
    nodes.push_back(&node);
  }
  return nodes;
}

absl::StatusOr<TensorType> InferType(const Registry& registry,
                                     const Model& model,
                                     const std::string& tensor,
                                     const TensorMap& inputs,
                                     const Variables* variables) {
  ABSL_ASSIGN_OR_RETURN(Imported imported,
                        Import(registry, model, inputs,
                               {.outputs = {tensor}, .variables = variables}));
  return imported.graph->results().front().value.type();
}

absl::StatusOr<TensorType> ExampleType(const Registry& registry,
                                       const Model& model,
                                       const std::string& tensor) {
  absl::StatusOr<TensorType> type;
  for (const int64_t free_size : {2, 224}) {
    TensorMap inputs;
    for (const ValueInfo& input : model.graph.RequiredInputs()) {
      TensorType example = {input.dtype.value_or(DType::kF32)};
      for (const Dim& dim : input.shape.value_or(std::vector<Dim>())) {
        example.shape.push_back(dim.is_fixed() ? dim.size : free_size);
      }
      inputs[input.name] = Tensor::Placeholder(example);
    }
    type = InferType(registry, model, tensor, inputs);
    if (type.ok()) break;
  }
  return type;
}

}  // namespace benday
