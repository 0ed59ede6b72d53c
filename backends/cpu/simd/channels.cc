#include "backends/cpu/simd/channels.h"

#include <array>
#include <cstdint>

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/channels.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// Must follow foreach_target.h.
#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace benday::cpu::HWY_NAMESPACE {
namespace {

// Several vectors side by side hide the latency of each one's sum.
template <int kVectors, typename Part>
HWY_INLINE void SumFrom(const ChannelProducts& p, int64_t first, Part part) {
  const auto& [outer, middle, inner] = p.loops;
  float* out = p.sums + first;
  std::array<Vec, kVectors> sums;
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) sums[v] = Zero();
  for (int64_t i = 0; i < outer.count; ++i) {
    for (int64_t j = 0; j < middle.count; ++j) {
      const float* a = p.a + first + i * outer.a_step + j * middle.a_step;
      const float* b = p.b + first + i * outer.b_step + j * middle.b_step;
      for (int64_t k = 0; k < inner.count; ++k) {
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v) {
          sums[v] =
              hn::MulAdd(part.Load(a + k * inner.a_step + v * kLanes),
                         part.Load(b + k * inner.b_step + v * kLanes), sums[v]);
        }
      }
    }
  }
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) {
    float* to = out + v * kLanes;
    part.Store(p.adds ? part.Load(to) + sums[v] : sums[v], to);
  }
}

void SumProducts(const ChannelProducts& products) {
  const ChannelProducts p = products;  // Which no store can change.
  int64_t c = 0;
  for (; c + 8 * kLanes <= p.channels; c += 8 * kLanes)
    SumFrom<8>(p, c, Whole());
  if (c + 4 * kLanes <= p.channels) {
    SumFrom<4>(p, c, Whole());
    c += 4 * kLanes;
  }
  if (c + 2 * kLanes <= p.channels) {
    SumFrom<2>(p, c, Whole());
    c += 2 * kLanes;
  }
  ForEachVector(p.channels - c, [&](int64_t i, auto part)
                                    HWY_ATTR { SumFrom<1>(p, c + i, part); });
}

}  // namespace

ChannelRoutine MakeChannelRoutine() { return SumProducts; }

}  // namespace benday::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace benday::cpu {

HWY_EXPORT(MakeChannelRoutine);

ChannelRoutine GetChannelRoutine() {
  return HWY_DYNAMIC_DISPATCH(MakeChannelRoutine)();
}

}  // namespace benday::cpu
#endif
