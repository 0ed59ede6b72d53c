// An optimizer: Lion, which steps along the sign of a running mean.
//
//   w -= lr * (sign(beta1 * m + (1 - beta1) * g) + weight_decay * w)
//   m = beta2 * m + (1 - beta2) * g

#include <vector>

#include "core/plugin/plugin.h"
#include "ops/op_builder.h"

namespace example {
namespace {

using namespace benday;  // NOLINT(google-build-using-namespace)

absl::Status Validate(const Hyperparameters& values) {
  for (const auto& [name, value] : values) {
    if (value < 0) return Invalid(name, " cannot be negative");
    if (name.starts_with("beta") && value >= 1) {
      return Invalid(name, " must be below 1");
    }
  }
  return absl::OkStatus();
}

std::vector<StateSlot> State(const Hyperparameters& /*values*/) {
  return {{"momentum"}};
}

Values Update(OpBuilder b, const UpdateInputs& in) {
  const Value g = in.gradient;  // In at least f32, which the rest may not be.
  const Value w = b.Cast(in.weight, g.dtype());
  const Value m = b.Cast(in.state[0], g.dtype());
  const auto setting = [&](const char* name) {
    return b.Cast(in.hyperparameter(name), g.dtype());
  };
  const auto mean = [&](Value beta) {
    return b.Add(b.Mul(beta, m), b.Mul(b.Sub(1, beta), g));
  };
  const Value direction =
      b.Add(b.Sign(mean(setting("beta1"))), b.Mul(setting("weight_decay"), w));
  return {b.Cast(b.Sub(w, b.Mul(setting("lr"), direction)), in.weight.dtype()),
          b.Cast(mean(setting("beta2")), in.state[0].dtype())};
}

}  // namespace

BENDAY_PLUGIN(registry) {
  registry.AddOptimizer({.name = "lion",
                         .defaults = {{"lr", 1e-4},
                                      {"beta1", 0.9},
                                      {"beta2", 0.99},
                                      {"weight_decay", 0}},
                         .validate = Validate,
                         .state = State,
                         .update = Update});
}

}  // namespace example
