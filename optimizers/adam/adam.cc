// Adam and AdamW, with PyTorch's formulas. On step t, counted from 1:
//
//   Adam: g += weight_decay * w      AdamW: w *= 1 - lr * weight_decay
//   m = beta1 * m + (1 - beta1) * g
//   v = beta2 * v + (1 - beta2) * g * g
//   w -= lr * m / (1 - beta1^t) / (sqrt(v / (1 - beta2^t)) + eps)

#include <string>
#include <vector>

#include "core/plugin/plugin.h"
#include "optimizers/common.h"

namespace benday {
namespace {

Values Formula(OpBuilder b, const Values& in) {
  const Value w = in[0], decay = in[4], kept = in[5];
  const Value beta1 = in[6], gain1 = in[7], beta2 = in[8], gain2 = in[9];
  const Value rate = in[10], eps = in[11];
  Value g = b.Add(in[1], b.Mul(decay, w));
  Value m = b.Add(b.Mul(beta1, in[2]), b.Mul(gain1, g));
  Value v = b.Add(b.Mul(beta2, in[3]), b.Mul(b.Mul(gain2, g), g));
  Value change = b.Mul(rate, b.Div(m, b.Add(b.Sqrt(v), eps)));
  return {b.Sub(b.Mul(kept, w), change), m, v};
}

// Both bias corrections are folded into the rate and eps.
Values Coefficients(OpBuilder b, const UpdateInputs& in, bool decoupled) {
  const Value lr = in.hyperparameter(kLearningRate);
  const Value decay = in.hyperparameter("weight_decay");
  const Value beta1 = in.hyperparameter("beta1");
  const Value beta2 = in.hyperparameter("beta2");
  Value t = b.Add(b.Cast(in.step, DType::kF64), 1);
  Value correction1 = b.Sub(1, b.Pow(beta1, t));
  Value root_correction2 = b.Sqrt(b.Sub(1, b.Pow(beta2, t)));
  return {decoupled ? b.Scalar(DType::kF64, 0) : decay,
          decoupled ? b.Sub(1, b.Mul(lr, decay)) : b.Scalar(DType::kF64, 1),
          beta1,
          b.Sub(1, beta1),
          beta2,
          b.Sub(1, beta2),
          b.Div(b.Mul(lr, root_correction2), correction1),
          b.Mul(in.hyperparameter("eps"), root_correction2)};
}

absl::Status Validate(const Hyperparameters& values) {
  for (const char* name : {"beta1", "beta2"}) {
    if (values.at(name) >= 1) {
      return Invalid(name, " must be below 1, but is ", values.at(name));
    }
  }
  return RefuseNegatives(values);
}

void AddAdam(Registry& registry, const std::string& name, bool decoupled) {
  registry.AddOptimizer(
      {.name = name,
       .defaults = {{kLearningRate, 1e-3},
                    {"beta1", 0.9},
                    {"beta2", 0.999},
                    {"eps", 1e-8},
                    {"weight_decay", decoupled ? 1e-2 : 0}},
       .validate = Validate,
       .state =
           [](const Hyperparameters&) {
             return std::vector<StateSlot>{{"mean"}, {"mean_square"}};
           },
       .update =
           [=](OpBuilder b, const UpdateInputs& in) {
             return EmitUpdate(b, op::kAdamUpdate, in,
                               Coefficients(b, in, decoupled));
           }});
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) {
  registry.AddOp(
      benday::UpdateOp(benday::op::kAdamUpdate, 2, 8, benday::Formula));
  benday::AddAdam(registry, "adam", /*decoupled=*/false);
  benday::AddAdam(registry, "adamw", /*decoupled=*/true);
}
