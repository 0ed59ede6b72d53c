// Layers with low-rank branches, against the reference backend on plain ops.

#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "backends/cpu/testing/matching.h"
#include "core/ir/text.h"
#include "core/testing/test_program.h"
#include "core/testing/testing.h"

namespace benday {
namespace {

// The rows, terms and columns of the layer, and the branch's rank.
std::string Sized(const std::string& text, const Ints& sizes) {
  return absl::Substitute(text, sizes[0], sizes[1], sizes[2], sizes[3]);
}

bool Folds(const std::string& text) {
  TestProgram program;
  EXPECT_TRUE(IsOk(program.Compile(Parse(text), {.device = "cpu"})));
  return absl::StrContains(PrintGraph(program.graph()), " branch=1");
}

void ExpectMatches(const std::string& text) {
  ExpectCpuMatches(text, 2e-4, {{.threads = 3}});
}

constexpr char kLayer[] = R"(
    graph(x: f32[$0,$1], u: f32[$0,$3], v: f32[$3,$2], vt: f32[$2,$3],
          bias: f32[$2], rest: f32[$0,$2], variable w: f32[$1,$2] {frozen}) {
      layer = matmul(x, w)
      BODY
      return y })";

std::string Layer(const std::string& body) {
  return absl::StrReplaceAll(kLayer, {{"BODY", body}});
}

TEST(BranchFoldingTest, FoldsInEitherOrderWithOtherTerms) {
  for (const char* body :
       {"p = matmul(u, v) y = add(layer, p)",
        "p = matmul(u, vt) transpose_b=1 y = add(p, layer)",
        "p = matmul(u, v) b = add(layer, bias) s = add(b, p) y = add(s, rest)",
        "p = matmul(u, v) e = exp(rest) s = add(e, p) t = add(s, layer) "
        "y = add(t, bias)"}) {
    // With edges of each kind, two passes, and several bands and blocks.
    for (const Ints& sizes : {Ints{17, 9, 1, 1},
                              {19, 70, 203, 5},
                              {20, 1100, 90, 16},
                              {800, 65, 600, 64}}) {
      const std::string text = Sized(Layer(body), sizes);
      EXPECT_TRUE(Folds(text)) << text;
      ExpectMatches(text);
    }
  }
}

TEST(BranchFoldingTest, FoldsIntoQuantisedLayersAndThroughReshapes) {
  const std::string text = R"(
      graph(x: f32[3,13,96], u: f32[39,8], v: f32[70,8], c: u8[3360],
            s: f32[210], z: f32[1]) {
        w = dequantize(c, s, z) shape=[70,96] blocks=[1,32] bits=4
        layer = matmul(x, w) transpose_b=1
        p = matmul(u, v) transpose_b=1
        rows = reshape(p) shape=[3,13,70]
        y = add(layer, rows)
        return y })";
  EXPECT_TRUE(Folds(text));
  ExpectMatches(text);
}

TEST(BranchFoldingTest, RoundsTheBranchAsItsLayer) {
  const std::string text = R"(
      graph(x: f32[$0,$1], h: f32[$0,$3], v: f32[$3,$2], vt: f32[$2,$3],
            w: f32[$1,$2]) {
        u = cast(h) to="bf16"
        a = cpu.matmul_add(x, w) rounds=1
        y = cpu.matmul_add(u, v, a) rounds=1
        b = cpu.matmul_add(u, vt) transpose_b=1 rounds=1
        z = cpu.matmul_add(x, w, b) rounds=1
        return y, z })";
  for (const Ints& sizes : {Ints{19, 71, 203, 2}, {50, 2100, 90, 16}}) {
    if (__builtin_cpu_supports("avx512bf16")) {
      EXPECT_TRUE(Folds(Sized(text, sizes)));
    }
    ExpectMatches(Sized(text, sizes));
  }
}

TEST(BranchFoldingTest, LeavesWhatItCannotFoldOrWouldNotGainBy) {
  const std::string plain = Layer("p = matmul(u, v) y = add(layer, p)");
  for (const std::string& text :
       {Sized(plain, {3, 70, 40, 4}), Sized(plain, {20, 70, 40, 65}),
        Sized(Layer("s = cpu.matmul_add(u, v, layer) y = mul(s, layer)"),
              {20, 70, 40, 4}),
        Sized(Layer("y = cpu.matmul_add(u, v, layer) rounds=1"),
              {20, 70, 40, 4})}) {
    EXPECT_FALSE(Folds(text)) << text;
    ExpectMatches(text);
  }
}

}  // namespace
}  // namespace benday
