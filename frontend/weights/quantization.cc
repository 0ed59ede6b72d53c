#include "frontend/weights/quantization.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <ranges>
#include <set>
#include <string>
#include <vector>

#include "frontend/model_queries.h"

namespace benday {
namespace {

using Names = std::set<std::string, std::less<>>;

bool Rearranges(const Registry& registry, const ModelNode& node) {
  const OpDef* def = registry.FindOp(node.OpKey());
  return def != nullptr && def->rearranges && !node.inputs.empty() &&
         !node.outputs.empty();
}

// The results of integer products, up to the scale that makes them real.
Names FindSums(const Registry& registry,
               const std::vector<const ModelNode*>& nodes) {
  Names sums;
  for (const ModelNode* node : nodes) {
    const auto is_sum = [&](const std::string& name) {
      return sums.contains(name);
    };
    if (IsOp(node, {"ConvInteger", "MatMulInteger"}) ||
        (Rearranges(registry, *node) && is_sum(node->inputs[0])) ||
        (IsOp(node, {"Add"}) && std::ranges::any_of(node->inputs, is_sum))) {
      sums.insert(node->outputs[0]);
    }
  }
  return sums;
}

}  // namespace

Quantization::Quantization(const Registry& registry, const ModelGraph& graph) {
  const std::vector<const ModelNode*> nodes = AllNodes(graph);
  const Names sums = FindSums(registry, nodes);
  const auto is_sum = [&](const std::string& name) {
    return sums.contains(name);
  };
  Names scales;
  for (const ModelNode* node : std::views::reverse(nodes)) {
    const OpDef* def = registry.FindOp(node->OpKey());
    if (def == nullptr || node->outputs.empty()) continue;
    const std::string& output = node->outputs[0];
    const bool meets_sums = std::ranges::any_of(node->inputs, is_sum);
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      const std::string& input = node->inputs[i];
      if (input.empty() || is_sum(input)) continue;
      const bool is_moved =
          i == 0 && (Rearranges(registry, *node) || IsOp(node, {"Gather"}));
      if (def->RoleOf(i) == InputRole::kCodes) {
        fixed[input] = "quantised weights of " + node->Describe();
      } else if (def->RoleOf(i) == InputRole::kCodeScale ||
                 (IsOp(node, {"Mul"}) && meets_sums)) {
        fixed[input] = "a scale or zero point of " + node->Describe();
        scales.insert(input);
      } else if (fixed.contains(output) &&
                 (is_moved ||
                  (IsOp(node, {"Mul"}) && scales.contains(output)))) {
        fixed[input] = fixed[output];
        if (scales.contains(output)) scales.insert(input);
      } else if ((IsOp(node, {"Add"}) && meets_sums) ||
                 (IsOp(node, {"Reshape"}) && is_moved &&
                  cast_biases.contains(output))) {
        cast_biases.insert(input);
      }
    }
  }
}

}  // namespace benday
