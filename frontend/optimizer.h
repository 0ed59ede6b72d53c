// How a user sets up an optimizer, and the learning rates that follow from it.

#ifndef BENDAY_FRONTEND_OPTIMIZER_H_
#define BENDAY_FRONTEND_OPTIMIZER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/plugin/optimizer.h"
#include "core/plugin/registry.h"
#include "frontend/trainable.h"

namespace benday {

// A registered schedule: "constant" (lr, warmup), "linear" or "cosine" (those,
// steps and end), or "polynomial" (those and power), or
// "polynomial_decay" (the same, with a fall that is counted from step 0).
struct Schedule {
  std::string name;
  Hyperparameters values;
};

// Other values for the weights that a name or a glob pattern matches. A
// learning rate given here keeps its ratio to the optimizer's.
struct Override {
  std::string pattern;
  Hyperparameters values;
  bool must_match = true;  // Some weight that trains.
};

// The hyperparameter of those optimizers that can clamp a gradient's elements.
// Like the other bounds on gradients, it is not part of a saved state.
inline constexpr char kClipValue[] = "clip_value";

struct Optimizer {
  std::string name;  // Of a registered one, such as "adamw".
  Hyperparameters values;
  std::optional<Schedule> schedule;  // Instead of a value for "lr".
  std::vector<Override> overrides;   // A later one wins.
};

// The learning rate of each group of weights at each step.
class LearningRates {
 public:
  // `own` has, for each group, the rate that an override gave it, or NaN. That
  // holds while the schedule's is `base`: by default, its peak.
  static absl::StatusOr<LearningRates> Create(
      const Registry& registry, const Schedule& schedule,
      std::vector<double> own, std::optional<double> base = std::nullopt);

  // With another schedule, which the groups' own rates follow.
  absl::StatusOr<LearningRates> With(const Registry& registry,
                                     const Schedule& schedule) const;

  const Schedule& schedule() const { return schedule_; }  // Resolved.
  const std::vector<double>& own() const { return own_; }
  double base() const { return base_; }

  // The step from which a schedule that once had a rate stays at zero, if that
  // is no later than `step`.
  std::optional<int64_t> EndedBy(int64_t step) const;

  double Rate(int64_t step) const { return def_->rate(schedule_.values, step); }
  double GroupRate(int group, int64_t step) const;

 private:
  LearningRates() = default;

  const ScheduleDef* def_ = nullptr;
  Schedule schedule_;
  std::vector<double> own_;

  // At 0, only the groups with rates of their own train. Below, none does.
  double base_ = 0;
};

// The schedule that keeps a rate as it is.
Schedule ConstantRate(double rate);

struct GroupedWeights {
  std::vector<WeightGroup> groups;
  LearningRates rates;
};

// Gives each set of overrides that applies to any weight that trains a group.
absl::StatusOr<GroupedWeights> GroupWeights(
    const Registry& registry, const Optimizer& optimizer,
    const std::vector<WeightChoice>& choices);

}  // namespace benday

#endif  // BENDAY_FRONTEND_OPTIMIZER_H_
