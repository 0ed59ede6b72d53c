#include "frontend/weights/module_paths.h"

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "frontend/model_queries.h"

namespace benday {
namespace {

// From "/layer1/layer1.0/conv1/Conv", in which an element of a list repeats the
// list's name, or from TensorFlow's "model/dense/MatMul".
std::string ModuleInName(std::string_view name) {
  std::vector<std::string_view> scopes =
      absl::StrSplit(name, '/', absl::SkipEmpty());
  if (!scopes.empty()) scopes.pop_back();
  std::vector<std::string_view> path;
  for (const std::string_view scope : scopes) {
    if (!path.empty() && scope.starts_with(absl::StrCat(path.back(), "."))) {
      path.pop_back();
    }
    path.push_back(scope);
  }
  return absl::StrJoin(path, ".");
}

}  // namespace

// The node's metadata has a list such as ['', 'encoder', 'encoder.fc',
// 'linear'], which ends in the op.
std::string RecordedModule(const ModelNode& node) {
  std::string_view text = node.unread;
  const size_t start = text.find("['", text.find("pkg.torch.onnx.name_scopes"));
  if (start == std::string_view::npos) return "";
  text = text.substr(start + 2);
  const std::vector<std::string_view> scopes =
      absl::StrSplit(text.substr(0, text.find("']")), "', '");
  return scopes.size() < 2 ? "" : std::string(scopes[scopes.size() - 2]);
}

std::string_view ParameterName(const InitializerUse& use) {
  const bool is_bias = IsOp(use.node, {"Add"}) || use.role == InputRole::kBias;
  return is_bias ? "bias" : "weight";
}

ModulePaths::ModulePaths(const ModelGraph& graph) {
  for (const ModelNode* node : AllNodes(graph)) {
    const bool adds = IsOp(node, {"Add"}) && node->inputs.size() == 2;
    const bool has_own = IsOp(node, {"Conv", "ConvTranspose", "Gemm"});
    for (size_t i = 0; i < node->inputs.size() && (adds || has_own); ++i) {
      std::string_view module = node->inputs[i];
      if (!absl::ConsumeSuffix(&module, ".bias")) continue;
      of_products_[adds ? node->inputs[1 - i] : node->outputs[0]] = module;
    }
  }
}

std::string ModulePaths::Of(const InitializerUse& use) const {
  if (use.node == nullptr || use.node->outputs.empty()) return "";
  const auto beside = of_products_.find(use.node->outputs[0]);
  std::string module = beside != of_products_.end()
                           ? std::string(beside->second)
                           : RecordedModule(*use.node);
  if (module.empty()) module = ModuleInName(use.node->name);
  if (module.empty()) module = ModuleInName(use.node->outputs[0]);
  return module.empty() ? "" : absl::StrCat(module, ".", ParameterName(use));
}

}  // namespace benday
