// A block of b is packed into panels that stay in the L2 cache. A few rows of a
// at a time then meet each panel in a tile of accumulators that fills the
// registers.

#include "backends/cpu/simd/gemm.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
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

constexpr int kTileRows = 6;
constexpr int kTileVectors = kLanes >= 16 ? 4 : 2;  // By the register count.
constexpr int64_t kTileColumns = kTileVectors * kLanes;
constexpr int64_t kMaxDepth = 512;
constexpr int64_t kLineFloats = 16;

// A transposed a is packed for this many rows at once, which then serve every
// block of b.
constexpr int64_t kBandRows = 1032;

// The floats in a block of b: what is left of the cache holds a and c.
int64_t BlockSize() {
  static const int64_t size = [] {
    constexpr int64_t kSmallest = 256 << 10;
    constexpr int64_t kLargest = 2 << 20;
    const int64_t cache_bytes = std::clamp<int64_t>(
        sysconf(_SC_LEVEL2_CACHE_SIZE), kSmallest, kLargest);
    return cache_bytes / 2 / int64_t{sizeof(float)};
  }();
  return size;
}

// The size, in whole units, of the fewest equal blocks of at most `limit`.
int64_t EvenBlock(int64_t size, int64_t limit, int64_t unit) {
  const int64_t units = (size + unit - 1) / unit;
  const int64_t most = std::max<int64_t>(limit / unit, 1);
  if (units <= most) return std::max<int64_t>(units, 1) * unit;
  const int64_t blocks = (units + most - 1) / most;
  return (units + blocks - 1) / blocks * unit;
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
      std::array<Vec, kLanes> square;
#pragma GCC unroll 16
      for (int64_t r = 0; r < kLanes; ++r) {
        square[r] = Whole::Load(source + r * from_stride);
      }
      TransposeSquare(square);
#pragma GCC unroll 16
      for (int64_t r = 0; r < kLanes; ++r) {
        Whole::Store(square[r], target + r * to_stride);
      }
    }
  }
}

// Writes panels of [depth, kTileColumns], with zeros up to a whole vector.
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
  constexpr int64_t kRowsAhead = 4;
  for (int64_t p = 0; p < depth; ++p) {
    const float* row = b.data + p * b.stride;
    float* to = panels + p * kTileColumns;
    ForEachVector(columns, [&](int64_t j, auto part) HWY_ATTR {
      const uint64_t within = static_cast<uint64_t>(j) % kTileColumns;
      hwy::Prefetch(row + kRowsAhead * b.stride + j);
      Whole::Store(part.Load(row + j), to + (j - within) * depth + within);
    });
  }
}

// Writes panels of [depth, kTileRows] from a transposed a.
void PackA(const Matrix& a, int64_t depth, int64_t rows, float* panels) {
  constexpr int64_t kRowsAtOnce =
      8;  // No more streams than the L1 cache has ways.
  for (int64_t first = 0; first < depth; first += kRowsAtOnce) {
    const int64_t count = std::min(kRowsAtOnce, depth - first);
    for (int64_t i = 0; i < rows; i += kTileRows) {
      const float* from = a.data + first * a.stride + i;
      float* to = panels + i * depth + first * kTileRows;
      if (i + kTileRows <= rows && count == kRowsAtOnce) {
        hwy::Prefetch(from + (kRowsAtOnce + i / kTileRows % 8) * a.stride);
#pragma GCC unroll 8
        for (int64_t p = 0; p < kRowsAtOnce; ++p) {
          std::memcpy(to + p * kTileRows, from + p * a.stride,
                      kTileRows * sizeof(float));
        }
        continue;
      }
      for (int64_t p = 0; p < count; ++p) {
        std::copy_n(from + p * a.stride, std::min<int64_t>(kTileRows, rows - i),
                    to + p * kTileRows);
      }
    }
  }
}

// A product of at most kTileRows by kTileColumns, whose b is not transposed and
// can be read in whole vectors.
template <int kRows, int kVectors>
void MultiplyTile(const Product& tile) {
  std::array<std::array<Vec, kVectors>, kRows> sums;
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      sums[i][j] = Zero();
      if (j * kLanes % kLineFloats != 0) continue;
      hwy::Prefetch(tile.c + i * tile.c_stride + j * kLanes);
    }
  }

  const int64_t a_row_step = tile.a.transposed ? 1 : tile.a.stride;
  const int64_t a_step = tile.a.transposed ? tile.a.stride : 1;
  const int64_t b_step = tile.b.stride;
  const float* a = tile.a.data;
  const float* b = tile.b.data;
#pragma GCC unroll 4
  for (int64_t p = tile.k; p > 0; --p, a += a_step, b += b_step) {
    std::array<Vec, kVectors> row;
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      row[j] = Whole::Load(b + j * kLanes);
    }
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
      const Vec factor = Splat(a[i * a_row_step]);
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) {
        sums[i][j] = hn::MulAdd(factor, row[j], sums[i][j]);
      }
    }
  }

  const Product t = tile;  // Or each store would force a reload.
  const Vec scale = Splat(t.scale);
  const auto finish = [&](int j,
                          auto part) HWY_ATTR __attribute__((always_inline)) {
    const int64_t column = j * kLanes;
    const Vec bias = t.bias != nullptr ? part.Load(t.bias + column) : Zero();
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
      Vec sum = hn::MulAdd(sums[i][j], scale, bias);
      if (t.addend.data != nullptr) {
        sum += part.Load(t.addend.data + i * t.addend.stride + column);
      }
      part.Store(sum, t.c + i * t.c_stride + column);
    }
  };
#pragma GCC unroll 4
  for (int j = 0; j + 1 < kVectors; ++j) finish(j, Whole());
  if (t.n == kVectors * kLanes) {
    finish(kVectors - 1, Whole());
  } else {
    finish(kVectors - 1, Partial{t.n - (kVectors - 1) * kLanes});
  }
}

template <size_t... kIndex>
constexpr auto TileTable(std::index_sequence<kIndex...> /*indices*/) {
  return std::array{
      &MultiplyTile<kIndex / kTileVectors + 1, kIndex % kTileVectors + 1>...};
}

// Each of `a_panels` and `b_panels` holds that operand packed, or is null.
void MultiplyBlock(const Product& block, const float* a_panels,
                   const float* b_panels) {
  static constexpr auto kTiles =
      TileTable(std::make_index_sequence<kTileRows * kTileVectors>());
  for (int64_t i = 0; i < block.m; i += kTileRows) {
    Product row = block.From(i, 0);
    row.m = std::min<int64_t>(row.m, kTileRows);
    if (a_panels != nullptr) row.a = {a_panels + i * block.k, kTileRows, true};
    for (int64_t j = 0; j < block.n; j += kTileColumns) {
      Product tile = row.From(0, j);
      tile.n = std::min(tile.n, kTileColumns);
      if (b_panels != nullptr) tile.b = {b_panels + j * block.k, kTileColumns};
      kTiles[(tile.m - 1) * kTileVectors + (tile.n - 1) / kLanes](tile);
    }
  }
}

// Whether `depth` rows are so few and so close that packing would not pay.
bool IsCompact(const Matrix& matrix, int64_t depth) {
  constexpr int64_t kCacheFloats = 16 << 10;
  return matrix.stride * depth <= kCacheFloats;
}

// In whole cache lines.
int64_t PackedASize(int64_t rows, int64_t depth) {
  return ((rows + kTileRows) * depth / kLineFloats + 1) * kLineFloats;
}

// For a product of at most one band and one depth.
void MultiplyBand(const Product& band, float* scratch) {
  const float* a_panels = nullptr;
  if (band.a.transposed && !IsCompact(band.a, band.k)) {
    PackA(band.a, band.k, band.m, scratch);
    a_panels = scratch;
    scratch += PackedASize(band.m, band.k);
  }
  const bool packs_b =
      band.b.transposed || !IsCompact(band.b, band.k) || band.n % kLanes != 0;
  const int64_t width = EvenBlock(
      band.n, BlockSize() / std::max<int64_t>(band.k, 1), kTileColumns);
  for (int64_t j = 0; j < band.n; j += width) {
    Product block = band.From(0, j);
    block.n = std::min(block.n, width);
    if (packs_b) PackB(block.b, block.k, block.n, scratch);
    MultiplyBlock(block, a_panels, packs_b ? scratch : nullptr);
  }
}

void Multiply(const Product& product, float* scratch) {
  const int64_t depth = EvenBlock(product.k, kMaxDepth, kLineFloats);
  const int64_t height = EvenBlock(product.m, kBandRows, kTileRows);
  for (int64_t i = 0; i < product.m; i += height) {
    Product band = product.From(i, 0);
    band.m = std::min(band.m, height);
    int64_t p = 0;
    do {  // Once even if k is zero, to write c.
      band.k = std::min(depth, product.k - p);
      band.a = product.a.From(i, p);
      band.b = product.b.From(p, 0);
      MultiplyBand(band, scratch);
      band.bias = nullptr;
      band.addend = {band.c, band.c_stride};
      p += depth;
    } while (p < product.k);
  }
}

int64_t ScratchSize(int64_t m, int64_t k, int64_t n) {
  const int64_t depth = std::min(k, kMaxDepth);
  return PackedASize(std::min(m, kBandRows), depth) +
         std::min(depth * (n + kTileColumns), BlockSize());
}

}  // namespace

GemmRoutines MakeGemmRoutines() {
  return {kTileRows, kTileColumns, ScratchSize, Multiply, Transpose};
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
