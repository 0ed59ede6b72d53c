#include "backends/cpu/simd/updates.h"

#include <array>
#include <cstdint>

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/updates.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// Must follow foreach_target.h.
#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace benday::cpu::HWY_NAMESPACE {
namespace {

// The weight and then its state.
template <size_t kCount>
using Vectors = std::array<Vec, kCount>;

struct Gradient {
  Vec scaled;
  Vec decayed;  // With the weight's decay added.
};

// Each formula gets the coefficients, of which the decay is the first.
HWY_INLINE Vectors<1> Sgd(Vectors<1> old, Gradient g, const float* k) {
  return {hn::NegMulAdd(Splat(k[1]), g.decayed, old[0])};
}

HWY_INLINE Vectors<2> Momentum(Vectors<2> old, Gradient g, const float* k) {
  const Vec v = hn::MulAdd(Splat(k[1]), old[1], Splat(k[2]) * g.decayed);
  return {old[0] - hn::MulAdd(Splat(k[3]), g.decayed, Splat(k[4]) * v), v};
}

HWY_INLINE Vectors<2> MomentumAhead(Vectors<2> old, Gradient g,
                                    const float* k) {
  const Vec v = hn::MulAdd(Splat(k[2]), g.scaled, old[1]);
  const Vec w = old[0] - hn::MulAdd(Splat(k[3]), g.decayed, Splat(k[4]) * v);
  return {w, hn::MulAdd(Splat(k[1]), v, Splat(k[2] * k[0]) * w)};
}

// Lamb's direction adds what Adam's step subtracts.
template <int kSign>
HWY_INLINE Vectors<3> Adam(Vectors<3> old, Gradient gradient, const float* k) {
  const Vec g = gradient.decayed;
  const Vec m = hn::MulAdd(Splat(k[2]), old[1], Splat(k[3]) * g);
  const Vec v = hn::MulAdd(Splat(k[4]), old[2], Splat(k[5]) * g * g);
  const Vec direction = m / (hn::Sqrt(v) + Splat(k[7]));
  return {hn::MulAdd(Splat(kSign * k[6]), direction, Splat(k[1]) * old[0]), m,
          v};
}

HWY_INLINE bool HaveSameBits(Vec x, Vec y) {
  const hn::RebindToUnsigned<Tag> bits;
  return hn::AllTrue(bits, hn::BitCast(bits, x) == hn::BitCast(bits, y));
}

template <size_t kCount, auto kFormula, bool kScalarGradient>
HWY_INLINE void UpdateRow(const UpdateRun& run, int64_t row) {
  const float* gradient = run.gradient + row * run.gradient_stride;
  ForEachVector(run.count, [&](int64_t i, auto part) HWY_ATTR {
    const int64_t at = row * run.stride + i;
    Vectors<kCount> old;
    for (size_t j = 0; j < kCount; ++j) {
      old[j] = part.Load(run.old_values[j] + at);
    }
    const Vec raw =
        kScalarGradient ? Splat(*gradient) : part.Load(gradient + i);
    const Vec scaled = Splat(run.scalars[0]) * raw;
    const Vec decayed = hn::MulAdd(Splat(run.scalars[1]), old[0], scaled);
    const Vectors<kCount> values =
        kFormula(old, {scaled, decayed}, run.scalars.data() + 1);
    for (size_t j = 0; j < kCount; ++j) {
      // The state of a table's rows is zero until their token is first seen.
      // Leaving those lines clean saves writing them back.
      if (kScalarGradient && j > 0 && run.new_values[j] == run.old_values[j] &&
          HaveSameBits(values[j], old[j])) {
        continue;
      }
      part.Store(values[j], run.new_values[j] + at);
    }
  });
}

template <size_t kCount, auto kFormula>
void Update(const UpdateRun& given) {
  const UpdateRun run = given;  // Or each store would force a reload.
  for (int64_t row = 0; row < run.rows; ++row) {
    if (run.gradient_is_scalar) {
      UpdateRow<kCount, kFormula, true>(run, row);
    } else {
      UpdateRow<kCount, kFormula, false>(run, row);
    }
  }
}

}  // namespace

UpdateRoutines MakeUpdateRoutines() {
  return {Update<1, Sgd>, Update<2, Momentum>, Update<2, MomentumAhead>,
          Update<3, Adam<-1>>, Update<3, Adam<1>>};
}

}  // namespace benday::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace benday::cpu {

HWY_EXPORT(MakeUpdateRoutines);

UpdateRoutines GetUpdateRoutines() {
  return HWY_DYNAMIC_DISPATCH(MakeUpdateRoutines)();
}

}  // namespace benday::cpu
#endif
