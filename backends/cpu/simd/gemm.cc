// A strip of a meets each panel of b in a tile of accumulators that fills the
// registers.

#include "backends/cpu/simd/gemm.h"

#include <array>
#include <cstdint>
#include <utility>

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/gemm.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// Must follow foreach_target.h.
#include "backends/cpu/simd/packing-inl.h"
#include "backends/cpu/simd/vector-inl.h"
#include "hwy/cache_control.h"

HWY_BEFORE_NAMESPACE();
namespace benday::cpu::HWY_NAMESPACE {
namespace {

// The terms of a sum between one prefetch and the next.
constexpr int64_t kBeat = kLineFloats;

// Walks through the next strip during the first tile, and then the pieces.
class Prefetcher {
 public:
  Prefetcher(const Prefetches& prefetches, int64_t depth)
      : strip_(prefetches.strip),
        strip_beats_(strip_.data != nullptr ? depth / kBeat : 0),
        piece_(prefetches.pieces()),
        end_(piece_ + prefetches.count()) {}

  HWY_INLINE void Beat() {
    if (strip_beats_ > 0) {
      --strip_beats_;
#pragma GCC unroll 6
      for (int64_t i = 0; i < kStripRows; ++i) {
        hwy::Prefetch(strip_.data + i * strip_.row_step);
      }
      strip_.data += strip_.line_step;
    } else if (piece_ != end_) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < Prefetches::kPieceFloats; i += kLineFloats) {
        hwy::Prefetch(*piece_ + i);
      }
      ++piece_;
    }
  }

 private:
  Prefetches::Strip strip_;
  int64_t strip_beats_;
  const float* const* piece_;
  const float* const* end_;
};

// The common layouts have code in which their strides are constants.
enum class Layout : uint8_t { kAny, kPackedB, kBothPacked, kScattered };

using Rows = std::array<const float*, kStripRows>;

template <int kRows, int kVectors>
using Sums = std::array<std::array<Vec, kVectors>, kRows>;

// Left to itself, the compiler moves the sums among the registers, and spills.
HWY_INLINE void Accumulate(Vec x, Vec y, Vec& sum) {
#if HWY_TARGET <= HWY_AVX2
  asm volatile("vfmadd231ps %2, %1, %0"
               : "+v"(sum.raw)
               : "v"(x.raw), "v"(y.raw));
#else
  sum = hn::MulAdd(x, y, sum);
#endif
}

template <int kRows, int kVectors, Layout kLayout>
HWY_INLINE Sums<kRows, kVectors> SumTile(const Product& strip, const float* b,
                                         int64_t panel_stride,
                                         Prefetcher& prefetcher,
                                         const Rows& rows = {}) {
  const bool a_transposed = kLayout == Layout::kAny
                                ? strip.a.transposed
                                : kLayout == Layout::kBothPacked;
  const int64_t a_stride =
      kLayout == Layout::kBothPacked ? kStripRows : strip.a.stride;
  const int64_t a_row_step = a_transposed ? 1 : a_stride;
  const int64_t a_step = a_transposed ? a_stride : 1;
  const int64_t b_step =
      kLayout == Layout::kAny ? strip.b.stride : kTileColumns;
  const float* a = strip.a.data;
  int64_t term = 0;

  Sums<kRows, kVectors> sums;
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) sums[i][j] = Zero();
  }
  const auto add_term = [&]() HWY_ATTR __attribute__((always_inline)) {
    std::array<Vec, kVectors> row;
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      row[j] = Whole::Load(b + j / kTileVectors * panel_stride +
                           j % kTileVectors * kLanes);
    }
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
      const Vec factor = Splat(
          kLayout == Layout::kScattered ? rows[i][term] : a[i * a_row_step]);
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) Accumulate(factor, row[j], sums[i][j]);
    }
    if constexpr (kLayout == Layout::kScattered) {
      ++term;
    } else {
      a += a_step;
    }
    b += b_step;
  };
  int64_t left = strip.k;
  for (; left >= kBeat; left -= kBeat) {
    prefetcher.Beat();
    if constexpr (kLayout == Layout::kAny) {
#pragma GCC unroll 4
      for (int p = 0; p < kBeat; ++p) add_term();
    } else {
#pragma GCC unroll 16
      for (int p = 0; p < kBeat; ++p) add_term();
    }
  }
#pragma GCC unroll 1
  for (; left > 0; --left) add_term();
  return sums;
}

// `last` reaches the last vector of each row.
template <int kRows, int kVectors, typename Last>
HWY_INLINE void StoreTile(const Sums<kRows, kVectors>& sums,
                          const Product& strip, int64_t column, Last last) {
  const Vec scale = Splat(strip.scale);
  const auto store = [&](int j, auto part) HWY_ATTR
      __attribute__((always_inline)) {
        const int64_t at = column + j * kLanes;
        const Vec bias =
            strip.bias != nullptr ? part.Load(strip.bias + at) : Zero();
        const float* addend = strip.addend.data;
        const int64_t addend_stride = strip.addend.stride;
        float* c = strip.c + at;
        const int64_t c_stride = strip.c_stride;
#pragma GCC unroll 6
        for (int i = 0; i < kRows; ++i) {
          Vec sum = hn::MulAdd(sums[i][j], scale, bias);
          if (addend != nullptr)
            sum += part.Load(addend + i * addend_stride + at);
          part.Store(sum, c + i * c_stride);
        }
      };
#pragma GCC unroll 4
  for (int j = 0; j + 1 < kVectors; ++j) store(j, Whole());
  store(kVectors - 1, last);
}

template <int kRows>
HWY_INLINE void PrefetchTile(const Product& strip, const Prefetches& prefetches,
                             int64_t column) {
  const auto for_each_line = [&](const Matrix& matrix, bool to_write) {
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (int64_t j = 0; j < kTileColumns; j += kLineFloats) {
        const float* line = matrix.data + i * matrix.stride + column + j;
        to_write ? PrefetchToWrite(line) : hwy::Prefetch(line);
      }
    }
  };
  if (prefetches.written[0].data == nullptr) return;
  for (const Matrix& matrix : prefetches.written) {
    if (matrix.data != nullptr) for_each_line(matrix, /*to_write=*/true);
  }
  if (strip.addend.data != nullptr)
    for_each_line(strip.addend, /*to_write=*/false);
}

// The columns after the last whole tile, which take kVectors or fewer.
template <int kRows, int kVectors>
HWY_NOINLINE void MultiplyEdge(const Product& strip, const float* b,
                               int64_t column, Prefetcher prefetcher) {
  const int64_t in_last = strip.n - column - (kVectors - 1) * kLanes;
  if constexpr (kVectors > 1) {
    if (in_last <= 0) {
      return MultiplyEdge<kRows, kVectors - 1>(strip, b, column, prefetcher);
    }
  }
  StoreTile<kRows, kVectors>(
      SumTile<kRows, kVectors, Layout::kAny>(strip, b, 0, prefetcher), strip,
      column, Partial{in_last});
}

template <int kRows, Layout kLayout>
HWY_NOINLINE void MultiplyStrip(const Product& strip, int64_t panel_stride,
                                const Prefetches& prefetches) {
  Prefetcher prefetcher(prefetches, strip.k);
  const float* b = strip.b.data;
  int64_t column = 0;
  if constexpr (kRows * kTileVectors <= 4) {
    // One panel would give too few sums to hide the latency of adding to them.
    for (; column + 2 * kTileColumns <= strip.n; column += 2 * kTileColumns) {
      StoreTile<kRows, 2 * kTileVectors>(
          SumTile<kRows, 2 * kTileVectors, kLayout>(strip, b, panel_stride,
                                                    prefetcher),
          strip, column, Whole());
      b += 2 * panel_stride;
    }
  }
  for (; column + kTileColumns <= strip.n; column += kTileColumns) {
    PrefetchTile<kRows>(strip, prefetches, column);
    StoreTile<kRows, kTileVectors>(SumTile<kRows, kTileVectors, kLayout>(
                                       strip, b, panel_stride, prefetcher),
                                   strip, column, Whole());
    b += panel_stride;
  }
  if (column < strip.n) {
    MultiplyEdge<kRows, kTileVectors>(strip, b, column, prefetcher);
  }
}

void MultiplyScattered(const ScatteredStrip& strip,
                       const Prefetches& prefetches) {
  Prefetcher prefetcher(prefetches, strip.k);
  const Rows rows = strip.a;
  for (int64_t column = 0; column < strip.n; column += kTileColumns) {
    const auto sums = SumTile<kStripRows, kTileVectors, Layout::kScattered>(
        {.k = strip.k}, strip.panels + column * strip.k, 0, prefetcher, rows);
#pragma GCC unroll 6
    for (int i = 0; i < kStripRows; ++i) {
      float* c = strip.c[i] + column;
#pragma GCC unroll 4
      for (int j = 0; j < kTileVectors; ++j) {
        Whole::Store(Whole::Load(c + j * kLanes) + sums[i][j], c + j * kLanes);
      }
    }
  }
}

template <size_t... kIndex>
constexpr auto StripsByRows(std::index_sequence<kIndex...> /*indices*/) {
  return std::array{&MultiplyStrip<kIndex + 1, Layout::kAny>...};
}

void Multiply(const Product& strip, int64_t panel_stride,
              const Prefetches& prefetches) {
  static constexpr auto kGeneral =
      StripsByRows(std::make_index_sequence<kStripRows>());
  auto* code = kGeneral[strip.m - 1];
  if (strip.m == kStripRows && strip.b.stride == kTileColumns) {
    if (!strip.a.transposed) {
      code = MultiplyStrip<kStripRows, Layout::kPackedB>;
    } else if (strip.a.stride == kStripRows) {
      code = MultiplyStrip<kStripRows, Layout::kBothPacked>;
    }
  }
  code(strip, panel_stride, prefetches);
}

}  // namespace

GemmRoutines MakeGemmRoutines() {
  return {kTileColumns, PackA, PackB, Multiply, MultiplyScattered, Transpose};
}

}  // namespace benday::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace benday::cpu {

HWY_EXPORT(MakeGemmRoutines);

GemmRoutines GetGemmRoutines() {
  return HWY_DYNAMIC_DISPATCH(MakeGemmRoutines)();
}

}  // namespace benday::cpu
#endif
