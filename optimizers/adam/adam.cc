// Adam and AdamW, with PyTorch's formulas. On step t, counted from 1:
//
//   Adam: g += weight_decay * w      AdamW: w *= 1 - lr * weight_decay
//   m = beta1 * m + (1 - beta1) * g
//   v = beta2 * v + (1 - beta2) * g * g
//   w -= lr * m / (1 - beta1^t) / (sqrt(v / (1 - beta2^t)) + eps)

#include <string>
#include <vector>

#include "optimizers/adam/families.h"
#include "optimizers/common.h"

namespace benday {
namespace {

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
  ABSL_RETURN_IF_ERROR(ExpectBetasBelowOne(values));
  return RefuseNegatives(values);
}

void Add(Registry& registry, const std::string& name, bool decoupled) {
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

void AddAdam(Registry& registry) {
  Add(registry, "adam", /*decoupled=*/false);
  Add(registry, "adamw", /*decoupled=*/true);
}

}  // namespace benday
