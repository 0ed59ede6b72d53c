// The f32 vector of the instruction set being compiled, and loops over it.

// Highway includes this once for each instruction set.
#if defined(BENDAY_BACKENDS_CPU_SIMD_VECTOR_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef BENDAY_BACKENDS_CPU_SIMD_VECTOR_INL_H_
#undef BENDAY_BACKENDS_CPU_SIMD_VECTOR_INL_H_
#else
#define BENDAY_BACKENDS_CPU_SIMD_VECTOR_INL_H_
#endif

#include <array>
#include <cstdint>
#include <limits>

#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace benday::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<float>;
using Vec = hn::Vec<Tag>;
inline constexpr Tag kTag;
inline constexpr int64_t kLanes = hn::MaxLanes(kTag);
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE Vec Zero() { return hn::Zero(kTag); }
HWY_INLINE Vec Splat(float x) { return hn::Set(kTag, x); }

// How a loop's body reaches memory: in whole vectors, or in the first lanes of
// one. Keep() replaces the other lanes, and Load() makes them zero.
struct Whole {
  static HWY_INLINE Vec Load(const float* from) {
    return hn::LoadU(kTag, from);
  }
  static HWY_INLINE void Store(Vec x, float* to) { hn::StoreU(x, kTag, to); }
  static HWY_INLINE Vec Keep(Vec x, Vec /*others*/) { return x; }

  static constexpr int64_t count = kLanes;  // NOLINT(*-identifier-naming)
};

struct Partial {
  HWY_INLINE Vec Load(const float* from) const {
    return hn::LoadN(kTag, from, count);
  }
  HWY_INLINE void Store(Vec x, float* to) const {
    hn::StoreN(x, kTag, to, count);
  }
  HWY_INLINE Vec Keep(Vec x, Vec others) const {
    return hn::IfThenElse(hn::FirstN(kTag, count), x, others);
  }

  int64_t count;
};

// Calls `body(index, Whole or Partial)` to cover `count` elements.
template <typename Body>
HWY_INLINE HWY_FLATTEN void ForEachVector(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) body(i, Whole());
  if (i < count) body(i, Partial{count - i});
}

// Calls `store(index, part, compute(index, part))`. Long formulas are computed
// several at a time, which lets the compiler interleave their steps: the
// processor does not look far enough ahead to do so.
template <typename Compute, typename Store>
HWY_INLINE HWY_FLATTEN void MapVectors(int64_t count, const Compute& compute,
                                       const Store& store) {
  constexpr int kAtOnce = 4;
  int64_t i = 0;
  for (; i + kAtOnce * kLanes <= count; i += kAtOnce * kLanes) {
    std::array<decltype(compute(0, Whole())), kAtOnce> results;
#pragma GCC unroll 4
    for (int j = 0; j < kAtOnce; ++j) {
      results[j] = compute(i + j * kLanes, Whole());
    }
#pragma GCC unroll 4
    for (int j = 0; j < kAtOnce; ++j)
      store(i + j * kLanes, Whole(), results[j]);
  }
  ForEachVector(count - i, [&](int64_t j, auto part) HWY_ATTR {
    store(i + j, part, compute(i + j, part));
  });
}

}  // namespace benday::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
