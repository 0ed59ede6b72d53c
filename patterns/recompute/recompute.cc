// Recomputation as the Strategy or the model asks for it. The backward pass
// gets its own copies of the chosen forward values, made just before it needs
// them from what was kept. Random ops are counter-based, so a copy has the same
// bits.

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "core/ir/alias_analysis.h"
#include "core/plugin/plugin.h"
#include "ops/op_builder.h"
#include "patterns/runs.h"
#include "patterns/strategy/notes.h"
#include "patterns/strategy/strategy.h"

namespace benday {
namespace {

bool IsNorm(const Node& node) {
  const OpDef* of_model = node.origin().op;
  return node.def().normalizes || (of_model != nullptr && of_model->normalizes);
}

class Recomputer {
 public:
  Recomputer(Program& program, const PassContext& context)
      : graph_(*program.graph),
        mode_(StrategyOf(context).recomputation),
        last_stage_(static_cast<int>(StageDevices(program).size()) - 1),
        last_period_(std::max(last_stage_, StrategyOf(context).phases - 1)),
        aliases_(graph_),
        b_(context.registry, graph_),
        dropped_(graph_.value_count()) {}

  absl::StatusOr<bool> Run() {
    std::vector<Node*> forward = graph_.nodes();
    std::erase_if(forward, [](const Node* node) {
      return node->origin().role != Role::kForward;
    });
    Choose(forward);
    for (Node* node : graph_.nodes()) {
      if (node->origin().role != Role::kBackward) continue;
      CopyInputs(*node);
      ABSL_RETURN_IF_ERROR(b_.status());
    }
    for (Node* node : forward) graph_.EraseIfUnused(node);
    return !copies_.empty();
  }

 private:
  bool IsChosen(const Node& node) const {
    if (node.origin().notes.GetInt(kRecomputeNote) == kRecompute) return true;
    switch (mode_) {
      case Recomputation::kMarked:
      case Recomputation::kSegments:
        return false;
      case Recomputation::kNorms:
        return IsNorm(node);
      case Recomputation::kStages:
        return last_stage_ >= 0 && node.origin().placement.period < last_stage_;
      case Recomputation::kAll:
        break;
    }
    return true;
  }

  void Choose(const std::vector<Node*>& forward) {
    for (const Node* node : forward) {
      for (Value output : node->outputs()) {
        dropped_[output.id()] = IsChosen(*node);
      }
    }
    if (mode_ == Recomputation::kSegments) ChooseSegments(forward);
    for (const Node* node : forward) {
      const bool kept = node->origin().notes.GetInt(kRecomputeNote) == kKeep ||
                        node->def().collective ||
                        (CanFail(*node) && !IsView(*node));
      for (Value output : node->outputs()) {
        if (kept) dropped_[aliases_.Root(output).id()] = false;
      }
    }
  }

  // With the root of n segments, the checkpoints and one segment are least. The
  // last is needed again at once.
  void ChooseSegments(const std::vector<Node*>& forward) {
    const auto computing = std::ranges::count_if(
        forward, [](const Node* node) { return !IsView(*node); });
    const std::vector<int> runs = CutIntoRuns(
        graph_, forward, static_cast<int>(std::lround(std::sqrt(computing))),
        /*with_weights=*/false);
    std::map<int, int> run_of;  // By value id.
    for (size_t i = 0; i < forward.size(); ++i) {
      for (Value input : forward[i]->inputs()) {
        const int root = aliases_.Root(input).id();
        if (run_of.contains(root) && run_of[root] < runs[i]) {
          dropped_[root] = false;
        }
      }
      for (Value output : forward[i]->outputs()) {
        run_of[output.id()] = runs[i];
        if (runs[i] < runs.back()) dropped_[output.id()] = true;
      }
    }
  }

  // A stage or a phase repeats only its own forward pass.
  bool IsDroppedFor(const Node& reader, Value value) const {
    const Value root = aliases_.Root(value);
    if (!dropped_[root.id()] ||
        value.producer()->origin().role != Role::kForward) {
      return false;
    }
    const Placement& from = root.producer()->origin().placement;
    const Placement& to = reader.origin().placement;
    return from.period < 0 || from.period + to.period == 2 * last_period_;
  }

  Value CopyFor(const Node& reader, Value value) const {
    return IsDroppedFor(reader, value) ? copies_.at(value.id()) : value;
  }

  void CopyInputs(Node& reader) {
    std::map<int, const Node*> missing;  // By position.
    for (Values pending = reader.inputs(); !pending.empty();) {
      const Value value = pending.back();
      pending.pop_back();
      if (!IsDroppedFor(reader, value) || copies_.contains(value.id()))
        continue;
      const Node* producer = value.producer();
      if (missing.emplace(aliases_.Position(*producer), producer).second) {
        pending.insert(pending.end(), producer->inputs().begin(),
                       producer->inputs().end());
      }
    }
    b_.InsertBefore(&reader);
    for (const auto& [position, node] : missing) {
      Values inputs;
      for (Value input : node->inputs()) {
        inputs.push_back(CopyFor(reader, input));
      }
      Origin origin = node->origin();
      origin.role = Role::kRecompute;
      origin.placement.period = reader.origin().placement.period;
      b_.set_origin(std::move(origin));
      // A check is a view, and has passed.
      const Values outputs = CanFail(*node) ? inputs : b_.Clone(*node, inputs);
      for (Value output : node->outputs()) {
        copies_[output.id()] = outputs.Get(output.index());
      }
    }
    for (int i = 0; i < reader.input_count() && b_.ok(); ++i) {
      graph_.SetInput(&reader, i, CopyFor(reader, reader.input(i)));
    }
  }

  Graph& graph_;
  Recomputation mode_;
  int last_stage_;   // Of the forward pass.
  int last_period_;  // That, or the last phase.
  AliasAnalysis aliases_;
  Builder b_;
  std::vector<bool> dropped_;    // By the id of a root.
  std::map<int, Value> copies_;  // By value id.
};

absl::StatusOr<bool> Recompute(Program& program, const PassContext& context) {
  if (context.training == nullptr) return false;
  return Recomputer(program, context).Run();
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) {
  registry.AddPass(
      {.name = "recompute",
       .section = benday::Section::kSaveMemory,
       .before = {benday::kOtherPasses},
       .run = benday::Recompute,
       .summary = "Recomputes what the strategy or the model chooses"});
}
