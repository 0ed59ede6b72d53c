#include <limits>
#include <string>

#include "absl/strings/str_replace.h"
#include "core/testing/testing.h"

namespace benday {
namespace {

struct Case {
  const char* queries = "1";
  const char* mask = "4,1,1,64";
  const char* attributes = "";
  const char* keys = "p = matmul(x, wk) k = add(p, bk)";
  const char* values = "r = matmul(x, wv) v = add(bv, r)";
};

std::string Text(const Case& c) {
  return absl::StrReplaceAll(
      R"(graph(variable x: f32[4,64,192], variable q: f32[4,QUERIES,3,64],
               variable wk: f32[192,192], variable bk: f32[192],
               variable wv: f32[192,192], variable bv: f32[192],
               m: f32[MASK], dy: f32[4,QUERIES,3,64]) {
        KEYS VALUES
        kh = reshape(k) shape=[4,64,3,64] vh = reshape(v) shape=[4,64,3,64]
        y = attention(q, kh, vh, m, i64[]{3}) scale=0.1 ATTRIBUTES
        z = mul(y, dy) loss = reduce_sum(z) axes=[0,1,2,3]
        return y, loss as "loss" })",
      {{"QUERIES", c.queries},
       {"MASK", c.mask},
       {"ATTRIBUTES", c.attributes},
       {"KEYS", c.keys},
       {"VALUES", c.values}});
}

bool IsLeftAlone(const Case& c) {
  return Rewrites({"absorb_projections"}, Text(c), Text(c), "cpu");
}

TEST(AbsorbProjectionsTest, KeepsResultsAndGradients) {
  const Training training = {.loss = "loss",
                             .groups = {{{"x", "q", "wk", "bk", "wv", "bv"}}}};
  for (const Case& c : {
           Case{},
           Case{.queries = "2", .mask = "4,1,2,64", .attributes = "ratio=0.3"},
           Case{.queries = "3", .mask = "1,3,1,64"},
           Case{.keys = "k = matmul(x, wk) transpose_b=1"},
           Case{.values = "u = tanh(x) v = matmul(u, wv) transpose_b=1"},
       }) {
    EXPECT_FALSE(IsLeftAlone(c)) << Text(c);
    EXPECT_TRUE(MatchesReference(
        Text(c), {.device = "cpu", .training = &training}, 2e-4));
  }
}

TEST(AbsorbProjectionsTest, AQueryThatSeesNothingGetsNoBias) {
  const std::string text =
      Text({.mask = "4,1,1,1", .attributes = "zero_masked_rows=1"});
  constexpr float kHidden = -std::numeric_limits<float>::infinity();
  EXPECT_TRUE(MatchesReference(
      text, {.device = "cpu"}, 2e-4,
      {{"m", Tensor::Of<float>({4, 1, 1, 1}, {0, kHidden, 0, 0})}}));
}

TEST(AbsorbProjectionsTest, LeavesManyQueriesAndOtherLayers) {
  EXPECT_TRUE(IsLeftAlone({.queries = "6"}));
  EXPECT_TRUE(IsLeftAlone({.keys = "p = matmul(x, wk) k = add(p, x)"}));
  EXPECT_TRUE(IsLeftAlone({.values = "v = tanh(k)"}));
}

}  // namespace
}  // namespace benday
