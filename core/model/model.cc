#include "core/model/model.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <queue>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_join.h"
#include "core/model/internal/nesting.h"

namespace benday {
namespace {

using Names = absl::flat_hash_set<std::string>;
using Subgraph = std::shared_ptr<const ModelGraph>;

// The tensors that no node of the graph produces.
Names Sources(const ModelGraph& graph) {
  Names names;
  for (const ValueInfo& input : graph.inputs) names.insert(input.name);
  for (const Initializer& stored : graph.initializers) {
    names.insert(stored.name);
  }
  return names;
}

void AddOuterReads(const ModelGraph& graph, std::vector<std::string>& reads) {
  Names known = Sources(graph);
  for (const ModelNode& node : graph.nodes) {
    known.insert(node.outputs.begin(), node.outputs.end());
  }
  const auto add = [&](const std::string& name) {
    if (known.insert(name).second) reads.push_back(name);
  };
  for (const ModelNode& node : graph.nodes) {
    std::ranges::for_each(node.Reads(), add);
  }
  for (const ValueInfo& output : graph.outputs) add(output.name);
}

// Marks the nodes that `tensors` depend on, and returns all that they read.
Names Trace(const ModelGraph& graph, absl::Span<const std::string> tensors,
            std::vector<bool>& needed) {
  Names read(tensors.begin(), tensors.end());
  needed.assign(graph.nodes.size(), false);
  for (int64_t i = std::ssize(graph.nodes) - 1; i >= 0; --i) {
    const ModelNode& node = graph.nodes[i];
    needed[i] = std::ranges::any_of(node.outputs, [&](const std::string& name) {
      return read.contains(name);
    });
    if (!needed[i]) continue;
    for (std::string& name : node.Reads()) read.insert(std::move(name));
  }
  return read;
}

absl::Status Sort(ModelGraph& graph, int depth);

absl::Status SortSubgraphs(ModelNode& node, int depth) {
  for (const auto& [name, value] : Attributes(node.attrs)) {
    const auto* subgraph = std::get_if<Subgraph>(&value);
    if (subgraph == nullptr) continue;
    auto sorted = std::make_shared<ModelGraph>(**subgraph);
    ABSL_RETURN_IF_ERROR(Sort(*sorted, depth + 1));
    node.attrs.Set(name, Subgraph(std::move(sorted)));
  }
  return absl::OkStatus();
}

// The index of the node that defines each tensor, or -1 for a source.
using Producers = absl::flat_hash_map<std::string, int>;

absl::StatusOr<Producers> FindProducers(const ModelGraph& graph) {
  Producers producers;
  const auto twice = [](const std::string& name) {
    return Invalid("the tensor '", name, "' is defined twice");
  };
  for (const Initializer& stored : graph.initializers) {
    if (!producers.emplace(stored.name, -1).second) return twice(stored.name);
  }
  Names inputs;
  for (const ValueInfo& input : graph.inputs) {
    if (!inputs.insert(input.name).second) return twice(input.name);
    producers.emplace(input.name, -1);
  }
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    for (const std::string& name : graph.nodes[i].outputs) {
      if (!name.empty() && !producers.emplace(name, i).second) {
        return twice(name);
      }
    }
  }
  return producers;
}

// What a subgraph reads from outside is checked as a read of its node.
absl::Status Sort(ModelGraph& graph, int depth) {
  ABSL_RETURN_IF_ERROR(CheckNesting(depth));
  ABSL_ASSIGN_OR_RETURN(const Producers producers, FindProducers(graph));
  for (const ValueInfo& output : graph.outputs) {
    if (depth == 0 && !producers.contains(output.name)) {
      return Invalid("nothing defines the output '", output.name, "'");
    }
  }

  const int count = static_cast<int>(graph.nodes.size());
  std::vector<int> waiting(count);
  std::vector<std::vector<int>> readers(count);
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int i = 0; i < count; ++i) {
    ModelNode& node = graph.nodes[i];
    ABSL_RETURN_IF_ERROR(SortSubgraphs(node, depth));
    for (const std::string& name : node.Reads()) {
      const auto producer = producers.find(name);
      if (producer == producers.end() && depth == 0) {
        return Invalid(node.Describe(), " reads '", name,
                       "', which nothing defines");
      }
      if (producer == producers.end() || producer->second < 0) continue;
      readers[producer->second].push_back(i);
      ++waiting[i];
    }
    if (waiting[i] == 0) ready.push(i);
  }

  std::vector<int> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (int reader : readers[order.back()]) {
      if (--waiting[reader] == 0) ready.push(reader);
    }
  }
  for (int i = 0; i < count; ++i) {
    if (waiting[i] > 0) {
      return Invalid("the graph has a cycle, which ", graph.nodes[i].Describe(),
                     " depends on");
    }
  }
  std::vector<ModelNode> sorted;
  sorted.reserve(count);
  for (int i : order) sorted.push_back(std::move(graph.nodes[i]));
  graph.nodes = std::move(sorted);
  return absl::OkStatus();
}

}  // namespace

std::string ValueInfo::TypeToString() const {
  std::string text(dtype ? LongDTypeName(*dtype) : "any");
  if (!shape) return text;
  const auto format = [](std::string* out, const Dim& dim) {
    if (dim.is_fixed()) {
      absl::StrAppend(out, dim.size);
    } else {
      absl::StrAppend(out, dim.symbol.empty() ? "?" : dim.symbol);
    }
  };
  return absl::StrCat(text, "[", absl::StrJoin(*shape, ",", format), "]");
}

std::string ModelNode::OpKey() const {
  return absl::StrCat(domain.empty() ? "onnx" : domain, ".", op_type);
}

std::string ModelNode::Describe() const {
  const bool by_output = name.empty() && !outputs.empty();
  return absl::StrCat(op_type, " '", by_output ? outputs[0] : name, "'");
}

std::vector<std::string> ModelNode::Reads() const {
  std::vector<std::string> reads = inputs;
  for (const ModelGraph* subgraph : Subgraphs())
    AddOuterReads(*subgraph, reads);
  std::erase(reads, "");
  return reads;
}

std::vector<const ModelGraph*> ModelNode::Subgraphs() const {
  std::vector<const ModelGraph*> subgraphs;
  for (const auto& [unused, value] : attrs) {
    if (const auto* subgraph = std::get_if<Subgraph>(&value)) {
      subgraphs.push_back(subgraph->get());
    }
  }
  return subgraphs;
}

const ValueInfo* ModelGraph::FindInput(std::string_view tensor) const {
  const auto found = std::ranges::find(inputs, tensor, &ValueInfo::name);
  return found != inputs.end() ? &*found : nullptr;
}

const Initializer* ModelGraph::FindInitializer(std::string_view tensor) const {
  const auto found =
      std::ranges::find(initializers, tensor, &Initializer::name);
  return found != initializers.end() ? &*found : nullptr;
}

const ModelNode* ModelGraph::FindProducer(std::string_view tensor) const {
  if (tensor.empty()) return nullptr;
  const auto found = std::ranges::find_if(nodes, [&](const ModelNode& node) {
    return std::ranges::find(node.outputs, tensor) != node.outputs.end();
  });
  return found != nodes.end() ? &*found : nullptr;
}

std::vector<ValueInfo> ModelGraph::RequiredInputs() const {
  Names stored;
  for (const Initializer& each : initializers) stored.insert(each.name);
  std::vector<ValueInfo> required;
  for (const ValueInfo& input : inputs) {
    if (!stored.contains(input.name)) required.push_back(input);
  }
  return required;
}

std::vector<bool> ModelGraph::NodesNeededFor(
    absl::Span<const std::string> tensors) const {
  std::vector<bool> needed;
  Trace(*this, tensors, needed);
  return needed;
}

std::vector<std::string> ModelGraph::InputsNeededFor(
    absl::Span<const std::string> tensors) const {
  std::vector<bool> needed;
  const Names read = Trace(*this, tensors, needed);
  std::vector<std::string> names;
  for (const ValueInfo& input : RequiredInputs()) {
    if (read.contains(input.name)) names.push_back(input.name);
  }
  return names;
}

absl::Status SortAndCheck(ModelGraph& graph) { return Sort(graph, 0); }

}  // namespace benday
