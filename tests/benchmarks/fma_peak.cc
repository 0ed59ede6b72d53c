// The rate of f32 multiply-adds that need no memory: the bound on any product.

#include <array>
#include <cstdint>

#include "benchmark/benchmark.h"
#include "hwy/nanobenchmark.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tests/benchmarks/fma_peak.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// Must follow foreach_target.h.
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace benday::benchmarks::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

void FmaPeak(benchmark::State& state) {
  constexpr int kChains = 12;  // More than the units times their latency.
  constexpr int64_t kRounds = 1'000'000;
  const hn::ScalableTag<float> tag;
  std::array<hn::Vec<decltype(tag)>, kChains> sums;
  for (int i = 0; i < kChains; ++i) sums[i] = hn::Iota(tag, i);
  while (state.KeepRunning()) {
    const auto factor =
        hn::Set(tag, 1e-6F * static_cast<float>(hwy::Unpredictable1()));
    for (int64_t round = 0; round < kRounds; ++round) {
#pragma GCC unroll 12
      for (auto& sum : sums) sum = hn::MulAdd(sum, factor, factor);
    }
  }
#pragma GCC unroll 12
  for (const auto& sum : sums) {
    float total = hn::ReduceSum(tag, sum);
    benchmark::DoNotOptimize(total);
  }
  state.counters["flops"] = benchmark::Counter(
      2.0 * kChains * kRounds * static_cast<double>(hn::Lanes(tag)),
      benchmark::Counter::kIsIterationInvariantRate |
          benchmark::Counter::kAvgThreads);
}

}  // namespace benday::benchmarks::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace benday::benchmarks {
namespace {

HWY_EXPORT(FmaPeak);

void Run(benchmark::State& state) { HWY_DYNAMIC_DISPATCH(FmaPeak)(state); }

BENCHMARK(Run)->Name("fma_peak")->Threads(1)->ThreadPerCpu()->UseRealTime();

}  // namespace
}  // namespace benday::benchmarks

BENCHMARK_MAIN();
#endif
