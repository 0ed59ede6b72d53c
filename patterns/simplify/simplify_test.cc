#include <string>
#include <string_view>

#include "core/testing/testing.h"

namespace benday {
namespace {

// Whether `pass` turns the nodes `before` into `after`, and keeps the results.
testing::AssertionResult Becomes(std::string_view parameters,
                                 std::string_view before,
                                 std::string_view after,
                                 const std::string& pass = "simplify") {
  const auto text = [&](std::string_view nodes) {
    return absl::StrCat("graph(", parameters, ") {\n", nodes, "}");
  };
  testing::AssertionResult same = MatchesReference(text(before), {});
  return same ? Rewrites({pass}, text(before), text(after)) : same;
}

testing::AssertionResult Stays(std::string_view parameters,
                               std::string_view nodes,
                               const std::string& pass = "simplify") {
  return Becomes(parameters, nodes, nodes, pass);
}

constexpr char kX[] = "x: f32[2,3,4]";

TEST(RedundancyTest, RemovesDeadAndRepeatedNodes) {
  EXPECT_TRUE(Becomes(
      kX, "d = sin(x) e = cos(d) a = exp(x) b = exp(x) y = sub(a, b) return y",
      "a = exp(x) y = sub(a, a) return y"));
}

TEST(RedundancyTest, KeepsNodesThatDifferInAttributesOrPlacement) {
  EXPECT_TRUE(Stays(kX, "a = gelu(x) b = gelu(x) tanh=1 return a, b"));
  EXPECT_TRUE(
      Stays(kX, "a = exp(x) {device=0} b = exp(x) {device=1} return a, b"));
  EXPECT_TRUE(
      Stays(kX, "a = neg(x) {device=0} b = neg(a) {device=1} return b"));
}

TEST(PaddingTest, JoinsAConvolutionIfItIsOnSpatialAxes) {
  constexpr char kOperands[] = "x: f32[2,3,5], w: f32[4,3,3], v: f32[4,4,3]";
  const std::string window = " strides=[2] dilations=[1] groups=1 pads_before=";
  const auto padded = [&](std::string_view how, std::string_view filters) {
    return absl::StrCat("p = unslice(x) ", how, " y = conv(p, ", filters, ")",
                        window, "[1] pads_after=[0] return y");
  };
  EXPECT_TRUE(Becomes(
      kOperands, padded("starts=[0,0,1] shape=[2,3,10] steps=[1,1,1]", "w"),
      "y = conv(x, w)" + window + "[2] pads_after=[4] return y"));
  EXPECT_TRUE(Stays(
      kOperands, padded("starts=[0,0,1] shape=[2,3,10] steps=[1,1,2]", "w")));
  EXPECT_TRUE(Stays(
      kOperands, padded("starts=[0,0,1] shape=[2,4,10] steps=[1,1,1]", "v")));
}

TEST(FoldingTest, ComputesConstants) {
  EXPECT_TRUE(Becomes(kX, R"(i = iota() size=4 f = cast(i) to="f32"
                             y = mul(x, f) return y)",
                      "y = mul(x, f32[4]{0,1,2,3}) return y"));
}

TEST(FoldingTest, TurnsEqualElementsIntoAScalar) {
  EXPECT_TRUE(Becomes(kX, "c = abs(f32[4]{2,-2,2,-2}) y = mul(x, c) return y",
                      "y = mul(x, f32[]{2}) return y"));
}

TEST(FoldingTest, LeavesLargeResultsToTheStep) {
  EXPECT_TRUE(Stays("", "i = iota() size=100000 return i"));
}

TEST(FoldingTest, KeepsACheckThatFails) {
  EXPECT_TRUE(FailsWith(RunIr(R"(graph() {
    i = check_range(i64[]{5}) low=0 high=3 what="index" return i })",
                              {}),
                        "index"));
}

TEST(ArithmeticTest, DropsNeutralOperands) {
  EXPECT_TRUE(Becomes(kX, R"(a = mul(f32[]{1}, x) b = add(a, f32[1]{0})
                             c = div(b, f32[]{1}) d = pow(c, f32[]{1}) return d)",
                      "return x"));
  EXPECT_TRUE(Stays(kX, "a = sub(f32[]{0}, x) b = div(f32[]{1}, a) return b"));
  EXPECT_TRUE(Stays(kX, "y = mul(x, f32[]{0}) return y"));  // x may be NaN.
}

TEST(ArithmeticTest, ComputesBeforeBroadcasting) {
  EXPECT_TRUE(Becomes("x: f32[4]",
                      "b = broadcast(x) shape=[3,4] y = exp(b) return y",
                      "e = exp(x) y = broadcast(e) shape=[3,4] return y"));
}

TEST(ArithmeticTest, MergesOnlyCastsThatLoseNothing) {
  EXPECT_TRUE(Becomes(
      kX, R"(a = cast(x) to="f64" y = cast(a) to="f32" return y)", "return x"));
  EXPECT_TRUE(
      Stays(kX, R"(a = cast(x) to="f16" y = cast(a) to="f32" return y)"));
  EXPECT_TRUE(Stays("i: i8[2]",
                    R"(a = cast(i) to="u16" y = cast(a) to="i32" return y)"));
}

TEST(ArithmeticTest, SimplifiesConditions) {
  EXPECT_TRUE(
      Becomes("c: bool[3], x: f32[3], z: f32[3]",
              "a = and(c, bool[]{1}) n = not(a) y = select(n, x, z) return y",
              "y = select(c, z, x) return y"));
}

TEST(ArithmeticTest, SumsNeitherCopiesNorNegations) {
  EXPECT_TRUE(
      Becomes("x: f32[]",
              "b = broadcast(x) shape=[5] y = reduce_sum(b) axes=[0] return y",
              "p = mul(x, f32[]{5}) y = reshape(p) shape=[1] return y"));
  EXPECT_TRUE(Becomes(kX, "n = neg(x) y = reduce_sum(n) axes=[1] return y",
                      "s = reduce_sum(x) axes=[1] y = neg(s) return y"));
}

TEST(LayoutTest, AppliesTheInnerPermutationFirst) {
  EXPECT_TRUE(Becomes(
      kX,
      "t = transpose(x) perm=[1,0,2] y = transpose(t) perm=[0,2,1] return y",
      "y = transpose(x) perm=[1,2,0] return y"));
}

TEST(LayoutTest, CancelsTransposesAcrossAxesOfSizeOne) {
  EXPECT_TRUE(Becomes("x: f32[2,1,3]", R"(t = transpose(x) perm=[1,2,0]
      r = reshape(t) shape=[3,2] y = transpose(r) perm=[1,0] return y)",
                      "y = reshape(x) shape=[2,3] return y"));
}

TEST(LayoutTest, MergesTransposesAcrossASplitButNotAJoin) {
  EXPECT_TRUE(Becomes("x: f32[5,6,4]", R"(t = transpose(x) perm=[1,0,2]
      r = reshape(t) shape=[2,3,5,4] y = transpose(r) perm=[0,2,1,3] return y)",
                      R"(r = reshape(x) shape=[5,2,3,4]
      y = transpose(r) perm=[1,0,2,3] return y)"));
  const char* joined = R"(t = transpose(x) perm=[1,0,2]
      r = reshape(t) shape=[3,10,4] y = transpose(r) perm=[2,1,0] return y)";
  EXPECT_TRUE(Becomes("x: f32[5,6,4]", joined, joined));
}

TEST(LayoutTest, MergesTransposesAcrossAJoinOnceLowered) {
  const std::string pass = "simplify_lowered";
  EXPECT_TRUE(Becomes("x: f32[5,6,4]", R"(t = transpose(x) perm=[1,0,2]
      r = reshape(t) shape=[3,10,4] y = transpose(r) perm=[2,1,0] return y)",
                      R"(r = reshape(x) shape=[5,3,2,4]
      t = transpose(r) perm=[3,2,0,1] y = reshape(t) shape=[4,10,3] return y)",
                      pass));
  EXPECT_TRUE(Stays("x: f32[3,2]", R"(t = transpose(x) perm=[1,0]
      r = reshape(t) shape=[3,2] y = transpose(r) perm=[1,0] return y)",
                    pass));
}

TEST(LayoutTest, ATransposeThatIsReadElsewhereIsBypassedOnlyIfItCancels) {
  const std::string tokens =
      "t = transpose(x) perm=[0,3,1,2] r = reshape(t) shape=[2,5,12] ";
  EXPECT_TRUE(Becomes("x: f32[2,3,4,5]",
                      tokens + "y = transpose(r) perm=[0,2,1] return y, t",
                      R"(t = transpose(x) perm=[0,3,1,2]
      y = reshape(x) shape=[2,12,5] return y, t)",
                      "simplify_lowered"));
  EXPECT_TRUE(Stays("x: f32[2,3,4,5]",
                    tokens + "y = transpose(r) perm=[2,0,1] return y, t",
                    "simplify_lowered"));
}

TEST(LayoutTest, FoldsTransposesIntoAProduct) {
  EXPECT_TRUE(Becomes("a: f32[2,3,4,5], b: f32[6,7,5]", R"(
      t = transpose(b) perm=[0,2,1] r = reshape(t) shape=[2,3,5,7]
      y = matmul(a, r) return y)",
                      R"(
      r = reshape(b) shape=[2,3,7,5] y = matmul(a, r) transpose_b=1 return y)"));
}

TEST(IndexingTest, MergesSlices) {
  EXPECT_TRUE(
      Becomes("x: f32[20]", R"(a = slice(x) starts=[18] sizes=[8] steps=[-2]
      y = slice(a) starts=[1] sizes=[3] steps=[3] return y)",
              "y = slice(x) starts=[16] sizes=[3] steps=[-6] return y"));
}

TEST(IndexingTest, SlicesWhereIndicesCountUp) {
  EXPECT_TRUE(Becomes("x: f32[5]",
                      "y = gather(x, i64[2]{-3,-2}) axis=0 return y",
                      "y = slice(x) starts=[2] sizes=[2] steps=[1] return y"));
  EXPECT_TRUE(
      Stays("x: f32[5]", "y = gather(x, i64[2]{-1,0}) axis=0 return y"));
}

TEST(IndexingTest, JoinsTheGradientsOfASplit) {
  EXPECT_TRUE(Becomes("a: f32[2,1], b: f32[2,2], c: f32[2,1]", R"(
      p = unslice(c) starts=[0,3] steps=[1,1] shape=[2,4]
      q = unslice(b) starts=[0,1] steps=[1,1] shape=[2,4]
      r = unslice(a) starts=[0,0] steps=[1,1] shape=[2,4]
      s = add(p, q) y = add(s, r) return y)",
                      "y = concat(a, b, c) axis=1 return y"));
}

TEST(IndexingTest, JoinsThemWhenNeighboursAreAddedApart) {
  EXPECT_TRUE(Becomes("a: f32[2,1], b: f32[2,2], c: f32[2,1]", R"(
      p = unslice(c) starts=[0,3] steps=[1,1] shape=[2,4]
      q = unslice(b) starts=[0,1] steps=[1,1] shape=[2,4]
      r = unslice(a) starts=[0,0] steps=[1,1] shape=[2,4]
      s = add(p, r) y = add(s, q) return y)",
                      "y = concat(a, b, c) axis=1 return y"));
}

TEST(IndexingTest, ScattersIntoTheOtherTerm) {
  EXPECT_TRUE(Becomes("x: f32[3,2], i: i64[4], u: f32[4,2]", R"(
      z = broadcast(f32[]{0}) shape=[3,2]
      s = scatter(z, i, u) axis=0 combine="add" y = add(x, s) return y)",
                      R"(y = scatter(x, i, u) axis=0 combine="add" return y)"));
}

constexpr char kLayer[] = "x: f32[2,5,1,4], w: f32[4,4], g: f32[4]";

TEST(HoistingTest, ComputesOneTokenOfALayer) {
  EXPECT_TRUE(Becomes(kLayer, R"(
      a = attention(x, x, x, f32[1,1,1,1]{0}, i64[]{0}) scale=0.5
      r = reshape(a) shape=[2,5,4]
      p = matmul(r, w)
      s = add(p, r)
      n, mean, inverse = layer_norm(s, g, g) epsilon=0.1
      y = slice(n) starts=[0,2,0] sizes=[2,1,4] steps=[1,1,1] return y)",
                      R"(
      q = slice(x) starts=[0,2,0,0] sizes=[2,1,1,4] steps=[1,1,1,1]
      a = attention(q, x, x, f32[1,1,1,1]{0}, i64[]{0}) scale=0.5
      r = reshape(a) shape=[2,1,4]
      p = matmul(r, w)
      s = add(p, r)
      n, mean, inverse = layer_norm(s, g, g) epsilon=0.1 return n)",
                      "hoist_slices"));
}

TEST(HoistingTest, StopsWherePositionsMixOrAllAreRead) {
  const std::string cut =
      " y = slice(p) starts=[0,0,1] sizes=[2,3,2] steps=[1,1,1]";
  EXPECT_TRUE(Stays(kX, "p = softmax(x)" + cut + " return y", "hoist_slices"));
  EXPECT_TRUE(Stays(kX, "p = exp(x)" + cut + " return y, p", "hoist_slices"));
  EXPECT_TRUE(Stays(
      kX, "p = dropout(x, i64[]{0}) ratio=0.5 stream=0" + cut + " return y",
      "hoist_slices"));
}

}  // namespace
}  // namespace benday
