// Stochastic gradient descent. "sgd" has PyTorch's formulas:
//
//   g += weight_decay * w
//   v = momentum * v + (1 - dampening) * g, or just g on the first step
//   w -= lr * (nesterov ? g + momentum * v : v)
//
// "scaled_sgd" has PopART's. Dampening applies on every step, with or without
// momentum, and v is stored times `velocity_scale`, to suit a narrow type. With
// `decay_ahead`, the stored v already has the next step's momentum and decay.
// Clipping bounds what the step is taken along: that scaled velocity or,
// without one, the gradient as it was summed.

#include <string>
#include <vector>

#include "core/plugin/plugin.h"
#include "optimizers/common.h"

namespace benday {
namespace {

Values PlainFormula(OpBuilder b, const UpdateTerms& t) {
  const Value decay = t.coefficients[0], rate = t.coefficients[1];
  return b.Sub(t.w, b.Mul(rate, b.Add(t.g, b.Mul(decay, t.w))));
}

template <bool kAhead>
Values MomentumFormula(OpBuilder b, const UpdateTerms& t) {
  const Values& k = t.coefficients;
  const Value decay = k[0], momentum = k[1], gain = k[2];
  const Value gradient_rate = k[3], velocity_rate = k[4];
  Value g = b.Add(t.g, b.Mul(decay, t.w));
  Value v = kAhead ? b.Add(t.state[0], b.Mul(gain, t.g))
                   : b.Add(b.Mul(momentum, t.state[0]), b.Mul(gain, g));
  Value w = b.Sub(t.w, b.Add(b.Mul(gradient_rate, g), b.Mul(velocity_rate, v)));
  if (kAhead) v = b.Add(b.Mul(momentum, v), b.Mul(b.Mul(gain, decay), w));
  return {w, v};
}

absl::Status Validate(const Hyperparameters& values) {
  ABSL_RETURN_IF_ERROR(
      ExpectFlags(values, {"nesterov", "decay_ahead", "keep_velocity"}));
  if (values.at("nesterov") == 1 &&
      (values.at("momentum") == 0 || values.at("dampening") != 0)) {
    return Invalid("nesterov needs momentum, and no dampening");
  }
  return RefuseNegatives(values);
}

Value IsNesterov(OpBuilder b, const UpdateInputs& in) {
  return b.Equal(in.hyperparameter("nesterov"), 1);
}

std::vector<StateSlot> State(const Hyperparameters& values) {
  if (values.at("momentum") == 0) return {};
  return {{"velocity"}};
}

Values Update(OpBuilder b, const UpdateInputs& in) {
  const Value lr = in.hyperparameter(kLearningRate);
  const Value decay = in.hyperparameter("weight_decay");
  if (in.state.empty()) return EmitUpdate(b, op::kSgdUpdate, in, {decay, lr});

  const Value momentum = in.hyperparameter("momentum");
  Value gain = b.Select(b.Equal(in.step, 0), 1,
                        b.Sub(1, in.hyperparameter("dampening")));
  Value nesterov = IsNesterov(b, in);
  return EmitUpdate(b, op::kMomentumUpdate, in,
                    {decay, momentum, gain, b.Select(nesterov, lr, 0),
                     b.Select(nesterov, b.Mul(lr, momentum), lr)});
}

absl::Status ValidateScaled(const Hyperparameters& values) {
  if (values.at("velocity_scale") == 0) {
    return Invalid("velocity_scale cannot be 0");
  }
  return Validate(values);
}

std::vector<StateSlot> ScaledState(const Hyperparameters& values) {
  if (!HasVelocity(values)) return {};
  if (values.at("decay_ahead") == 0) return {{"velocity"}};
  return {{.name = "next_velocity",
           .start_per_weight = (1 - values.at("dampening")) *
                               values.at("velocity_scale") *
                               values.at("weight_decay")}};
}

// The step is along gradient_share * (g + decay * w) + velocity_share * v.
struct ScaledCoefficients {
  ScaledCoefficients(OpBuilder b, const UpdateInputs& in)
      : ahead(in.values.at("decay_ahead") != 0),
        decay(in.hyperparameter("weight_decay")),
        momentum(in.hyperparameter("momentum")),
        scale(in.hyperparameter("velocity_scale")),
        gain(b.Mul(b.Sub(1, in.hyperparameter("dampening")), scale)),
        gradient_share(b.Select(IsNesterov(b, in), scale, 0)),
        velocity_share(b.Select(IsNesterov(b, in), momentum, 1)) {}

  bool ahead;
  Value decay, momentum, scale, gain, gradient_share, velocity_share;
};

Value ScaledDirection(OpBuilder b, const UpdateInputs& in) {
  if (in.state.empty()) return in.raw_gradient;
  const ScaledCoefficients k(b, in);
  Value g = b.Add(in.gradient, Scaled(b, in, k.decay, in.weight));
  Value v = k.ahead ? b.Add(b.Cast(in.state[0], g.dtype()),
                            Scaled(b, in, k.gain, in.gradient))
                    : b.Add(Scaled(b, in, k.momentum, in.state[0]),
                            Scaled(b, in, k.gain, g));
  return b.Add(Scaled(b, in, k.gradient_share, g),
               Scaled(b, in, k.velocity_share, v));
}

Values ScaledUpdate(OpBuilder b, UpdateInputs in) {
  const Value lr = in.hyperparameter(kLearningRate);
  if (in.state.empty()) {
    in.gradient_scale = Clipped(b, in, in.gradient_scale);
    return EmitUpdate(b, op::kSgdUpdate, in,
                      {in.hyperparameter("weight_decay"),
                       b.Mul(lr, b.Sub(1, in.hyperparameter("dampening")))});
  }
  const ScaledCoefficients k(b, in);
  const Value rate = Clipped(b, in, b.Div(lr, k.scale));
  return EmitUpdate(b, k.ahead ? op::kMomentumAheadUpdate : op::kMomentumUpdate,
                    in,
                    {k.decay, k.momentum, k.gain, b.Mul(rate, k.gradient_share),
                     b.Mul(rate, k.velocity_share)});
}

void AddSgd(Registry& registry) {
  registry.AddOp(UpdateOp({op::kSgdUpdate, {0}, 2, PlainFormula}));
  registry.AddOp(
      UpdateOp({op::kMomentumUpdate, {1}, 5, MomentumFormula<false>}));
  registry.AddOp(
      UpdateOp({op::kMomentumAheadUpdate, {1}, 5, MomentumFormula<true>}));

  Hyperparameters defaults = {{kLearningRate, 1e-3},
                              {"momentum", 0},
                              {"weight_decay", 0},
                              {"dampening", 0},
                              {"nesterov", 0}};
  registry.AddOptimizer(WithValueClipping({.name = "sgd",
                                           .defaults = defaults,
                                           .validate = Validate,
                                           .state = State,
                                           .update = Update}));
  defaults.insert(
      {{"velocity_scale", 1}, {"decay_ahead", 0}, {"keep_velocity", 0}});
  registry.AddOptimizer({.name = "scaled_sgd",
                         .defaults = defaults,
                         .validate = ValidateScaled,
                         .state = ScaledState,
                         .update = ScaledUpdate,
                         .clipped = ScaledDirection});
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) { benday::AddSgd(registry); }
