// A frozen layer with its cross entropy, against the reference backend's two
// products, and against formulas at the extremes.

#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "backends/cpu/testing/matching.h"
#include "core/ir/text.h"
#include "core/testing/test_program.h"
#include "core/testing/testing.h"
#include "patterns/precision/precision.h"

namespace benday {
namespace {

struct Sizes {
  int64_t rows;
  int64_t width;
  int64_t classes;
  bool transposed;

  std::string WeightShape() const {
    return absl::Substitute(transposed ? "[$1,$0]" : "[$0,$1]", width, classes);
  }
};

// `weight` makes w of `inputs`. Some labels lie before the classes, and some
// after.
std::string Layer(const Sizes& s, const std::string& inputs,
                  const std::string& weight) {
  return absl::Substitute(
      R"(graph(x: f32[$0,$1], r: f32[$0], $4) { $5
        shifted = add(r, f32[]{0.8}) place = mul(shifted, f32[]{$2})
        labels = cast(place) to="i64"
        losses, slopes = linear_cross_entropy(x, w, labels) transpose_b=$3 rows=700
        return losses, slopes })",
      s.rows, s.width, 0.6 * static_cast<double>(s.classes),
      s.transposed ? 1 : 0, inputs, weight);
}

std::string FloatLayer(const Sizes& sizes, const char* type,
                       const char* form = "") {
  return Layer(sizes,
               absl::Substitute("variable v: $0$1 {frozen $2}", type,
                                sizes.WeightShape(), form),
               R"(w = cast(v) to="f32")");
}

std::string CodedLayer(const Sizes& sizes) {
  const int64_t size = sizes.width * sizes.classes;
  return Layer(
      sizes,
      absl::Substitute("c: u8[$0], s: f32[$1], z: f32[$1]", size / 2,
                       size / 32),
      absl::Substitute("w = dequantize(c, s, z) shape=$0 blocks=[1,32] bits=4",
                       sizes.WeightShape()));
}

std::string Compiled(const std::string& text,
                     const RunOptions& options = {.device = "cpu"}) {
  TestProgram program;
  EXPECT_TRUE(IsOk(program.Compile(Parse(text), options)));
  return PrintGraph(program.graph());
}

void ExpectMatches(const std::string& text,
                   const std::vector<std::string>& variants = {}) {
  ExpectCpuMatches(
      text, 5e-5,
      {{.threads = 3}, {.threads = 1, .required_passes_only = true}}, variants);
}

TEST(OutputLayersTest, ReadsEveryTypeAndForm) {
  for (const char* type : {"f32", "f16", "bf16"}) {
    for (const Sizes& sizes : {Sizes{1, 3, 2, false},
                               {2, 70, 1031, true},
                               {259, 19, 2083, false},
                               {512, 64, 1024, true}}) {
      std::vector<std::string> formed;
      for (const char* form :
           {"form=_", "form=\"\"", "form=panels", "form=transposed_panels"}) {
        formed.push_back(FloatLayer(sizes, type, form));
      }
      ExpectMatches(FloatLayer(sizes, type), formed);
    }
  }
}

TEST(OutputLayersTest, TakesManyRowsAndWideOnes) {
  ExpectMatches(FloatLayer({1541, 5, 520, true}, "f32"));
  ExpectMatches(FloatLayer({7, 1100, 600, false}, "f32"));
  ExpectMatches(FloatLayer({3, 9, 90000, true}, "f32"));
}

TEST(OutputLayersTest, ReadsCodes) {
  for (const bool transposed : {false, true}) {
    ExpectMatches(CodedLayer({3, 64, 1056, transposed}));
    ExpectMatches(CodedLayer({513, 96, 544, transposed}));
  }
}

TEST(OutputLayersTest, NoStepHoldsLogitsOrAWideWeight) {
  const Sizes sizes = {29, 96, 544, true};
  for (const std::string& text :
       {FloatLayer(sizes, "f32", "form=_"), FloatLayer(sizes, "bf16", "form=_"),
        CodedLayer(sizes)}) {
    const std::string compiled = Compiled(text);
    for (const char* unwanted :
         {"[29,544]", ") to=\"f32\"", "cpu.unpack(", "dequantize("}) {
      EXPECT_FALSE(absl::StrContains(compiled, unwanted)) << compiled;
    }
  }
}

TEST(OutputLayersTest, SlicesWhatTheKernelCannotTake) {
  const std::string text = FloatLayer({1000, 8, 90, true}, "f32");
  for (const std::string& compiled :
       {Compiled(text, {.device = "cpu",
                        .options = Precision{Precision::Mode::kBFloat16}}),
        Compiled(absl::StrReplaceAll(
            text, {{"return losses, slopes", "return losses"}}))}) {
    EXPECT_TRUE(absl::StrContains(compiled, "[700,90]")) << compiled;
    EXPECT_FALSE(absl::StrContains(compiled, "[1000,90]")) << compiled;
  }
}

// Of three rows with one element each, for which class j has the weight j.
// They are repeated, so that the blocks of classes are short.
std::vector<Tensor> OnARamp(const std::vector<float>& x,
                            const std::vector<int64_t>& labels) {
  std::vector<float> ramp(2000);
  for (size_t j = 0; j < ramp.size(); ++j) ramp[j] = static_cast<float>(j);
  const auto results = RunIr(
      R"(graph(x: f32[3,1], w: f32[1,2000], labels: i64[3]) {
        xs = broadcast(x) shape=[200,3,1] rows = reshape(xs) shape=[600,1]
        ls = broadcast(labels) shape=[200,3] each = reshape(ls) shape=[600]
        l, s = linear_cross_entropy(rows, w, each) rows=600
        losses = slice(l) starts=[0] sizes=[3] steps=[1]
        slopes = slice(s) starts=[0,0] sizes=[3,1] steps=[1,1]
        return losses, slopes })",
      {{"x", Tensor::Of<float>({3, 1}, x)},
       {"w", Tensor::Of<float>({1, 2000}, ramp)},
       {"labels", Tensor::Of<int64_t>({3}, labels)}},
      {.device = "cpu"});
  EXPECT_TRUE(IsOk(results));
  return results.value_or(std::vector<Tensor>(2));
}

TEST(OutputLayersTest, LogitsMayRiseOrFallByThousands) {
  const std::vector<Tensor> results = OnARamp({200, -200, 0}, {0, 1999, 0});
  EXPECT_TRUE(IsNear(
      results[0], Tensor::Of<float>({3}, {399800, 399800, std::log(2000.0F)}),
      1e-6));
  EXPECT_TRUE(IsNear(results[1],
                     Tensor::Of<float>({3, 1}, {1999, -1999, 999.5}), 1e-6));
}

TEST(OutputLayersTest, AConfidentRowKeepsItsSmallSlope) {
  const std::vector<Tensor> results = OnARamp({16, 1, 1}, {1999, 0, 0});
  const double expected = std::exp(-16.0);
  EXPECT_NEAR(results[0].DoubleAt(0) / expected, 1, 1e-3);
  EXPECT_NEAR(results[1].DoubleAt(0) / expected, -1, 1e-3);
}

TEST(OutputLayersTest, ANanSpoilsOnlyItsOwnRowAndNoIgnoredOne) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  const std::vector<Tensor> results = OnARamp({kNan, kNan, 0}, {5, -1, 0});
  EXPECT_TRUE(IsNear(
      results[0], Tensor::Of<float>({3}, {kNan, 0, std::log(2000.0F)}), 1e-6));
  EXPECT_TRUE(
      IsNear(results[1], Tensor::Of<float>({3, 1}, {kNan, 0, 999.5}), 1e-6));
}

}  // namespace
}  // namespace benday
