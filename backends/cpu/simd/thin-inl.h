// A product of two matrices whose terms are their stored rows, and of which one
// has few columns, as in the gradients of a low-rank branch. The wide one is
// used so little that a packed copy would double the time.

// Highway includes this once for each instruction set.
#if defined(BENDAY_BACKENDS_CPU_SIMD_THIN_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BENDAY_BACKENDS_CPU_SIMD_THIN_INL_H_
#undef BENDAY_BACKENDS_CPU_SIMD_THIN_INL_H_
#else
#define BENDAY_BACKENDS_CPU_SIMD_THIN_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>

#include "backends/cpu/simd/gemm.h"
#include "backends/cpu/simd/tile-inl.h"
#include "backends/cpu/simd/vector-inl.h"
#include "core/base/rounding.h"
#include "hwy/cache_control.h"

HWY_BEFORE_NAMESPACE();
namespace benday::cpu::HWY_NAMESPACE {

inline constexpr int kThinVectors = 3;
inline constexpr int64_t kThinTileColumns = kThinVectors * kLanes;
static_assert(kThinGrain % kThinTileColumns == 0);

inline constexpr int64_t kThinTermsPerTurn = 8;

// Fetches an area in order, a grain at a time, and then stays at its last row.
class GrainFetcher {
 public:
  explicit GrainFetcher(const Area& area) : area_(area) {}

  HWY_INLINE void TakeTurn() {
#pragma GCC unroll 4
    for (int64_t i = 0; i < kThinGrain; i += kLineFloats) {
      hwy::Prefetch(area_.data + column_ + i);
    }
    column_ += kThinGrain;
    if (column_ < area_.columns) return;
    column_ = 0;
    if (--area_.rows > 0) area_.data += area_.stride;
  }

 private:
  Area area_;
  int64_t column_ = 0;
};

// `thin` has kThinTileRows floats for each term.
template <typename Part>
HWY_INLINE void AddThinTile(const float* thin, const Area& wide, Part part,
                            GrainFetcher& next, float* to) {
  constexpr int kVectors = std::is_same_v<Part, Whole> ? kThinVectors : 1;
  Sums<kThinTileRows, kVectors> sums;
#pragma GCC unroll 4
  for (int i = 0; i < kThinTileRows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      sums[i][j] = Whole::Load(to + i * kThinGrain + j * kLanes);
    }
  }
  const float* terms = wide.data;
  const auto add_term = [&]() HWY_ATTR __attribute__((always_inline)) {
    std::array<Vec, kVectors> row;
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) row[j] = part.Load(terms + j * kLanes);
#pragma GCC unroll 4
    for (int i = 0; i < kThinTileRows; ++i) {
      const Vec factor = Splat(thin[i]);
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) {
        Accumulate</*kPairs=*/false>(factor, row[j], sums[i][j]);
      }
    }
    thin += kThinTileRows;
    terms += wide.stride;
  };
  int64_t left = wide.rows;
#pragma GCC unroll 1
  for (; left >= kThinTermsPerTurn; left -= kThinTermsPerTurn) {
    next.TakeTurn();
#pragma GCC unroll 8
    for (int p = 0; p < kThinTermsPerTurn; ++p) add_term();
  }
#pragma GCC unroll 1
  for (; left > 0; --left) add_term();
#pragma GCC unroll 4
  for (int i = 0; i < kThinTileRows; ++i, to += kThinGrain) {
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      Whole::Store(sums[i][j], to + j * kLanes);
    }
  }
}

// `sums` has `rows` rows, and `thin` is packed.
template <typename Part>
HWY_NOINLINE void AddThinTiles(const float* thin, int64_t rows, Area wide,
                               int64_t begin, int64_t end, Part part,
                               GrainFetcher next, float* sums) {
  // The tiles alone would fetch too slowly for so few rows.
  const int64_t more_turns =
      kThinTileColumns * wide.rows * kThinTileRows / (kThinGrain * rows) -
      wide.rows / kThinTermsPerTurn;
  for (int64_t column = begin; column < end; column += kThinTileColumns) {
    const int64_t within = column % kThinGrain;
    float* to = sums + (column - within) * rows + within;
    for (int64_t i = 0; i < rows; i += kThinTileRows) {
      for (int64_t turn = 0; turn < more_turns; ++turn) next.TakeTurn();
      AddThinTile(thin + i * wide.rows,
                  {wide.data + column, wide.stride, wide.rows}, part, next,
                  to + i * kThinGrain);
    }
  }
}

// Copies some terms as AddThinTile() reads them, with zeros up to a whole tile.
inline void PackThin(const Area& thin, float* to) {
  const hn::FixedTag<float, kThinTileRows> quad;
  for (int64_t i = 0; i < thin.columns; i += kThinTileRows) {
    const int64_t count = thin.columns - i;
    for (int64_t p = 0; p < thin.rows; ++p, to += kThinTileRows) {
      const float* row = thin.data + p * thin.stride + i;
      hn::StoreU(count >= kThinTileRows ? hn::LoadU(quad, row)
                                        : hn::LoadN(quad, row, count),
                 quad, to);
      hwy::Prefetch(row + thin.rows * thin.stride);
    }
  }
}

inline void MultiplyThin(const Area& thin, const Area& wide, float* sums) {
  // Rows that are a multiple of this apart crowd into two sets of the L1 cache.
  constexpr int64_t kCrowding = 512;
  constexpr int64_t kDeepest = 32;
  const int64_t depth = wide.stride % kCrowding == 0 ? kDeepest / 2 : kDeepest;
  const int64_t rows = RoundUp(thin.columns, kThinTileRows);
  const int64_t whole = wide.columns / kThinTileColumns * kThinTileColumns;
  std::fill_n(sums, rows * RoundUp(wide.columns, kThinGrain), 0.0F);
  std::array<float, kThinRows * kDeepest> packed;
  for (int64_t first = 0; first < wide.rows; first += depth) {
    PackThin(thin.Rows(first, depth), packed.data());
    const GrainFetcher next(wide.Rows(first + depth, depth));
    const Area terms = wide.Rows(first, depth);
    AddThinTiles(packed.data(), rows, terms, 0, whole, Whole(), next, sums);
    for (int64_t column = whole; column < wide.columns; column += kLanes) {
      AddThinTiles(packed.data(), rows, terms, column, column + 1,
                   Partial{std::min(kLanes, wide.columns - column)}, next,
                   sums);
    }
  }
}

}  // namespace benday::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
