// Stochastic gradient descent, with PyTorch's formulas:
//
//   g += weight_decay * w
//   v = momentum * v + (1 - dampening) * g, or just g on the first step
//   w -= lr * (nesterov ? g + momentum * v : v)

#include <string>
#include <vector>

#include "core/plugin/plugin.h"
#include "optimizers/common.h"

namespace benday {
namespace {

Values PlainFormula(OpBuilder b, const Values& in) {
  const Value w = in[0], g = in[1], decay = in[2], lr = in[3];
  return b.Sub(w, b.Mul(lr, b.Add(g, b.Mul(decay, w))));
}

Values MomentumFormula(OpBuilder b, const Values& in) {
  const Value w = in[0], raw = in[1], v = in[2];
  const Value decay = in[3], momentum = in[4], gain = in[5];
  const Value gradient_rate = in[6], velocity_rate = in[7];
  Value g = b.Add(raw, b.Mul(decay, w));
  Value new_v = b.Add(b.Mul(momentum, v), b.Mul(gain, g));
  Value change = b.Add(b.Mul(gradient_rate, g), b.Mul(velocity_rate, new_v));
  return {b.Sub(w, change), new_v};
}

Values Update(OpBuilder b, const UpdateInputs& in) {
  const Value lr = in.hyperparameter(kLearningRate);
  const Value decay = in.hyperparameter("weight_decay");
  if (in.state.empty()) return EmitUpdate(b, op::kSgdUpdate, in, {decay, lr});

  const Value momentum = in.hyperparameter("momentum");
  Value gain = b.Select(b.Equal(in.step, 0), 1,
                        b.Sub(1, in.hyperparameter("dampening")));
  Value nesterov = b.Equal(in.hyperparameter("nesterov"), 1);
  return EmitUpdate(b, op::kMomentumUpdate, in,
                    {decay, momentum, gain, b.Select(nesterov, lr, 0),
                     b.Select(nesterov, b.Mul(lr, momentum), lr)});
}

absl::Status Validate(const Hyperparameters& values) {
  const double nesterov = values.at("nesterov");
  if (nesterov != 0 && nesterov != 1) return Invalid("nesterov must be 0 or 1");
  if (nesterov == 1 &&
      (values.at("momentum") == 0 || values.at("dampening") != 0)) {
    return Invalid("nesterov needs momentum, and no dampening");
  }
  return RefuseNegatives(values);
}

std::vector<StateSlot> State(const Hyperparameters& values) {
  if (values.at("momentum") == 0) return {};
  return {{"velocity"}};
}

void AddSgd(Registry& registry) {
  registry.AddOp(UpdateOp(op::kSgdUpdate, 0, 2, PlainFormula));
  registry.AddOp(UpdateOp(op::kMomentumUpdate, 1, 5, MomentumFormula));
  registry.AddOptimizer({.name = "sgd",
                         .defaults = {{kLearningRate, 1e-3},
                                      {"momentum", 0},
                                      {"weight_decay", 0},
                                      {"dampening", 0},
                                      {"nesterov", 0}},
                         .validate = Validate,
                         .state = State,
                         .update = Update});
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) { benday::AddSgd(registry); }
