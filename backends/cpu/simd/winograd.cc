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

// Each transform along one axis, at the points 0, 1, -1 and infinity.
struct Small {
  static constexpr size_t kSide = kSmallSide;

  static HWY_INLINE Line<4> OfTaps(Line<3> g) {
    const Vec half = Splat(0.5F);
    const Vec outer = (g[0] + g[2]) * half;
    return {g[0], hn::MulAdd(g[1], half, outer),
            hn::NegMulAdd(g[1], half, outer), g[2]};
  }

  static HWY_INLINE Line<4> OfPixels(Line<4> d) {
    return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
  }

  static HWY_INLINE Line<2> OfProducts(Line<4> m) {
    return {m[0] + m[1] + m[2], m[1] - m[2] - m[3]};
  }

  static HWY_INLINE Line<4> OfResultGradients(Line<2> y) {
    return {y[0], y[0] + y[1], y[0] - y[1], hn::Neg(y[1])};
  }

  static HWY_INLINE Line<3> OfPointGradients(Line<4> u) {
    const Vec half = Splat(0.5F);
    const Vec inner = (u[1] + u[2]) * half;
    return {u[0] + inner, (u[1] - u[2]) * half, inner + u[3]};
  }
};

// At 0, a, -a, b, -b and infinity. These have under half the error of the usual
// 1 and 2, and their powers are exact.
struct Large {
  static constexpr size_t kSide = kLargeSide;
  static constexpr float kA = 0.625F;
  static constexpr float kB = 1.5F;
  static constexpr float kAA = kA * kA;
  static constexpr float kBB = kB * kB;

  // The weights of Lagrange's interpolation.
  static constexpr float kAtZero = 1 / (kAA * kBB);
  static constexpr float kAtA = 1 / (2 * kAA * (kAA - kBB));
  static constexpr float kAtB = 1 / (2 * kBB * (kBB - kAA));

  static HWY_INLINE Vec Plus(Vec x, float factor, Vec y) {
    return hn::MulAdd(Splat(factor), y, x);
  }

  static HWY_INLINE Line<6> OfTaps(Line<3> g) {
    const Vec a = Plus(g[0], kAA, g[2]) * Splat(kAtA);
    const Vec b = Plus(g[0], kBB, g[2]) * Splat(kAtB);
    return {g[0] * Splat(kAtZero),     Plus(a, kA * kAtA, g[1]),
            Plus(a, -kA * kAtA, g[1]), Plus(b, kB * kAtB, g[1]),
            Plus(b, -kB * kAtB, g[1]), g[2]};
  }

  static HWY_INLINE Line<6> OfPixels(Line<6> d) {
    const Vec even_a = Plus(d[4], -kBB, d[2]);
    const Vec odd_a = Plus(d[3], -kBB, d[1]);
    const Vec even_b = Plus(d[4], -kAA, d[2]);
    const Vec odd_b = Plus(d[3], -kAA, d[1]);
    return {Plus(even_a, -kAA, Plus(d[2], -kBB, d[0])),
            Plus(even_a, kA, odd_a),
            Plus(even_a, -kA, odd_a),
            Plus(even_b, kB, odd_b),
            Plus(even_b, -kB, odd_b),
            Plus(Plus(d[5], -kBB, d[3]), -kAA, odd_a)};
  }

  static HWY_INLINE Line<4> OfProducts(Line<6> m) {
    const Vec even_a = m[1] + m[2];
    const Vec odd_a = m[1] - m[2];
    const Vec even_b = m[3] + m[4];
    const Vec odd_b = m[3] - m[4];
    return {m[0] + even_a + even_b, Plus(odd_a * Splat(kA), kB, odd_b),
            Plus(even_a * Splat(kAA), kBB, even_b),
            Plus(Plus(m[5], kA * kAA, odd_a), kB * kBB, odd_b)};
  }

  static HWY_INLINE Line<6> OfResultGradients(Line<4> y) {
    const Vec even_a = Plus(y[0], kAA, y[2]);
    const Vec odd_a = Plus(y[1], kAA, y[3]);
    const Vec even_b = Plus(y[0], kBB, y[2]);
    const Vec odd_b = Plus(y[1], kBB, y[3]);
    return {y[0],
            Plus(even_a, kA, odd_a),
            Plus(even_a, -kA, odd_a),
            Plus(even_b, kB, odd_b),
            Plus(even_b, -kB, odd_b),
            y[3]};
  }

  static HWY_INLINE Line<3> OfPointGradients(Line<6> u) {
    const Vec a = (u[1] + u[2]) * Splat(kAtA);
    const Vec b = (u[3] + u[4]) * Splat(kAtB);
    return {Plus(a + b, kAtZero, u[0]),
            Plus((u[1] - u[2]) * Splat(kA * kAtA), kB * kAtB, u[3] - u[4]),
            Plus(Plus(u[5], kAA, a), kBB, b)};
  }
};

// Applies one along both axes of a square. `load` and `store` take row-major
// positions.
template <size_t kFrom, size_t kTo, Line<kTo> (*kTransform)(Line<kFrom>),
          typename Load, typename Store>
HWY_INLINE void TransformSquare(const Load& load, const Store& store) {
  std::array<Line<kTo>, kFrom> rows;
#pragma GCC unroll 6
  for (size_t i = 0; i < kFrom; ++i) {
    Line<kFrom> row;
#pragma GCC unroll 6
    for (size_t j = 0; j < kFrom; ++j) row[j] = load(i * kFrom + j);
    rows[i] = kTransform(row);
  }
#pragma GCC unroll 6
  for (size_t j = 0; j < kTo; ++j) {
    Line<kFrom> column;
#pragma GCC unroll 6
    for (size_t i = 0; i < kFrom; ++i) column[i] = rows[i][j];
    Line<kTo> transformed = kTransform(column);
#pragma GCC unroll 6
    for (size_t i = 0; i < kTo; ++i) store(i * kTo + j, transformed[i]);
  }
}

template <typename Size, auto kLoad = Whole::Load>
HWY_FLATTEN void Filters(TapSteps taps, int64_t channels, float* points,
                         int64_t step) {
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t lane = 0; lane < kTileColumns; lane += kLanes) {
      const float* from = taps.first + channel * taps.channel + lane;
      float* to = points + channel * kTileColumns + lane;
      TransformSquare<3, Size::kSide + 2, Size::OfTaps>(
          [&](int64_t tap) HWY_ATTR { return kLoad(from + tap * taps.tap); },
          [&](int64_t point, Vec x)
              HWY_ATTR { Whole::Store(x, to + point * step); });
    }
  }
}

template <size_t kFrom, size_t kTo, Line<kTo> (*kTransform)(Line<kFrom>)>
HWY_FLATTEN void ToPoints(const Square<const float>& pixels, int64_t first,
                          int64_t channels, float* points, int64_t step) {
  ForEachVector(channels, [&](int64_t i, auto part) HWY_ATTR {
    TransformSquare<kFrom, kTo, kTransform>(
        [&](int64_t pixel)
            HWY_ATTR { return part.Load(pixels[pixel] + first + i); },
        [&](int64_t point, Vec x)
            HWY_ATTR { part.Store(x, points + point * step + i); });
  });
}

template <typename Size>
HWY_FLATTEN void Results(const float* points, int64_t step, int64_t channels,
                         const Square<float>& pixels) {
  ForEachVector(channels, [&](int64_t i, auto part) HWY_ATTR {
    TransformSquare<Size::kSide + 2, Size::kSide, Size::OfProducts>(
        [&](int64_t point)
            HWY_ATTR { return part.Load(points + point * step + i); },
        [&](int64_t pixel, Vec x)
            HWY_ATTR { part.Store(x, pixels[pixel] + i); });
  });
}

template <typename Size>
HWY_FLATTEN void FilterGradients(const float* points, int64_t step,
                                 int64_t channels, float* taps,
                                 int64_t tap_step) {
  ForEachVector(channels, [&](int64_t i, auto part) HWY_ATTR {
    TransformSquare<Size::kSide + 2, 3, Size::OfPointGradients>(
        [&](int64_t point)
            HWY_ATTR { return part.Load(points + point * step + i); },
        [&](int64_t tap, Vec x)
            HWY_ATTR { part.Store(x, taps + tap * tap_step + i); });
  });
}

template <typename Size>
WinogradRoutines RoutinesOf() {
  constexpr size_t kSpan = Size::kSide + 2;
  return {Filters<Size>, ToPoints<kSpan, kSpan, Size::OfPixels>, Results<Size>,
          ToPoints<Size::kSide, kSpan, Size::OfResultGradients>,
          FilterGradients<Size>};
}

#if HWY_TARGET == HWY_AVX3
HWY_INLINE Vec LoadRounded(const float* from) {
  return Widened(Narrowed(Whole::Load(from)));
}

HWY_FLATTEN void NarrowTile(const Square<const uint16_t>& pixels, int64_t first,
                            int64_t channels, float* points, int64_t step) {
  ForEachVector(channels, [&](int64_t i, auto part) HWY_ATTR {
    TransformSquare<6, 6, Large::OfPixels>(
        [&](int64_t pixel) HWY_ATTR {
          return LoadWidened(pixels[pixel] + first + i, part.count);
        },
        [&](int64_t point, Vec x)
            HWY_ATTR { part.Store(x, points + point * step + i); });
  });
}

template <size_t kSide, Line<4> (*kTransform)(Line<kSide>)>
HWY_FLATTEN void PairPoints(const TwoSquares& pixels, int64_t channels,
                            float* points, int64_t step) {
  for (int64_t i = 0; i < channels; i += kLanes) {
    const auto within = hn::FirstN(kNarrowTag, channels - i);
    const auto loader = [&](int tile) HWY_ATTR {
      return [&, tile](int64_t pixel) HWY_ATTR {
        return Widened(
            hn::MaskedLoad(within, kNarrowTag, pixels[tile][pixel] + i));
      };
    };
    Line<PointsOf(kSmallSide)> first;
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

WinogradRoutines MakeWinogradRoutines(int64_t side) {
  WinogradRoutines routines =
      side == kLargeSide ? RoutinesOf<Large>() : RoutinesOf<Small>();
#if HWY_TARGET == HWY_AVX3
  if (side == kLargeSide) {
    routines.rounded_filters = Filters<Large, LoadRounded>;
    routines.narrow_tile = NarrowTile;
  } else {
    routines.paired_tiles = PairPoints<4, Small::OfPixels>;
    routines.paired_result_gradients = PairPoints<2, Small::OfResultGradients>;
  }
#endif
  return routines;
}

}  // namespace benday::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace benday::cpu {

HWY_EXPORT(MakeWinogradRoutines);

WinogradRoutines GetWinogradRoutines(int64_t side) {
  return HWY_DYNAMIC_DISPATCH(MakeWinogradRoutines)(side);
}

}  // namespace benday::cpu
#endif
