// Holds kernels that give an op and its gradient at once to the reference
// backend, and checks where they are made.

#include <string>

#include "absl/strings/substitute.h"
#include "backends/cpu/simd/gemm.h"
#include "backends/cpu/testing/matching.h"
#include "core/testing/testing.h"

namespace benday {
namespace {

testing::AssertionResult Shares(const std::string& before,
                                const std::string& after) {
  return Rewrites({"cpu_share_with_gradients"}, before, after, "cpu");
}

// The gate's output goes to a product that stands before the gradient.
std::string Gates(int rows, const std::string& rest) {
  return absl::Substitute(
      R"(graph(a: f32[$0,1024], b: f32[$0,1024], dy: f32[$0,1024], u: f32[$0,3]) {
        x = sin(a) z = cos(b) $1 })",
      rows, rest);
}

constexpr char kApart[] = R"(
    y = gate(x, z) dw = matmul(u, y) transpose_a=1 d = neg(dy)
    dx, dz = gate_grad(x, z, d) return dw, dx, dz)";

TEST(GradientSharingTest, WhatReadsAGateWaitsForItsGradient) {
  EXPECT_TRUE(Shares(Gates(256, kApart), Gates(256, R"(
      d = neg(dy) dx, dz, y = cpu.gate_and_grad(x, z, d)
      dw = matmul(u, y) transpose_a=1 return dw, dx, dz)")));
  ExpectCpuMatches(Gates(257, kApart), 5e-5, {{.threads = 1}, {.threads = 3}});
}

TEST(GradientSharingTest, LeavesWhatIsSmallDependentRoundedOrElsewhere) {
  EXPECT_TRUE(Shares(Gates(255, kApart), Gates(255, kApart)));
  for (const char* rest : {
           "d = neg(y) dx, dz = gate_grad(x, z, d) return dx, dz",
           "dx, dz = gate_grad(z, x, dy) return y, dx, dz",
           "dx, dz = gate_grad(x, z, f32[]{2}) return y, dx, dz",
           "dx, dz = gate_grad(x, z, dy) {device=1} return y, dx, dz",
           R"(dx, dz = gate_grad(x, z, dy) n = cast(dx) to="bf16" return y, n)",
       }) {
    const std::string text = Gates(256, std::string("y = gate(x, z) ") + rest);
    EXPECT_TRUE(Shares(text, text));
  }
}

TEST(GradientSharingTest, PairsThatWouldWaitForEachOtherAreNotBothMerged) {
  ExpectCpuMatches(Gates(256, R"(
      y = gate(x, z) w = gate(z, x)
      dx, dz = gate_grad(x, z, w) ex, ez = gate_grad(z, x, y)
      return dx, dz, ex, ez)"),
                   5e-6, {{.threads = 2}});
}

TEST(GradientSharingTest, LogitsGiveTheirLossesAsTheyAreOverwritten) {
  constexpr char kText[] = R"(graph(a: f32[5,65537], d: f32[5]) {
      x = sin(a) $0 mean = reduce_sum(losses) axes=[0] return mean, dx })";
  const auto graph = [&](const char* nodes) {
    return absl::Substitute(
        kText, absl::Substitute(nodes, "i64[5]{0,-100,65536,65537,9}"));
  };
  const std::string apart =
      graph("losses = cross_entropy(x, $0) dx = cross_entropy_grad(x, $0, d)");
  EXPECT_TRUE(Shares(
      apart, graph("dx, losses = cpu.cross_entropy_and_grad(x, $0, d)")));
  ExpectCpuMatches(apart, 5e-5, {{.threads = 3}});
}

TEST(GradientSharingTest, AnOddNumberOfLogitsIsRoundedWithoutACopy) {
  if (!cpu::MultipliesPairs()) GTEST_SKIP() << "needs AVX-512 BF16";
  const std::string header = R"(
      graph(x: f32[5,65537], labels: i64[5], d: f32[5], w: bf16[65537,2]) {)";
  EXPECT_TRUE(Rewrites({"cpu_share_with_gradients", "cpu_fold_rounding"},
                       header + R"(
      losses = cross_entropy(x, labels) dx = cross_entropy_grad(x, labels, d)
      n = cast(dx) to="bf16" a = cast(n) to="f32" b = cast(w) to="f32"
      y = matmul(a, b) return losses, y })",
                       header + R"(
      dx, losses = cpu.cross_entropy_and_grad(x, labels, d)
      y = cpu.matmul_add(dx, w) rounds=1 return losses, y })",
                       "cpu"));
}

}  // namespace
}  // namespace benday
