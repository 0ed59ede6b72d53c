// The corners of ops/vocabulary.h, against values that follow from its text.

#include <string_view>

#include "core/testing/testing.h"

namespace benday {
namespace {

// Whether the node gives the constant, without being folded.
testing::AssertionResult Gives(std::string_view node,
                               std::string_view constant) {
  const auto results =
      RunIr(absl::StrCat("graph() { y = ", node, "\nreturn y, ", constant, "}"),
            {}, {.required_passes_only = true});
  return results.ok() ? IsNear((*results)[0], (*results)[1], 1e-7)
                      : IsOk(results);
}

TEST(ReferenceTest, IntegersWrapTruncateAndNeverTrap) {
  EXPECT_TRUE(Gives("add(i8[]{127}, i8[]{1})", "i8[]{-128}"));
  EXPECT_TRUE(Gives("div(i32[3]{-7,1,-2147483648}, i32[3]{2,0,-1})",
                    "i32[3]{-3,0,-2147483648}"));
  EXPECT_TRUE(
      Gives("rem(i32[3]{-7,1,-2147483648}, i32[3]{2,0,-1})", "i32[3]{-1,0,0}"));
  EXPECT_TRUE(Gives("shift_left(u8[]{1}, u8[2]{7,8})", "u8[2]{128,0}"));
}

TEST(ReferenceTest, FloatsRoundSaturateAndKeepNan) {
  EXPECT_TRUE(Gives("round(f32[3]{0.5,1.5,-2.5})", "f32[3]{0,2,-2}"));
  EXPECT_TRUE(
      Gives(R"(cast(f32[3]{nan,1e9,-1.9}) to="i8")", "i8[3]{0,127,-1}"));
  EXPECT_TRUE(Gives("max(f32[2]{nan,1}, f32[2]{1,nan})", "f32[2]{nan,nan}"));
  EXPECT_TRUE(Gives("reduce_sum(f16[3]{2048,1,1}) axes=[0]", "f16[1]{2050}"));
}

TEST(ReferenceTest, ReducingNothingGivesTheIdentity) {
  EXPECT_TRUE(Gives("reduce_prod(f32[0]{}) axes=[0]", "f32[1]{1}"));
  EXPECT_TRUE(Gives("reduce_max(f32[0]{}) axes=[0]", "f32[1]{-inf}"));
  EXPECT_TRUE(Gives("matmul(f32[1,0]{}, f32[0,2]{})", "f32[1,2]{0,0}"));
}

TEST(ReferenceTest, MultipliesTransposedMatrices) {
  EXPECT_TRUE(
      Gives("matmul(f32[2,2]{1,2,3,4}, f32[1,2]{10,1}) transpose_a=1 "
            "transpose_b=1",
            "f32[2,1]{13,24}"));
}

TEST(ReferenceTest, AnIndexOutOfRangeTouchesNothing) {
  EXPECT_TRUE(
      Gives("gather(f32[2]{1,2}, i64[3]{-1,2,-3}) axis=0", "f32[3]{2,0,0}"));
  EXPECT_TRUE(
      Gives("scatter(f32[2]{1,2}, i64[3]{0,9,0}, f32[3]{5,6,7}) "
            "axis=0 combine=\"assign\"",
            "f32[2]{7,2}"));
}

TEST(ReferenceTest, RandomValuesAreUniformAndIndependent) {
  const auto results = RunIr(R"(graph() {
    a = random(i64[]{1}) stream=0 shape=[100000]
    b = random(i64[]{2}) stream=0 shape=[100000]
    c = random(i64[]{1}) stream=1 shape=[100000]
    return a, b, c })",
                             {});
  ASSERT_TRUE(IsOk(results));
  const auto mean_product = [&](int other, int shift) {
    double sum = 0;
    for (int i = 1; i < 100000; ++i) {
      sum += (*results)[0].DoubleAt(i) * (*results)[other].DoubleAt(i - shift);
    }
    return sum / 99999;
  };
  EXPECT_NEAR(mean_product(0, 0), 1.0 / 3, 0.004);
  EXPECT_NEAR(mean_product(0, 1), 0.25, 0.004);
  EXPECT_NEAR(mean_product(1, 0), 0.25, 0.004);
  EXPECT_NEAR(mean_product(2, 0), 0.25, 0.004);
}

}  // namespace
}  // namespace benday
