#include "backends/cpu/simd/winograd.h"

#include <array>
#include <cstddef>
#include <cstdint>

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/winograd.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// Must follow foreach_target.h.
#include "backends/cpu/simd/packing-inl.h"
#include "backends/cpu/simd/pairs-inl.h"
#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace benday::cpu::HWY_NAMESPACE {
namespace {

template <size_t kCount>
using Line = std::array<Vec, kCount>;

// Each transform along one axis.

HWY_INLINE Line<4> OfTaps(Line<3> g) {
  const Vec half = Splat(0.5F);
  const Vec outer = (g[0] + g[2]) * half;
  return {g[0], hn::MulAdd(g[1], half, outer), hn::NegMulAdd(g[1], half, outer),
          g[2]};
}

HWY_INLINE Line<4> OfPixels(Line<4> d) {
  return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
}

HWY_INLINE Line<2> OfProducts(Line<4> m) {
  return {m[0] + m[1] + m[2], m[1] - m[2] - m[3]};
}

HWY_INLINE Line<4> OfResultGradients(Line<2> y) {
  return {y[0], y[0] + y[1], y[0] - y[1], hn::Neg(y[1])};
}

HWY_INLINE Line<3> OfPointGradients(Line<4> u) {
  const Vec half = Splat(0.5F);
  const Vec inner = (u[1] + u[2]) * half;
  return {u[0] + inner, (u[1] - u[2]) * half, inner + u[3]};
}

// Applies one along both axes of a square. `load` and `store` take row-major
// positions.
template <size_t kFrom, size_t kTo, Line<kTo> (*kTransform)(Line<kFrom>),
          typename Load, typename Store>
HWY_INLINE void TransformSquare(const Load& load, const Store& store) {
  std::array<Line<kTo>, kFrom> rows;
#pragma GCC unroll 4
  for (size_t i = 0; i < kFrom; ++i) {
    Line<kFrom> row;
#pragma GCC unroll 4
    for (size_t j = 0; j < kFrom; ++j) row[j] = load(i * kFrom + j);
    rows[i] = kTransform(row);
  }
#pragma GCC unroll 4
  for (size_t j = 0; j < kTo; ++j) {
    Line<kFrom> column;
#pragma GCC unroll 4
    for (size_t i = 0; i < kFrom; ++i) column[i] = rows[i][j];
    Line<kTo> transformed = kTransform(column);
#pragma GCC unroll 4
    for (size_t i = 0; i < kTo; ++i) store(i * kTo + j, transformed[i]);
  }
}

HWY_FLATTEN void Filters(TapSteps taps, int64_t channels, float* points,
                         int64_t step) {
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t lane = 0; lane < kTileColumns; lane += kLanes) {
      const float* from = taps.first + channel * taps.channel + lane;
      float* to = points + channel * kTileColumns + lane;
      TransformSquare<3, 4, OfTaps>(
          [&](int64_t tap)
              HWY_ATTR { return Whole::Load(from + tap * taps.tap); },
          [&](int64_t point, Vec x)
              HWY_ATTR { Whole::Store(x, to + point * step); });
    }
  }
}

void Tile(const std::array<const float*, kPoints>& pixels, int64_t channels,
          float* points, int64_t step) {
  ForEachVector(channels, [&](int64_t i, auto part) HWY_ATTR {
    TransformSquare<4, 4, OfPixels>(
        [&](int64_t pixel) HWY_ATTR { return part.Load(pixels[pixel] + i); },
        [&](int64_t point, Vec x)
            HWY_ATTR { part.Store(x, points + point * step + i); });
  });
}

void Results(const float* points, int64_t step, int64_t channels,
             const std::array<float*, 4>& pixels) {
  ForEachVector(channels, [&](int64_t i, auto part) HWY_ATTR {
    TransformSquare<4, 2, OfProducts>(
        [&](int64_t point)
            HWY_ATTR { return part.Load(points + point * step + i); },
        [&](int64_t pixel, Vec x)
            HWY_ATTR { part.Store(x, pixels[pixel] + i); });
  });
}

void ResultGradients(const std::array<const float*, 4>& pixels,
                     int64_t channels, float* points, int64_t step) {
  ForEachVector(channels, [&](int64_t i, auto part) HWY_ATTR {
    TransformSquare<2, 4, OfResultGradients>(
        [&](int64_t pixel) HWY_ATTR { return part.Load(pixels[pixel] + i); },
        [&](int64_t point, Vec x)
            HWY_ATTR { part.Store(x, points + point * step + i); });
  });
}

void FilterGradients(const float* points, int64_t step, int64_t channels,
                     float* taps, int64_t tap_step) {
  ForEachVector(channels, [&](int64_t i, auto part) HWY_ATTR {
    TransformSquare<4, 3, OfPointGradients>(
        [&](int64_t point)
            HWY_ATTR { return part.Load(points + point * step + i); },
        [&](int64_t tap, Vec x)
            HWY_ATTR { part.Store(x, taps + tap * tap_step + i); });
  });
}

#if HWY_TARGET == HWY_AVX3
template <size_t kSide, Line<4> (*kTransform)(Line<kSide>)>
HWY_FLATTEN void PairPoints(const TwoSquares<kSide * kSide>& pixels,
                            int64_t channels, float* points, int64_t step) {
  const hn::Rebind<uint16_t, Tag> narrow;
  const hn::RebindToUnsigned<Tag> bits;
  for (int64_t i = 0; i < channels; i += kLanes) {
    const auto within = hn::FirstN(narrow, channels - i);
    const auto loader = [&](int tile) HWY_ATTR {
      return [&, tile](int64_t pixel) HWY_ATTR {
        const auto halves =
            hn::MaskedLoad(within, narrow, pixels[tile][pixel] + i);
        return hn::BitCast(kTag,
                           hn::ShiftLeft<16>(hn::PromoteTo(bits, halves)));
      };
    };
    Line<kPoints> first;
    TransformSquare<kSide, 4, kTransform>(
        loader(0), [&](int64_t point, Vec x) HWY_ATTR { first[point] = x; });
    TransformSquare<kSide, 4, kTransform>(
        loader(1), [&](int64_t point, Vec x) HWY_ATTR {
          Whole::Store(ZipHalves(RoundBoth(first[point], x)),
                       points + point * step + i);
        });
  }
}
#endif

}  // namespace

WinogradRoutines MakeWinogradRoutines() {
  WinogradRoutines routines = {Filters, Tile, Results, ResultGradients,
                               FilterGradients};
#if HWY_TARGET == HWY_AVX3
  routines.paired_tiles = PairPoints<4, OfPixels>;
  routines.paired_result_gradients = PairPoints<2, OfResultGradients>;
#endif
  return routines;
}

}  // namespace benday::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace benday::cpu {

HWY_EXPORT(MakeWinogradRoutines);

WinogradRoutines GetWinogradRoutines() {
  return HWY_DYNAMIC_DISPATCH(MakeWinogradRoutines)();
}

}  // namespace benday::cpu
#endif
