// What an optimizer or a schedule plugin implements, and how a user picks one.

#ifndef BENDAY_CORE_PLUGIN_OPTIMIZER_H_
#define BENDAY_CORE_PLUGIN_OPTIMIZER_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/ir/graph.h"

namespace benday {

class Builder;

using Hyperparameters = std::map<std::string, double, std::less<>>;

// Every optimizer has this hyperparameter, and schedules set it.
inline constexpr char kLearningRate[] = "lr";

// What the update of one weight is built from.
struct UpdateInputs {
  Value weight;
  Value gradient;  // Of the weight's type, and already clipped.
  Values state;    // In the order of OptimizerDef::state.
  Value step;      // An i64 scalar: the updates made before this one.

  // Each hyperparameter as an f64 scalar that is read when the step runs, so
  // that changing it needs no new program.
  std::function<Value(std::string_view name)> hyperparameter;
};

struct OptimizerDef {
  std::string name;
  Hyperparameters defaults;  // Of every hyperparameter that it accepts.

  // Refuses values that are out of range. May be null.
  std::function<absl::Status(const Hyperparameters&)> validate;

  // Names the tensors that it keeps for each weight under these values. They
  // have the weight's type and start at zero.
  std::function<std::vector<std::string>(const Hyperparameters&)> state;

  // Returns the new weight, followed by the new state.
  std::function<Values(Builder&, const UpdateInputs&)> update;
};

// A learning rate as a function of the number of updates made so far.
struct ScheduleDef {
  std::string name;
  Hyperparameters defaults;  // NaN for a value that must be given.
  std::function<absl::Status(const Hyperparameters&)> validate;
  std::function<double(const Hyperparameters&, int64_t step)> rate;
};

// Completes `given` from the defaults and validates it. Names that the
// definition lacks, and values that are not finite, are errors.
absl::StatusOr<Hyperparameters> Resolve(const OptimizerDef& def,
                                        const Hyperparameters& given);
absl::StatusOr<Hyperparameters> Resolve(const ScheduleDef& def,
                                        const Hyperparameters& given);

// Weights that share their hyperparameters.
struct WeightGroup {
  std::vector<std::string> weights;  // Names of variables.
  Hyperparameters values;            // Resolved.
};

// What to differentiate, and what to do with the gradients.
struct Training {
  std::string loss;  // A result with one element.
  std::vector<WeightGroup> groups;

  // Without one, the gradients are results, under GradientName(). A weight that
  // the loss does not depend on has no gradient and is never updated.
  std::string optimizer;

  // A bound on the norm of all gradients together.
  std::optional<double> clip_norm;

  // Above 1, each input that has axes is cut along the first into this many
  // equal parts, which the model sees in turn. The loss and the gradients are
  // means over the parts; other results are stacked along a new first axis.
  int64_t micro_batches = 1;

  // A scalar result that weights each part in those means, or empty.
  std::string part_weight;
};

// The variables that every session has: i64 scalars.
inline constexpr char kStepVariable[] = "benday/step";
inline constexpr char kSeedVariable[] = "benday/seed";

std::string GradientName(std::string_view weight);

// The names of the variables that an optimizer adds to a session.
std::string StateName(std::string_view slot, std::string_view weight);
std::string HyperparameterName(int group, std::string_view name);

}  // namespace benday

#endif  // BENDAY_CORE_PLUGIN_OPTIMIZER_H_
