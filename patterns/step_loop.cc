#include "patterns/step_loop.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "patterns/step.h"
#include "patterns/strategy/strategy.h"

namespace benday {
namespace {

std::vector<const Node*> NodesNeededFor(const Graph& graph,
                                        const std::vector<Result>& results) {
  std::vector<bool> needed(graph.value_count());
  for (const Result& result : results) needed[result.value.id()] = true;
  std::vector<const Node*> nodes;
  for (const Node* node = graph.last_node(); node; node = node->previous()) {
    if (std::ranges::none_of(node->outputs(),
                             [&](Value y) { return needed[y.id()]; })) {
      continue;
    }
    for (Value input : node->inputs()) needed[input.id()] = true;
    nodes.push_back(node);
  }
  std::ranges::reverse(nodes);
  return nodes;
}

TensorType Stacked(TensorType type, int64_t count) {
  type.shape.insert(type.shape.begin(), count);
  return type;
}

}  // namespace

Value NodeCopier::Get(Value original) {
  if (const Tensor* constant = original.constant()) {
    return b_.Constant(*constant);
  }
  if (!copies_.contains(original.id())) Set(original, fetch_(original));
  return copies_.at(original.id());
}

void NodeCopier::Copy(const Node& node, Origin origin) {
  Values inputs;
  for (Value input : node.inputs()) {
    b_.set_origin({.placement = origin.placement});
    inputs.push_back(Get(input));
  }
  b_.set_origin(std::move(origin));
  const Values outputs = b_.Clone(node, std::move(inputs));
  for (Value output : node.outputs()) Set(output, outputs.Get(output.index()));
}

StepLoop::StepLoop(const PassContext& context, const Graph& flat)
    : flat_(flat),
      parts_are_steps_(StrategyOf(context).steps > 1),
      count_(StrategyOf(context).steps * StrategyOf(context).micro_batches),
      whole_(std::make_unique<Graph>()),
      builder_(context.registry, *whole_) {
  for (Value parameter : flat.parameters()) {
    const bool divided = parameter.kind() == ValueKind::kInput;
    parameters_.push_back(
        AccumulatorOf(parameter)
            ? Value()
            : whole_->AddParameterLike(
                  parameter, divided ? Stacked(parameter.type(), count_)
                                     : parameter.type()));
  }
  for (const Result& result : flat.results()) {
    if (!IsInLoop(result)) continue;
    if (result.tied_to) slots_[result.tied_to.index()] = carried_.size();
    carried_.push_back(result);
  }
  nodes_ = NodesNeededFor(flat, carried_);
}

// The count of steps is not carried, since each stage of a pipeline is at
// another.
bool StepLoop::IsInLoop(const Result& result) const {
  if (parts_are_steps_) return result.tied_to.name() != kStepVariable;
  if (!result.tied_to) return !IsStepResult(result);
  const Node* producer = result.value.producer();
  return result.tied_to.is(VariableKind::kAccumulator) ||
         (producer != nullptr && producer->origin().role != Role::kUpdate);
}

Values StepLoop::Start() {
  Values start;
  for (const Result& result : carried_) {
    if (result.tied_to && !result.tied_to.is(VariableKind::kAccumulator)) {
      start.push_back(parameters_[result.tied_to.index()]);
      continue;
    }
    const TensorType type = result.tied_to
                                ? result.tied_to.type()
                                : Stacked(result.value.type(), count_);
    const Node* producer = result.value.producer();
    builder_.set_origin(
        {.placement = producer ? producer->origin().placement : Placement(),
         .tensor = result.tied_to ? result.tied_to.name() : result.name});
    start.push_back(EmitZeros(builder_, type));
  }
  builder_.set_origin({});
  return start;
}

Value StepLoop::Argument(OpBuilder b, Value parameter, Value index,
                         const Values& now) const {
  if (const auto slot = slots_.find(parameter.index()); slot != slots_.end()) {
    return now[slot->second];
  }
  const Value whole = parameters_[parameter.index()];
  if (parameter.kind() == ValueKind::kInput) return b.Gather(whole, index, 0);
  if (parts_are_steps_ && parameter.name() == kStepVariable) {
    return b.Add(whole, index);
  }
  if (!parts_are_steps_ && parameter.name() == kSeedVariable) {
    return b.Add(whole, b.Mul(index, b.IntScalar(kPartSeedSpacing)));
  }
  return whole;
}

Value StepLoop::Carry(OpBuilder b, size_t i, Value now, Value value,
                      Value index) const {
  if (carried_[i].tied_to) return value;
  const Node* producer = value.producer();
  b.builder().set_origin(
      {.placement = producer ? producer->origin().placement : Placement(),
       .tensor = carried_[i].name});
  return b.Scatter(now, index, value, 0, "assign");
}

absl::StatusOr<std::unique_ptr<Graph>> StepLoop::Finish(const Values& last) {
  const OpBuilder b(builder_);
  NodeCopier after(builder_, [&](Value parameter) {
    if (const Value sum = AccumulatorOf(parameter)) parameter = sum;
    if (parameter.name() == kStepVariable && parts_are_steps_) {
      return b.Add(parameters_[parameter.index()], b.IntScalar(count_ - 1));
    }
    const auto slot = slots_.find(parameter.index());
    return slot != slots_.end() ? last[slot->second]
                                : parameters_[parameter.index()];
  });
  std::vector<Result> rest = flat_.results();
  std::erase_if(rest, [&](const Result& result) { return IsInLoop(result); });
  for (const Node* node : NodesNeededFor(flat_, rest)) {
    after.Copy(*node, node->origin());
  }

  size_t slot = 0;
  for (Result result : flat_.results()) {
    result.value = IsInLoop(result) ? last[slot++] : after.Get(result.value);
    ABSL_RETURN_IF_ERROR(builder_.status());
    if (result.tied_to.is(VariableKind::kAccumulator)) continue;
    if (result.tied_to) result.tied_to = parameters_[result.tied_to.index()];
    whole_->AddResult(std::move(result));
  }
  return std::move(whole_);
}

}  // namespace benday
