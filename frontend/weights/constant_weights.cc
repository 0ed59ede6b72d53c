#include "frontend/weights/constant_weights.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/model/model_builder.h"
#include "frontend/inference_form.h"
#include "frontend/model_queries.h"
#include "frontend/weights/default_weights.h"
#include "frontend/weights/initializer_traits.h"
#include "frontend/weights/initializer_uses.h"

namespace benday {
namespace {

using Kind = InitializerUse::Kind;
using Names = std::set<std::string>;

const Tensor* FloatsOf(const ModelNode& node) {
  if (node.op_type != "Constant" || !node.domain.empty() ||
      node.outputs.size() != 1) {
    return nullptr;
  }
  const Tensor* value = node.attrs.GetTensor("value");
  return value != nullptr && IsFloat(value->dtype()) ? value : nullptr;
}

class Mover {
 public:
  // `wanted` is asked with the name that the initializer would get.
  Mover(ModelGraph& root, absl::FunctionRef<bool(const std::string&)> wanted)
      : root_(root), wanted_(wanted) {
    for (const ModelNode* node : AllNodes(root)) {
      for (const std::string& output : node->outputs) ++definitions_[output];
    }
  }

  void MoveFrom(ModelGraph& graph) {
    ChangeSubgraphs(graph, [&](ModelGraph& inner) { MoveFrom(inner); });
    std::vector<ModelNode> kept;
    for (ModelNode& node : graph.nodes) {
      const Tensor* value = FloatsOf(node);
      const std::string name = value != nullptr ? NameFor(graph, node) : "";
      if (value == nullptr || !wanted_(name)) {
        kept.push_back(std::move(node));
        continue;
      }
      root_.initializers.push_back({name, *value});
      if (name != node.outputs[0]) {
        kept.push_back({"Identity", {name}, node.outputs});
      }
    }
    graph.nodes = std::move(kept);
  }

 private:
  // Two branches may use one name, and neither may give an outer tensor as is.
  std::string NameFor(const ModelGraph& graph, const ModelNode& node) {
    const std::string& own = node.outputs[0];
    const bool keeps_name =
        &graph == &root_ ||
        (definitions_[own] == 1 &&
         std::ranges::count(graph.outputs, own, &ValueInfo::name) == 0);
    return keeps_name ? own : absl::StrCat(own, "__", ++renamed_[own]);
  }

  ModelGraph& root_;
  absl::FunctionRef<bool(const std::string&)> wanted_;
  std::map<std::string, int> definitions_;
  std::map<std::string, int> renamed_;
};

bool HasUse(const std::vector<InitializerUse>& uses, Kind at_least) {
  return std::ranges::any_of(
      uses, [&](const InitializerUse& use) { return use.kind <= at_least; });
}

}  // namespace

void StoreConstantWeights(const Registry& registry, ModelGraph& graph,
                          const std::vector<std::string>& roots,
                          const std::vector<std::string>& named) {
  if (std::ranges::none_of(AllNodes(graph), [](const ModelNode* node) {
        const Tensor* value = FloatsOf(*node);
        return value != nullptr && value->size() > 1;
      })) {
    return;
  }
  ModelGraph trial = graph;
  const auto all = [](const std::string&) { return true; };
  Mover(trial, all).MoveFrom(trial);
  InitializerUses uses = FindInitializerUses(registry, trial, roots);
  const std::vector<Verdict> verdicts = JudgeInitializers(trial, uses);
  const size_t stored = graph.initializers.size();
  const bool stores_weights =
      std::any_of(verdicts.begin(), verdicts.begin() + stored,
                  [](const Verdict& verdict) { return verdict.trains; });

  Names weights(named.begin(), named.end());
  for (const std::string& name : RunningStatistics(trial)) weights.insert(name);
  for (size_t i = stored; i < trial.initializers.size(); ++i) {
    const std::string& name = trial.initializers[i].name;
    const Tensor& value = trial.initializers[i].tensor;
    // Where the exporter has a place for parameters, what it left in a nameless
    // Constant is none.
    if (verdicts[i].trains && value.size() > 1 &&
        (!stores_weights || !IsMadeUp(name)) &&
        (HasUse(uses[name], Kind::kBias) ||
         ClassifyName(name) == NameKind::kParameter ||
         (!stores_weights && !IsMadeUp(name) && !IsRegular(value)))) {
      weights.insert(name);
    }
  }
  const auto is_weight = [&](const std::string& name) {
    return weights.contains(name);
  };
  Mover(graph, is_weight).MoveFrom(graph);
}

}  // namespace benday
