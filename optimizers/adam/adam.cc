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

constexpr int kCoefficientCount = 7;

// Both bias corrections are folded into `rate` and `eps`.
Values Step(OpBuilder b, Value w, Value g, const Values& in) {
  const Value beta1 = in[5], gain1 = in[6], beta2 = in[7], gain2 = in[8];
  const Value rate = in[9], eps = in[10];
  Value m = b.Add(b.Mul(beta1, in[2]), b.Mul(gain1, g));
  Value v = b.Add(b.Mul(beta2, in[3]), b.Mul(b.Mul(gain2, g), g));
  return {b.Sub(w, b.Mul(rate, b.Div(m, b.Add(b.Sqrt(v), eps)))), m, v};
}

Values AdamFormula(OpBuilder b, const Values& in) {
  const Value w = in[0], g = in[1], decay = in[4];
  return Step(b, w, b.Add(g, b.Mul(decay, w)), in);
}

Values AdamWFormula(OpBuilder b, const Values& in) {
  const Value w = in[0], g = in[1], kept = in[4];
  return Step(b, b.Mul(kept, w), g, in);
}

Values Coefficients(OpBuilder b, const UpdateInputs& in, bool decoupled) {
  const Value lr = in.hyperparameter(kLearningRate);
  const Value decay = in.hyperparameter("weight_decay");
  const Value beta1 = in.hyperparameter("beta1");
  const Value beta2 = in.hyperparameter("beta2");
  Value t = b.Add(b.Cast(in.step, DType::kF64), 1);
  Value correction1 = b.Sub(1, b.Pow(beta1, t));
  Value root_correction2 = b.Sqrt(b.Sub(1, b.Pow(beta2, t)));
  return {decoupled ? b.Sub(1, b.Mul(lr, decay)) : decay,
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
  const std::string key = name + "_update";
  registry.AddOp(UpdateOp(key, 2, kCoefficientCount,
                          decoupled ? AdamWFormula : AdamFormula));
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
             return std::vector<std::string>{"mean", "mean_square"};
           },
       .update =
           [=](OpBuilder b, const UpdateInputs& in) {
             return EmitUpdate(b, key, in, Coefficients(b, in, decoupled));
           }});
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) {
  benday::AddAdam(registry, "adam", /*decoupled=*/false);
  benday::AddAdam(registry, "adamw", /*decoupled=*/true);
}
