// "scaled_adam", "lamb" and "adamax". Each weight counts its own steps, t.
//
//   g += weight_decay * w, unless `decoupled`. Clipping bounds this g.
//   m = beta1 * m + (1 - beta1) * g
//   v = beta2 * v + (1 - beta2) * g * g
//   u = m / (1 - beta1^t) / (sqrt(v / (1 - beta2^t)) + eps)
//   u += weight_decay * w, if `decoupled`
//   w -= lr * u
//
// Without `bias_correction` there is no t, and neither divisor. AdaMax has
// v = max(beta2 * v, abs(g)), and v itself in place of the root. Lamb
// multiplies lr by min(|w|, max_weight_norm) / |u|, unless one of those three
// is 0.
//
// With `scaled_state`, m is stored times the loss scale and v times its square,
// so that a narrow type can hold them.

#include <cstdint>
#include <string>
#include <vector>

#include "optimizers/adam/families.h"
#include "optimizers/common.h"

namespace benday {
namespace {

enum class Variant : uint8_t { kAdam, kLamb, kAdamax };

absl::Status Validate(const Hyperparameters& values) {
  ABSL_RETURN_IF_ERROR(
      ExpectFlags(values, {"bias_correction", "decoupled", "scaled_state"}));
  if (values.at("bias_correction") != 0) {
    ABSL_RETURN_IF_ERROR(ExpectBetasBelowOne(values));
  }
  if (values.at("eps") == 0) return Invalid("eps cannot be 0");
  return RefuseNegatives(values);
}

std::vector<StateSlot> State(Variant variant, const Hyperparameters& values) {
  std::vector<StateSlot> slots = {
      {"mean"}, {variant == Variant::kAdamax ? "peak" : "mean_square"}};
  if (values.at("bias_correction") != 0) {
    slots.push_back({"step", DType::kF32, /*scalar=*/true});
  }
  if (values.at("scaled_state") != 0) {
    // The one that m and v hold, or 0 if that is the present one.
    slots.push_back({"loss_scale", DType::kF64, /*scalar=*/true});
  }
  return slots;
}

Value DecayedGradient(OpBuilder b, const UpdateInputs& in) {
  if (in.hyperparameter("decoupled").scalar() == 1) return in.gradient;
  return b.Add(in.gradient,
               Scaled(b, in, DecayOf(b, in).of_gradient, in.weight));
}

// All that the scalars decide. The direction is rate * m / (sqrt(v) + eps), in
// terms of m and v as they are stored.
struct Scalars {
  Value beta1, gain1, beta2, gain2, rate, eps;
  Values new_state;  // That after m and v.
};

Scalars ScalarsOf(OpBuilder b, const UpdateInputs& in, Variant variant) {
  const bool by_peak = variant == Variant::kAdamax;
  const Value one = b.Scalar(DType::kF64, 1);
  Scalars k = {.beta1 = in.hyperparameter("beta1"),
               .beta2 = in.hyperparameter("beta2")};
  k.gain1 = b.Sub(1, k.beta1);
  k.gain2 = by_peak ? one : b.Sub(1, k.beta2);

  // What the stored m, and the root of the stored v, are too large by.
  Value above = one;
  Value below = one;
  if (in.values.at("bias_correction") != 0) {
    k.new_state.push_back(b.Add(in.state[2], 1));
    const Value t = b.Cast(k.new_state.back(), DType::kF64);
    above = b.Sub(1, b.Pow(k.beta1, t));
    if (!by_peak) below = b.Sqrt(b.Sub(1, b.Pow(k.beta2, t)));
  }
  if (in.values.at("scaled_state") != 0) {
    const Value scale = in.loss_scale;
    const Value held = in.state.back();
    const Value growth = b.Div(scale, b.Select(b.Equal(held, 0), scale, held));
    k.new_state.push_back(scale);
    k.beta1 = b.Mul(k.beta1, growth);
    k.beta2 = b.Mul(k.beta2, b.Square(growth));
    k.gain1 = b.Mul(k.gain1, scale);
    k.gain2 = b.Mul(k.gain2, b.Square(scale));
    above = b.Mul(above, scale);
    below = b.Mul(below, by_peak ? b.Square(scale) : b.Abs(scale));
  }
  k.rate = b.Div(below, above);
  k.eps = b.Mul(in.hyperparameter("eps"), below);
  return k;
}

Value NormOf(OpBuilder b, Value x) {
  return b.Sqrt(b.Cast(b.Total(b.Square(b.Widen(x))), DType::kF64));
}

Value LambStep(OpBuilder b, UpdateInputs in, Value direction) {
  const Value trusted =
      b.Min(NormOf(b, in.weight), in.hyperparameter("max_weight_norm"));
  const Value length = NormOf(b, direction);
  // No division by zero is even made, since a device may check for them.
  const Value is_one = b.Or(b.Equal(trusted, 0), b.Equal(length, 0));
  const Value ratio =
      b.Div(b.Select(is_one, 1, trusted), b.Select(is_one, 1, length));
  in.raw_gradient = direction;
  in.gradient_scale = b.Scalar(DType::kF64, 1);
  in.state.clear();
  return EmitUpdate(b, op::kSgdUpdate, in,
                    {b.Scalar(DType::kF64, 0),
                     b.Mul(in.hyperparameter(kLearningRate), ratio)})
      .Get(0);
}

Values Update(OpBuilder b, UpdateInputs in, Variant variant) {
  const Scalars k = ScalarsOf(b, in, variant);
  const Decay decay = DecayOf(b, in);
  in.state.resize(2);
  in.gradient_scale = Clipped(b, in, in.gradient_scale);
  const auto emit = [&](op::Key key, Value kept, Value rate) {
    return EmitUpdate(b, key, in,
                      {Clipped(b, in, decay.of_gradient), kept, k.beta1,
                       k.gain1, k.beta2, k.gain2, rate, k.eps});
  };
  Values results;
  if (variant == Variant::kLamb) {
    results = emit(op::kLambDirection, decay.of_weight, k.rate);
    if (b.ok()) results[0] = LambStep(b, in, results[0]);
  } else {
    const Value lr = in.hyperparameter(kLearningRate);
    results =
        emit(variant == Variant::kAdam ? op::kAdamUpdate : op::kAdamaxUpdate,
             b.Sub(1, b.Mul(lr, decay.of_weight)), b.Mul(lr, k.rate));
  }
  results.insert(results.end(), k.new_state.begin(), k.new_state.end());
  return results;
}

void Add(Registry& registry, const std::string& name, Variant variant,
         Hyperparameters defaults) {
  defaults.insert({{kLearningRate, 1e-3},
                   {"beta1", 0.9},
                   {"beta2", 0.999},
                   {"eps", 1e-6},
                   {"weight_decay", 0},
                   {"decoupled", 1},
                   {"bias_correction", 1},
                   {"scaled_state", 0}});
  registry.AddOptimizer(
      {.name = name,
       .defaults = defaults,
       .validate = Validate,
       .state =
           [=](const Hyperparameters& values) {
             return State(variant, values);
           },
       .update = [=](OpBuilder b,
                     const UpdateInputs& in) { return Update(b, in, variant); },
       .clipped = DecayedGradient});
}

}  // namespace

void AddAdamVariants(Registry& registry) {
  Add(registry, "scaled_adam", Variant::kAdam, {});
  Add(registry, "lamb", Variant::kLamb, {{"max_weight_norm", 10}});
  Add(registry, "adamax", Variant::kAdamax,
      {{kLearningRate, 2e-3}, {"eps", 1e-8}, {"decoupled", 0}});
}

}  // namespace benday
