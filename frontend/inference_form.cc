#include "frontend/inference_form.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/model/model_builder.h"
#include "frontend/model_queries.h"

namespace benday {
namespace {

using Names = std::set<std::string>;

// The inputs of a BatchNormalization are x, scale, bias, mean and variance.
constexpr size_t kMeanInput = 3;
constexpr size_t kVarianceInput = 4;

// Before opset 14, further outputs select training mode; before 7, is_test=0.
bool IsTrainingNorm(const ModelNode& node) {
  return IsOp(&node, {"BatchNormalization"}) &&
         node.inputs.size() > kVarianceInput &&
         (node.attrs.GetBool("training_mode") || node.outputs.size() > 1 ||
          !node.attrs.GetBool("is_test", true));
}

Names UsedTensors(const ModelGraph& graph) {
  Names used;
  for (const ModelNode& node : graph.nodes) {
    for (std::string& name : node.Reads()) used.insert(std::move(name));
  }
  for (const ValueInfo& output : graph.outputs) used.insert(output.name);
  return used;
}

// Leaves `norm` one output. The others alternate between means and variances,
// and those that are used become copies of the stored ones.
void DropStatistics(ModelNode& norm, const Names& used,
                    std::vector<ModelNode>& copies) {
  for (size_t i = 1; i < norm.outputs.size(); ++i) {
    if (norm.outputs[i].empty() || !used.contains(norm.outputs[i])) continue;
    const size_t stored = i % 2 == 1 ? kMeanInput : kVarianceInput;
    copies.push_back({.op_type = "Identity",
                      .inputs = {norm.inputs[stored]},
                      .outputs = {norm.outputs[i]}});
  }
  norm.outputs.resize(1);
  norm.attrs.Erase("training_mode");
}

// Forgets those of the `unused` tensors that are no longer read.
void RemoveOrphans(ModelGraph& graph, Names unused) {
  if (unused.empty()) return;
  for (const std::string& name : UsedTensors(graph)) unused.erase(name);
  for (const ValueInfo& input : graph.inputs) unused.erase(input.name);
  const auto is_unused = [&](const auto& value) {
    return unused.contains(value.name);
  };
  std::erase_if(graph.initializers, is_unused);
  std::erase_if(graph.value_infos, is_unused);
  std::erase_if(graph.nodes, [&](const ModelNode& node) {
    return IsOp(&node, {"Constant"}) && node.outputs.size() == 1 &&
           unused.contains(node.outputs[0]);
  });
}

void SwitchToInference(ModelGraph& graph, int64_t opset) {
  ChangeSubgraphs(graph,
                  [&](ModelGraph& inner) { SwitchToInference(inner, opset); });
  const Names used = UsedTensors(graph);
  Names dropped;
  std::vector<ModelNode> nodes;
  for (ModelNode& node : graph.nodes) {
    if (opset < 7 && IsOp(&node, {"Dropout", "BatchNormalization"})) {
      node.attrs.Set("is_test", 1);
    }
    if (IsOp(&node, {"Dropout"}) && node.inputs.size() > 2) {
      dropped.insert(node.inputs[2]);
      node.inputs.resize(node.inputs[1].empty() ? 1 : 2);
    }
    if (IsTrainingNorm(node)) {
      dropped.insert(node.outputs.begin() + 1, node.outputs.end());
      DropStatistics(node, used, nodes);
    }
    nodes.push_back(std::move(node));
  }
  graph.nodes = std::move(nodes);
  RemoveOrphans(graph, std::move(dropped));
}

// The tensors that training-mode norms update, here or in any subgraph.
void AddStatistics(const ModelGraph& graph, Names& names) {
  for (const ModelNode& node : graph.nodes) {
    Names read;
    if (IsTrainingNorm(node))
      read = {node.inputs[kMeanInput], node.inputs[kVarianceInput]};
    for (const ModelGraph* inner : node.Subgraphs()) {
      AddStatistics(*inner, read);
    }
    for (const std::string& name : read) {
      names.insert(TraceBack(graph, name, {"Identity", "Cast"}));
    }
  }
}

}  // namespace

Model InferenceForm(Model model) {
  if (auto onnx = model.opsets.find(""); onnx != model.opsets.end()) {
    SwitchToInference(model.graph, onnx->second);
  }
  return model;
}

std::vector<const ModelNode*> TrainingNorms(const ModelGraph& graph) {
  std::vector<const ModelNode*> norms;
  for (const ModelNode& node : graph.nodes) {
    if (IsTrainingNorm(node)) norms.push_back(&node);
  }
  return norms;
}

void FreezeNorms(Model& model, const std::vector<std::string>& outputs) {
  const Names used = UsedTensors(model.graph);
  std::vector<ModelNode> nodes;
  for (ModelNode& node : model.graph.nodes) {
    if (IsTrainingNorm(node) && std::ranges::count(outputs, node.outputs[0])) {
      if (model.opsets[""] < 7) node.attrs.Set("is_test", 1);
      DropStatistics(node, used, nodes);
    }
    nodes.push_back(std::move(node));
  }
  model.graph.nodes = std::move(nodes);
}

void UnbiasNorms(ModelGraph& graph) {
  for (ModelNode& node : graph.nodes) {
    if (IsTrainingNorm(node)) node.attrs.Set("unbiased", 1);
  }
}

std::vector<std::string> RunningStatistics(const ModelGraph& graph) {
  Names names;
  AddStatistics(graph, names);
  std::erase_if(names, [&](const std::string& name) {
    return graph.FindInitializer(name) == nullptr;
  });
  return {names.begin(), names.end()};
}

}  // namespace benday
