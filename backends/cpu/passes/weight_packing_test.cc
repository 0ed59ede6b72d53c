// Frozen weights in each form, against the reference backend on plain ones.

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "backends/cpu/testing/matching.h"
#include "core/ir/text.h"
#include "core/testing/test_program.h"
#include "core/testing/testing.h"
#include "patterns/strategy/strategy.h"

namespace benday {
namespace {

std::string Compiled(const std::string& text,
                     const RunOptions& options = {.device = "cpu"}) {
  TestProgram program;
  EXPECT_TRUE(IsOk(program.Compile(Parse(text), options)));
  return PrintGraph(program.graph());
}

void ExpectMatches(const std::string& text, double tolerance) {
  const bool is_matrix = !absl::StrContains(text, "conv(");
  std::vector<std::string> formed;
  for (const char* form : {"_", "\"\"", is_matrix ? "panels" : "tap_panels",
                           is_matrix ? "transposed_panels" : "_"}) {
    formed.push_back(absl::StrReplaceAll(text, {{"FORM", form}}));
  }
  ExpectCpuMatches(
      absl::StrReplaceAll(text, {{"form=FORM", ""}}), tolerance,
      {{.threads = 3}, {.threads = 1, .required_passes_only = true}}, formed);
}

std::string Products(const char* type, int64_t m, int64_t k, int64_t n) {
  return absl::StrReplaceAll(
      R"(graph(x: f32[M,K], dy: f32[M,N], b: f32[N], variable w: T[K,N] {frozen form=FORM}) {
        wide = cast(w) to="f32"
        p = matmul(x, wide)
        y = add(p, b)
        dx = matmul(dy, wide) transpose_b=1
        return y, dx })",
      {{"FORM", "FORM"},
       {"T", type},
       {"M", absl::StrCat(m)},
       {"K", absl::StrCat(k)},
       {"N", absl::StrCat(n)}});
}

std::string Convolution(int64_t channels, int64_t stride, int64_t batch = 2) {
  return absl::StrReplaceAll(
      R"(graph(x: f32[N,C,8,7], variable w: f32[128,C,3,3] {frozen form=FORM}) {
        y = conv(x, w) strides=[S,S] dilations=[1,1] pads_before=[1,1] pads_after=[1,1] groups=1
        return y })",
      {{"N", absl::StrCat(batch)},
       {"C", absl::StrCat(channels)},
       {"S", absl::StrCat(stride)}});
}

TEST(WeightPackingTest, ProductsReadEveryFormInBothDirections) {
  for (const char* type : {"f32", "f16", "bf16"}) {
    ExpectMatches(Products(type, 1, 3, 2), 1e-5);
    ExpectMatches(Products(type, 13, 128, 64), 2e-5);
    ExpectMatches(Products(type, 9, 1102, 202), 1e-4);
    ExpectMatches(Products(type, 7, 1101, 203), 1e-4);
    ExpectMatches(Products(type, 50, 77, 1290), 1e-4);
  }
}

TEST(WeightPackingTest, ProductsThatRoundReadEveryForm) {
  for (const char* type : {"f32", "f16", "bf16"}) {
    for (const int64_t k : {77, 2102}) {
      ExpectMatches(
          absl::StrReplaceAll(
              Products(type, 9, k, 202),
              {{"p = matmul(x, wide)", "p = cpu.matmul_add(x, wide) rounds=1"},
               {"matmul(dy, wide)", "cpu.matmul_add(dy, wide) rounds=1"}}),
          1e-4);
    }
  }
}

TEST(WeightPackingTest, AProductOfHalvesIsRoundedOnce) {
  ExpectMatches(
      R"(graph(x: f16[2,5,70], variable w: f16[90,70] {frozen form=FORM}) {
    y = matmul(x, w) transpose_b=1
    return y })",
      0x1p-10);
}

TEST(WeightPackingTest, OtherReadersGetThePlainWeight) {
  ExpectMatches(
      R"(graph(x: f32[4,70], i: i64[3], variable w: f32[90,70] {frozen form=FORM}) {
    y = matmul(x, w) transpose_b=1
    rows = gather(w, i) axis=0
    other = reshape(w) shape=[70,90]
    z = matmul(x, other)
    return y, rows, z, w })",
      2e-5);
}

TEST(WeightPackingTest, ConvolutionsReadPackedFilters) {
  for (const std::string& text :
       {Convolution(37, 1), Convolution(70, 1, 19), Convolution(256, 2)}) {
    ExpectMatches(text, 1e-4);
    const std::string compiled =
        Compiled(absl::StrReplaceAll(text, {{"FORM", "_"}}));
    EXPECT_TRUE(absl::StrContains(compiled, "cpu.packed_conv(")) << compiled;
  }
  ExpectMatches(Convolution(3, 2), 1e-4);  // oneDNN's.
}

TEST(WeightPackingTest, NoStepWidensOrUnpacksAWholeWeight) {
  const std::string text =
      absl::StrReplaceAll(Products("f16", 8, 128, 64), {{"FORM", "_"}});
  for (const int64_t steps : {1, 2}) {
    const std::string compiled =
        Compiled(text, {.device = "cpu", .options = Strategy{.steps = steps}});
    EXPECT_TRUE(absl::StrContains(compiled, "{frozen form=\"panels\"}"))
        << compiled;
    EXPECT_FALSE(absl::StrContains(compiled, "cast(")) << compiled;
    EXPECT_FALSE(absl::StrContains(compiled, "cpu.unpack(")) << compiled;
  }
}

}  // namespace
}  // namespace benday
