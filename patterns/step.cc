#include "patterns/step.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ops/vocabulary.h"
#include "patterns/strategy/notes.h"
#include "patterns/strategy/strategy.h"

namespace benday {
namespace {

Storage ForSize(Storage storage, int64_t size) {
  storage.off_chip &= size >= std::max<int64_t>(storage.min_off_chip, 1);
  storage.sharded &= size >= storage.FewestSharded();
  return storage;
}

const Storage& Overridden(const Strategy& strategy, std::string_view name,
                          const Storage& otherwise) {
  const auto found = strategy.storage_overrides.find(name);
  return found != strategy.storage_overrides.end() ? found->second : otherwise;
}

}  // namespace

Value AccumulatorOf(Value parameter) {
  if (parameter.is(VariableKind::kTotal)) {
    return parameter.graph()->FindParameter(parameter.variable()->of);
  }
  return parameter.is(VariableKind::kAccumulator) ? parameter : Value();
}

std::string_view SummedSubject(const Result& result, const Training& training) {
  if (result.name == training.loss || result.name == training.part_weight) {
    return result.name;
  }
  return result.gradient_of;
}

bool IsEverywhere(Value parameter) {
  return parameter.is(VariableKind::kHyperparameter) ||
         parameter.is(VariableKind::kCounter);
}

std::string_view WeightOf(Value variable) {
  if (variable.variable() == nullptr) return {};
  if (const Value sum = AccumulatorOf(variable)) return sum.variable()->of;
  if (variable.variable()->kind <= VariableKind::kStatistic)
    return variable.name();
  return variable.variable()->of;
}

Storage StorageOfVariable(const Strategy& strategy, Value variable) {
  const std::string_view weight = WeightOf(variable);
  // The session shares one copy of a frozen weight among all programs.
  if (weight.empty() || variable.is(VariableKind::kFrozen)) return {};
  Storage storage =
      AccumulatorOf(variable)
          ? Overridden(strategy, AccumulatorName(weight), strategy.accumulators)
          : Overridden(strategy, variable.name(),
                       variable.is(VariableKind::kSlot)
                           ? strategy.optimizer_state
                           : strategy.weights);
  storage.sharded &=
      strategy.replicas > 1 && !strategy.weight_groups.contains(weight);
  return ForSize(storage, variable.size() * variable.variable()->pieces);
}

Storage StorageOfActivation(const Strategy& strategy, Value value) {
  Storage storage = strategy.activations;
  std::string_view name = value.name();
  if (const Node* producer = value.producer()) {
    name = producer->origin().tensor;
    const Ints location = producer->origin().notes.GetInts(kLocationNote);
    if (!location.empty()) storage = {.off_chip = location[0] != 0};
  }
  return ForSize(Overridden(strategy, name, storage), value.size());
}

Value LossScale(Builder& b, const Training& training) {
  return training.loss_scale_changes
             ? Variable(b.graph(), kLossScaleVariable, {DType::kF64, {}},
                        {VariableKind::kHyperparameter})
             : b.Constant(Tensor::Scalar(DType::kF64, training.loss_scale));
}

Value Variable(Graph& graph, const std::string& name, const TensorType& type,
               VariableInfo info) {
  const Value known = graph.FindParameter(name);
  return known ? known : graph.AddVariable(name, type, std::move(info));
}

Value EmitZeros(Builder& b, const TensorType& type) {
  return b.Emit(
      op::kZeros, {},
      {{"to", std::string(DTypeName(type.dtype))},
       {"shape", type.shape},
       {"streaming", int64_t{type.space == MemorySpace::kStreaming}}});
}

void EmitAfter(Builder& b, Value value) {
  const Node* producer = value.producer();
  b.InsertBefore(producer != nullptr ? producer->next() : nullptr);
  b.set_origin(producer != nullptr ? producer->origin() : Origin());
}

void SplitAmongReaders(Builder& b, const Strategy& strategy,
                       const AliasAnalysis& order, Node& fetch) {
  constexpr int kNearby = 32;
  std::vector<Use> uses(fetch.output().uses().begin(),
                        fetch.output().uses().end());
  std::erase_if(uses, [](Use use) { return use.user == nullptr; });
  std::ranges::sort(uses, {},
                    [&](Use use) { return order.Position(*use.user); });
  Value fetched;
  const Node* previous = nullptr;
  for (const Use& use : uses) {
    const Placement& placement = use.user->origin().placement;
    const bool apart =
        previous == nullptr || previous->origin().placement != placement ||
        IsAfterLoop(strategy, *previous) != IsAfterLoop(strategy, *use.user) ||
        (strategy.phases <= 1 &&
         order.Position(*use.user) > order.Position(*previous) + kNearby);
    if (apart) {
      b.InsertBefore(use.user);
      // As a forward node, so that a budget can drop and repeat it too.
      b.set_origin({.placement = placement, .tensor = fetch.input().name()});
      fetched = b.Clone(fetch, fetch.inputs()).Get(0);
      if (!fetched) return;
    }
    b.graph().SetInput(use.user, use.index, fetched);
    previous = use.user;
  }
  b.graph().EraseIfUnused(&fetch);
}

}  // namespace benday
