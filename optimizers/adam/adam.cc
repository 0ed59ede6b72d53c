// Adam and AdamW, with PyTorch's formulas. On step t, counted from 1:
//
//   Adam: g += weight_decay * w      AdamW: w *= 1 - lr * weight_decay
//   m = beta1 * m + (1 - beta1) * g
//   v = beta2 * v + (1 - beta2) * g * g
//   w -= lr * m / (1 - beta1^t) / (sqrt(v / (1 - beta2^t)) + eps)
//
// BERT's "adam_weight_decay" is AdamW without the two divisors.

#include <cstdint>
#include <string>
#include <vector>

#include "optimizers/adam/families.h"
#include "optimizers/common.h"

namespace benday {
namespace {

enum class Form : uint8_t { kAdam, kAdamW, kUncorrected };

// Both bias corrections are folded into the rate and eps.
Values Coefficients(OpBuilder b, const UpdateInputs& in, Form form) {
  const bool decoupled = form != Form::kAdam;
  const Value lr = in.hyperparameter(kLearningRate);
  const Value decay = in.hyperparameter("weight_decay");
  const Value beta1 = in.hyperparameter("beta1");
  const Value beta2 = in.hyperparameter("beta2");
  Value correction1 = b.Scalar(DType::kF64, 1);
  Value root_correction2 = correction1;
  if (form != Form::kUncorrected) {
    const Value t = b.Add(b.Cast(in.step, DType::kF64), 1);
    correction1 = b.Sub(1, b.Pow(beta1, t));
    root_correction2 = b.Sqrt(b.Sub(1, b.Pow(beta2, t)));
  }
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
  ABSL_RETURN_IF_ERROR(ExpectBetasBelowOne(values));
  return RefuseNegatives(values);
}

void Add(Registry& registry, const std::string& name, Form form) {
  registry.AddOptimizer(WithValueClipping(
      {.name = name,
       .defaults = {{kLearningRate, 1e-3},
                    {"beta1", 0.9},
                    {"beta2", 0.999},
                    {"eps", form == Form::kUncorrected ? 1e-6 : 1e-8},
                    {"weight_decay", form == Form::kAdamW ? 1e-2 : 0}},
       .validate = Validate,
       .state =
           [](const Hyperparameters&) {
             return std::vector<StateSlot>{{"mean"}, {"mean_square"}};
           },
       .update =
           [=](OpBuilder b, const UpdateInputs& in) {
             return EmitUpdate(b, op::kAdamUpdate, in,
                               Coefficients(b, in, form));
           }}));
}

}  // namespace

void AddAdam(Registry& registry) {
  Add(registry, "adam", Form::kAdam);
  Add(registry, "adamw", Form::kAdamW);
  Add(registry, "adam_weight_decay", Form::kUncorrected);
}

}  // namespace benday
