#include "core/model/internal/hoist_weights.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/model/model_builder.h"

namespace benday {
namespace {

using NewNames = std::map<std::string, std::string>;

std::vector<std::string> DefinedNames(const ModelGraph& graph) {
  std::vector<std::string> names;
  for (const ValueInfo& input : graph.inputs) names.push_back(input.name);
  for (const Initializer& stored : graph.initializers)
    names.push_back(stored.name);
  for (const ModelNode& node : graph.nodes) {
    names.insert(names.end(), node.outputs.begin(), node.outputs.end());
  }
  return names;
}

class Hoister {
 public:
  explicit Hoister(ModelGraph& root) : root_(root) {}

  void Run() {
    Count(root_);
    ChangeSubgraphs(root_, [&](ModelGraph& inner) { Hoist(inner, {}); });
  }

 private:
  void Count(const ModelGraph& graph) {
    for (std::string& name : DefinedNames(graph))
      defined_.insert(std::move(name));
    for (const ModelNode& node : graph.nodes) {
      for (const ModelGraph* subgraph : node.Subgraphs()) {
        Count(*subgraph);
      }
    }
  }

  std::string UniqueName(const std::string& name) {
    defined_.erase(defined_.find(name));
    std::string unique = name;
    for (int suffix = 1; defined_.contains(unique); ++suffix) {
      unique = absl::StrCat(name, "/", suffix);
    }
    return *defined_.insert(unique);
  }

  void Hoist(ModelGraph& graph, NewNames names) {
    for (const std::string& name : DefinedNames(graph)) names.erase(name);
    for (Initializer& stored : std::exchange(graph.initializers, {})) {
      // A subgraph cannot give a value from outside as its output.
      const bool stays =
          !IsFloat(stored.tensor.dtype()) || stored.tensor.shape().empty() ||
          graph.FindInput(stored.name) != nullptr ||
          std::ranges::count(graph.outputs, stored.name, &ValueInfo::name) > 0;
      if (!stays) {
        std::erase_if(graph.value_infos, [&](const ValueInfo& info) {
          return info.name == stored.name;
        });
        const std::string unique = UniqueName(stored.name);
        names[std::exchange(stored.name, unique)] = unique;
      }
      (stays ? graph : root_).initializers.push_back(std::move(stored));
    }
    for (ModelNode& node : graph.nodes) {
      for (std::string& input : node.inputs) {
        if (auto found = names.find(input); found != names.end())
          input = found->second;
      }
    }
    ChangeSubgraphs(graph, [&](ModelGraph& inner) { Hoist(inner, names); });
  }

  ModelGraph& root_;
  std::multiset<std::string> defined_;  // In all graphs.
};

}  // namespace

void HoistWeights(ModelGraph& graph) { Hoister(graph).Run(); }

}  // namespace benday
