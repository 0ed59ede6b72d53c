#include "core/model/model_builder.h"

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace benday {
namespace {

ValueInfo InfoOf(const Initializer& stored) {
  std::vector<Dim> shape;
  for (int64_t size : stored.tensor.shape()) shape.push_back({size});
  return {stored.name, stored.tensor.dtype(), std::move(shape)};
}

}  // namespace

ModelBuilder::ModelBuilder(int64_t opset) {
  model_.graph.name = "main";
  model_.opsets[""] = opset;
}

ModelBuilder::ModelBuilder(Model model) : model_(std::move(model)) {
  const ModelGraph& graph = model_.graph;
  ReserveNames(graph);
  for (int i = 0; i < std::ssize(graph.nodes); ++i) RecordOutputs(i, {});
  for (const auto* infos :
       {&graph.value_infos, &graph.outputs, &graph.inputs}) {
    for (const ValueInfo& info : *infos) {
      if (taken_.contains(info.name)) tensors_[info.name].known.info = info;
    }
  }
  for (const Initializer& stored : graph.initializers) Record(stored);
}

ModelBuilder ModelBuilder::Child() {
  ModelBuilder child(Model{.graph = {.name = "subgraph"}});
  child.parent_ = this;
  return child;
}

ModelBuilder& ModelBuilder::Root() {
  return parent_ != nullptr ? parent_->Root() : *this;
}

const ModelBuilder& ModelBuilder::Root() const {
  return parent_ != nullptr ? parent_->Root() : *this;
}

void ModelBuilder::ReserveNames(const ModelGraph& graph) {
  for (const ValueInfo& input : graph.inputs) taken_.insert(input.name);
  for (const Initializer& stored : graph.initializers) {
    taken_.insert(stored.name);
  }
  for (const ModelNode& node : graph.nodes) {
    taken_.insert(node.outputs.begin(), node.outputs.end());
    for (const ModelGraph* subgraph : node.Subgraphs()) {
      ReserveNames(*subgraph);
    }
  }
}

std::string ModelBuilder::Claim(std::string_view wanted) {
  ModelBuilder& root = Root();
  const std::string base = absl::StrCat(scope_.prefix, wanted);
  std::string name = base;
  while (!root.taken_.insert(name).second) {
    name = absl::StrCat(base, "/", ++root.last_suffix_[base]);
  }
  return name;
}

int64_t ModelBuilder::opset() const {
  const auto found = opsets().find("");
  return found != opsets().end() ? found->second : 0;
}

const std::map<std::string, int64_t, std::less<>>& ModelBuilder::opsets()
    const {
  return Root().model_.opsets;
}

void ModelBuilder::SetOpset(const std::string& domain, int64_t version) {
  Root().model_.opsets[domain] = version;
}

void ModelBuilder::SetGraphName(std::string name) {
  model_.graph.name = std::move(name);
}

void ModelBuilder::SetMetadata(const std::string& key, std::string value) {
  Root().model_.metadata[key] = std::move(value);
}

void ModelBuilder::InferTypes(TypeRules rules) {
  Root().rules_ = std::move(rules);
  for (int i = 0; i < std::ssize(model_.graph.nodes); ++i) {
    if (auto outputs = Infer(model_.graph.nodes[i]); outputs.ok()) {
      RecordOutputs(i, *std::move(outputs));
    }
  }
}

absl::StatusOr<std::vector<KnownTensor>> ModelBuilder::Infer(
    const ModelNode& node) const {
  const TypeRules& rules = Root().rules_;
  if (rules.registry == nullptr) return std::vector<KnownTensor>();
  Model alone = {.graph = {.name = "node", .nodes = {node}},
                 .opsets = opsets()};
  alone.opsets.emplace(node.domain, 1);
  const std::vector<std::string> reads = node.Reads();
  for (const std::string& name : std::set(reads.begin(), reads.end())) {
    const KnownTensor* known = Find(name);
    if (known == nullptr) {
      return Invalid(node.Describe(), " reads the unknown tensor '", name, "'");
    }
    if (known->value) {
      alone.graph.initializers.push_back({name, *known->value});
    } else {
      alone.graph.inputs.push_back(known->info);
    }
  }
  return InferNode(rules, std::move(alone));
}

const ModelBuilder::Entry* ModelBuilder::FindEntry(
    std::string_view tensor) const {
  const auto found = tensors_.find(tensor);
  if (found != tensors_.end()) return &found->second;
  return parent_ != nullptr ? parent_->FindEntry(tensor) : nullptr;
}

const KnownTensor* ModelBuilder::Find(std::string_view tensor) const {
  const Entry* entry = FindEntry(tensor);
  return entry != nullptr ? &entry->known : nullptr;
}

bool ModelBuilder::IsInitializer(std::string_view tensor) const {
  const Entry* entry = FindEntry(tensor);
  return entry != nullptr && entry->is_initializer;
}

const ModelNode* ModelBuilder::FindProducer(std::string_view tensor) const {
  const auto found = tensors_.find(tensor);
  if (found == tensors_.end() || found->second.producer < 0) return nullptr;
  return &model_.graph.nodes[found->second.producer];
}

Attributes* ModelBuilder::ProducerAttributes(std::string_view tensor) {
  if (FindProducer(tensor) == nullptr) return nullptr;
  return &model_.graph.nodes[FindEntry(tensor)->producer].attrs;
}

void ModelBuilder::Record(const Initializer& stored) {
  Entry& entry = tensors_[stored.name];
  entry = {.known = {InfoOf(stored)}, .is_initializer = true};
  if (stored.tensor.has_data() && stored.tensor.size() <= kMaxKnownElements) {
    entry.known.value = stored.tensor;
  }
}

// What the model declares stays, unless more has been inferred.
void ModelBuilder::RecordOutputs(int producer,
                                 std::vector<KnownTensor> outputs) {
  for (const std::string& name : model_.graph.nodes[producer].outputs) {
    if (name.empty()) continue;
    tensors_[name].producer = producer;
    tensors_[name].known.info.name = name;
  }
  for (KnownTensor& output : outputs) {
    KnownTensor& known = tensors_[output.info.name].known;
    if (output.info.shape || !known.info.dtype) known = std::move(output);
  }
}

std::string ModelBuilder::AddInput(ValueInfo info) {
  info.name = Claim(info.name);
  tensors_[info.name].known.info = info;
  return model_.graph.inputs.emplace_back(std::move(info)).name;
}

std::string ModelBuilder::AddInput(std::string name, DType dtype,
                                   std::vector<Dim> shape) {
  return AddInput({std::move(name), dtype, std::move(shape)});
}

// It goes to the main graph, so that all the nodes that own a subgraph share
// it.
std::string ModelBuilder::AddInitializer(std::string_view name, Tensor tensor,
                                         bool is_listed) {
  ModelBuilder& root = Root();
  ModelGraph& graph = root.model_.graph;
  const Initializer& stored = graph.initializers.emplace_back(
      Claim(name), std::move(tensor), "", is_listed);
  // Before version 4 of the format, every initializer is also an input.
  if (root.lists_initializers_ || root.model_.ir_version < 4) {
    graph.inputs.push_back(InfoOf(stored));
  }
  root.Record(stored);
  return stored.name;
}

absl::Status ModelBuilder::AddOuterInput(std::string_view tensor) {
  const KnownTensor* outer =
      parent_ != nullptr ? parent_->Find(tensor) : nullptr;
  if (outer == nullptr) {
    return Invalid("no graph around this one has a tensor '", tensor, "'");
  }
  if (tensors_.emplace(tensor, Entry{.known = {outer->info}}).second) {
    model_.graph.inputs.push_back(outer->info);
  }
  return absl::OkStatus();
}

void ModelBuilder::AddOutput(ValueInfo info) {
  if (const KnownTensor* known = Find(info.name);
      known != nullptr && !info.dtype && Root().rules_.registry != nullptr) {
    info = known->info;
  }
  model_.graph.outputs.push_back(std::move(info));
}

absl::StatusOr<std::vector<std::string>> ModelBuilder::TryAddNode(
    ModelNode node) {
  const std::vector<std::string> wanted = node.outputs;
  for (std::string& output : node.outputs) {
    if (!output.empty()) output = Claim(output);
  }
  if (!node.name.empty()) node.name.insert(0, scope_.prefix);
  absl::StatusOr<std::vector<KnownTensor>> outputs = Infer(node);
  if (!outputs.ok()) {
    for (size_t i = 0; i < wanted.size(); ++i) {
      Root().taken_.erase(node.outputs[i]);
      Root().last_suffix_.erase(scope_.prefix + wanted[i]);
    }
    return outputs.status();
  }
  for (const auto& [name, value] : scope_.attrs) {
    if (!node.attrs.Has(name)) node.attrs.Set(name, value);
  }
  Root().model_.opsets.emplace(node.domain, 1);
  std::vector<ModelNode>& nodes = model_.graph.nodes;
  nodes.push_back(std::move(node));
  RecordOutputs(static_cast<int>(nodes.size()) - 1, *std::move(outputs));
  return nodes.back().outputs;
}

std::vector<std::string> ModelBuilder::AddNode(ModelNode node) {
  const size_t count = node.outputs.size();
  absl::StatusOr<std::vector<std::string>> names = TryAddNode(std::move(node));
  Root().status_.Update(names.status());
  return std::move(names).value_or(std::vector<std::string>(count));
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
  ABSL_RETURN_IF_ERROR(status_);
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
