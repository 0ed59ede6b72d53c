#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/substitute.h"
#include "backends/cpu/simd/gemm.h"
#include "core/ir/builder.h"
#include "core/testing/test_program.h"
#include "core/testing/testing.h"

namespace benday {
namespace {

TEST(FoldAddsTest, TakesABiasAndAResidualIntoTheProduct) {
  EXPECT_TRUE(Rewrites({"cpu_fold_adds"}, R"(
    graph(x: f32[2,3], w: f32[3,3], b: f32[3]) {
      p = matmul(x, w) q = add(b, p) y = add(q, x) return y })",
                       R"(
    graph(x: f32[2,3], w: f32[3,3], b: f32[3]) {
      y = cpu.matmul_add(x, w, b, x) return y })",
                       "cpu"));
}

TEST(FoldAddsTest, TakesAResidualPastALowRankBranch) {
  const std::string header =
      "graph(x: f32[2,3], w: f32[3,3], u: f32[2,1], v: f32[1,3]) {";
  EXPECT_TRUE(Rewrites({"cpu_fold_adds"}, header + R"(
      p = matmul(x, w) q = matmul(u, v) s = add(p, q) y = add(x, s) return y })",
                       header + R"(
      p = cpu.matmul_add(x, w, x) y = cpu.matmul_add(u, v, p) return y })",
                       "cpu"));
}

TEST(NarrowRowsTest, RoundsAResultThatNothingElseReads) {
  const std::string header = "graph(x: f32[2,4], s: f32[4]) {";
  const std::string both =
      header +
      R"(n = rms_norm(x, s) epsilon=0.5 y = cast(n) to="bf16" return y)";
  EXPECT_TRUE(Rewrites({"cpu_narrow_rows"}, both + "}", header + R"(
      y = cpu.narrowed(x, s) epsilon=0.5 of="rms_norm" return y })",
                       "cpu"));
  EXPECT_TRUE(
      Rewrites({"cpu_narrow_rows"}, both + ", n}", both + ", n}", "cpu"));
}

TEST(NarrowProductsTest, GivesFloatsTooOnlyIfTheyAreNeeded) {
  if (!cpu::MultipliesPairs()) GTEST_SKIP() << "needs AVX-512 BF16";
  const auto rewrites = [](int depth, const char* results, const char* gives,
                           const char* outputs) {
    const std::string header =
        absl::Substitute("graph(x: f32[2,$0], w: f32[$0,4]) {", depth);
    return Rewrites(
        {"cpu_narrow_products"},
        absl::Substitute(
            R"($0 y = cpu.matmul_add(x, w) rounds=1 n = cast(y) to="bf16" return $1 })",
            header, results),
        absl::Substitute(
            R"($0 $1 = cpu.matmul_add(x, w) rounds=1 gives="$2" return $3 })",
            header, outputs, gives, results),
        "cpu");
  };
  EXPECT_TRUE(rewrites(2048, "n", "narrow", "n"));
  EXPECT_TRUE(rewrites(2050, "n", "both", "y, n"));
  EXPECT_TRUE(rewrites(8, "n, y", "both", "y, n"));
}

TEST(FoldAddsTest, LeavesAProductThatIsReadElsewhere) {
  const std::string text = R"(graph(x: f32[3,3]) {
    p = matmul(x, x) y = add(p, x) return y, p })";
  EXPECT_TRUE(Rewrites({"cpu_fold_adds"}, text, text, "cpu"));
}

constexpr char kImagesHeader[] =
    "graph(x: f32[2,5,3], m: f32[1,1,3], g: f32[2,5,3]) {";

TEST(ShareStatisticsTest, MergesThePassesOfABatchNormalisation) {
  const std::string header = kImagesHeader;
  EXPECT_TRUE(Rewrites({"cpu_fold_sums", "cpu_share_statistics"}, header + R"(
      c = sub(x, m) q = mul(c, c) v = reduce_sum(q) axes=[0,1]
      s = reduce_sum(g) axes=[0,1] n = neg(s)
      r = mul(c, g) p = reduce_sum(r) axes=[0,1] return v, n, p })",
                       header + R"(
      c, v = cpu.centre(x, m) s, p = cpu.channel_sums(g, c) n = neg(s)
      return v, n, p })",
                       "cpu"));
}

TEST(ShareStatisticsTest, LeavesSumsThatCannotBeTakenTogether) {
  for (
      const char* nodes :
      {R"(s = reduce_sum(g) axes=[0,1] c = mul(x, s)
           p = cpu.sum_of_products(g, c) axes=[0,1] return p })",
       R"(s = reduce_sum(g) axes=[1]
           p = cpu.sum_of_products(g, x) axes=[0,1] return s, p })",
       R"(c = sub(x, g) v = cpu.sum_of_products(c, c) axes=[0,1] return v })"}) {
    const std::string text = absl::StrCat(kImagesHeader, nodes);
    EXPECT_TRUE(Rewrites({"cpu_share_statistics"}, text, text, "cpu"));
  }
}

constexpr char kUpdateHeader[] =
    "graph(x: f32[8,256], dy: f32[8,512], w: f32[256,512], s: f32[]) {";

TEST(FoldUpdatesTest, NeverStoresTheGradient) {
  const std::string header = kUpdateHeader;
  EXPECT_TRUE(Rewrites({"cpu_fold_updates"}, header + R"(
      g = matmul(x, dy) transpose_a=1 y = sgd_update(w, g, s, s, s) return y })",
                       header + R"(
      y = cpu.matmul_update(x, dy, w, s, s, s) transpose_a=1 transpose_b=0 update="sgd_update"
      return y })",
                       "cpu"));
}

// Each term is subnormal. The ragged width makes the kernel take both its ways.
TEST(FoldUpdatesTest, TreatsSubnormalTermsAlikeEverywhere) {
  const auto results =
      RunIr(R"(graph() {
      x = broadcast(f32[]{1e-20}) shape=[256,700]
      dy = broadcast(f32[]{1e-19}) shape=[256,104]
      w = broadcast(f32[]{0}) shape=[700,104]
      y = cpu.matmul_update(x, dy, w, f32[]{1}, f32[]{0}, f32[]{1}) transpose_a=1 update="sgd_update"
      return y })",
            {}, {.device = "cpu", .threads = 3, .required_passes_only = true});
  ASSERT_TRUE(IsOk(results));
  const Tensor& y = results->front();
  for (int64_t i = 0; i < y.size(); ++i)
    ASSERT_EQ(y.DoubleAt(i), y.DoubleAt(0)) << i;
}

TEST(FoldUpdatesTest, LeavesAGradientThatIsReadElsewhere) {
  const std::string text = absl::StrCat(kUpdateHeader, R"(
      g = matmul(x, dy) transpose_a=1 n = reduce_sum(g) axes=[0,1]
      y = sgd_update(w, g, s, s, s) return y, n })");
  EXPECT_TRUE(Rewrites({"cpu_fold_updates"}, text, text, "cpu"));
}

// Attention on the thirds of x that start at these places, and its gradient.
std::string SlicedAttention(int q, int k, int v, std::string_view joined) {
  std::string text =
      "graph(x: f32[2,5,24], m: f32[1,1,1,5], key: i64[], dy: f32[2,5,2,4]) {";
  for (const auto& [name, start] : {std::pair{"q", q}, {"k", k}, {"v", v}}) {
    absl::SubstituteAndAppend(&text, R"(
      s$0 = slice(x) starts=[0,0,$1] sizes=[2,5,8] steps=[1,1,1]
      $0 = reshape(s$0) shape=[2,5,2,4])",
                              name, start);
  }
  return absl::Substitute(R"($0
      y = attention(q, k, v, m, key) scale=0.5
      dq, dk, dv = attention_grad(q, k, v, m, key, dy) scale=0.5
      a = reshape(dq) shape=[2,5,8] b = reshape(dk) shape=[2,5,8]
      c = reshape(dv) shape=[2,5,8] dx = concat($1) axis=2
      return y, dx })",
                          text, joined);
}

TEST(PackAttentionTest, CopiesNothingAroundOneProjection) {
  EXPECT_TRUE(Rewrites({"cpu_pack_attention"},
                       SlicedAttention(0, 8, 16, "a, b, c"), R"(
    graph(x: f32[2,5,24], m: f32[1,1,1,5], key: i64[], dy: f32[2,5,2,4]) {
      p = reshape(x) shape=[2,5,3,2,4]
      y = cpu.attention(p, m, key) scale=0.5
      r = reshape(x) shape=[2,5,3,2,4]
      d = cpu.attention_grad(r, m, key, dy) scale=0.5
      dx = reshape(d) shape=[2,5,24]
      return y, dx })",
                       "cpu"));
}

TEST(PackAttentionTest, KeepsTheResultsOfEveryOrder) {
  for (const std::string& text : {SlicedAttention(0, 8, 16, "a, b, c"),
                                  SlicedAttention(8, 0, 16, "b, a, c"),
                                  SlicedAttention(0, 8, 16, "a, c, b"),
                                  SlicedAttention(0, 8, 15, "a, b, c")}) {
    EXPECT_TRUE(MatchesReference(text, {.device = "cpu"}));
  }
}

// Attention over `tokens`, and its gradient with this scale.
std::string AttentionPair(int tokens, double scale, bool keeps = false) {
  return absl::Substitute(
      R"(graph(q: f32[2,$0,2,16], k: f32[2,$0,2,16], m: f32[1,1,1,$0],
               key: i64[]) {
      y$2 = $3attention(q, k, k, m, key) scale=0.5 ratio=0.25 $4
      dq, dk, dv = $3attention_grad(q, k, k, m, key, y$2) scale=$1 ratio=0.25 $4
      return dq, dk, dv })",
      tokens, scale, keeps ? ", kept" : "", keeps ? "cpu." : "",
      keeps ? "keeps=1" : "");
}

TEST(KeepAttentionTest, HandsShortRowsOfProbabilitiesToTheGradient) {
  const std::string kept = AttentionPair(37, 0.5, /*keeps=*/true);
  EXPECT_TRUE(
      Rewrites({"cpu_keep_attention"}, AttentionPair(37, 0.5), kept, "cpu"));
  EXPECT_TRUE(MatchesReference(AttentionPair(37, 0.5), {.device = "cpu"}));
  EXPECT_TRUE(MatchesReference(kept, {.device = "cpu"}));
}

TEST(KeepAttentionTest, LeavesLongRowsAndAnotherAttentionsGradient) {
  for (const std::string& text :
       {AttentionPair(49, 0.5), AttentionPair(37, 0.25)}) {
    EXPECT_TRUE(Rewrites({"cpu_keep_attention"}, text, text, "cpu"));
  }
}

constexpr char kGeluHeader[] =
    "graph(x: f32[256,256], dy: f32[256,8], w: f32[8,256]) {";

TEST(ShareGeluTest, KeepsTheDerivativeInPlaceOfTheInput) {
  const std::string header = kGeluHeader;
  EXPECT_TRUE(Rewrites({"cpu_share_gelu"}, header + R"(
      h = gelu(x) dh = matmul(dy, w) dx = gelu_grad(x, dh) return h, dx })",
                       header + R"(
      h, derivative = cpu.gelu_and_derivative(x) dx = cpu.matmul_mul(dy, w, derivative)
      return h, dx })",
                       "cpu"));
}

TEST(ShareGeluTest, SharesWithARepeatedGeluThatComesLater) {
  const std::string header = kGeluHeader;
  EXPECT_TRUE(Rewrites({"cpu_share_gelu"}, header + R"(
      h = gelu(x) dh = matmul(dy, w) dx = gelu_grad(x, dh) again = gelu(x)
      return h, dx, again })",
                       header + R"(
      h = gelu(x) again, derivative = cpu.gelu_and_derivative(x)
      dx = cpu.matmul_mul(dy, w, derivative) return h, dx, again })",
                       "cpu"));
}

TEST(ShareGeluTest, LeavesAnotherFormulaAndAnInputThatIsReadElsewhere) {
  for (const char* rest :
       {"h = gelu(x) tanh=1 return h, dx }", "h = gelu(x) return h, dx, x }"}) {
    const std::string text = absl::StrCat(
        kGeluHeader, "dh = matmul(dy, w) dx = gelu_grad(x, dh) ", rest);
    EXPECT_TRUE(Rewrites({"cpu_share_gelu"}, text, text, "cpu"));
  }
}

TEST(RepeatGeluTest, KeepsOnlyTheInputOfALargeOne) {
  constexpr char kText[] = R"(graph(x: f32[$0,1024]) {
      h = gelu(x) y = sin(h) $1
      dw = mul($2, y) {backward} dx = gelu_grad(x, y) {backward}
      return dw, dx })";
  EXPECT_TRUE(Rewrites(
      {"cpu_repeat_gelu"}, absl::Substitute(kText, 2048, "", "h"),
      absl::Substitute(kText, 2048, "again = gelu(x) {recompute}", "again"),
      "cpu"));
  const std::string small = absl::Substitute(kText, 2047, "", "h");
  EXPECT_TRUE(Rewrites({"cpu_repeat_gelu"}, small, small, "cpu"));
}

TEST(RepeatGeluTest, TakesTheStepsOfAnActivationAgain) {
  constexpr char kText[] =
      R"(graph(x: f32[256,256], bias: f32[256], d: f32[256,256]) {
      z = add(x, $0) s = sigmoid(z) y = mul(z, s) $1
      dz = mul(d, $2) {backward} dw = matmul(x, $3) {backward}
      return y, dz, dw })";
  EXPECT_TRUE(Rewrites(
      {"cpu_repeat_gelu"}, absl::Substitute(kText, "bias", "", "s", "d"),
      absl::Substitute(
          kText, "bias",
          "z2 = add(x, bias) {recompute} s2 = sigmoid(z2) {recompute}", "s2",
          "d"),
      "cpu"));
  // It has two large sources, or a product reads it.
  for (const std::string& text :
       {absl::Substitute(kText, "d", "", "s", "d"),
        absl::Substitute(kText, "bias", "", "s", "s")}) {
    EXPECT_TRUE(Rewrites({"cpu_repeat_gelu"}, text, text, "cpu"));
  }
}

TEST(FoldSumsTest, NeverStoresTheProducts) {
  EXPECT_TRUE(Rewrites(
      {"cpu_fold_sums"},
      "graph(x: f32[2,3]) { p = mul(x, x) y = reduce_sum(p) axes=[0] return y "
      "}",
      "graph(x: f32[2,3]) { y = cpu.sum_of_products(x, x) axes=[0] return y }",
      "cpu"));
}

TEST(FuseTest, MakesAChainOnePassAndComputesASmallOperandOnce) {
  EXPECT_TRUE(Rewrites({"cpu_fuse"}, R"(graph(x: f32[2,3], b: f32[3]) {
      e = exp(b) s = add(x, e) t = tanh(s) y = mul(t, s) return y, s })",
                       R"(
    graph(x: f32[2,3], b: f32[3]) {
      e = exp(b)
      s, y = cpu.fused(x, e) graph(p0: f32[2,3], p1: f32[3]) {
        s = add(p0, p1) t = tanh(s) y = mul(t, s) return s, y }
      return y, s })",
                       "cpu"));
}

TEST(FuseTest, WritesEachResultNarrowIfOnlyACastReadsIt) {
  const std::string text = R"(graph(x: f32[4,9], z: f32[4,9]) {
    dx, dz = gate_grad(x, z, x)
    a = cast(dx) to="bf16" t = transpose(a) perm=[1,0]
    b = cast(dz) to="bf16" return t, b })";
  TestProgram program;
  ASSERT_TRUE(IsOk(program.Compile(Parse(text), {.device = "cpu"})));
  for (const Node* node : program.graph().nodes()) {
    for (const Value output : node->outputs()) {
      EXPECT_EQ(output.dtype(), DType::kBF16) << node->op();
    }
  }
  const TensorMap inputs = RandomInputs(*Parse(text));
  const auto actual = program.Run(inputs);
  const auto expected = RunIr(text, inputs);
  ASSERT_TRUE(IsOk(actual) && IsOk(expected));
  for (const int i : {0, 1})
    EXPECT_TRUE(IsNear((*actual)[i], (*expected)[i], 0x1p-7));
}

TEST(FuseTest, NeverFusesAcrossPlacements) {
  const std::string text = R"(graph(x: f32[3]) {
    a = exp(x) {device=0} y = sin(a) {device=1} return y })";
  EXPECT_TRUE(Rewrites({"cpu_fuse"}, text, text, "cpu"));
}

TEST(ExpandTest, MakesACompositeWithoutAKernelOneNode) {
  const auto infer = [](const Node& node) -> absl::StatusOr<Types> {
    return Types(2, node.input().type());
  };
  const auto decompose = [](Builder& b, const Node& node) -> Values {
    return {b.Emit("sin", node.inputs()), b.Emit("cos", node.inputs())};
  };
  ASSERT_TRUE(IsOk(TestRegistry().AddPlugin("test", [&](Registry& registry) {
    registry.AddOp({.key = "sincos",
                    .infer = infer,
                    .decompose = decompose,
                    .elementwise = true});
  })));
  EXPECT_TRUE(Rewrites({"cpu_expand"},
                       "graph(x: f32[3]) { s, c = sincos(x) return s, c }", R"(
    graph(x: f32[3]) {
      s, c = cpu.fused(x) graph(p0: f32[3]) { s = sin(p0) c = cos(p0) return s, c }
      return s, c })",
                       "cpu"));
}

TEST(ChannelsLastTest, TransposesOnlyAtTheEnds) {
  const std::string window =
      " strides=[1] dilations=[1] pads_before=[0] pads_after=[0]";
  const std::string header =
      "graph(x: f32[2,3,9], w: f32[3,3,2], b: f32[3,1]) {";
  const std::string conv = window + " groups=1 channels_last=1";
  EXPECT_TRUE(Rewrites({"cpu_channels_last", "simplify_lowered"},
                       header + "c = conv(x, w) groups=1" + window +
                           " s = add(c, b) r = relu(s)" +
                           " y = conv(r, w) groups=1" + window + " return y }",
                       header + "t = transpose(x) perm=[0,2,1] c = conv(t, w)" +
                           conv +
                           " row = reshape(b) shape=[1,1,3] s = add(c, row) r "
                           "= relu(s) d = conv(r, w)" +
                           conv + " y = transpose(d) perm=[0,2,1] return y }",
                       "cpu"));
}

TEST(ChannelsLastTest, ALayersWeightStaysOnTheRight) {
  const std::string layer =
      R"(graph(x: f32[2,3,4], m: f32[4,9], w: f32[3,3,2]) {
      p = matmul(x, m) )";
  const std::string window =
      " strides=[1] dilations=[1] pads_before=[0] pads_after=[0] groups=1";
  EXPECT_TRUE(Rewrites(
      {"cpu_channels_last"}, layer + "y = conv(p, w)" + window + " return y }",
      layer + "t = transpose(p) perm=[0,2,1] c = conv(t, w) channels_last=1" +
          window + " y = transpose(c) perm=[0,2,1] return y }",
      "cpu"));
}

TEST(HalvesTest, LoweringKeepsNodesWholeAndAddsNoCasts) {
  const std::string text = R"(
    graph(x: f16[2,4,4,8], s: f16[8], m: f16[1,1,1,4]) {
      n, mean, inverse = layer_norm(x, s, s) epsilon=0.01
      a = attention(n, n, n, m, i64[]{1}) scale=0.5
      d = dropout(a, i64[]{1}) ratio=0.5 stream=1
      p = softmax(d)
      y = sgd_update(x, p, f32[]{1}, f32[]{0}, f32[]{0.5})
      return y })";
  EXPECT_TRUE(Rewrites({"lower", "cpu_expand"}, text, text, "cpu"));
}

TEST(HalvesTest, AConvolutionChangesLayoutWithoutCasts) {
  const std::string header = "graph(x: f16[2,3,9], w: f16[3,3,2]) {";
  const std::string window =
      " strides=[1] dilations=[1] pads_before=[0] pads_after=[0] groups=1";
  EXPECT_TRUE(Rewrites(
      {"cpu_channels_last"}, header + "y = conv(x, w)" + window + " return y }",
      header + "t = transpose(x) perm=[0,2,1] c = conv(t, w)" + window +
          " channels_last=1 y = transpose(c) perm=[0,2,1] return y }",
      "cpu"));
}

}  // namespace
}  // namespace benday
