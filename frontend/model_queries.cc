#include "frontend/model_queries.h"

#include <fnmatch.h>

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "core/model/import.h"

namespace benday {

bool IsOneOf(std::string_view word, Words words) {
  return std::ranges::find(words, word) != words.end();
}

bool IsOp(const ModelNode* node, Words op_types) {
  return node != nullptr && node->domain.empty() && !node->inputs.empty() &&
         !node->outputs.empty() && IsOneOf(node->op_type, op_types);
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

absl::StatusOr<TensorType> InferType(const Registry& registry,
                                     const Model& model,
                                     const std::string& tensor,
                                     const TensorMap& inputs,
                                     const TensorMap* variables) {
  ABSL_ASSIGN_OR_RETURN(Imported imported,
                        Import(registry, model, inputs,
                               {.outputs = {tensor}, .variables = variables}));
  return imported.graph->results().front().value.type();
}

}  // namespace benday
