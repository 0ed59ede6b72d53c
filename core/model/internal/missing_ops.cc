#include "core/model/internal/missing_ops.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"

namespace benday {
namespace {

bool IsSetting(const ValueInfo& input) {
  constexpr int64_t kMaxElements = 16;  // Enough for a shape.
  const auto is_short = [](const Dim& dim) {
    return dim.is_fixed() && dim.size <= kMaxElements;
  };
  return input.dtype && !IsFloat(*input.dtype) && input.shape &&
         input.shape->size() <= 1 &&
         std::ranges::all_of(*input.shape, is_short);
}

// What decides which of the node's subgraphs run, at any depth.
std::vector<std::string> ControlsOf(const ModelNode& node) {
  const auto branches = [](const ModelNode& inner) {
    return !inner.Subgraphs().empty();
  };
  for (const ModelGraph* subgraph : node.Subgraphs()) {
    if (std::ranges::any_of(subgraph->nodes, branches)) return node.Reads();
  }
  return node.inputs;
}

}  // namespace

std::string OpName(const ModelNode& node) {
  return node.domain.empty() ? node.op_type : node.OpKey();
}

OpNames MissingOpsOf(const Registry& registry, const ModelNode& node) {
  OpNames ops;
  if (registry.FindOp(node.OpKey()) == nullptr) ops.insert(OpName(node));
  for (const ModelGraph* subgraph : node.Subgraphs()) {
    for (const ModelNode& inner : subgraph->nodes) {
      ops.merge(MissingOpsOf(registry, inner));
    }
  }
  return ops;
}

absl::Status Refuse(const OpNames& ops) {
  if (ops.empty()) return absl::OkStatus();
  return Unsupported(
      "the model uses unsupported ops: ", absl::StrJoin(ops, ", "),
      "; export it without them, or load a plugin that has them");
}

MissingOps::MissingOps(const Registry& registry, const ModelGraph& graph,
                       const std::vector<std::string>& outputs) {
  const std::vector<bool> needed = graph.NodesNeededFor(outputs);
  std::vector<std::string> controls;
  for (size_t i = 0; i < needed.size(); ++i) {
    const ModelNode& node = graph.nodes[i];
    if (!needed[i] || MissingOpsOf(registry, node).empty()) continue;
    if (registry.FindOp(node.OpKey()) == nullptr) {
      certain.insert(OpName(node));
      continue;
    }
    doubtful.insert(doubtful.end(), node.outputs.begin(), node.outputs.end());
    const std::vector<std::string> own = ControlsOf(node);
    controls.insert(controls.end(), own.begin(), own.end());
  }
  std::erase(doubtful, "");
  std::erase(controls, "");
  if (controls.empty()) return;
  for (const std::string& name : graph.InputsNeededFor(controls)) {
    if (IsSetting(*graph.FindInput(name))) switches.insert(name);
  }
}

}  // namespace benday
