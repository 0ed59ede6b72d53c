// Computes a batch in slices. It follows the batch axis from the inputs, and
// repeats each node that treats the positions on that axis apart. Any other
// node reads the slices joined, so the results are those of the whole batch.

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "core/plugin/plugin.h"
#include "ops/op_builder.h"
#include "patterns/cut.h"
#include "patterns/strategy/strategy.h"

namespace benday {
namespace {

// The size that most inputs have on their first axis, and among equals the
// earliest. A size of 1, as of a mask that all samples share, comes last.
std::optional<int64_t> BatchSize(const Graph& graph) {
  Ints sizes;
  for (Value input : graph.parameters()) {
    if (input.kind() == ValueKind::kInput && input.rank() > 0) {
      sizes.push_back(input.dim(0));
    }
  }
  if (sizes.empty()) return std::nullopt;
  return std::ranges::max(sizes, {}, [&](int64_t size) {
    return size == 1 ? 0 : std::ranges::count(sizes, size);
  });
}

// Builds the sliced graph behind the old one, which it then erases.
class BatchSlicer {
 public:
  BatchSlicer(const PassContext& context, Graph& graph, int64_t batch)
      : strategy_(StrategyOf(context)),
        graph_(graph),
        b_(context.registry, graph),
        batch_(batch),
        count_(strategy_.batch_slices),
        forms_(graph.value_count()) {}

  absl::Status Run() {
    for (Value input : graph_.parameters()) {
      if (input.kind() == ValueKind::kInput && LeadsWithBatch(input)) {
        forms_[input.id()].axis = 0;
      }
    }
    const std::vector<Node*> nodes = graph_.nodes();
    for (auto first = nodes.begin(); first != nodes.end();) {
      const auto last = std::find_if(first, nodes.end(), [&](const Node* node) {
        return node->origin().placement != (*first)->origin().placement;
      });
      slices_of_wholes_.clear();
      for (const Round& round : PlanRounds({first, last})) EmitRound(round);
      ABSL_RETURN_IF_ERROR(b_.status());
      first = last;
    }
    std::vector<Result> results = graph_.results();
    for (Result& result : results) result.value = Whole(result.value);
    graph_.SetResults(std::move(results));
    graph_.EraseUnused();
    return absl::OkStatus();
  }

 private:
  // What stands for a value of the old graph.
  struct Form {
    int64_t axis = Cut::kWhole;  // Its batch axis.
    Values slices;               // Empty if its producer stays whole.
    Value whole;
  };

  // Nodes that run whole, and then nodes that run slice after slice. What needs
  // all slices of those, such as a sum over the batch, is in a later round.
  struct Round {
    std::vector<const Node*> whole;
    std::vector<const Node*> sliced;
  };

  bool LeadsWithBatch(Value value) const {
    return value.rank() > 0 && value.dim(0) == batch_;
  }

  bool IsJoinedBetween(const Node& from, const Node& to) const {
    const Placement& a = from.origin().placement;
    const Placement& b = to.origin().placement;
    return (strategy_.join_between_devices && a.device != b.device) ||
           (a.period != b.period &&
            (strategy_.pipeline ? strategy_.join_between_stages
                                : strategy_.join_between_phases));
  }

  std::optional<Cut> ChooseCut(const Node& node) const {
    if (node.is(op::kRandom) && LeadsWithBatch(node.output())) {
      return Cut{{Cut::kWhole}, 0};
    }
    for (int i = 0; i < node.input_count(); ++i) {
      const int64_t axis = forms_[node.input(i).id()].axis;
      if (axis < 0) continue;
      if (auto cut = FollowCut(node, i, axis, count_)) return cut;
    }
    return std::nullopt;
  }

  // Slicing starts again after a whole node, if its output looks like a batch.
  int64_t AxisAfterWhole(const Node& node, Value output) const {
    if (node.is(op::kMark)) return forms_[node.input().id()].axis;
    const bool batched = std::ranges::any_of(node.inputs(), [&](Value input) {
      return forms_[input.id()].axis >= 0;
    });
    return batched && LeadsWithBatch(output) ? 0 : Cut::kWhole;
  }

  // Whether each slice of `node` reads just that slice of the input's producer.
  bool ReadsSlices(const Node& node, int input) const {
    const Node* producer = node.input(input).producer();
    return cuts_.contains(&node) && cuts_.contains(producer) &&
           cuts_.at(producer).output == cuts_.at(&node).inputs[input] &&
           !IsJoinedBetween(*producer, node);
  }

  std::vector<Round> PlanRounds(const std::vector<const Node*>& nodes) {
    std::vector<Round> rounds;
    std::map<const Node*, size_t> round_of;
    for (const Node* node : nodes) {
      const std::optional<Cut> cut = ChooseCut(*node);
      if (cut) cuts_[node] = *cut;
      for (Value output : node->outputs()) {
        forms_[output.id()].axis =
            cut ? cut->output : AxisAfterWhole(*node, output);
      }
      size_t round = 0;
      for (int i = 0; i < node->input_count(); ++i) {
        const auto source = round_of.find(node->input(i).producer());
        if (source == round_of.end()) continue;
        const bool waits =
            cuts_.contains(source->first) && !ReadsSlices(*node, i);
        round = std::max(round, source->second + (waits ? 1 : 0));
      }
      round_of[node] = round;
      rounds.resize(std::max(rounds.size(), round + 1));
      (cut ? rounds[round].sliced : rounds[round].whole).push_back(node);
    }
    return rounds;
  }

  Value Whole(Value value) const {
    return value.producer() != nullptr ? forms_[value.id()].whole : value;
  }

  Values InputsOfSlice(const Node& node, int64_t index) {
    b_.set_origin(node.origin());
    Values inputs = node.inputs();
    for (int i = 0; i < node.input_count(); ++i) {
      if (ReadsSlices(node, i)) {
        inputs[i] = forms_[inputs[i].id()].slices.Get(index);
        continue;
      }
      const int64_t axis = cuts_.at(&node).inputs[i];
      Value& slice = slices_of_wholes_[{inputs[i].id(), axis, index}];
      if (!slice) slice = SliceOf(b_, Whole(inputs[i]), axis, {index, count_});
      inputs[i] = slice;
    }
    return inputs;
  }

  void EmitRound(const Round& round) {
    for (const Node* node : round.whole) {
      Values inputs;
      for (Value input : node->inputs()) inputs.push_back(Whole(input));
      b_.set_origin(node->origin());
      for (Value output : b_.Clone(*node, std::move(inputs))) {
        forms_[node->output(output.index()).id()].whole = output;
      }
    }
    for (int64_t index = 0; index < count_; ++index) {
      // Inputs are cut first, so that what follows is alike in every slice.
      for (const Node* node : round.sliced) InputsOfSlice(*node, index);
      for (const Node* node : round.sliced) {
        const Values outputs =
            EmitSlice(b_, *node, cuts_.at(node), InputsOfSlice(*node, index),
                      {index, count_});
        for (Value output : node->outputs()) {
          forms_[output.id()].slices.push_back(outputs.Get(output.index()));
        }
      }
    }
    for (const Node* node : round.sliced) {
      b_.set_origin(node->origin());
      for (Value output : node->outputs()) Join(forms_[output.id()]);
    }
  }

  // Most of these are never read, and are erased with the old graph.
  void Join(Form& form) {
    const OpBuilder b(b_);
    if (form.axis != Cut::kSummed) {
      form.whole = b.Concat(form.slices, form.axis);
      return;
    }
    Value sum;
    for (Value term : form.slices) {
      sum = sum ? b.Add(sum, b.Widen(term)) : b.Widen(term);
    }
    form.whole = b.Cast(sum, form.slices[0].dtype());
  }

  const Strategy& strategy_;
  Graph& graph_;
  Builder b_;
  int64_t batch_;
  int64_t count_;
  std::vector<Form> forms_;          // By value id.
  std::map<const Node*, Cut> cuts_;  // Of the nodes that are sliced.

  // By value id, axis and index, for the present placement.
  std::map<std::tuple<int, int64_t, int64_t>, Value> slices_of_wholes_;
};

absl::StatusOr<bool> SerializeBatch(Program& program,
                                    const PassContext& context) {
  const int64_t slices = StrategyOf(context).batch_slices;
  if (slices <= 1) return false;
  const std::optional<int64_t> batch = BatchSize(*program.graph);
  if (!batch) return false;
  if (*batch % slices != 0) {
    return Invalid("cannot cut the batch (", *batch, ") into ", slices,
                   " equal slices");
  }
  ABSL_RETURN_IF_ERROR(BatchSlicer(context, *program.graph, *batch).Run());
  return true;
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) {
  registry.AddPass(
      {.name = "serialize_batch",
       .section = benday::Section::kForward,
       .after = {benday::kOtherPasses, "hoist_slices?", "place_automatically?"},
       .run = benday::SerializeBatch,
       .summary = "Cuts the batch into slices"});
}
