#include "core/testing/op_check.h"
#include "core/testing/testing.h"

namespace benday {
namespace {

constexpr char kApart[] =
    "graph(x: f32[9]) { s = sigmoid(x) y = mul(x, s) return y }";
constexpr char kFused[] = "graph(x: f32[9]) { y = example.silu(x) return y }";

TEST(FuseSiluTest, FiresAndKeepsTheResult) {
  EXPECT_TRUE(Rewrites({"fuse_silu"}, kApart, kFused));
  EXPECT_TRUE(MatchesReference(kApart, {}));
  EXPECT_TRUE(OpIsConsistent("example.silu", {{3, 4}}));
}

TEST(FuseSiluTest, TakesTheFactorsInEitherOrder) {
  EXPECT_TRUE(Rewrites(
      {"fuse_silu"},
      "graph(x: f32[9]) { s = sigmoid(x) y = mul(s, x) return y }", kFused));
}

TEST(FuseSiluTest, LeavesAGateAndASigmoidThatIsNeededElsewhere) {
  for (const char* text :
       {"graph(x: f32[9], z: f32[9]) { s = sigmoid(z) y = mul(x, s) return y }",
        "graph(x: f32[9]) { s = sigmoid(x) y = mul(x, s) return y, s }"}) {
    EXPECT_TRUE(Rewrites({"fuse_silu"}, text, text));
  }
}

}  // namespace
}  // namespace benday
