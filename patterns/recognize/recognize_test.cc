#include <string>
#include <string_view>

#include "absl/strings/str_replace.h"
#include "core/testing/testing.h"

namespace benday {
namespace {

// Whether the nodes `before` become `after`, with the same results.
testing::AssertionResult Becomes(std::string_view parameters,
                                 std::string_view before,
                                 std::string_view after) {
  const auto text = [&](std::string_view nodes) {
    return absl::StrCat("graph(", parameters, ") {\n", nodes, "}");
  };
  testing::AssertionResult same = MatchesReference(text(before), {});
  if (!same) return same;
  return Rewrites({"simplify", "recognize_attention", "recognize_gelu",
                   "recognize_layer_norm", "simplify_recognized"},
                  text(before), text(after));
}

constexpr char kX[] = "x: f32[3,4]";
constexpr char kErfGate[] =
    "d = div(x, f32[]{1.4142135}) e = erf(d) g = add(e, f32[]{1}) ";

TEST(GeluTest, FindsTheFactorsInAnyOrder) {
  for (const char* product : {"p = mul(x, g) y = mul(p, f32[]{0.5})",
                              "p = mul(f32[]{0.5}, g) y = mul(x, p)",
                              "p = div(x, f32[]{2}) y = mul(g, p)"}) {
    EXPECT_TRUE(Becomes(kX, absl::StrCat(kErfGate, product, " return y"),
                        "y = gelu(x) return y"));
  }
}

TEST(GeluTest, FindsTheApproximationByTanh) {
  EXPECT_TRUE(Becomes(kX, R"(h = mul(x, f32[]{0.5})
      c = pow(x, f32[]{3}) m = mul(c, f32[]{0.044715}) s = add(x, m)
      a = mul(s, f32[]{0.7978846}) t = tanh(a) g = add(t, f32[]{1})
      y = mul(h, g) return y)",
                      "y = gelu(x) tanh=1 return y"));
}

TEST(GeluTest, LeavesOtherConstantsAlone) {
  const std::string nodes = absl::StrReplaceAll(
      absl::StrCat(kErfGate, "p = mul(x, g) y = mul(p, f32[]{0.5}) return y"),
      {{"1.4142135", "1.414"}});
  EXPECT_TRUE(Becomes(kX, nodes, nodes));
}

constexpr char kRows[] = "x: f32[4,4], g: f32[4], b: f32[4]";
constexpr char kLayerNorm[] = R"(
    s = reduce_sum(x) axes=[1] m = div(s, f32[]{4}) c = sub(x, m)
    q = mul(c, c) t = reduce_sum(q) axes=[1] v = div(t, f32[]{4})
    e = add(v, f32[]{0.25}) r = sqrt(e) n = div(c, r)
    z = mul(n, g) y = add(z, b) return y)";

TEST(LayerNormTest, TakesInTheScaleAndTheBias) {
  EXPECT_TRUE(Becomes(kRows, kLayerNorm,
                      "y, m, i = layer_norm(x, g, b) epsilon=0.25 return y"));
}

TEST(LayerNormTest, LeavesOtherAxesAndDivisorsAlone) {
  for (const std::string& nodes :
       {absl::StrReplaceAll(kLayerNorm, {{"axes=[1]", "axes=[0]"}}),
        absl::StrReplaceAll(kLayerNorm, {{"t, f32[]{4}", "t, f32[]{3}"}})}) {
    EXPECT_TRUE(Becomes(kRows, nodes, nodes));
  }
}

constexpr char kHeads[] =
    "q: f32[2,5,3,4], k: f32[2,6,3,4], v: f32[2,6,3,7], m: f32[2,1,1,6], "
    "key: i64[]";
constexpr char kSplitHeads[] = R"(
    qt = transpose(q) perm=[0,2,1,3]
    kt = transpose(k) perm=[0,2,3,1]
    vt = transpose(v) perm=[0,2,1,3])";
constexpr char kMergeHeads[] = R"(
    o = matmul(w, vt) y = transpose(o) perm=[0,2,1,3] return y)";

TEST(AttentionTest, NeedsNoTransposes) {
  EXPECT_TRUE(Becomes(
      kHeads,
      absl::StrCat(kSplitHeads, R"(
      s = matmul(qt, kt) d = div(s, f32[]{2}) a = add(d, m) p = softmax(a)
      w = dropout(p, key) ratio=0.25 stream=3)",
                   kMergeHeads),
      "y = attention(q, k, v, m, key) scale=0.5 ratio=0.25 stream=3 return y"));
}

TEST(AttentionTest, FindsScaledOperandsAndAGuardForMaskedRows) {
  EXPECT_TRUE(Becomes(kHeads,
                      absl::StrCat(kSplitHeads, R"(
      qs = mul(qt, f32[]{0.5}) ks = mul(kt, f32[]{0.5}) s = matmul(qs, ks)
      a = add(m, s) p = softmax(a)
      e = equal(p, p) nan = not(e) w = select(nan, f32[]{0}, p))",
                                   kMergeHeads),
                      "y = attention(q, k, v, m, i64[]{0}) scale=0.25 "
                      "zero_masked_rows=1 return y"));
}

TEST(AttentionTest, HidesWhatTheModelSelects) {
  EXPECT_TRUE(Becomes(
      absl::StrCat(kHeads, ", c: bool[2,1,5,6]"),
      absl::StrCat(kSplitHeads, R"(
      s = matmul(qt, kt) h = select(c, s, f32[]{-inf}) w = softmax(h))",
                   kMergeHeads),
      "h = select(c, f32[]{0}, f32[]{-inf}) "
      "y = attention(q, k, v, h, i64[]{0}) scale=1 hides=1 trims=1 return y"));
}

TEST(AttentionTest, TakesALowFiller) {
  EXPECT_TRUE(Becomes(
      absl::StrCat(kHeads, ", c: bool[2,1,1,6]"),
      absl::StrCat(kSplitHeads, R"(s = matmul(qt, kt)
      h = select(c, f32[]{-1e9}, s) w = softmax(h))",
                   kMergeHeads),
      "h = select(c, f32[]{-1e9}, f32[]{0}) "
      R"(y = attention(q, k, v, h, i64[]{0}) scale=1 fills="nonzero" return y)"));
}

// No term could then say whether its score still has a gradient.
TEST(AttentionTest, LeavesFillersThatAreHighOrAmongAddedTerms) {
  for (const char* hide :
       {"a = select(c, f32[]{-100}, s)",
        "h = select(c, f32[]{-3.4028235e38}, s) a = add(h, m)"}) {
    const std::string nodes = absl::StrCat(
        "s = matmul(x, x) ", hide, " p = softmax(a) y = matmul(p, x) return y");
    EXPECT_TRUE(Becomes("x: f32[4,4], c: bool[4,4], m: f32[4]", nodes, nodes));
  }
}

TEST(AttentionTest, FindsHeadsAmongTheBatch) {
  EXPECT_TRUE(Becomes(
      kHeads,
      R"(qt = transpose(q) perm=[0,2,1,3] qs = reshape(qt) shape=[6,5,4]
      kt = transpose(k) perm=[0,2,1,3] ks = reshape(kt) shape=[6,6,4]
      vt = transpose(v) perm=[0,2,1,3] vs = reshape(vt) shape=[6,6,7]
      s = matmul(qs, ks) transpose_b=1 h = reshape(s) shape=[2,3,5,6]
      a = add(h, m) as = reshape(a) shape=[6,5,6] p = softmax(as)
      w = dropout(p, key) ratio=0.25 stream=3
      os = matmul(w, vs) o = reshape(os) shape=[2,3,5,7]
      y = transpose(o) perm=[0,2,1,3] return y)",
      "y = attention(q, k, v, m, key) scale=1 ratio=0.25 stream=3 return y"));
}

TEST(AttentionTest, KeepsTheResultsOfOtherRanksAndMasks) {
  EXPECT_TRUE(MatchesReference(R"(
    graph(q: f32[3,2,4], k: f32[1,5,4], v: f32[6,5], m: f32[3,1,5]) {
      s = matmul(q, k) transpose_b=1
      h = select(bool[2,5]{1,0,0,1,0,0,0,1,1,0}, f32[]{-inf}, s)
      a = add(h, m) d = mul(a, f32[]{3}) p = softmax(d)
      y = matmul(p, v) transpose_b=1 return y })",
                               {}));
}

TEST(AttentionTest, LeavesProbabilitiesThatAreReadElsewhere) {
  const std::string nodes =
      "s = matmul(x, x) p = softmax(s) y = matmul(p, x) return y, p";
  EXPECT_TRUE(Becomes("x: f32[4,4]", nodes, nodes));
}

}  // namespace
}  // namespace benday
