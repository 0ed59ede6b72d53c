#include "backends/cpu/simd/updates.h"

#include <array>
#include <cstdint>

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/updates.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// Must follow foreach_target.h.
#include "backends/cpu/simd/tile-inl.h"
#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace benday::cpu::HWY_NAMESPACE {
namespace {

// The weight and then its state.
template <size_t kCount>
using Vectors = std::array<Vec, kCount>;

// The gradient's scale, and then the coefficients, of which the decay is the
// first.
class Scalars {
 public:
  explicit HWY_INLINE Scalars(const UpdateRun& run) {
    for (size_t i = 0; i < all_.size(); ++i) all_[i] = Splat(run.scalars[i]);
  }

  HWY_INLINE Vec operator[](size_t coefficient) const {
    return all_[coefficient + 1];
  }
  HWY_INLINE Vec Scaled(Vec gradient) const { return all_[0] * gradient; }
  HWY_INLINE Vec Decayed(Vec gradient, Vec weight) const {
    return hn::MulAdd(all_[1], weight, Scaled(gradient));
  }

 private:
  Vectors<std::tuple_size_v<decltype(UpdateRun::scalars)>> all_;
};

HWY_INLINE Vectors<1> Sgd(Vectors<1> old, Vec raw, const Scalars& k) {
  return {hn::NegMulAdd(k[1], k.Decayed(raw, old[0]), old[0])};
}

HWY_INLINE Vectors<2> Momentum(Vectors<2> old, Vec raw, const Scalars& k) {
  const Vec g = k.Decayed(raw, old[0]);
  const Vec v = hn::MulAdd(k[1], old[1], k[2] * g);
  return {hn::NegMulAdd(k[4], v, hn::NegMulAdd(k[3], g, old[0])), v};
}

// With no scale, decay, dampening or Nesterov's term, which is the default.
// It gives the same bits.
bool IsPlainMomentum(const UpdateRun& run) {
  const auto& scalars = run.scalars;
  return scalars[0] == 1 && scalars[1] == 0 && scalars[3] == 1 &&
         scalars[4] == 0;
}

HWY_INLINE Vectors<2> PlainMomentum(Vectors<2> old, Vec raw, const Scalars& k) {
  const Vec v = hn::MulAdd(k[1], old[1], raw);
  return {hn::NegMulAdd(k[4], v, old[0]), v};
}

HWY_INLINE Vectors<2> MomentumAhead(Vectors<2> old, Vec raw, const Scalars& k) {
  const Vec v = hn::MulAdd(k[2], k.Scaled(raw), old[1]);
  const Vec w = old[0] - hn::MulAdd(k[3], k.Decayed(raw, old[0]), k[4] * v);
  return {w, hn::MulAdd(k[1], v, k[2] * k[0] * w)};
}

// Lamb's direction adds what Adam's step subtracts.
template <bool kAdds>
HWY_INLINE Vectors<3> Adam(Vectors<3> old, Vec raw, const Scalars& k) {
  const Vec g = k.Decayed(raw, old[0]);
  const Vec m = hn::MulAdd(k[2], old[1], k[3] * g);
  const Vec v = hn::MulAdd(k[4], old[2], k[5] * g * g);
  const Vec direction = m / (hn::Sqrt(v) + k[7]);
  const Vec w = k[1] * old[0];
  return {kAdds ? hn::MulAdd(k[6], direction, w)
                : hn::NegMulAdd(k[6], direction, w),
          m, v};
}

HWY_INLINE bool HaveSameBits(Vec x, Vec y) {
  const hn::RebindToUnsigned<Tag> bits;
  return hn::AllTrue(bits, hn::BitCast(bits, x) == hn::BitCast(bits, y));
}

template <size_t kCount, typename Part>
HWY_INLINE Vectors<kCount> LoadOld(const UpdateRun& run, int64_t at,
                                   Part part) {
  Vectors<kCount> old;
#pragma GCC unroll 3
  for (size_t j = 0; j < kCount; ++j) {
    old[j] = part.Load(run.old_values[j] + at);
  }
  return old;
}

template <size_t kCount, auto kFormula, bool kScalarGradient>
HWY_INLINE void UpdateRow(const UpdateRun& run, const Scalars& scalars,
                          int64_t row) {
  const float* gradient = run.gradient + row * run.gradient_stride;
  ForEachVector(run.count, [&](int64_t i, auto part) HWY_ATTR {
    const int64_t at = row * run.stride + i;
    const Vectors<kCount> old = LoadOld<kCount>(run, at, part);
    const Vectors<kCount> values = kFormula(
        old, kScalarGradient ? Splat(*gradient) : part.Load(gradient + i),
        scalars);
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
  const Scalars scalars(run);
  for (int64_t row = 0; row < run.rows; ++row) {
    if (run.gradient_is_scalar) {
      UpdateRow<kCount, kFormula, true>(run, scalars, row);
    } else {
      UpdateRow<kCount, kFormula, false>(run, scalars, row);
    }
  }
}

// Calls `body(row, vector, offset)` for a tile whose rows are `stride` apart.
template <typename Body>
HWY_INLINE HWY_FLATTEN void ForEachInTile(int64_t stride, const Body& body) {
#pragma GCC unroll 6
  for (int i = 0; i < kStripRows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kTileVectors; ++j) body(i, j, i * stride + j * kLanes);
  }
}

template <size_t kCount, auto kFormula>
HWY_INLINE void UpdateTile(Sums<kStripRows, kTileVectors>& gradient,
                           const UpdateRun& run, const Scalars& scalars,
                           int64_t corner) {
  // A load waits for any store to the same offset in another page, which is
  // common here, and Adam's stores wait for a root and a quotient.
  constexpr bool kLoadsFirst = kCount == 3;
  std::array<std::array<Vectors<kCount>, kTileVectors>, kStripRows> old;
  if constexpr (kLoadsFirst) {
    ForEachInTile(run.stride, [&](int i, int j, int64_t at) HWY_ATTR {
      old[i][j] = LoadOld<kCount>(run, corner + at, Whole());
    });
    asm volatile("" : : "r"(&old) : "memory");  // Leaves them on the stack.
  }
  ForEachInTile(run.stride, [&](int i, int j, int64_t at) HWY_ATTR {
    Vectors<kCount> values = kFormula(
        kLoadsFirst ? old[i][j] : LoadOld<kCount>(run, corner + at, Whole()),
        gradient[i][j], scalars);
#pragma GCC unroll 3
    for (size_t t = 0; t < kCount; ++t) {
      Whole::Store(values[t], run.new_values[t] + corner + at);
    }
  });
}

template <size_t kCount, auto kFormula>
HWY_FLATTEN void UpdateOnProduct(const UpdateRun& given, const Product& product,
                                 Spacing spacing,
                                 const Prefetches& prefetches) {
  const UpdateRun run = given;
  const Scalars scalars(run);
  Prefetcher prefetcher(prefetches);
  const int64_t addend_stride = product.addend.stride;
  const float* a = product.a.data;
  for (int64_t row = 0; row < product.m;
       row += kStripRows, a += spacing.strips) {
    prefetcher.Start(prefetches.strips, product, row);
    const float* b = product.b.data;
    for (int64_t column = 0; column < product.n;
         column += kTileColumns, b += spacing.panels) {
      const int64_t corner = row * run.stride + column;
#pragma GCC unroll 3
      for (size_t t = 0; t < kCount; ++t) {
        PrefetchTile<kStripRows>(run.new_values[t] + corner, run.stride,
                                 /*to_write=*/true);
      }
      const float* addend = product.addend.From(row, column).data;
      if (addend != nullptr) {
        PrefetchTile<kStripRows>(addend, addend_stride, /*to_write=*/false);
      }
      auto sums = SumTile<kStripRows, kTileVectors, Layout::kBothPacked>(
          product, a, b, 0, prefetcher);
      if (addend != nullptr) {
        ForEachInTile(addend_stride, [&](int i, int j, int64_t at) HWY_ATTR {
          sums[i][j] += Whole::Load(addend + at);
        });
      }
      UpdateTile<kCount, kFormula>(sums, run, scalars, corner);
    }
  }
}

void MomentumOnProduct(const UpdateRun& run, const Product& product,
                       Spacing spacing, const Prefetches& prefetches) {
  auto* code = IsPlainMomentum(run) ? UpdateOnProduct<2, PlainMomentum>
                                    : UpdateOnProduct<2, Momentum>;
  code(run, product, spacing, prefetches);
}

}  // namespace

UpdateRoutines MakeUpdateRoutines() {
  return {.sgd = {Update<1, Sgd>, UpdateOnProduct<1, Sgd>},
          .momentum = {Update<2, Momentum>, MomentumOnProduct},
          .momentum_ahead = {Update<2, MomentumAhead>,
                             UpdateOnProduct<2, MomentumAhead>},
          .adam = {Update<3, Adam<false>>, UpdateOnProduct<3, Adam<false>>},
          .lamb_direction = {Update<3, Adam<true>>, nullptr}};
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
