#include "backends/cpu/simd/updates.h"

#include <array>
#include <cstdint>
#include <type_traits>
#include <utility>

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

HWY_INLINE Vectors<3> AdamMoments(Vectors<3> old, Vec raw, const Scalars& k) {
  const Vec g = k.Decayed(raw, old[0]);
  return {old[0], hn::MulAdd(k[2], old[1], k[3] * g),
          hn::MulAdd(k[4], old[2], k[5] * g * g)};
}

// Lamb's direction adds what Adam's step subtracts.
template <bool kAdds>
HWY_INLINE Vec AdamStep(Vec weight, Vec m, Vec v, const Scalars& k) {
  const Vec direction = m / (hn::Sqrt(v) + k[7]);
  return kAdds ? hn::MulAdd(k[6], direction, k[1] * weight)
               : hn::NegMulAdd(k[6], direction, k[1] * weight);
}

template <bool kAdds>
HWY_INLINE Vectors<3> Adam(Vectors<3> old, Vec raw, const Scalars& k) {
  const auto [w, m, v] = AdamMoments(old, raw, k);
  return {AdamStep<kAdds>(w, m, v, k), m, v};
}

// Has a bit set once it has been given an infinity or a NaN.
template <size_t kCount>
HWY_INLINE Vec Watch(Vec seen, const Vectors<kCount>& values) {
  const Vec telling = values[kCount == 3 ? 2 : 0];
  return hn::Or(seen, hn::Sub(telling, telling));
}

HWY_INLINE void Report(const UpdateRun& run, Vec seen) {
  if (!hn::AllTrue(kTag, seen == Zero())) *run.unsound = true;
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
  // Other cores hold copies of a weight that they have read, and a store would
  // wait for those to go.
  constexpr int64_t kAhead = 256;
  const int64_t claimed = kScalarGradient ? 0 : run.count - kAhead;
  Vec seen = Zero();
  ForEachVector(run.count, [&](int64_t i, auto part) HWY_ATTR {
    const int64_t at = row * run.stride + i;
    for (size_t j = 0; i < claimed && j < kCount; ++j) {
      PrefetchToWrite(run.new_values[j] + at + kAhead);
    }
    const Vectors<kCount> old = LoadOld<kCount>(run, at, part);
    const Vectors<kCount> values = kFormula(
        old, kScalarGradient ? Splat(*gradient) : part.Load(gradient + i),
        scalars);
    if constexpr (!kScalarGradient) seen = Watch(seen, values);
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
  Report(run, seen);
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

// Updates each tile during the next one's sums, a little in each turn, where
// waiting for its lines and its divisions costs nothing. Meanwhile it claims
// the next one's lines.
//
// Adam's whole formula takes longer than the processor can run ahead, so its
// weights are left to `kSecondRound`.
template <size_t kCount, auto kFormula, auto kSecondRound>
class TileUpdater {
 public:
  HWY_INLINE TileUpdater(const UpdateRun& run, const Scalars& scalars,
                         const float* addend, Prefetcher& prefetcher,
                         float* sums)
      : run_(run),
        scalars_(scalars),
        addend_(addend),
        prefetcher_(prefetcher),
        sums_(sums) {}

  HWY_INLINE void StartTile(int64_t corner) {
    pending_ = std::exchange(corner_, corner);
    done_ = 0;
  }

  HWY_INLINE void TakeTurn() {
    prefetcher_.TakeTurn();
    if (done_ < kSteps) Step();
  }

  HWY_INLINE void EndTile(Sums<kStripRows, kTileVectors> sums) {
    while (done_ < kSteps) Step();
#pragma GCC unroll 6
    for (int i = 0; i < kStripRows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < kTileVectors; ++j) {
        Whole::Store(sums[i][j], sums_ + i * kTileColumns + j * kLanes);
      }
    }
  }

  HWY_INLINE void Finish() {
    StartTile(corner_);
    while (done_ < kSteps) Step();
    Report(run_, Whole::Load(sums_ + kSeen));
  }

  // Follows the sums, which need the registers.
  static constexpr int64_t kSeen = kStripRows * kTileColumns;

 private:
  static constexpr bool kTwoRounds =
      !std::is_null_pointer_v<decltype(kSecondRound)>;
  static constexpr int64_t kSteps = (kTwoRounds ? 2 : 1) * kStripRows;

  HWY_INLINE void Step() {
    const int64_t row = done_++;
    if constexpr (kTwoRounds) {
      if (row >= kStripRows) return StepWeights(row - kStripRows);
    }
    const int64_t place = row * run_.stride;
#pragma GCC unroll 3
    for (size_t t = 0; t < kCount; ++t) {
      PrefetchTile<1>(run_.new_values[t] + corner_ + place, 0,
                      /*to_write=*/true);
    }
    if (addend_ != nullptr)
      PrefetchTile<1>(addend_ + corner_ + place, 0, /*to_write=*/false);
    if (pending_ >= 0) UpdateRow(pending_ + place, sums_ + row * kTileColumns);
  }

  HWY_INLINE void UpdateRow(int64_t at, const float* sums) const {
    Vec seen = Whole::Load(sums_ + kSeen);
#pragma GCC unroll 4
    for (int j = 0; j < kTileVectors; ++j, at += kLanes) {
      Vec gradient = Whole::Load(sums + j * kLanes);
      if (addend_ != nullptr) gradient += Whole::Load(addend_ + at);
      Vectors<kCount> values =
          kFormula(LoadOld<kCount>(run_, at, Whole()), gradient, scalars_);
      seen = Watch(seen, values);
#pragma GCC unroll 3
      for (size_t t = kTwoRounds ? 1 : 0; t < kCount; ++t) {
        Whole::Store(values[t], run_.new_values[t] + at);
      }
    }
    Whole::Store(seen, sums_ + kSeen);
  }

  HWY_INLINE void StepWeights(int64_t row) const {
    if (pending_ < 0) return;
    int64_t at = pending_ + row * run_.stride;
#pragma GCC unroll 4
    for (int j = 0; j < kTileVectors; ++j, at += kLanes) {
      Whole::Store(kSecondRound(Whole::Load(run_.old_values[0] + at),
                                Whole::Load(run_.new_values[1] + at),
                                Whole::Load(run_.new_values[2] + at), scalars_),
                   run_.new_values[0] + at);
    }
  }

  const UpdateRun& run_;
  const Scalars& scalars_;
  const float* addend_;
  Prefetcher& prefetcher_;
  float* sums_;           // Of the pending tile.
  int64_t pending_ = -1;  // The offsets of that tile and of the next.
  int64_t corner_ = -1;
  int64_t done_ = 0;  // Of the steps.
};

template <bool kPairs, size_t kCount, auto kFormula,
          auto kSecondRound = nullptr>
HWY_FLATTEN void UpdateOnProduct(const UpdateRun& run, const Product& product,
                                 Spacing spacing,
                                 const Prefetches& prefetches) {
  Scalars scalars(run);
  // They must stay in memory, since the sums need the registers.
  asm volatile("" : : "r"(&scalars) : "memory");
  Prefetcher prefetcher(prefetches);
  alignas(Vec) std::array<float, kStripRows * kTileColumns + kLanes> sums;
  Whole::Store(Zero(), &sums[kStripRows * kTileColumns]);
  TileUpdater<kCount, kFormula, kSecondRound> updater(
      run, scalars, product.addend.data, prefetcher, sums.data());
  const float* a = product.a.data;
  for (int64_t row = 0; row < product.m;
       row += kStripRows, a += spacing.strips) {
    prefetcher.Start(prefetches.strips, product, row);
    const float* b = product.b.data;
    for (int64_t column = 0; column < product.n;
         column += kTileColumns, b += spacing.panels) {
      updater.StartTile(row * run.stride + column);
      updater.EndTile(
          SumTile<kPairs, kStripRows, kTileVectors, Layout::kBothPacked>(
              product, {a, b, product.k}, 0, updater));
    }
  }
  updater.Finish();
}

void UpdateByMomentum(const UpdateRun& run) {
  IsPlainMomentum(run) ? Update<2, PlainMomentum>(run)
                       : Update<2, Momentum>(run);
}

template <bool kPairs>
void MomentumOnProduct(const UpdateRun& run, const Product& product,
                       Spacing spacing, const Prefetches& prefetches) {
  auto* code = IsPlainMomentum(run) ? UpdateOnProduct<kPairs, 2, PlainMomentum>
                                    : UpdateOnProduct<kPairs, 2, Momentum>;
  code(run, product, spacing, prefetches);
}

template <bool kPairs>
UpdateRoutines RoutinesFor() {
  return {.sgd = {Update<1, Sgd>, UpdateOnProduct<kPairs, 1, Sgd>},
          .momentum = {UpdateByMomentum, MomentumOnProduct<kPairs>},
          .momentum_ahead = {Update<2, MomentumAhead>,
                             UpdateOnProduct<kPairs, 2, MomentumAhead>},
          .adam = {Update<3, Adam<false>>,
                   UpdateOnProduct<kPairs, 3, AdamMoments, AdamStep<false>>},
          .lamb_direction = {Update<3, Adam<true>>, nullptr}};
}

}  // namespace

UpdateRoutines MakeUpdateRoutines([[maybe_unused]] bool of_pairs) {
#if HWY_TARGET == HWY_AVX3
  if (of_pairs) return RoutinesFor</*kPairs=*/true>();
#endif
  return RoutinesFor</*kPairs=*/false>();
}

}  // namespace benday::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace benday::cpu {

HWY_EXPORT(MakeUpdateRoutines);

UpdateRoutines GetUpdateRoutines(Factors factors) {
  return HWY_DYNAMIC_DISPATCH(MakeUpdateRoutines)(
      GetGemmRoutines(factors).has_pairs);
}

}  // namespace benday::cpu
#endif
