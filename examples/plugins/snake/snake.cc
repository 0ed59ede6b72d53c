// An op by decomposition, which gives it a gradient and every backend.

#include "core/plugin/plugin.h"
#include "ops/op_builder.h"

namespace {

// Snake(x, alpha) = x + sin(alpha x)^2 / (alpha + epsilon)
benday::Values Snake(benday::OpBuilder b, const benday::Node& node) {
  const benday::Value x = node.input(0), alpha = node.input(1);
  const double epsilon = node.attrs().GetFloat("epsilon", 1e-9);
  const benday::Value wave = b.Square(b.Sin(b.Mul(alpha, x)));
  return b.Add(x, b.Div(wave, b.Add(alpha, epsilon)));
}

}  // namespace

BENDAY_PLUGIN(registry) {
  using enum benday::InputRole;

  registry.AddOp({.key = "com.example.Snake",
                  .inputs = {2},
                  .attributes = "epsilon:float?",
                  .decompose = Snake,
                  .roles = {{kData, kWeight}}});
}
