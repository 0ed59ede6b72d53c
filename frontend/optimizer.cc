#include "frontend/optimizer.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <map>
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
                                 const std::vector<std::string>& weights) {
  for (const Override& entry : optimizer.overrides) {
    if (!entry.must_match) continue;
    if (std::ranges::none_of(weights, [&](const std::string& weight) {
          return MatchesPattern(weight, entry.pattern);
        })) {
      return Invalid("overrides has '", entry.pattern,
                     "', which matches no weight that trains; those are ",
                     ListNames(weights));
    }
  }
  return absl::OkStatus();
}

Hyperparameters OverridesFor(const Optimizer& optimizer,
                             const std::string& weight) {
  Hyperparameters changes;
  for (const Override& entry : optimizer.overrides) {
    if (MatchesPattern(weight, entry.pattern)) {
      changes = Merged(std::move(changes), entry.values);
    }
  }
  return changes;
}

}  // namespace

absl::StatusOr<LearningRates> LearningRates::Create(const Registry& registry,
                                                    const Schedule& schedule,
                                                    std::vector<double> own) {
  LearningRates rates;
  ABSL_ASSIGN_OR_RETURN(rates.def_, registry.GetSchedule(schedule.name));
  ABSL_ASSIGN_OR_RETURN(rates.schedule_.values,
                        Resolve(*rates.def_, schedule.values));
  rates.schedule_.name = schedule.name;
  rates.own_ = std::move(own);
  return rates;
}

double LearningRates::GroupRate(int group, int64_t step) const {
  if (std::isnan(own_[group])) return Rate(step);
  const double peak = RateIn(schedule_.values);
  return peak > 0 ? own_[group] * (Rate(step) / peak) : own_[group];
}

Schedule ConstantRate(double rate) {
  return {"constant", {{kLearningRate, rate}}};
}

absl::StatusOr<GroupedWeights> GroupWeights(
    const Registry& registry, const Optimizer& optimizer,
    const std::vector<std::string>& weights) {
  ABSL_ASSIGN_OR_RETURN(const OptimizerDef* def,
                        registry.GetOptimizer(optimizer.name));
  ABSL_RETURN_IF_ERROR(CheckOverridesMatch(optimizer, weights));
  Hyperparameters common = optimizer.values;
  // With a schedule, the rate is set before the first step.
  if (optimizer.schedule && !common.emplace(kLearningRate, 0).second) {
    return Invalid("the optimizer has both a learning rate and a schedule");
  }
  ABSL_ASSIGN_OR_RETURN(common, Resolve(*def, common));

  std::vector<WeightGroup> groups;
  std::vector<double> own_rates;
  std::map<Hyperparameters, size_t> group_of;
  for (const std::string& weight : weights) {
    const Hyperparameters changes = OverridesFor(optimizer, weight);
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
