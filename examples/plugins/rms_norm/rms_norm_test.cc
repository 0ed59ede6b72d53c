#include "core/testing/op_check.h"
#include "core/testing/testing.h"

namespace benday {
namespace {

constexpr char kRmsNorm[] = "com.example.RmsNorm";

TEST(RmsNormTest, IsConsistent) {
  EXPECT_TRUE(OpIsConsistent(kRmsNorm, {{2, 3, 17}, {17}}));
  EXPECT_TRUE(OpIsConsistent(kRmsNorm, {{5}, {5}}, {{"epsilon", 0.5}}));
  EXPECT_TRUE(OpIsConsistent(kRmsNorm, {{0, 5}, {5}}));
}

TEST(RmsNormTest, GivesKnownValuesOnCpu) {
  const auto results =
      RunIr(R"(graph(x: f32[2]) {
    y = com.example.RmsNorm(x, f32[2]{5,10}) epsilon=0.0
    return y })",
            {{"x", Tensor::Of<float>({2}, {1, -7})}}, {.device = "cpu"});
  ASSERT_TRUE(IsOk(results));
  EXPECT_TRUE(IsNear(results->at(0), Tensor::Of<float>({2}, {1, -14}), 1e-6));
}

TEST(RmsNormTest, RefusesAScaleOfAnotherLength) {
  EXPECT_TRUE(FailsWith(RunIr(R"(graph(x: f32[2,3], scale: f32[2]) {
    y = com.example.RmsNorm(x, scale)
    return y })",
                              {}),
                        "the scale must be f32[3], not f32[2]"));
}

}  // namespace
}  // namespace benday
