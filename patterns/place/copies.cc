// A value lives on the device of its producer, and a parameter on that of its
// first reader. Every device has the constants and the session's own scalars,
// and can reach streaming memory.

#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "ops/op_builder.h"
#include "patterns/place/passes.h"
#include "patterns/step.h"
#include "patterns/strategy/strategy.h"

namespace benday::place {
namespace {

class Copier {
 public:
  Copier(const Registry& registry, Program& program)
      : graph_(*program.graph),
        b_(registry, graph_),
        has_stages_(!StageDevices(program).empty()) {}

  absl::StatusOr<bool> Run() {
    for (Node* node : graph_.nodes()) {
      b_.InsertBefore(node);
      for (int i = 0; i < node->input_count(); ++i) {
        const Value here = On(node->origin(), node->input(i));
        ABSL_RETURN_IF_ERROR(b_.status());
        if (here != node->input(i)) graph_.SetInput(node, i, here);
      }
    }
    std::vector<Result> results = graph_.results();
    for (Result& result : results) {
      if (!result.tied_to || !homes_.contains(result.tied_to.id())) continue;
      EmitAfter(b_, result.value);
      Origin origin = b_.origin();
      origin.placement.device = homes_[result.tied_to.id()];
      result.value = On(origin, result.value);
    }
    ABSL_RETURN_IF_ERROR(b_.status());
    graph_.SetResults(std::move(results));
    return !copies_.empty();
  }

 private:
  // `value` on the device of `reader`. Stages run at different times, and so
  // share no copy.
  Value On(Origin reader, Value value) {
    const Placement& to = reader.placement;
    if (value.constant() != nullptr || IsEverywhere(value) ||
        value.type().space != MemorySpace::kDevice) {
      return value;
    }
    const Node* producer = value.producer();
    const int from = producer != nullptr ? producer->origin().placement.device
                                         : HomeOf(value, to.device);
    if (from == to.device || from < 0 || to.device < 0) return value;
    Value& copy =
        copies_[{value.id(), to.device, has_stages_ ? to.period : -1}];
    if (!copy) {
      reader.tensor = producer ? producer->origin().tensor : value.name();
      b_.set_origin(std::move(reader));
      copy = b_.Emit(op::kCopy, value);
    }
    return copy;
  }

  // A total is where its sum is.
  int HomeOf(Value parameter, int reader) {
    if (const Value sum = AccumulatorOf(parameter)) parameter = sum;
    return homes_.emplace(parameter.id(), reader).first->second;
  }

  Graph& graph_;
  Builder b_;
  bool has_stages_;
  std::map<int, int> homes_;  // By the id of a parameter.
  std::map<std::tuple<int, int, int>, Value> copies_;
};

}  // namespace

absl::StatusOr<bool> CopyBetweenDevices(Program& program,
                                        const PassContext& context) {
  if (!HasPlacements(StrategyOf(context))) return false;
  return Copier(context.registry, program).Run();
}

}  // namespace benday::place
