#include "core/testing/testing.h"

namespace benday {
namespace {

TEST(LionTest, StepsAlongTheSignOfTheMean) {
  const Training training = {
      .loss = "loss",
      .groups = {{.weights = {"w"},
                  .values = {{"lr", 0.5}, {"weight_decay", 0.1}},
                  .constants = {"lr", "beta1", "beta2", "weight_decay"}}},
      .optimizer = "lion"};
  // The gradient is (1, -1, -20): only the last outweighs the momentum.
  const auto results =
      RunIr(R"(graph(variable w: f32[3]) {
    terms = mul(w, f32[3]{1,-1,-20})
    sum = reduce_sum(terms) axes=[0]
    return sum as "loss" })",
            {{"w", Tensor::Of<float>({3}, {0, 2, 4})},
             {StateName("momentum", "w"), Tensor::Of<float>({3}, {1, 1, 1})},
             {kStepVariable, Tensor::Scalar(DType::kI64, 0)}},
            {.training = &training});
  ASSERT_TRUE(IsOk(results));
  // The results end with the weight, its momentum and the step.
  const Tensor &w = results->end()[-3], &momentum = results->end()[-2];
  EXPECT_TRUE(IsNear(w, Tensor::Of<float>({3}, {-0.5, 1.4, 4.3}), 1e-6));
  EXPECT_TRUE(IsNear(momentum, Tensor::Of<float>({3}, {1, 0.98, 0.79}), 1e-6));
}

TEST(LionTest, RefusesValuesOutOfRange) {
  const OptimizerDef& lion = **TestRegistry().GetOptimizer("lion");
  EXPECT_TRUE(FailsWith(Resolve(lion, {{"beta2", 1}}), "must be below 1"));
  EXPECT_TRUE(FailsWith(Resolve(lion, {{"lr", -1}}), "cannot be negative"));
}

}  // namespace
}  // namespace benday
