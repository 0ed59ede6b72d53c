#include "frontend/weights/quantization.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "frontend/model_queries.h"

namespace benday {
namespace {

// By name, so that ONNX Runtime's own ops count too.
bool IsQuantized(const ModelNode& node) {
  return std::ranges::any_of(
      Words{"quantize", "Quantize", "QLinear", "Integer", "NBits", "Bnb4"},
      [&](std::string_view word) {
        return absl::StrContains(node.op_type, word);
      });
}

}  // namespace

absl::Status CheckNotQuantized(const ModelGraph& graph, const std::string& loss,
                               const std::vector<std::string>& trained,
                               bool listed) {
  ModelGraph needed;
  const std::vector<bool> is_needed = graph.NodesNeededFor({loss});
  for (size_t i = 0; i < is_needed.size(); ++i) {
    if (is_needed[i]) needed.nodes.push_back(graph.nodes[i]);
  }
  std::set<std::string> read_tensors;
  for (const ModelNode* node : AllNodes(needed)) {
    read_tensors.insert(node->inputs.begin(), node->inputs.end());
    for (const ModelGraph* subgraph : node->Subgraphs()) {
      for (const ValueInfo& output : subgraph->outputs)
        read_tensors.insert(output.name);
    }
  }
  std::map<std::string, std::string> weight_behind;
  for (const std::string& name : trained) weight_behind[name] = name;
  for (const ModelNode* node : AllNodes(needed)) {
    if (IsQuantized(*node) && !listed) {
      return Unsupported(
          "the model is quantised, as ", node->Describe(), " shows, and its ",
          "weights would not get their gradients; train the float model that ",
          "it was made from, or list in `train` only what follows its last ",
          "quantised layer");
    }
    std::vector<std::string> reads = node->Reads();
    for (const ModelGraph* subgraph : node->Subgraphs()) {
      for (const ValueInfo& output : subgraph->outputs) {
        reads.push_back(output.name);
      }
    }
    const auto read = std::ranges::find_if(reads, [&](const std::string& name) {
      return !name.empty() && weight_behind.contains(name);
    });
    if (read == reads.end() || ReadsOnlyShape(*node)) continue;
    const std::string weight = weight_behind[*read];
    if (IsQuantized(*node) && node->op_type != "DequantizeLinear" &&
        read_tensors.contains(node->outputs[0])) {
      return Unsupported("'", weight,
                         "' cannot train in this quantised model, ",
                         "since no gradient passes ", node->Describe());
    }
    for (const std::string& output : node->outputs)
      weight_behind[output] = weight;
  }
  return absl::OkStatus();
}

}  // namespace benday
