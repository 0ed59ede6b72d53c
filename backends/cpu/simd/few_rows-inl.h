// A product of a few rows by a transposed b, whose terms lie side by side in
// both factors. Nothing is packed: each result is summed across a vector.

// Highway includes this once for each instruction set.
#if defined(BENDAY_BACKENDS_CPU_SIMD_FEW_ROWS_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef BENDAY_BACKENDS_CPU_SIMD_FEW_ROWS_INL_H_
#undef BENDAY_BACKENDS_CPU_SIMD_FEW_ROWS_INL_H_
#else
#define BENDAY_BACKENDS_CPU_SIMD_FEW_ROWS_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cstdint>

#include "backends/cpu/simd/matrix.h"
#include "backends/cpu/simd/tile-inl.h"
#include "backends/cpu/simd/vector-inl.h"
#include "hwy/cache_control.h"

HWY_BEFORE_NAMESPACE();
namespace benday::cpu::HWY_NAMESPACE {

inline constexpr int kDotColumns = 4;
inline constexpr int kDotRows = kLanes >= 16 ? 4 : 2;  // By the register count.

// Each group of four lanes gets its part of the four totals.
HWY_INLINE Vec FoldLanes(const std::array<Vec, kDotColumns>& x) {
  const auto fold = [](Vec low, Vec high) HWY_ATTR {
    return hn::InterleaveLower(kTag, low, high) +
           hn::InterleaveUpper(kTag, low, high);
  };
  return fold(fold(x[0], x[2]), fold(x[1], x[3]));
}

template <typename D>
HWY_INLINE auto FoldQuads(D /*tag*/, hn::Vec<D> x) {
  if constexpr (hn::MaxLanes(D()) == kDotColumns) {
    return x;
  } else {
    const hn::Half<D> half;
    return FoldQuads(half, hn::LowerHalf(half, x) + hn::UpperHalf(half, x));
  }
}

// For kRows rows from `row` on, and up to kDotColumns columns from `column` on.
template <int kRows>
HWY_NOINLINE void AddDots(const Product& p, int64_t row, int64_t column) {
  const int64_t columns = std::min<int64_t>(kDotColumns, p.n - column);
  const float* a = p.a.From(row, 0).data;
  const int64_t a_stride = p.a.stride;
  const int64_t ahead = kDotColumns * p.b.stride;
  std::array<const float*, kDotColumns> b;
  Sums<kRows, kDotColumns> sums;
#pragma GCC unroll 4
  for (int j = 0; j < kDotColumns; ++j) {
    b[j] = p.b.data + (column + std::min<int64_t>(j, columns - 1)) * p.b.stride;
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i) sums[i][j] = Zero();
  }
  const auto add_terms = [&](int64_t at, auto part) HWY_ATTR
      __attribute__((always_inline)) {
        std::array<Vec, kDotColumns> terms;
#pragma GCC unroll 4
        for (int j = 0; j < kDotColumns; ++j) {
          terms[j] = part.Load(b[j] + at);
          if (row == 0) hwy::Prefetch(b[j] + at + ahead);
        }
#pragma GCC unroll 4
        for (int i = 0; i < kRows; ++i) {
          const Vec factor = part.Load(a + i * a_stride + at);
#pragma GCC unroll 4
          for (int j = 0; j < kDotColumns; ++j) {
            Accumulate</*kPairs=*/false>(factor, terms[j], sums[i][j]);
          }
        }
      };
  const int64_t whole = p.k / kLanes * kLanes;
  for (int64_t at = 0; at < whole; at += kLanes) add_terms(at, Whole());
  if (whole < p.k) add_terms(whole, Partial{p.k - whole});

  const hn::FixedTag<float, kDotColumns> quad;
#pragma GCC unroll 4
  for (int i = 0; i < kRows; ++i) {
    float* c = p.c + (row + i) * p.c_stride + column;
    const auto totals =
        FoldQuads(kTag, FoldLanes(sums[i])) * hn::Set(quad, p.scale);
    if (columns == kDotColumns) {
      hn::StoreU(hn::LoadU(quad, c) + totals, quad, c);
    } else {
      hn::StoreN(hn::LoadN(quad, c, columns) + totals, quad, c, columns);
    }
  }
}

inline void AddAllDots(const Product& product) {
  for (int64_t column = 0; column < product.n; column += kDotColumns) {
    int64_t row = 0;
    for (; row + kDotRows <= product.m; row += kDotRows) {
      AddDots<kDotRows>(product, row, column);
    }
    for (; row + 2 <= product.m; row += 2) AddDots<2>(product, row, column);
    if (row < product.m) AddDots<1>(product, row, column);
  }
}

}  // namespace benday::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
