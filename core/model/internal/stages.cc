#include "core/model/internal/stages.h"

#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/ir/builder.h"
#include "core/ir/internal/cone.h"

namespace benday {
namespace {

constexpr std::string_view kPrefix = "benday/stage/";

// Each is a program, and takes the results of all that precede it.
constexpr int kMaxStages = 1000;

std::string CarriedName(Value value) {
  return absl::StrCat(kPrefix, "value ", value.id());
}

Values TensorsIn(const Values& values) {
  Values tensors;
  for (const Value value : values) {
    const Values parts =
        ContainerKindOf(value).empty() ? value : value.producer()->inputs();
    tensors.insert(tensors.end(), parts.begin(), parts.end());
  }
  return tensors;
}

}  // namespace

bool IsStageResult(std::string_view name) { return name.starts_with(kPrefix); }

absl::StatusOr<Stages::Stage> Stages::Next(Value measured, const Values& kept,
                                           const Values& live) {
  if (count_ == kMaxStages) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the model has more than the limit of ", kMaxStages,
                     " shapes and conditions that depend on data"));
  }
  const auto is_carried = [&](Value x) { return carried_.contains(x.id()); };
  Values roots = TensorsIn(kept);
  std::erase_if(roots, [&](Value x) { return x.graph() != measured.graph(); });
  roots.push_back(measured);
  Stage stage = {absl::StrCat(kPrefix, count_++), ConeOf(roots, is_carried)};
  stage.results.push_back({measured, stage.measured});

  // What follows from weights alone is no dearer to compute again than to copy.
  std::set<const Node*> varying;
  const auto varies = [&](Value x) {
    return x.kind() == ValueKind::kInput || x.is(VariableKind::kCounter) ||
           is_carried(x) || varying.contains(x.producer());
  };
  for (const Node* node : stage.nodes) {
    if (std::ranges::any_of(node->inputs(), varies)) varying.insert(node);
  }

  Values wanted = live;
  wanted.insert(wanted.end(), roots.begin(), roots.end());
  if (const Node* node = measured.producer()) {
    wanted.insert(wanted.end(), node->outputs().begin(), node->outputs().end());
  }
  std::map<int, Value> reached;
  ConeOf(wanted, [&](Value x) {
    if (is_carried(x)) return true;
    if (varying.contains(x.producer())) reached[x.id()] = x;
    return reached.contains(x.id());
  });
  for (const auto& [id, value] : reached) {
    stage.results.push_back({value, CarriedName(value)});
  }
  carried_.merge(reached);
  return stage;
}

absl::StatusOr<std::unique_ptr<Graph>> Stages::GraphOf(
    const Registry& registry, const Stage& stage) const {
  auto graph = std::make_unique<Graph>();
  Builder b(registry, *graph);
  std::map<int, Value> copies;
  const auto copy_of = [&](Value value) {
    if (value.constant() != nullptr) return b.Constant(*value.constant());
    Value& copy = copies[value.id()];
    if (copy) return copy;
    return copy = carried_.contains(value.id())
                      ? graph->AddParameter(CarriedName(value), value.type())
                      : graph->AddParameterLike(value, value.type());
  };
  for (const Node* node : stage.nodes) {
    Values inputs;
    for (const Value input : node->inputs()) inputs.push_back(copy_of(input));
    b.set_origin(node->origin());
    const Values outputs = b.Clone(*node, std::move(inputs));
    ABSL_RETURN_IF_ERROR(b.status());
    for (const Value output : node->outputs()) {
      copies[output.id()] = outputs[output.index()];
    }
  }
  for (const Result& result : stage.results) {
    graph->AddResult({copy_of(result.value), result.name});
  }
  return graph;
}

void Stages::ReadCarried(Graph& graph, bool also_floats) const {
  for (const auto& [id, value] : carried_) {
    if (IsFloat(value.dtype()) && !also_floats) continue;
    graph.ReplaceAllUses(value,
                         graph.AddParameter(CarriedName(value), value.type()));
  }
  if (!carried_.empty()) graph.EraseUnused();
}

}  // namespace benday
