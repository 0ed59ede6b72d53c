// Copies of a product's operands in which each float is two terms of bfloat16,
// as the dot products of AVX-512 BF16 take them.

// Highway includes this once for each instruction set.
#if defined(BENDAY_BACKENDS_CPU_SIMD_PAIRS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BENDAY_BACKENDS_CPU_SIMD_PAIRS_INL_H_
#undef BENDAY_BACKENDS_CPU_SIMD_PAIRS_INL_H_
#else
#define BENDAY_BACKENDS_CPU_SIMD_PAIRS_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cstdint>

#include "backends/cpu/simd/gemm.h"
#include "backends/cpu/simd/packing-inl.h"
#include "backends/cpu/simd/vector-inl.h"
#include "core/base/rounding.h"
#include "hwy/cache_control.h"

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace benday::cpu::HWY_NAMESPACE {

// The elements of both, in order. Highway has the instruction only in a target
// of its own, for which all else would be compiled again.
HWY_INLINE Vec RoundBoth(Vec low, Vec high) {
  Vec both;
  asm("vcvtne2ps2bf16 %1, %2, %0"
      : "=v"(both.raw)
      : "v"(low.raw), "v"(high.raw));
  return both;
}

// As many elements of bfloat16 as a Vec has floats.
inline constexpr hn::Rebind<uint16_t, Tag> kNarrowTag;
using NarrowVec = hn::Vec<decltype(kNarrowTag)>;

HWY_INLINE NarrowVec Narrowed(Vec x) {
  NarrowVec narrow;
  asm("vcvtneps2bf16 %1, %0" : "=v"(narrow.raw) : "v"(x.raw));
  return narrow;
}

HWY_INLINE Vec Widened(NarrowVec x) {
  const hn::RebindToUnsigned<Tag> bits;
  return hn::BitCast(kTag, hn::ShiftLeft<16>(hn::PromoteTo(bits, x)));
}

HWY_INLINE Vec LoadWidened(const uint16_t* from, int64_t count) {
  return Widened(count >= kLanes ? hn::LoadU(kNarrowTag, from)
                                 : hn::LoadN(kNarrowTag, from, count));
}

HWY_INLINE void StoreNarrowed(Vec x, uint16_t* to, int64_t count) {
  count >= kLanes ? hn::StoreU(Narrowed(x), kNarrowTag, to)
                  : hn::StoreN(Narrowed(x), kNarrowTag, to, count);
}

// Pairs each element of the lower half with that of the upper.
HWY_INLINE Vec ZipHalves(Vec both) {
  const hn::Repartition<uint16_t, Tag> halves;
  static constexpr auto kOrder = [] {
    std::array<uint16_t, 2 * kLanes> order = {};
    for (size_t i = 0; i < order.size(); ++i) order[i] = i / 2 + i % 2 * kLanes;
    return order;
  }();
  return hn::BitCast(
      kTag, hn::TableLookupLanes(hn::BitCast(halves, both),
                                 hn::SetTableIndices(halves, kOrder.data())));
}

// How pairs come from stored rows: Along() makes them of neighbours, and
// Across() of two rows. Both give zeros after `count` elements.
struct FromFloats {
  static constexpr int64_t kPerFloat = 1;

  static HWY_INLINE Vec Load(const float* row, int64_t count) {
    return count >= kLanes ? Whole::Load(row) : Partial{count}.Load(row);
  }
  static HWY_INLINE Vec Along(const float* row, int64_t count) {
    return RoundBoth(Load(row, count), count > kLanes
                                           ? Load(row + kLanes, count - kLanes)
                                           : Zero());
  }
  static HWY_INLINE Vec Across(const float* row, const float* next,
                               int64_t count) {
    return ZipHalves(RoundBoth(Load(row, count),
                               next != nullptr ? Load(next, count) : Zero()));
  }
};

struct FromPairs {
  static constexpr int64_t kPerFloat = 2;

  static HWY_INLINE Vec Along(const float* row, int64_t count) {
    return FromFloats::Load(row, count >> 1);
  }
  static HWY_INLINE Vec Across(const float* row, const float* next,
                               int64_t count) {
    const hn::Half<Tag> half;
    const auto load = [=](const float* from) HWY_ATTR {
      return count >= kLanes ? hn::LoadU(half, from)
                             : hn::LoadN(half, from, count >> 1);
    };
    return ZipHalves(hn::Combine(
        kTag, next != nullptr ? load(next) : hn::Zero(half), load(row)));
  }
};

// Pairs the stored rows, of which it takes up to kWidth elements each. It
// fetches the same ones of the rows that follow.
template <typename From, int64_t kWidth>
HWY_INLINE void PairRows(const Matrix& x, int64_t rows, int64_t count,
                         float* to) {
  constexpr int64_t kRowsAhead = 16;
  const int64_t stride = x.stride;
  const float* row = x.data;
  for (; rows >= 2 && count >= kWidth; rows -= 2) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < kWidth; i += kLanes) {
      const float* from = row + i / From::kPerFloat;
      Whole::Store(From::Across(from, from + stride, kLanes), to + i);
      if (i / From::kPerFloat % kLineFloats != 0) continue;
      hwy::Prefetch(from + kRowsAhead * stride);
      hwy::Prefetch(from + (kRowsAhead + 1) * stride);
    }
    row += 2 * stride;
    to += kWidth;
  }
  for (; rows > 0; rows -= 2, row += 2 * stride, to += kWidth) {
    for (int64_t i = 0; i < std::min(count, kWidth); i += kLanes) {
      const float* from = row + i / From::kPerFloat;
      Whole::Store(
          From::Across(from, rows > 1 ? from + stride : nullptr, count - i),
          to + i);
    }
  }
}

// Up to kLanes stored rows become as many columns of a panel.
template <typename From>
HWY_INLINE void PairColumns(const Matrix& b, int64_t depth, int64_t columns,
                            float* to) {
  const int64_t stride = b.stride;
  const float* from = b.data;
  std::array<Vec, kLanes> square;
  for (; depth >= 2 * kLanes && columns >= kLanes; depth -= 2 * kLanes) {
#pragma GCC unroll 16
    for (int64_t i = 0; i < kLanes; ++i) {
      square[i] = From::Along(from + i * stride, 2 * kLanes);
    }
    TransposeSquare(square);
#pragma GCC unroll 16
    for (int64_t i = 0; i < kLanes; ++i, to += kTileColumns) {
      Whole::Store(square[i], to);
    }
    from += 2 * kLanes / From::kPerFloat;
  }
  for (; depth > 0; depth -= 2 * kLanes, from += 2 * kLanes / From::kPerFloat) {
    std::array<Vec, kLanes> edge;
    for (int64_t i = 0; i < kLanes; ++i) {
      edge[i] = i < columns ? From::Along(from + i * stride, depth) : Zero();
    }
    TransposeSquare(edge);
    for (int64_t i = 0; i < kLanes && 2 * i < depth; ++i, to += kTileColumns) {
      Whole::Store(edge[i], to);
    }
  }
}

template <typename From>
void PairB(const Matrix& b, int64_t depth, int64_t columns, float* panels) {
  const int64_t steps = CeilDiv(depth, 2);
  if (b.transposed) {
    for (int64_t j = 0; j < columns; j += kLanes) {
      const int64_t within = j % kTileColumns;
      PairColumns<From>(b.From(0, j), depth, columns - j,
                        panels + (j - within) * steps + within);
    }
    return;
  }
  constexpr int64_t kRowsAtOnce = 8;  // As in PackB().
  for (int64_t first = 0; first < depth; first += kRowsAtOnce) {
    for (int64_t j = 0; j < columns; j += kTileColumns) {
      PairRows<From, kTileColumns>(
          b.From(first, j), std::min(kRowsAtOnce, depth - first), columns - j,
          panels + j * steps + first / 2 * kTileColumns);
    }
  }
}

template <typename From>
void PairTransposedA(const Matrix& a, int64_t rows, int64_t depth,
                     float* strips, int64_t strip_stride) {
  constexpr int64_t kRows = 3 * kLanes;  // Whole vectors, and whole strips.
  constexpr int64_t kSteps = 8;
  const hn::Half<Tag> half;
  alignas(Vec) std::array<float, kSteps * kRows + kLanes> pairs = {};
  for (int64_t row = 0; row < rows; row += kRows) {
    for (int64_t first = 0; first < depth; first += 2 * kSteps) {
      const int64_t terms = std::min(2 * kSteps, depth - first);
      PairRows<From, kRows>(a.From(row, first), terms, rows - row,
                            pairs.data());
      for (int64_t i = 0; i < std::min(kRows, rows - row); i += kStripRows) {
        float* to = strips + (row + i) / kStripRows * strip_stride +
                    first / 2 * kStripRows;
        for (int64_t line = 0; line < kRows; line += kLineFloats) {
          PrefetchToWrite(to + 2 * kSteps * kStripRows + line);
        }
        // Each copy's excess is overwritten.
#pragma GCC unroll 8
        for (int64_t p = 0; 2 * p < terms; ++p) {
          hn::StoreU(hn::LoadU(half, &pairs[p * kRows + i]), half,
                     to + p * kStripRows);
        }
      }
    }
  }
}

inline void RoundRows(const Matrix& a, int64_t rows, int64_t depth, float* to,
                      int64_t stride) {
  for (int64_t row = 0; row < rows; ++row, to += stride) {
    const float* from = a.From(row, 0).data;
    int64_t i = 0;
    for (; i + 2 * kLanes <= depth; i += 2 * kLanes) {
      Whole::Store(FromFloats::Along(from + i, 2 * kLanes), to + i / 2);
    }
    if (i < depth) {
      Whole::Store(FromFloats::Along(from + i, depth - i), to + i / 2);
    }
  }
}

inline void PackPairsOfA(const Matrix& a, int64_t rows, int64_t depth,
                         float* strips, int64_t strip_stride) {
  if (!a.transposed) {
    return RoundRows(a, rows, depth, strips, strip_stride / kStripRows);
  }
  (a.paired
       ? PairTransposedA<FromPairs>
       : PairTransposedA<FromFloats>)(a, rows, depth, strips, strip_stride);
}

inline void PackPairsOfB(const Matrix& b, int64_t depth, int64_t columns,
                         float* panels) {
  (b.paired ? PairB<FromPairs> : PairB<FromFloats>)(b, depth, columns, panels);
}

}  // namespace benday::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
