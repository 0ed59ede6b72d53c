#include "backends/cpu/simd/maxima.h"

#include <cstdint>

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/maxima.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// Must follow foreach_target.h.
#include "backends/cpu/simd/math-inl.h"
#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace benday::cpu::HWY_NAMESPACE {
namespace {

template <typename Part>
HWY_INLINE Vec MaximaFrom(PoolWindow window, int64_t channel, Part part) {
  Vec best = Splat(-kInfinity);
  for (const int64_t offset : window.offsets) {
    best = Larger(best, part.Load(window.image + offset + channel));
  }
  return best;
}

void Find(const PoolWindow& window, float* maxima) {
  ForEachVector(window.channels, [=](int64_t i, auto part) HWY_ATTR {
    part.Store(MaximaFrom(window, i, part), maxima + i);
  });
}

void Route(const PoolWindow& window, const float* gradients, float* dx) {
  ForEachVector(window.channels, [=](int64_t i, auto part) HWY_ATTR {
    const Vec best = MaximaFrom(window, i, part);
    Vec pending = part.Load(gradients + i);
    for (const int64_t offset : window.offsets) {
      const Vec value = part.Load(window.image + offset + i);
      const auto wins = hn::Or(value == best, hn::IsNaN(value));
      float* to = dx + offset + i;
      part.Store(part.Load(to) + hn::IfThenElseZero(wins, pending), to);
      pending = hn::IfThenZeroElse(wins, pending);
    }
  });
}

}  // namespace

MaximumRoutines MakeMaximumRoutines() { return {Find, Route}; }

}  // namespace benday::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace benday::cpu {

HWY_EXPORT(MakeMaximumRoutines);

MaximumRoutines GetMaximumRoutines() {
  return HWY_DYNAMIC_DISPATCH(MakeMaximumRoutines)();
}

}  // namespace benday::cpu
#endif
