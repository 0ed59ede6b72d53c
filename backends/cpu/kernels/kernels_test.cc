// Holds every cpu kernel against the reference backend: on empty, odd and large
// shapes, on one and three threads, and on each instruction set that this
// machine has.

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "backends/cpu/kernels/cases/cases.h"
#include "backends/cpu/simd/gemm.h"
#include "backends/cpu/testing/matching.h"
#include "core/testing/testing.h"

namespace benday::cases {
namespace {

Cases AllCases() {
  Cases all;
  for (const auto family :
       {Elementwise, Movement, Rows, Products, Attention, Windows, Updates,
        GeluDerivatives, ProductUpdates, Codes}) {
    for (const std::string& text : family()) all.push_back(text);
  }
  for (const std::string& text : Halves("bf16")) all.push_back(text);
  return all;
}

// Without optional passes the kernel of each op runs, and nothing is folded.
void ExpectMatches(const Cases& cases, double tolerance) {
  for (const std::string& text : cases) {
    ExpectCpuMatches(
        text, tolerance,
        {{.threads = 1, .required_passes_only = true}, {.threads = 3}});
  }
}

TEST(CpuKernelsTest, EachInstructionSetRunsItsOwnCode) {
  const std::map<std::string_view, int64_t> widths = {
      {"AVX3", 64}, {"AVX2", 16}, {"SSE2", 8}};
  std::string_view last;
  ForEachInstructionSet([&](std::string_view name) {
    EXPECT_EQ(cpu::GetGemmRoutines().panel_columns, widths.at(last = name));
  });
  EXPECT_EQ(last, "SSE2");
}

TEST(CpuKernelsTest, Elementwise) { ExpectMatches(Elementwise(), 2e-6); }
TEST(CpuKernelsTest, Movement) { ExpectMatches(Movement(), 1e-5); }
TEST(CpuKernelsTest, Rows) { ExpectMatches(Rows(), 5e-5); }
TEST(CpuKernelsTest, Products) { ExpectMatches(Products(), 5e-5); }
TEST(CpuKernelsTest, GeluDerivatives) {
  ExpectMatches(GeluDerivatives(), 5e-5);
}
TEST(CpuKernelsTest, Codes) { ExpectMatches(Codes(), 5e-5); }
TEST(CpuKernelsTest, Attention) { ExpectMatches(Attention(), 5e-5); }

TEST(CpuKernelsTest, Windows) { ExpectMatches(Windows(), 5e-4); }
TEST(CpuKernelsTest, UnusualWindows) { ExpectMatches(UnusualWindows(), 5e-4); }

// The results are about 20 in size.
TEST(CpuKernelsTest, Winograd) { ExpectMatches(Winograd(), 2e-4); }

TEST(CpuKernelsTest, Updates) { ExpectMatches(Updates(), 5e-6); }
TEST(CpuKernelsTest, ProductUpdates) { ExpectMatches(ProductUpdates(), 5e-5); }

TEST(CpuKernelsTest, RoundedProducts) {
  ExpectMatches(RoundedProducts(), 5e-5);
}
TEST(CpuKernelsTest, RoundedWinograd) {
  ExpectMatches(RoundedFilterGradients({{3, 34, 70, 9, 1, 9},
                                        {1, 100, 32, 13, 1, 13},
                                        {5, 32, 38, 26, 1, 26}}),
                0x1p-7);
}
TEST(CpuKernelsTest, WinogradOfRoundedOperands) {
  ExpectMatches(RoundedConvolutions(), 2e-4);
}
TEST(CpuKernelsTest, NarrowedProducts) {
  ExpectMatches(NarrowedProducts(), 0x1p-7);
}
TEST(CpuKernelsTest, RoundedAttention) {
  ExpectMatches(RoundedAttention(), 0x1p-7);
}

// To one unit in the last place.
TEST(CpuKernelsTest, F16) { ExpectMatches(Halves("f16"), 0x1p-10); }
TEST(CpuKernelsTest, BF16) { ExpectMatches(Halves("bf16"), 0x1p-7); }

TEST(CpuKernelsTest, CasesCoverEveryKernel) {
  // The passes make the first five from the cases above, the next four in
  // weight_packing_test.cc and loops_test.cc, oneDNN's in precision_test.py,
  // and all_reduce in side_by_side_test.py. output_layers_test.cc has the rest.
  std::set<std::string> covered = {"cpu/cpu.fused",
                                   "cpu/cpu.matmul_add",
                                   "cpu/cpu.coded_matmul",
                                   "cpu/cpu.paired_filter_grad",
                                   "cpu/cpu.rounded_winograd",
                                   "cpu/cpu.packed_conv",
                                   "cpu/cpu.unpack",
                                   "cpu/cpu.pack",
                                   "cpu/cpu.blank",
                                   "cpu/cpu.onednn_matmul",
                                   "cpu/cpu.onednn_conv",
                                   "cpu/all_reduce",
                                   "cpu/linear_cross_entropy",
                                   "cpu/cpu.stored_output_layer",
                                   "cpu/cpu.coded_output_layer"};
  for (const std::string& text : AllCases()) {
    const auto graph = Parse(text);
    for (const Node* node : graph->nodes()) {
      covered.insert(absl::StrCat("cpu/", node->op()));
    }
  }
  for (const Registry::Entry& entry : TestRegistry().Entries()) {
    if (entry.kind != "kernel" || !entry.name.starts_with("cpu/")) continue;
    EXPECT_TRUE(covered.contains(entry.name)) << entry.name;
  }
}

}  // namespace
}  // namespace benday::cases
