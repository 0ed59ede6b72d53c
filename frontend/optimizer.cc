#include "frontend/optimizer.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "frontend/model_queries.h"

namespace benday {
namespace {

constexpr double kNone = std::numeric_limits<double>::quiet_NaN();

double RateIn(const Hyperparameters& values) {
  const auto rate = values.find(kLearningRate);
  return rate == values.end() ? kNone : rate->second;
}

Hyperparameters Merged(Hyperparameters values, const Hyperparameters& changes) {
  for (const auto& [name, value] : changes) values[name] = value;
  return values;
}

absl::Status CheckOverridesMatch(const Optimizer& optimizer,
                                 const std::vector<WeightChoice>& choices) {
  for (const Override& entry : optimizer.overrides) {
    if (!entry.must_match) continue;
    if (std::ranges::none_of(choices, [&](const WeightChoice& choice) {
          return choice.trains && choice.Matches(entry.pattern);
        })) {
      return Invalid("overrides has '", entry.pattern,
                     "', which matches no weight that trains; those are ",
                     ListNames(TrainedNames(choices)));
    }
  }
  return absl::OkStatus();
}

Hyperparameters OverridesFor(const Optimizer& optimizer,
                             const WeightChoice& weight) {
  Hyperparameters changes;
  for (const Override& entry : optimizer.overrides) {
    if (weight.Matches(entry.pattern)) {
      changes = Merged(std::move(changes), entry.values);
    }
  }
  return changes;
}

}  // namespace

absl::StatusOr<LearningRates> LearningRates::Create(
    const Registry& registry, const Schedule& schedule, std::vector<double> own,
    std::optional<double> base) {
  LearningRates rates;
  ABSL_ASSIGN_OR_RETURN(rates.def_, registry.GetSchedule(schedule.name));
  ABSL_ASSIGN_OR_RETURN(rates.schedule_.values,
                        Resolve(*rates.def_, schedule.values));
  rates.schedule_.name = schedule.name;
  rates.own_ = std::move(own);
  rates.base_ = base.value_or(RateIn(rates.schedule_.values));
  return rates;
}

absl::StatusOr<LearningRates> LearningRates::With(
    const Registry& registry, const Schedule& schedule) const {
  ABSL_ASSIGN_OR_RETURN(LearningRates rates, Create(registry, schedule, own_));
  // Without a ratio so far, the first rate above 0 sets one.
  if (base_ > 0 || rates.base_ == 0) rates.base_ = base_ > 0 ? base_ : -1;
  return rates;
}

double LearningRates::GroupRate(int group, int64_t step) const {
  if (std::isnan(own_[group])) return Rate(step);
  if (base_ < 0) return 0;
  return base_ > 0 ? own_[group] * (Rate(step) / base_) : own_[group];
}

std::optional<int64_t> LearningRates::EndedBy(int64_t step) const {
  const auto last = schedule_.values.find("steps");
  if (last == schedule_.values.end() || RateIn(schedule_.values) == 0 ||
      last->second > static_cast<double>(step) || Rate(step) != 0 ||
      Rate(step + 1) != 0) {
    return std::nullopt;
  }
  return static_cast<int64_t>(last->second);
}

Schedule ConstantRate(double rate) {
  return {"constant", {{kLearningRate, rate}}};
}

absl::StatusOr<GroupedWeights> GroupWeights(
    const Registry& registry, const Optimizer& optimizer,
    const std::vector<WeightChoice>& choices) {
  ABSL_ASSIGN_OR_RETURN(const OptimizerDef* def,
                        registry.GetOptimizer(optimizer.name));
  ABSL_RETURN_IF_ERROR(CheckOverridesMatch(optimizer, choices));
  Hyperparameters common = optimizer.values;
  // With a schedule, the rate is set before the first step.
  if (optimizer.schedule && !common.emplace(kLearningRate, 0).second) {
    return Invalid("the optimizer has both a learning rate and a schedule");
  }
  ABSL_ASSIGN_OR_RETURN(common, Resolve(*def, common));

  std::vector<WeightGroup> groups;
  std::vector<double> own_rates;
  std::map<Hyperparameters, size_t> group_of;
  for (const WeightChoice& choice : choices) {
    if (!choice.trains) continue;
    const std::string& weight = choice.name;
    const Hyperparameters changes = OverridesFor(optimizer, choice);
    absl::StatusOr<Hyperparameters> values =
        Resolve(*def, Merged(common, changes));
    ABSL_RETURN_IF_ERROR(InContext(
        absl::StrCat("the overrides for '", weight, "'"), values.status()));
    const auto [group, is_new] = group_of.emplace(changes, groups.size());
    if (is_new) {
      groups.push_back(
          {.values = *std::move(values), .constants = {kClipValue}});
      own_rates.push_back(RateIn(changes));
    }
    groups[group->second].weights.push_back(weight);
  }
  ABSL_ASSIGN_OR_RETURN(
      LearningRates rates,
      LearningRates::Create(
          registry, optimizer.schedule.value_or(ConstantRate(RateIn(common))),
          std::move(own_rates)));
  return GroupedWeights{std::move(groups), std::move(rates)};
}

}  // namespace benday
