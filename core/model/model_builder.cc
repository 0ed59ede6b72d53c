#include "core/model/model_builder.h"

#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace benday {

ModelBuilder::ModelBuilder(int64_t opset) {
  model_.graph.name = "main";
  model_.opsets[""] = opset;
}

ModelBuilder::ModelBuilder(Model model) : model_(std::move(model)) {
  ReserveNames(model_.graph);
}

void ModelBuilder::ReserveNames(const ModelGraph& graph) {
  for (const ValueInfo& input : graph.inputs) taken_.insert(input.name);
  for (const Initializer& stored : graph.initializers) {
    taken_.insert(stored.name);
  }
  for (const ModelNode& node : graph.nodes) {
    taken_.insert(node.outputs.begin(), node.outputs.end());
    for (const auto& [name, unused] : node.attrs) {
      if (const ModelGraph* subgraph = node.attrs.GetGraph(name)) {
        ReserveNames(*subgraph);
      }
    }
  }
}

std::string ModelBuilder::Claim(std::string_view wanted) {
  std::string name(wanted);
  while (!taken_.insert(name).second) {
    name = absl::StrCat(wanted, "/", ++last_suffix_[std::string(wanted)]);
  }
  return name;
}

int64_t ModelBuilder::opset() const {
  const auto found = model_.opsets.find("");
  return found != model_.opsets.end() ? found->second : 0;
}

std::string ModelBuilder::AddInput(ValueInfo info) {
  info.name = Claim(info.name);
  return model_.graph.inputs.emplace_back(std::move(info)).name;
}

std::string ModelBuilder::AddInput(std::string name, DType dtype,
                                   std::vector<Dim> shape) {
  return AddInput({std::move(name), dtype, std::move(shape)});
}

std::string ModelBuilder::AddInitializer(std::string_view name, Tensor tensor) {
  const std::string claimed = Claim(name);
  // Before version 4 of the format, every initializer is also an input.
  if (model_.ir_version < 4) {
    std::vector<Dim> shape;
    for (int64_t size : tensor.shape()) shape.push_back({size});
    model_.graph.inputs.push_back({claimed, tensor.dtype(), std::move(shape)});
  }
  model_.graph.initializers.push_back({claimed, std::move(tensor)});
  return claimed;
}

void ModelBuilder::AddOutput(ValueInfo info) {
  model_.graph.outputs.push_back(std::move(info));
}

std::vector<std::string> ModelBuilder::AddNode(ModelNode node) {
  for (std::string& output : node.outputs) {
    if (!output.empty()) output = Claim(output);
  }
  model_.opsets.emplace(node.domain, 1);
  return model_.graph.nodes.emplace_back(std::move(node)).outputs;
}

std::string ModelBuilder::Op(std::string_view op_type,
                             std::vector<std::string> inputs,
                             Attributes attrs) {
  return AddNode({.op_type = std::string(op_type),
                  .inputs = std::move(inputs),
                  .outputs = {absl::StrCat(op_type, ":0")},
                  .attrs = std::move(attrs)})[0];
}

std::string ModelBuilder::Constant(Tensor tensor) {
  return Op("Constant", {}, {{"value", std::move(tensor)}});
}

absl::StatusOr<Model> ModelBuilder::Build() && {
  ABSL_RETURN_IF_ERROR(SortAndCheck(model_.graph));
  return std::move(model_);
}

void ChangeSubgraphs(ModelGraph& graph,
                     const std::function<void(ModelGraph&)>& change) {
  for (ModelNode& node : graph.nodes) {
    for (const auto& [name, value] : Attributes(node.attrs)) {
      if (const ModelGraph* subgraph = node.attrs.GetGraph(name)) {
        auto copy = std::make_shared<ModelGraph>(*subgraph);
        change(*copy);
        node.attrs.Set(name, std::shared_ptr<const ModelGraph>(copy));
      }
    }
  }
}

void RemoveUnused(ModelGraph& graph) {
  std::vector<std::string> outputs;
  outputs.reserve(graph.outputs.size());
  for (const ValueInfo& output : graph.outputs) outputs.push_back(output.name);
  const std::vector<bool> needed = graph.NodesNeededFor(outputs);

  std::set<std::string> used(outputs.begin(), outputs.end());
  for (const ValueInfo& input : graph.RequiredInputs()) used.insert(input.name);
  std::vector<ModelNode> kept;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    if (!needed[i]) continue;
    ModelNode& node = graph.nodes[i];
    for (std::string& name : node.Reads()) used.insert(std::move(name));
    used.insert(node.outputs.begin(), node.outputs.end());
    kept.push_back(std::move(node));
  }
  graph.nodes = std::move(kept);
  const auto unused = [&](const auto& each) {
    return !used.contains(each.name);
  };
  std::erase_if(graph.initializers, unused);
  std::erase_if(graph.inputs, unused);
  std::erase_if(graph.value_infos, unused);
}

}  // namespace benday
