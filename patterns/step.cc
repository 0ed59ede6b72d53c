#include "patterns/step.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ops/vocabulary.h"

namespace benday {
namespace {

constexpr std::string_view kOwnPrefix = "benday/";
constexpr std::string_view kTermPrefix = "benday/term";

std::string_view After(const std::string& prefix, std::string_view name) {
  return name.starts_with(prefix) ? name.substr(prefix.size()) : "";
}

Storage ForSize(Storage storage, int64_t size) {
  storage.off_chip &= size >= std::max<int64_t>(storage.min_off_chip, 1);
  storage.sharded &= size >= std::max<int64_t>(storage.min_sharded, 2);
  return storage;
}

const Storage& Overridden(const Strategy& strategy, std::string_view name,
                          const Storage& otherwise) {
  const auto found = strategy.storage_overrides.find(name);
  return found != strategy.storage_overrides.end() ? found->second : otherwise;
}

}  // namespace

std::string TotalName(std::string_view subject) {
  return absl::StrCat("benday/total/", subject);
}

std::string TermName(std::string_view weight, size_t term) {
  return term == 0 ? std::string(weight)
                   : absl::StrCat(kTermPrefix, term, "/", weight);
}

std::string_view SubjectOfSum(std::string_view name) {
  const std::string_view subject = After(AccumulatorName(""), name);
  return subject.empty() ? After(TotalName(""), name) : subject;
}

bool IsAccumulator(Value parameter) {
  return parameter.name().starts_with(AccumulatorName(""));
}

std::string_view SummedSubject(const Result& result, const Training& training) {
  if (result.name == training.loss || result.name == training.part_weight) {
    return result.name;
  }
  return After(GradientName(""), result.name);
}

bool IsEverywhere(Value parameter) {
  return parameter.kind() == ValueKind::kVariable &&
         parameter.name().starts_with(kOwnPrefix) &&
         WeightOf(parameter) == parameter.name();
}

std::string_view WeightOf(Value variable) {
  const std::string& name = variable.name();
  if (const auto weight = WeightOfState(name); !weight.empty()) return weight;
  const std::string_view subject = SubjectOfSum(name);
  if (!subject.starts_with(kTermPrefix))
    return subject.empty() ? name : subject;
  return subject.substr(subject.find('/', kTermPrefix.size()) + 1);
}

Storage StorageOfVariable(const Strategy& strategy, Value variable,
                          int64_t pieces) {
  const std::string_view weight = WeightOf(variable);
  if (variable.kind() != ValueKind::kVariable ||
      weight.starts_with(kOwnPrefix)) {
    return {};
  }
  const std::string& name = variable.name();
  Storage storage = SubjectOfSum(name).empty()
                        ? Overridden(strategy, name,
                                     weight == name ? strategy.weights
                                                    : strategy.optimizer_state)
                        : Overridden(strategy, AccumulatorName(weight),
                                     strategy.accumulators);
  storage.sharded &= strategy.replicas > 1;
  return ForSize(storage, variable.size() * pieces);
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
             ? Variable(b.graph(), kLossScaleVariable, {DType::kF64, {}})
             : b.Constant(Tensor::Scalar(DType::kF64, training.loss_scale));
}

Value Variable(Graph& graph, const std::string& name, const TensorType& type) {
  const Value known = graph.FindParameter(name);
  return known ? known : graph.AddParameter(name, type, ValueKind::kVariable);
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
        (placement.phase < 0 &&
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
