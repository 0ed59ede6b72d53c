#include "backends/cpu/simd/scores.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/scores.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// Must follow foreach_target.h.
#include "backends/cpu/simd/math-inl.h"
#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace benday::cpu::HWY_NAMESPACE {
namespace {

// Rows are short, so they go side by side to hide one another's latencies.
constexpr int kAtOnce = 4;

using Vecs = std::array<Vec, kAtOnce>;

template <typename Compute>
HWY_INLINE Vecs ForRows(const Compute& compute) {
  return {compute(0), compute(1), compute(2), compute(3)};
}

// The block's last row stands in for any that it lacks.
class RowGroup {
 public:
  HWY_INLINE RowGroup(const ScoreRows& block, int64_t first)
      : keys_(block.keys) {
#pragma GCC unroll 4
    for (int i = 0; i < kAtOnce; ++i) {
      const int64_t row = std::min(first + i, block.rows - 1);
      starts_[i] = row * block.stride;
      seen_[i] = std::min(row + block.reach, block.keys);
    }
  }

  // Calls `body(column, load)` for each vector of keys that some row sees.
  // `load(from, i)` reads row i there, with `hidden` for the keys that it does
  // not see.
  template <typename Body>
  HWY_INLINE HWY_FLATTEN void ForEachSeen(float hidden,
                                          const Body& body) const {
    int64_t column = 0;
    const auto whole = [&](const float* from, int i) HWY_ATTR {
      return Whole::Load(from + starts_[i] + column);
    };
    for (; column + kLanes <= seen_.front(); column += kLanes) {
      body(column, whole);
    }
    for (; column < seen_.back(); column += kLanes) {
      body(column, [&](const float* from, int i) HWY_ATTR {
        const Partial part{std::clamp<int64_t>(seen_[i] - column, 0, kLanes)};
        return part.Keep(whole(from, i), Splat(hidden));
      });
    }
  }

  HWY_INLINE void Store(const Vecs& values, float* to) const {
#pragma GCC unroll 4
    for (int i = 0; i < kAtOnce; ++i) Whole::Store(values[i], to + starts_[i]);
  }

  // The vectors that ForEachSeen() leaves out.
  HWY_INLINE void ClearRest(float* to) const {
    for (int64_t column = (seen_.back() + kLanes - 1) & -kLanes; column < keys_;
         column += kLanes) {
      Store(Zeros(), to + column);
    }
  }

  static HWY_INLINE Vecs Zeros() { return {Zero(), Zero(), Zero(), Zero()}; }

 private:
  int64_t keys_;
  std::array<int64_t, kAtOnce> starts_;
  std::array<int64_t, kAtOnce> seen_;
};

// May drop a NaN, which spoils its row anyway.
HWY_INLINE Vecs Shifts(const RowGroup& group, const float* scores,
                       bool zero_if_masked) {
  Vecs most = ForRows([](int) HWY_ATTR { return Splat(-kInfinity); });
  group.ForEachSeen(-kInfinity, [&](int64_t, const auto& load) HWY_ATTR {
    most = ForRows([&](int i)
                       HWY_ATTR { return hn::Max(most[i], load(scores, i)); });
  });
  return ForRows([&](int i) HWY_ATTR {
    const Vec largest = hn::MaxOfLanes(kTag, most[i]);
    return zero_if_masked
               ? hn::IfThenZeroElse(largest == Splat(-kInfinity), largest)
               : largest;
  });
}

HWY_FLATTEN void Softmax(const float* scores, float* p, ScoreRows block,
                         bool zero_if_masked) {
  for (int64_t first = 0; first < block.rows; first += kAtOnce) {
    const RowGroup group(block, first);
    const Vecs shifts = Shifts(group, scores, zero_if_masked);
    Vecs sums = RowGroup::Zeros();
    group.ForEachSeen(-kInfinity, [&](int64_t at, const auto& load) HWY_ATTR {
      const Vecs powers = ForRows([&](int i) HWY_ATTR {
        return ExpOfNegative(load(scores, i) - shifts[i]);
      });
      group.Store(powers, p + at);
      sums = ForRows([&](int i) HWY_ATTR { return sums[i] + powers[i]; });
    });
    const Vecs factors = ForRows([&](int i) HWY_ATTR {
      const Vec sum = hn::SumOfLanes(kTag, sums[i]);
      return Splat(1) / hn::IfThenElse(sum == Zero(), Splat(1), sum);
    });
    group.ClearRest(p);
    group.ForEachSeen(0, [&](int64_t at, const auto& load) HWY_ATTR {
      group.Store(
          ForRows([&](int i) HWY_ATTR { return load(p, i) * factors[i]; }),
          p + at);
    });
  }
}

HWY_FLATTEN void SoftmaxGrad(const float* p, float* gradient, ScoreRows block) {
  for (int64_t first = 0; first < block.rows; first += kAtOnce) {
    const RowGroup group(block, first);
    Vecs sums = RowGroup::Zeros();
    group.ForEachSeen(0, [&](int64_t, const auto& load) HWY_ATTR {
      sums = ForRows([&](int i) HWY_ATTR {
        return hn::MulAdd(load(p, i), load(gradient, i), sums[i]);
      });
    });
    const Vecs means =
        ForRows([&](int i) HWY_ATTR { return hn::SumOfLanes(kTag, sums[i]); });
    group.ClearRest(gradient);
    group.ForEachSeen(0, [&](int64_t at, const auto& load) HWY_ATTR {
      group.Store(ForRows([&](int i) HWY_ATTR {
                    return load(p, i) * (load(gradient, i) - means[i]);
                  }),
                  gradient + at);
    });
  }
}

}  // namespace

ScoreRoutines MakeScoreRoutines() {
  return {.softmax = Softmax, .softmax_grad = SoftmaxGrad};
}

}  // namespace benday::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace benday::cpu {

HWY_EXPORT(MakeScoreRoutines);

ScoreRoutines GetScoreRoutines() {
  return HWY_DYNAMIC_DISPATCH(MakeScoreRoutines)();
}

}  // namespace benday::cpu
#endif
