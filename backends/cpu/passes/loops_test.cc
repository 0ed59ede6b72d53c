// Recurrent cells, against the reference backend.

#include <array>
#include <cstdint>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "backends/cpu/simd/gemm.h"
#include "backends/cpu/testing/matching.h"
#include "core/ir/text.h"
#include "core/testing/test_program.h"
#include "core/testing/testing.h"

namespace benday {
namespace {

// A cell with two gates, of which the second is read backwards.
std::string Cell(int64_t turns, int64_t rows, int64_t width, bool transposed) {
  return absl::Substitute(
      R"(graph(x: f32[$0,$1,$3], h0: f32[$1,$2], w: f32[$4]) {
    empty = broadcast(f32[]{0}) shape=[$0,$1,$2]
    h, all = loop(h0, empty, x, w) count=$0 graph(
        i: i64[], h: f32[$1,$2], all: f32[$0,$1,$2], x: f32[$0,$1,$3], w: f32[$4]) {
      row = gather(x, i) axis=0
      p = matmul(h, w) transpose_b=$5
      sums = add(p, row)
      first = slice(sums) starts=[0,0] sizes=[$1,$2] steps=[1,1]
      second = slice(sums) starts=[0,$6] sizes=[$1,$2] steps=[1,-1]
      gate = sigmoid(first)
      value = tanh(second)
      mixed = mul(gate, value)
      next = mul(mixed, f32[]{0.1})
      filled = scatter(all, i, next) axis=0 combine="assign"
      return next into h, filled into all }
    return h, all })",
      turns, rows, width, 2 * width,
      transposed ? absl::StrCat(2 * width, ",", width)
                 : absl::StrCat(width, ",", 2 * width),
      transposed ? 1 : 0, 2 * width - 1);
}

std::string Compiled(const std::string& text) {
  TestProgram program;
  EXPECT_TRUE(
      IsOk(program.Compile(Parse(text), {.device = "cpu", .threads = 2})));
  return PrintGraph(program.graph());
}

void ExpectMatches(const std::string& text) {
  ExpectCpuMatches(text, 2e-5,
                   {{.threads = 1}, {.threads = 2}, {.threads = 3}});
}

TEST(LoopsTest, ACellMatchesInEveryShape) {
  for (const bool transposed : {false, true}) {
    ExpectMatches(Cell(5, 1, 3, transposed));
    ExpectMatches(Cell(4, 7, 37, transposed));
    ExpectMatches(Cell(6, 36, 160, transposed));
    ExpectMatches(Cell(2, 9, 16, transposed));
  }
}

TEST(LoopsTest, NoTurnPacksTheWeightOrCopiesAGate) {
  const std::string compiled = Compiled(Cell(8, 4, 32, true));
  EXPECT_LT(compiled.find("cpu.pack("), compiled.find("loop(")) << compiled;
  EXPECT_FALSE(absl::StrContains(compiled, "cpu.unpack(")) << compiled;
  EXPECT_GT(compiled.find("slice("), compiled.find("cpu.fused(")) << compiled;
}

TEST(LoopsTest, AWeightIsNotCopiedWherePackingCostsLittle) {
  for (const std::string& text :
       {Cell(2, 4, 32, true), Cell(8, 1024, 32, true)}) {
    EXPECT_FALSE(absl::StrContains(Compiled(text), "cpu.pack(")) << text;
  }
}

// Its state is the rounding of known values, so no error of a sum can round
// another way in the next turn.
std::string RoundedCell(int64_t rows, int64_t k, int64_t n, bool transposed) {
  return absl::Substitute(
      R"(graph(x: f32[5,$0,$1], sum0: f32[$0,$2], w: f32[$3]) {
    narrow = cast(w) to="bf16"
    wide = cast(narrow) to="f32"
    sum = loop(sum0, x, wide) count=5 graph(
        i: i64[], sum: f32[$0,$2], x: f32[5,$0,$1], w: f32[$3]) {
      row = gather(x, i) axis=0
      narrow = cast(row) to="bf16"
      wide = cast(narrow) to="f32"
      p = matmul(wide, w) transpose_b=$4
      next = add(p, sum)
      return next into sum }
    return sum })",
      rows, k, n,
      transposed ? absl::StrCat(n, ",", k) : absl::StrCat(k, ",", n),
      transposed ? 1 : 0);
}

TEST(LoopsTest, ARoundedCellMatchesInEveryShape) {
  for (const bool transposed : {false, true}) {
    for (const auto [rows, k, n] : {std::array{1, 2, 2},
                                    {3, 7, 64},
                                    {3, 64, 7},
                                    {16, 70, 202},
                                    {8, 128, 640},
                                    {2, 2102, 66}}) {
      ExpectCpuMatches(
          RoundedCell(rows, k, n, transposed), 1e-4,
          {{.threads = 1}, {.threads = 2}, {.required_passes_only = true}});
    }
  }
}

TEST(LoopsTest, ARoundedWeightIsPairedBeforeItsLoop) {
  const std::string compiled = Compiled(RoundedCell(16, 128, 512, true));
  EXPECT_EQ(absl::StrContains(compiled, "form=\"transposed_pairs\" rounds=1"),
            cpu::MultipliesPairs())
      << compiled;
  EXPECT_TRUE(absl::StrContains(compiled, "chains=2")) << compiled;
  EXPECT_FALSE(absl::StrContains(compiled, "cpu.unpack(")) << compiled;
}

// A cell that is worth threads, with one line changed.
std::string Changed(const char* from, const char* to) {
  return absl::StrReplaceAll(Cell(20, 12, 96, true), {{from, to}});
}

TEST(LoopsTest, IndependentRowsRunInChains) {
  for (const std::string& text :
       {Cell(20, 12, 96, true),
        Changed("row = gather(x, i)",
                "early = sub(i, i64[]{25}) row = gather(x, early)"),
        Changed("gate = sigmoid(first)", "gate = softmax(first)")}) {
    EXPECT_TRUE(absl::StrContains(Compiled(text), "chains=2")) << text;
    ExpectMatches(text);
  }
}

TEST(LoopsTest, RowsThatMeetStayTogether) {
  for (const char* gate :
       {"total = reduce_sum(first) axes=[0] gate = mul(total, f32[]{0.1})",
        "gate = reduce_max(first) axes=[0]",
        "gate = slice(first) starts=[11,0] sizes=[12,96] steps=[-1,1]"}) {
    const std::string text = Changed("gate = sigmoid(first)", gate);
    EXPECT_FALSE(absl::StrContains(Compiled(text), "chains=")) << text;
    ExpectMatches(text);
  }
}

TEST(LoopsTest, OnlyAStackThatIsWrittenInFullStartsBlank) {
  EXPECT_TRUE(absl::StrContains(Compiled(Cell(4, 2, 3, true)), "cpu.blank("));
  for (const std::string& text :
       {Changed("count=20", "count=19"), Changed("\"assign\"", "\"add\""),
        Changed("filled = scatter(all, i,",
                "half = div(i, i64[]{2}) filled = scatter(all, half,"),
        Changed("gate = sigmoid(first)", "gate = gather(all, i) axis=0")}) {
    EXPECT_FALSE(absl::StrContains(Compiled(text), "cpu.blank(")) << text;
    ExpectMatches(text);
  }
}

}  // namespace
}  // namespace benday
