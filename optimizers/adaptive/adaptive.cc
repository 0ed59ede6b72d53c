// "rmsprop", "adagrad" and "adadelta", which divide each gradient by the size
// of the earlier ones. By default they give PyTorch's results.
//
//   g += weight_decay * w, unless `decoupled`
//   s = alpha * s + (1 - alpha) * g * g, or for AdaGrad s + g * g
//   u = g / (sqrt(s) + eps)
//   u = v = momentum * v + u
//   w -= lr * u, and also lr * weight_decay * w if `decoupled`
//
// `centered` takes the square of the mean gradient from s under the root.
// AdaDelta has u = g * sqrt((c + eps) / (s + eps)), where c averages u * u.
//
// With `tensorflow`, s starts at 1 and eps is under the root. If there is also
// momentum, lr goes into v instead, and so does not scale the decay.

#include <cstdint>
#include <string>
#include <vector>

#include "core/plugin/plugin.h"
#include "optimizers/common.h"

namespace benday {
namespace {

enum class Rule : uint8_t { kAdagrad, kRms, kCenteredRms, kAdadelta };

template <Rule kRule>
Values Formula(OpBuilder b, const UpdateTerms& t) {
  const Values& k = t.coefficients;
  const Value decay = k[0], kept = k[1], alpha = k[2], gain = k[3];
  const Value inner_eps = k[4], outer_eps = k[5];
  const Value momentum = k[6], velocity_gain = k[7], rate = k[8];
  const auto average = [&](Value old, Value x) {
    return b.Add(b.Mul(alpha, old), b.Mul(gain, x));
  };
  Value g = b.Add(t.g, b.Mul(decay, t.w));
  Values state = {average(t.state[0], b.Square(g))};
  Value spread = state[0];
  if (kRule == Rule::kCenteredRms) {
    state.push_back(average(t.state[1], g));
    // Rounding can make it negative when the gradient is steady.
    spread = b.Max(b.Sub(spread, b.Square(state[1])), 0);
  }
  Value u = b.Div(g, b.Add(b.Sqrt(b.Add(spread, inner_eps)), outer_eps));
  if (kRule == Rule::kAdadelta) {
    u = b.Mul(u, b.Sqrt(b.Add(t.state[1], inner_eps)));
    state.push_back(average(t.state[1], b.Square(u)));
  }
  if (state.size() < t.state.size()) {
    u = b.Add(b.Mul(momentum, t.state.back()), b.Mul(velocity_gain, u));
    state.push_back(u);
  }
  state.insert(state.begin(), b.Sub(b.Mul(kept, t.w), b.Mul(rate, u)));
  return state;
}

absl::Status Validate(const Hyperparameters& values) {
  ABSL_RETURN_IF_ERROR(ExpectFlags(
      values, {"centered", "decoupled", "keep_velocity", "tensorflow"}));
  if (values.at("eps") == 0) return Invalid("eps cannot be 0");
  return RefuseNegatives(values);
}

Rule RuleFor(Rule rule, const Hyperparameters& values) {
  const bool centered = rule == Rule::kRms && values.at("centered") != 0;
  return centered ? Rule::kCenteredRms : rule;
}

std::vector<StateSlot> State(Rule rule, const Hyperparameters& values) {
  std::vector<StateSlot> slots = {
      {.name = "squares", .start = values.at("tensorflow")}};
  if (rule == Rule::kCenteredRms) slots.push_back({"mean"});
  if (rule == Rule::kAdadelta) slots.push_back({"change_squares"});
  if (HasVelocity(values)) slots.push_back({"velocity"});
  return slots;
}

op::Key KeyOf(Rule rule) {
  if (rule == Rule::kCenteredRms) return op::kCenteredRmsUpdate;
  return rule == Rule::kAdadelta ? op::kAdadeltaUpdate : op::kRmsUpdate;
}

Values Update(OpBuilder b, const UpdateInputs& in, Rule rule) {
  const Value tensorflow = in.hyperparameter("tensorflow");
  const Value one = b.Scalar(DType::kF64, 1);
  const Value lr = in.hyperparameter(kLearningRate);
  const Value momentum = in.hyperparameter("momentum");
  const Value eps = in.hyperparameter("eps");
  const Decay decay = DecayOf(b, in);

  const bool sums = rule == Rule::kAdagrad;
  const Value alpha = sums ? one : in.hyperparameter("alpha");
  const Value inner_eps =
      rule == Rule::kAdadelta ? eps : b.Mul(eps, tensorflow);
  const Value rate_in_velocity =
      b.Equal(b.Mul(tensorflow, HasVelocity(in.values) ? 1 : 0), 1);
  const Value rate = b.Select(rate_in_velocity, 1, lr);
  const Value decay_rate = b.Select(b.Equal(momentum, 0), lr, rate);
  return EmitUpdate(
      b, KeyOf(rule), in,
      {decay.of_gradient, b.Sub(1, b.Mul(decay_rate, decay.of_weight)), alpha,
       sums ? one : b.Sub(1, alpha), inner_eps, b.Sub(eps, inner_eps), momentum,
       b.Select(rate_in_velocity, lr, 1), rate});
}

void Add(Registry& registry, const std::string& name, Rule rule,
         Hyperparameters defaults) {
  defaults.insert({{kLearningRate, 1e-2},
                   {"weight_decay", 0},
                   {"decoupled", 0},
                   {"momentum", 0},
                   {"keep_velocity", 0},
                   {"tensorflow", 0}});
  registry.AddOptimizer({.name = name,
                         .defaults = defaults,
                         .validate = Validate,
                         .state =
                             [=](const Hyperparameters& values) {
                               return State(RuleFor(rule, values), values);
                             },
                         .update =
                             [=](OpBuilder b, const UpdateInputs& in) {
                               return Update(b, in, RuleFor(rule, in.values));
                             }});
}

void AddAll(Registry& registry) {
  registry.AddOp(UpdateOp({op::kRmsUpdate, {1, 2}, 9, Formula<Rule::kRms>}));
  registry.AddOp(UpdateOp(
      {op::kCenteredRmsUpdate, {2, 3}, 9, Formula<Rule::kCenteredRms>}));
  registry.AddOp(
      UpdateOp({op::kAdadeltaUpdate, {2, 3}, 9, Formula<Rule::kAdadelta>}));
  Add(registry, "adagrad", Rule::kAdagrad, {{"eps", 1e-10}});
  Add(registry, "rmsprop", Rule::kRms,
      {{"alpha", 0.99}, {"eps", 1e-8}, {"centered", 0}});
  Add(registry, "adadelta", Rule::kAdadelta,
      {{kLearningRate, 1}, {"alpha", 0.9}, {"eps", 1e-6}});
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) { benday::AddAll(registry); }
