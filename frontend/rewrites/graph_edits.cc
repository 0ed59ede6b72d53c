#include "frontend/rewrites/graph_edits.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/model/model_builder.h"

namespace benday {
namespace {

using Names = std::set<std::string>;

absl::StatusOr<Tensor> Converted(const Tensor& tensor, DType to, bool clips) {
  if (tensor.dtype() != DType::kI64 || to != DType::kI32)
    return tensor.Cast(to);
  using Limits = std::numeric_limits<int32_t>;
  ABSL_ASSIGN_OR_RETURN(Tensor copy, tensor.Clone());
  for (int64_t& x : copy.mutable_values<int64_t>()) {
    if (!clips && !std::in_range<int32_t>(x)) {
      return Invalid("its value ", x, " is out of the range of int32");
    }
    x = std::clamp<int64_t>(x, Limits::min(), Limits::max());
  }
  return copy.Cast(to);
}

absl::Status ConvertNode(ModelNode& node, DType from, DType to, bool clips) {
  for (const auto& [name, unused] : Attributes(node.attrs)) {
    const Tensor* tensor = node.attrs.GetTensor(name);
    if (tensor != nullptr && tensor->dtype() == from) {
      ABSL_ASSIGN_OR_RETURN(Tensor converted, Converted(*tensor, to, clips));
      node.attrs.Set(name, std::move(converted));
      node.is_listed = to != DType::kF16;
    } else if (node.domain.empty() && (name == "to" || name == "dtype") &&
               node.attrs.GetInt(name) == OnnxCode(from)) {
      node.attrs.Set(name, OnnxCode(to));
    }
  }
  return absl::OkStatus();
}

void AddNames(const ModelGraph& graph, Names& names) {
  for (const ValueInfo& input : graph.inputs) names.insert(input.name);
  for (const Initializer& stored : graph.initializers)
    names.insert(stored.name);
  for (const ModelNode& node : graph.nodes) {
    names.insert(node.outputs.begin(), node.outputs.end());
    for (const ModelGraph* inner : node.Subgraphs()) AddNames(*inner, names);
  }
}

void Complete(ModelGraph& graph, int64_t opset, Names& taken) {
  for (ModelNode& node : graph.nodes) {
    if (node.op_type != "BatchNormalization" || node.outputs.empty()) continue;
    // From opset 14 it has three, and a flag.
    const bool is_flagged = node.domain.empty() && opset >= 14;
    if (is_flagged) node.attrs.Set("training_mode", 1);
    for (size_t i = node.outputs.size(); i < (is_flagged ? 3 : 5); ++i) {
      std::string name = absl::StrCat(node.outputs[0], "/statistic", i);
      while (!taken.insert(name).second) name += "_";
      node.outputs.push_back(name);
    }
  }
  ChangeSubgraphs(graph,
                  [&](ModelGraph& inner) { Complete(inner, opset, taken); });
}

}  // namespace

absl::Status ConvertElements(ModelGraph& graph, DType from, DType to,
                             bool clips) {
  for (auto* infos : {&graph.inputs, &graph.outputs, &graph.value_infos}) {
    for (ValueInfo& info : *infos) {
      if (info.dtype == from) info.dtype = to;
    }
  }
  for (Initializer& stored : graph.initializers) {
    if (stored.tensor.dtype() != from) continue;
    absl::StatusOr<Tensor> converted = Converted(stored.tensor, to, clips);
    ABSL_RETURN_IF_ERROR(InContext(
        absl::StrCat("initializer '", stored.name, "'"), converted.status()));
    stored.tensor = *std::move(converted);
    stored.is_listed = to != DType::kF16;
    stored.external.reset();  // That file has the old type.
  }
  for (ModelNode& node : graph.nodes) {
    ABSL_RETURN_IF_ERROR(
        InContext(node.Describe(), ConvertNode(node, from, to, clips)));
  }
  absl::Status status;
  ChangeSubgraphs(graph, [&](ModelGraph& inner) {
    status.Update(ConvertElements(inner, from, to, clips));
  });
  return status;
}

void MakeConstants(ModelGraph& graph, const std::vector<std::string>& names) {
  const Names chosen(names.begin(), names.end());
  const auto is_chosen = [&](const auto& each) {
    return chosen.contains(each.name);
  };
  std::vector<ModelNode> constants;
  for (const Initializer& stored : graph.initializers) {
    if (!is_chosen(stored)) continue;
    constants.push_back({.op_type = "Constant",
                         .outputs = {stored.name},
                         .attrs = {{"value", stored.tensor}},
                         .is_listed = stored.is_listed});
  }
  graph.nodes.insert(graph.nodes.begin(), constants.begin(), constants.end());
  std::erase_if(graph.initializers, is_chosen);
  std::erase_if(graph.inputs, is_chosen);
}

void RemoveUnusedInputs(ModelGraph& graph) {
  Names used;
  for (const ValueInfo& output : graph.outputs) used.insert(output.name);
  for (const ModelNode& node : graph.nodes) {
    for (std::string& name : node.Reads()) used.insert(std::move(name));
  }
  const auto is_unused = [&](const auto& each) {
    return !used.contains(each.name);
  };
  std::erase_if(graph.initializers, is_unused);
  std::erase_if(graph.inputs, is_unused);
}

void CompleteBatchNorms(Model& model) {
  Names taken;
  AddNames(model.graph, taken);
  const auto opset = model.opsets.find("");
  Complete(model.graph, opset != model.opsets.end() ? opset->second : 0, taken);
}

}  // namespace benday
