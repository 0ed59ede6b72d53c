// A strip of a meets each panel of b in a tile of accumulators that fills the
// registers.

#include "backends/cpu/simd/gemm.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/gemm.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// Must follow foreach_target.h.
#include "backends/cpu/simd/vector-inl.h"
#include "hwy/cache_control.h"

HWY_BEFORE_NAMESPACE();
namespace benday::cpu::HWY_NAMESPACE {
namespace {

constexpr int kTileVectors = kLanes >= 16 ? 4 : 2;  // By the register count.
constexpr int64_t kTileColumns = kTileVectors * kLanes;
constexpr int64_t kLineFloats = 16;

// The terms of a sum between one prefetch and the next.
constexpr int64_t kBeat = 16;

// A line that another core has read must be claimed before it can be written,
// which a plain prefetch does not do.
HWY_INLINE void PrefetchToWrite(const float* line) {
  asm("prefetchw (%0)" : : "r"(line));
}

HWY_INLINE void TransposeSquare(std::array<Vec, kLanes>& rows) {
#pragma GCC unroll 4
  for (int64_t round = 1; round < kLanes; round *= 2) {
    const std::array<Vec, kLanes> old = rows;
#pragma GCC unroll 8
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      const Vec low = old[i];
      const Vec high = old[i + kLanes / 2];
      rows[2 * i] = hn::InterleaveWholeLower(kTag, low, high);
      rows[2 * i + 1] = hn::InterleaveWholeUpper(kTag, low, high);
    }
  }
}

// Four floats from every fourth row. Loads put them in place, which is far
// cheaper than shuffling across the halves of a vector.
template <typename D>
HWY_INLINE hn::Vec<D> LoadQuads(D tag, const float* from, int64_t stride) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(tag, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(
        tag, LoadQuads(half, from + hn::MaxLanes(half) * stride, stride),
        LoadQuads(half, from, stride));
  }
}

// Transposes kLanes rows of four columns.
HWY_INLINE void TransposeQuads(const float* from, int64_t from_stride,
                               float* to, int64_t to_stride) {
  std::array<Vec, 4> rows;
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    rows[i] = LoadQuads(kTag, from + i * from_stride, from_stride);
  }
  const Vec even_low = hn::InterleaveLower(kTag, rows[0], rows[2]);
  const Vec even_high = hn::InterleaveUpper(kTag, rows[0], rows[2]);
  const Vec odd_low = hn::InterleaveLower(kTag, rows[1], rows[3]);
  const Vec odd_high = hn::InterleaveUpper(kTag, rows[1], rows[3]);
  Whole::Store(hn::InterleaveLower(kTag, even_low, odd_low), to);
  Whole::Store(hn::InterleaveUpper(kTag, even_low, odd_low), to + to_stride);
  Whole::Store(hn::InterleaveLower(kTag, even_high, odd_high),
               to + 2 * to_stride);
  Whole::Store(hn::InterleaveUpper(kTag, even_high, odd_high),
               to + 3 * to_stride);
}

HWY_NOINLINE void TransposeEdge(const float* from, int64_t from_stride,
                                int64_t rows, int64_t columns, float* to,
                                int64_t to_stride) {
  std::array<Vec, kLanes> square;
  for (int64_t i = 0; i < kLanes; ++i) {
    square[i] =
        i < rows ? Partial{columns}.Load(from + i * from_stride) : Zero();
  }
  TransposeSquare(square);
  for (int64_t j = 0; j < columns; ++j) {
    Partial{rows}.Store(square[j], to + j * to_stride);
  }
}

void Transpose(const float* from, int64_t from_stride, int64_t rows,
               int64_t columns, float* to, int64_t to_stride) {
  for (int64_t i = 0; i < rows; i += kLanes) {
    for (int64_t j = 0; j < columns; j += kLanes) {
      const float* source = from + i * from_stride + j;
      float* target = to + j * to_stride + i;
      if (i + kLanes > rows || j + kLanes > columns) {
        TransposeEdge(source, from_stride, std::min(kLanes, rows - i),
                      std::min(kLanes, columns - j), target, to_stride);
        continue;
      }
#pragma GCC unroll 4
      for (int64_t quad = 0; quad < kLanes; quad += 4) {
        TransposeQuads(source + quad, from_stride, target + quad * to_stride,
                       to_stride);
      }
    }
  }
}

void PackB(const Matrix& b, int64_t depth, int64_t columns, float* panels) {
  if (b.transposed) {
    for (int64_t j = 0; j < columns; j += kTileColumns) {
      float* panel = panels + j * depth;
      const int64_t width = std::min(kTileColumns, columns - j);
      for (int64_t p = 0; width % kLanes != 0 && p < depth; ++p) {
        Whole::Store(Zero(),
                     panel + p * kTileColumns + width / kLanes * kLanes);
      }
      Transpose(b.data + j * b.stride, b.stride, width, depth, panel,
                kTileColumns);
    }
    return;
  }
  // Panels are often a multiple of 4 kB apart, so each gets several rows at a
  // time before the others push its lines out of the L1 cache.
  constexpr int64_t kRowsAtOnce = 8;
  const int64_t whole = columns / kTileColumns * kTileColumns;
  const int64_t stride = b.stride;
  for (int64_t first = 0; first < depth; first += kRowsAtOnce) {
    const int64_t rows = std::min(kRowsAtOnce, depth - first);
    for (int64_t j = 0; j < columns; j += kTileColumns) {
      const float* from = b.data + first * stride + j;
      float* to = panels + j * depth + first * kTileColumns;
      for (int64_t p = 0; p < rows; ++p, from += stride, to += kTileColumns) {
        ForEachVector(j < whole ? kTileColumns : columns - whole,
                      [&](int64_t i, auto part) HWY_ATTR {
                        Whole::Store(part.Load(from + i), to + i);
                      });
        hwy::Prefetch(from + 2 * kRowsAtOnce * stride);
        PrefetchToWrite(to + kRowsAtOnce * kTileColumns);
      }
    }
  }
}

void PackA(const Matrix& a, int64_t rows, int64_t depth, float* strips,
           int64_t strip_stride) {
  constexpr int64_t kCopied = 8;  // Each copy's excess is overwritten.
  const hn::CappedTag<float, kCopied> tag;
  const int64_t stride = a.stride;
  // No more streams than the L1 cache has ways.
  constexpr int64_t kRowsAtOnce = 8;
  for (int64_t first = 0; first < depth; first += kRowsAtOnce) {
    const int64_t count = std::min(kRowsAtOnce, depth - first);
    for (int64_t i = 0; i < rows; i += kStripRows) {
      const float* from = a.data + first * stride + i;
      float* to = strips + i / kStripRows * strip_stride + first * kStripRows;
      // Eight strips are as wide as this writes, and take a row ahead each.
      for (int64_t line = 0; line < kRowsAtOnce * kStripRows;
           line += kLineFloats) {
        hwy::Prefetch(a.data +
                      (first + 2 * kRowsAtOnce + i / kStripRows) * stride +
                      line);
        PrefetchToWrite(to + 2 * kRowsAtOnce * kStripRows + line);
      }
      if (i + kStripRows > rows || count < kRowsAtOnce) {
        for (int64_t p = 0; p < count; ++p) {
          for (int64_t j = 0; j < std::min(kStripRows, rows - i); ++j) {
            to[p * kStripRows + j] = from[p * stride + j];
          }
        }
      } else if (i + kCopied > rows || hn::MaxLanes(tag) < kCopied) {
#pragma GCC unroll 8
        for (int64_t p = 0; p < kRowsAtOnce; ++p) {
          hwy::CopyBytes<kStripRows * sizeof(float)>(from + p * stride,
                                                     to + p * kStripRows);
        }
      } else {
#pragma GCC unroll 8
        for (int64_t p = 0; p < kRowsAtOnce; ++p) {
          hn::StoreU(hn::LoadU(tag, from + p * stride), tag,
                     to + p * kStripRows);
        }
      }
    }
  }
}

// Walks through the pieces in a given number of beats.
class Prefetcher {
 public:
  Prefetcher(const Prefetches& prefetches, int64_t beats)
      : pieces_(prefetches.pieces()),
        step_((prefetches.count() << kFractionBits) / (beats + 1)) {}

  HWY_INLINE void Beat() {
    const float* piece = pieces_[position_ >> kFractionBits];
    position_ += step_;
#pragma GCC unroll 4
    for (int64_t i = 0; i < Prefetches::kPieceFloats; i += kLineFloats) {
      hwy::Prefetch(piece + i);
    }
  }

 private:
  static constexpr int kFractionBits = 16;

  const float* const* pieces_;
  int64_t step_;
  int64_t position_ = 0;
};

// The common layouts have code in which their strides are constants.
enum class Layout : uint8_t { kAny, kPackedB, kBothPacked };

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
                                         Prefetcher& prefetcher) {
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
      const Vec factor = Splat(a[i * a_row_step]);
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) Accumulate(factor, row[j], sums[i][j]);
    }
    a += a_step;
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
  const auto for_each_line = [&](const Matrix& matrix, auto prefetch) {
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (int64_t j = 0; j < kTileColumns; j += kLineFloats) {
        prefetch(matrix.data + i * matrix.stride + column + j);
      }
    }
  };
  if (prefetches.written[0].data == nullptr) return;
  for (const Matrix& matrix : prefetches.written) {
    if (matrix.data != nullptr) for_each_line(matrix, PrefetchToWrite);
  }
  if (strip.addend.data != nullptr)
    for_each_line(strip.addend, hwy::Prefetch<float>);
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
  const int64_t tiles = (strip.n + kTileColumns - 1) / kTileColumns;
  Prefetcher prefetcher(prefetches, tiles * (strip.k / kBeat));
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
  return {kTileColumns, PackA, PackB, Multiply, Transpose};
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
