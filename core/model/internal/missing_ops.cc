#include "core/model/internal/missing_ops.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <set>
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
  return input.dtype && !IsFloat(*input.dtype) &&
         input.dtype != DType::kString && input.shape &&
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

bool LacksAnyOp(const Registry& registry, const ModelNode& node) {
  const auto lacks = [&](const ModelNode& inner) {
    return LacksAnyOp(registry, inner);
  };
  return !IsSupported(registry, node) ||
         std::ranges::any_of(node.Subgraphs(), [&](const ModelGraph* subgraph) {
           return std::ranges::any_of(subgraph->nodes, lacks);
         });
}

}  // namespace

std::string OpName(const ModelNode& node) {
  return node.domain.empty() ? node.op_type : node.OpKey();
}

bool IsSupported(const Registry& registry, const ModelNode& node) {
  const OpDef* def = registry.FindOp(node.OpKey());
  return def != nullptr && def->refusal.empty();
}

OpNames CertainOps(const Registry& registry, const ModelGraph& graph,
                   const std::vector<std::string>& outputs) {
  const std::vector<bool> needed = graph.NodesNeededFor(outputs);
  OpNames ops;
  for (size_t i = 0; i < needed.size(); ++i) {
    const ModelNode& node = graph.nodes[i];
    if (!needed[i]) continue;
    if (!IsSupported(registry, node)) ops.insert(OpName(node));
    if (node.Subgraphs().size() != 1) continue;
    const ModelGraph& body = *node.Subgraphs()[0];
    std::vector<std::string> results;
    for (const ValueInfo& each : body.outputs) results.push_back(each.name);
    ops.merge(CertainOps(registry, body, results));
  }
  return ops;
}

absl::Status Refuse(const Registry& registry, const OpNames& ops) {
  if (ops.empty()) return absl::OkStatus();
  std::set<std::string> advice;
  for (const std::string& op : ops) {
    const OpDef* def = registry.FindOp(op);
    if (def == nullptr) def = registry.FindOp("onnx." + op);
    advice.insert(def != nullptr ? def->refusal
                                 : "export it without them, or load a plugin "
                                   "that has them");
  }
  return Unsupported(
      "the model uses unsupported ops: ", absl::StrJoin(ops, ", "), "; ",
      absl::StrJoin(advice, "; "));
}

MissingOps::MissingOps(const Registry& registry, const ModelGraph& graph,
                       const std::vector<std::string>& outputs) {
  const std::vector<bool> needed = graph.NodesNeededFor(outputs);
  std::vector<std::string> controls;
  for (size_t i = 0; i < needed.size(); ++i) {
    const ModelNode& node = graph.nodes[i];
    if (!needed[i] || !LacksAnyOp(registry, node)) continue;
    if (!IsSupported(registry, node)) {
      certain = CertainOps(registry, graph, outputs);
      return;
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
