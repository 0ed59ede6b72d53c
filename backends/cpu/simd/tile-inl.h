// A strip of a meets a panel of b in a tile of accumulators that fills the
// registers.

// Highway includes this once for each instruction set.
#if defined(BENDAY_BACKENDS_CPU_SIMD_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BENDAY_BACKENDS_CPU_SIMD_TILE_INL_H_
#undef BENDAY_BACKENDS_CPU_SIMD_TILE_INL_H_
#else
#define BENDAY_BACKENDS_CPU_SIMD_TILE_INL_H_
#endif

#include <array>
#include <cstdint>

#include "backends/cpu/simd/gemm.h"
#include "backends/cpu/simd/packing-inl.h"
#include "backends/cpu/simd/vector-inl.h"
#include "hwy/cache_control.h"

HWY_BEFORE_NAMESPACE();
namespace benday::cpu::HWY_NAMESPACE {

// The terms of a sum between one prefetch and the next.
inline constexpr int64_t kTermsPerTurn = kLineFloats;

// Walks through the next strip during each first tile, and else the pieces.
class Prefetcher {
 public:
  explicit Prefetcher(const Prefetches& prefetches)
      : row_step_(prefetches.strips.row_step),
        line_step_(prefetches.strips.line_step),
        piece_(prefetches.pieces()),
        end_(piece_ + prefetches.count()) {}

  // As the strip at `row` starts.
  HWY_INLINE void Start(const Prefetches::Strips& strips,
                        const Product& product, int64_t row) {
    strip_ = row + kStripRows >= product.m || strips.second == nullptr
                 ? strips.after_last
                 : strips.second + row / kStripRows * strips.strip_step;
    strip_lines_ = strip_ != nullptr ? product.k / kTermsPerTurn : 0;
  }

  HWY_INLINE void TakeTurn() {
    if (strip_lines_ > 0) {
      --strip_lines_;
#pragma GCC unroll 6
      for (int64_t i = 0; i < kStripRows; ++i) {
        hwy::Prefetch(strip_ + i * row_step_);
      }
      strip_ += line_step_;
    } else if (piece_ != end_) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < Prefetches::kPieceFloats; i += kLineFloats) {
        hwy::Prefetch(*piece_ + i);
      }
      ++piece_;
    }
  }

 private:
  const float* strip_ = nullptr;
  int64_t strip_lines_ = 0;
  int64_t row_step_;
  int64_t line_step_;
  const float* const* piece_;
  const float* const* end_;
};

// The common layouts have code in which their strides are constants.
enum class Layout : uint8_t { kAny, kPackedB, kBothPacked, kScattered };

using Rows = std::array<const float*, kStripRows>;

// The compiler keeps these in registers only if they are not const, and every
// loop over them is unrolled.
template <int kRows, int kVectors>
using Sums = std::array<std::array<Vec, kVectors>, kRows>;

// Left to itself, the compiler moves the sums among the registers, and spills.
template <bool kPairs>
HWY_INLINE void Accumulate(Vec x, Vec y, Vec& sum) {
#if HWY_TARGET <= HWY_AVX2
  if constexpr (kPairs) {
    asm volatile("vdpbf16ps %2, %1, %0"
                 : "+v"(sum.raw)
                 : "v"(x.raw), "v"(y.raw));
  } else {
    asm volatile("vfmadd231ps %2, %1, %0"
                 : "+v"(sum.raw)
                 : "v"(x.raw), "v"(y.raw));
  }
#else
  sum = hn::MulAdd(x, y, sum);
#endif
}

// Adds a row of b, times `a_of(i)`, to each row i.
template <bool kPairs, int kRows, int kVectors, typename Column>
HWY_INLINE void AddTerm(Column a_of, const float* b, int64_t panel_stride,
                        Sums<kRows, kVectors>& sums) {
  std::array<Vec, kVectors> row;
#pragma GCC unroll 4
  for (int j = 0; j < kVectors; ++j) {
    row[j] = Whole::Load(b + j / kTileVectors * panel_stride +
                         j % kTileVectors * kLanes);
  }
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) {
    const Vec factor = Splat(a_of(i));
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j)
      Accumulate<kPairs>(factor, row[j], sums[i][j]);
  }
}

// The factors of a tile's sums, from their first step on.
struct TileTerms {
  const float* a;
  const float* b;
  int64_t steps;
};

// `aside.TakeTurn()` does other work, at an even pace, in the shadow of the
// sums.
template <bool kPairs, int kRows, int kVectors, Layout kLayout, typename Aside>
HWY_INLINE Sums<kRows, kVectors> SumTile(const Product& strip, TileTerms terms,
                                         int64_t panel_stride, Aside& aside,
                                         const Rows& rows = {}) {
  const float* a = terms.a;
  const float* b = terms.b;
  const bool a_transposed = kLayout == Layout::kAny
                                ? strip.a.transposed
                                : kLayout == Layout::kBothPacked;
  const int64_t a_stride =
      kLayout == Layout::kBothPacked ? kStripRows : strip.a.stride;
  const int64_t a_row_step = a_transposed ? 1 : a_stride;
  const int64_t a_step = a_transposed ? a_stride : 1;
  const int64_t b_step =
      kLayout == Layout::kAny ? strip.b.stride : kTileColumns;
  int64_t term = 0;

  Sums<kRows, kVectors> sums;
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) sums[i][j] = Zero();
  }
  const auto a_of = [&](int i) __attribute__((always_inline)) {
    return kLayout == Layout::kScattered ? rows[i][term] : a[i * a_row_step];
  };
  const auto add_term = [&]() HWY_ATTR __attribute__((always_inline)) {
    AddTerm<kPairs, kRows, kVectors>(a_of, b, panel_stride, sums);
    if constexpr (kLayout == Layout::kScattered) {
      ++term;
    } else {
      a += a_step;
    }
    b += b_step;
  };
  int64_t left = terms.steps;
  for (; left >= kTermsPerTurn; left -= kTermsPerTurn) {
    aside.TakeTurn();
    if constexpr (kLayout == Layout::kAny) {
#pragma GCC unroll 4
      for (int p = 0; p < kTermsPerTurn; ++p) add_term();
    } else {
#pragma GCC unroll 16
      for (int p = 0; p < kTermsPerTurn; ++p) add_term();
    }
  }
#pragma GCC unroll 1
  for (; left > 0; --left) add_term();
  return sums;
}

template <int kRows>
HWY_INLINE void PrefetchTile(const float* corner, int64_t stride,
                             bool to_write) {
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i, corner += stride) {
#pragma GCC unroll 4
    for (int64_t j = 0; j < kTileColumns; j += kLineFloats) {
      to_write ? PrefetchToWrite(corner + j) : hwy::Prefetch(corner + j);
    }
  }
}

}  // namespace benday::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
