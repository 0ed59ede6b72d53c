// Transposes, and copies of a product's operands in the order that it reads.

// Highway includes this once for each instruction set.
#if defined(BENDAY_BACKENDS_CPU_SIMD_PACKING_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef BENDAY_BACKENDS_CPU_SIMD_PACKING_INL_H_
#undef BENDAY_BACKENDS_CPU_SIMD_PACKING_INL_H_
#else
#define BENDAY_BACKENDS_CPU_SIMD_PACKING_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cstdint>

#include "backends/cpu/simd/gemm.h"
#include "backends/cpu/simd/vector-inl.h"
#include "hwy/cache_control.h"

HWY_BEFORE_NAMESPACE();
namespace benday::cpu::HWY_NAMESPACE {

inline constexpr int kTileVectors =
    kLanes >= 16 ? 4 : 2;  // By the register count.
inline constexpr int64_t kTileColumns = kTileVectors * kLanes;

// A line that another core has read must be claimed before it can be written,
// which a plain prefetch does not do.
HWY_INLINE void PrefetchToWrite(const void* line) {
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

// The columns of kLanes rows of four floats.
HWY_INLINE std::array<Vec, 4> LoadColumns(const float* from, int64_t stride) {
  std::array<Vec, 4> rows;
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    rows[i] = LoadQuads(kTag, from + i * stride, stride);
  }
  const Vec even_low = hn::InterleaveLower(kTag, rows[0], rows[2]);
  const Vec even_high = hn::InterleaveUpper(kTag, rows[0], rows[2]);
  const Vec odd_low = hn::InterleaveLower(kTag, rows[1], rows[3]);
  const Vec odd_high = hn::InterleaveUpper(kTag, rows[1], rows[3]);
  return {hn::InterleaveLower(kTag, even_low, odd_low),
          hn::InterleaveUpper(kTag, even_low, odd_low),
          hn::InterleaveLower(kTag, even_high, odd_high),
          hn::InterleaveUpper(kTag, even_high, odd_high)};
}

HWY_INLINE void TransposeQuads(const float* from, int64_t from_stride,
                               float* to, int64_t to_stride) {
  const auto four = LoadColumns(from, from_stride);
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) Whole::Store(four[i], to + i * to_stride);
}

inline HWY_NOINLINE void TransposeEdge(const float* from, int64_t from_stride,
                                       int64_t rows, int64_t columns, float* to,
                                       int64_t to_stride) {
  // Partial stores are slow on some processors.
  if (rows * columns <= 4 * kLanes) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) {
        to[j * to_stride + i] = from[i * from_stride + j];
      }
    }
    return;
  }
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

// For fewer than kLanes rows of kLanes columns, into results that are adjacent,
// as the taps of filters are. Each store's excess is overwritten by the next.
inline HWY_NOINLINE void TransposeDensely(const float* from,
                                          int64_t from_stride, int64_t rows,
                                          float* to) {
  std::array<Vec, kLanes> square;
#pragma GCC unroll 16
  for (int64_t i = 0; i < kLanes; ++i) {
    square[i] = Whole::Load(from + std::min(i, rows - 1) * from_stride);
  }
  TransposeSquare(square);
#pragma GCC unroll 16
  for (int64_t j = 0; j + 1 < kLanes; ++j)
    Whole::Store(square[j], to + j * rows);
  Partial{rows}.Store(square.back(), to + (kLanes - 1) * rows);
}

inline void Transpose(const float* from, int64_t from_stride, int64_t rows,
                      int64_t columns, float* to, int64_t to_stride) {
  int64_t first = 0;
  // Narrow vectors take several turns, so that each line is written at once.
  for (; kLanes < kLineFloats && columns % kLineFloats == 0 &&
         first + kLineFloats <= rows;
       first += kLineFloats) {
    for (int64_t j = 0; j < columns; j += kLineFloats) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < kLineFloats; i += kLanes) {
#pragma GCC unroll 4
        for (int64_t quad = j; quad < j + kLineFloats; quad += 4) {
          TransposeQuads(from + (first + i) * from_stride + quad, from_stride,
                         to + quad * to_stride + first + i, to_stride);
        }
      }
    }
  }
  for (int64_t i = first; i < rows; i += kLanes) {
    for (int64_t j = 0; j < columns; j += kLanes) {
      const float* source = from + i * from_stride + j;
      float* target = to + j * to_stride + i;
      if (rows == to_stride && rows < kLanes && 2 * rows >= kLanes &&
          j + kLanes <= columns) {
        TransposeDensely(source, from_stride, rows, target);
        continue;
      }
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

// One element at a time, from term `first` on, for up to kLanes columns.
inline HWY_NOINLINE void WidenEdge(const Matrix& b, int64_t first,
                                   int64_t depth, int64_t columns, float* to) {
  const auto* halves = reinterpret_cast<const hwy::bfloat16_t*>(b.data);
  const int64_t term_step = b.transposed ? 1 : 2 * b.stride;
  const int64_t column_step = b.transposed ? 2 * b.stride : 1;
  for (int64_t p = first; p < depth; ++p) {
    for (int64_t j = 0; j < kLanes; ++j) {
      to[p * kTileColumns + j] =
          j < columns
              ? hwy::F32FromBF16(halves[p * term_step + j * column_step])
              : 0;
    }
  }
}

// Transposes the pairs, which are half as many, and only then parts them.
HWY_INLINE void WidenColumns(const Matrix& b, int64_t depth, float* to) {
  const hn::RebindToUnsigned<Tag> bits;
  const int64_t stride = b.stride;
  const float* from = b.data;
  int64_t done = 0;
  for (float* row = to; done + 8 <= depth; done += 8, from += 4) {
    const auto four = LoadColumns(from, stride);
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i, row += 2 * kTileColumns) {
      const auto pairs = hn::BitCast(bits, four[i]);
      Whole::Store(hn::BitCast(kTag, hn::ShiftLeft<16>(pairs)), row);
      Whole::Store(hn::BitCast(kTag, hn::And(pairs, hn::Set(bits, 0xFFFF0000))),
                   row + kTileColumns);
    }
  }
  if (done < depth) WidenEdge(b, done, depth, kLanes, to);
}

// As PackB(), for a b that is paired.
inline void WidenB(const Matrix& b, int64_t depth, int64_t columns,
                   float* panels) {
  const auto place = [=](int64_t column) {
    const int64_t within = column % kTileColumns;
    return panels + (column - within) * depth + within;
  };
  const int64_t whole = columns / kLanes * kLanes;
  if (whole < columns) {
    WidenEdge(b.From(0, whole), 0, depth, columns - whole, place(whole));
  }
  if (b.transposed) {
    for (int64_t j = 0; j < whole; j += kLanes) {
      WidenColumns(b.From(0, j), depth, place(j));
    }
    return;
  }
  constexpr int64_t kRowsAtOnce = 8;  // As in PackB().
  const hn::Rebind<hwy::bfloat16_t, Tag> narrow;
  const int64_t stride = b.stride;
  for (int64_t first = 0; first < depth; first += kRowsAtOnce) {
    const int64_t rows = std::min(kRowsAtOnce, depth - first);
    for (int64_t j = 0; j < whole; j += kLanes) {
      const float* from = b.data + first * stride + j / 2;
      float* to = place(j) + first * kTileColumns;
      for (int64_t p = 0; p < rows; ++p, from += stride, to += kTileColumns) {
        const auto* halves = reinterpret_cast<const hwy::bfloat16_t*>(from);
        Whole::Store(hn::PromoteTo(kTag, hn::LoadU(narrow, halves)), to);
        hwy::Prefetch(from + 2 * kRowsAtOnce * stride);
      }
    }
  }
}

inline void PackB(const Matrix& b, int64_t depth, int64_t columns,
                  float* panels) {
  if (b.paired) return WidenB(b, depth, columns, panels);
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

inline void PackA(const Matrix& a, int64_t rows, int64_t depth, float* strips,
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

}  // namespace benday::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
