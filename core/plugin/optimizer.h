// What an optimizer or a schedule plugin implements, and how a user picks one.

#ifndef BENDAY_CORE_PLUGIN_OPTIMIZER_H_
#define BENDAY_CORE_PLUGIN_OPTIMIZER_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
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

// A tensor that an optimizer keeps for each weight.
struct StateSlot {
  std::string name;
  std::optional<DType> dtype;  // By default, the weight's.
  bool scalar = false;         // Otherwise it has the weight's shape.

  // Each element starts as `start` plus `start_per_weight` times the weight's.
  double start = 0;
  double start_per_weight = 0;
};

// What the update of one weight is built from.
struct UpdateInputs {
  Value weight;
  Values state;  // In the order of OptimizerDef::state.
  Value step;    // An i64 scalar: the updates made before this one.

  // In at least f32: averaged, rid of the loss scale, and clipped.
  Value gradient;

  // `gradient` is the product of these two, for an update that saves a pass by
  // multiplying them itself: the sum over the parts, and an f64 scalar.
  Value raw_gradient;
  Value gradient_scale;

  // Two f64 scalars: the loss scale, and all that the sum was divided by.
  Value loss_scale;
  Value divisor;

  // For an optimizer with a rule for `clipped`: the f64 factor for that tensor.
  // Null if the weight is not clipped.
  Value clip;

  // Each hyperparameter as an f64 scalar that is read when the step runs, so
  // that changing it needs no new program.
  std::function<Value(std::string_view name)> hyperparameter;

  // The values when the task was added, for those that decide the formula.
  Hyperparameters values;
};

// An update may use elementwise ops and sums of whole tensors. Passes then
// cut it into pieces or slices, and keep its norms right.
struct OptimizerDef {
  std::string name;
  Hyperparameters defaults;  // Of every hyperparameter that it accepts.

  // Refuses values that are out of range. May be null.
  std::function<absl::Status(const Hyperparameters&)> validate;

  // What it keeps for each weight under these values.
  std::function<std::vector<StateSlot>(const Hyperparameters&)> state;

  // Returns the new weight, followed by the new state.
  std::function<Values(Builder&, const UpdateInputs&)> update;

  // The tensor whose norm clipping bounds, if that is not the gradient. Both
  // rules then get the gradient unclipped.
  std::function<Value(Builder&, const UpdateInputs&)> clipped;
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

  // Those that never change, and so are compiled in and get no variable.
  std::set<std::string, std::less<>> constants;
};

// Scales the gradients of `weights` by min(1, bound / (their norm + epsilon)).
struct ClipGroup {
  std::vector<std::string> weights;
  double bound = 1;
  double epsilon = 0;
};

// What to differentiate, and what to do with the gradients.
struct Training {
  std::string loss;  // A tensor with one element.
  std::vector<WeightGroup> groups;

  // Without one, the gradients are results, under GradientName(). A weight that
  // the loss does not depend on has no gradient and is never updated.
  std::string optimizer;

  std::vector<ClipGroup> clip_groups;  // No weight is in two.

  // Whether the loss and the gradients are means or sums over the micro-batches
  // and replicas, and an optional scalar tensor that weights each in a mean.
  bool mean = true;
  std::string part_weight;

  // Whether that loss is a result, and an update is refused unless it is
  // finite, and so are the gradients that exist before the first write. If
  // there are later ones, the step gives kUnsoundResult.
  bool checked = true;

  // The backward pass starts from this, and the update divides it out again. If
  // it can change, it is the first value of kLossScaleVariable.
  double loss_scale = 1;
  bool loss_scale_changes = false;

  // Element types for sums over micro-batches and, by the name of a slot, for
  // state. By default the former is the weight's, and the latter the slot's.
  std::optional<DType> accumulator_type;
  std::map<std::string, DType, std::less<>> state_types;

  // Tensors whose gradient in each part, loss scale included, is a result under
  // PartGradientName().
  std::vector<std::string> watched;

  // Tensors that steer a loss scale. Each that has a gradient gives, for each
  // part, an i32 result under LargeCountName(): how many of its elements reach
  // `large_gradient` in magnitude, and how many it has.
  std::vector<std::string> tracked;
  double large_gradient = 0;

  // Variables whose value after each step is a result under UpdatedName(). Not
  // with micro-batches.
  std::vector<std::string> shown;
};

// The type of what `slot` keeps for a weight.
TensorType StateType(const Training& training, const StateSlot& slot,
                     const TensorType& weight);

// The counters that every session has: i64 scalars.
inline constexpr char kStepVariable[] = "benday/step";
inline constexpr char kSeedVariable[] = "benday/seed";

inline constexpr char kLossScaleVariable[] = "benday/loss_scale";  // An f64.

// Those two, for a model that is imported without a session.
Variables Counters();

// Results of a whole step, which are the same on every replica.
inline constexpr char kLossResult[] = "benday/loss";
std::string GradientName(std::string_view weight);
bool IsStepResult(const Result& result);

// The tags of the errors with which a checked step is refused.
inline constexpr char kLossCheck[] = "the loss";
inline constexpr char kGradientCheck[] = "the norm of the gradients";

// An f32 scalar: zero, unless an update has written a value that is not finite.
inline constexpr char kUnsoundResult[] = "benday/unsound";

std::string PartGradientName(std::string_view tensor);
std::string LargeCountName(std::string_view tensor);
std::string UpdatedName(std::string_view variable);

// The names of the variables that an optimizer adds to a session.
std::string StateName(std::string_view slot, std::string_view weight);
std::string HyperparameterName(int group, std::string_view name);

// The sum of a weight's gradients, which exists only during a step.
std::string AccumulatorName(std::string_view weight);

}  // namespace benday

#endif  // BENDAY_CORE_PLUGIN_OPTIMIZER_H_
