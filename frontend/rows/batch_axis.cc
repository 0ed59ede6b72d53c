#include "frontend/rows/batch_axis.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"

namespace benday {
namespace {

bool NamesBatch(const Dim& dim) {
  return absl::StrContainsIgnoreCase(dim.symbol, "batch");
}

// Exporters number the axes that the user has not named, as in "unk__12".
bool IsNamedByUser(const Dim& dim) {
  const std::string_view symbol = dim.symbol;
  const std::string_view stem =
      symbol.substr(0, symbol.find_last_not_of("0123456789") + 1);
  return !stem.empty() && stem != "?" && stem != "None" &&
         (stem == symbol ||
          !(stem == "s" || stem.ends_with('_') || stem.ends_with('.')));
}

bool AreSame(const Dim& x, const Dim& y) {
  return x.is_fixed() ? x.size == y.size
                      : !x.symbol.empty() && x.symbol == y.symbol;
}

const Dim* FindFirstDim(const std::vector<ValueInfo>& values,
                        const auto& holds) {
  for (const ValueInfo& value : values) {
    const Dim* first = FirstDim(value);
    if (first != nullptr && holds(*first)) return first;
  }
  return nullptr;
}

bool HasAsLaterAxis(const std::vector<ValueInfo>& values, const Dim& dim) {
  return std::ranges::any_of(values, [&](const ValueInfo& value) {
    return value.shape &&
           std::ranges::any_of(
               *value.shape | std::views::drop(1),
               [&](const Dim& each) { return AreSame(dim, each); });
  });
}

}  // namespace

const Dim* FirstDim(const ValueInfo& value) {
  return value.shape && !value.shape->empty() ? &value.shape->front() : nullptr;
}

BatchAxis::BatchAxis(std::vector<ValueInfo> inputs,
                     std::vector<ValueInfo> outputs)
    : inputs_(std::move(inputs)), outputs_(std::move(outputs)), axis_(Find()) {}

std::optional<Dim> BatchAxis::Find() const {
  const auto is_open = [](const Dim& dim) { return !dim.is_fixed(); };
  const auto starts_input = [&](const Dim& dim) {
    return FindFirstDim(inputs_, [&](const Dim& each) {
             return AreSame(dim, each);
           }) != nullptr;
  };
  const bool any_open = FindFirstDim(inputs_, is_open) != nullptr;
  const bool open_output = FindFirstDim(outputs_, is_open) != nullptr;
  for (const Dim* found :
       {FindFirstDim(inputs_, NamesBatch),
        FindFirstDim(outputs_,
                     [&](const Dim& dim) {
                       // A loss may have the shape [1].
                       return starts_input(dim) &&
                              (is_open(dim) || !any_open ||
                               (dim.size > 1 && !open_output));
                     }),
        FindFirstDim(inputs_, is_open),
        FindFirstDim(inputs_, [](const Dim&) { return true; })}) {
    if (found != nullptr) return *found;
  }
  return std::nullopt;
}

std::optional<int64_t> BatchAxis::fixed_size() const {
  if (!axis_ || axis_->size < 1) return std::nullopt;
  return axis_->size;
}

BatchAxis::Role BatchAxis::RoleOf(const ValueInfo& input) const {
  if (!input.shape) return Role::kUnknown;
  const Dim* first = FirstDim(input);
  if (first == nullptr || !axis_) return Role::kShared;
  if (AreSame(*first, *axis_) || NamesBatch(*first)) return Role::kRows;
  if (first->is_fixed()) return Role::kShared;
  if (!IsNamedByUser(*first)) return Role::kUnknown;
  return HasAsLaterAxis(inputs_, *first) || HasAsLaterAxis(outputs_, *first)
             ? Role::kShared
             : Role::kNamed;
}

std::vector<std::string> BatchAxis::InputsWithoutRows() const {
  std::vector<std::string> names;
  for (const ValueInfo& input : inputs_) {
    if (RoleOf(input) == Role::kShared) names.push_back(input.name);
  }
  return names;
}

absl::Status BatchAxis::CheckIsFirst() const {
  for (const ValueInfo& input : inputs_) {
    if (input.shape && std::ranges::any_of(*input.shape, NamesBatch) &&
        !NamesBatch(input.shape->front())) {
      return Invalid("a batch is cut along each input's first axis, but '",
                     input.name, "' is ", input.TypeToString());
    }
  }
  return absl::OkStatus();
}

}  // namespace benday
