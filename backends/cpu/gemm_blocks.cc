#include "backends/cpu/gemm_blocks.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "backends/cpu/simd/gemm.h"
#include "core/base/rounding.h"

namespace benday::cpu {
namespace {

constexpr int64_t kWidestPanel = 64;
constexpr int64_t kMaxBandStrips = 128;
constexpr int64_t kMaxWidth = 512;

// A transposed a is packed when first needed, in whole cache lines.
constexpr int64_t kGroupStrips = 8;
constexpr int64_t kGroupRows = kGroupStrips * kStripRows;

// Whether `depth` rows are so few and so close that packing would not pay.
bool IsCompact(const Matrix& matrix, int64_t depth) {
  constexpr int64_t kCacheFloats = 20 << 10;
  return matrix.stride * depth <= kCacheFloats;
}

// An odd number of lines, so that a group's strips use different cache sets.
int64_t StripStride(int64_t depth) {
  return (CeilDiv(depth * kStripRows + 2, kLineFloats) | 1) * kLineFloats;
}

}  // namespace

int64_t BlockSize() {
  static const int64_t size = [] {
    constexpr int64_t kSmallest = 256 << 10;
    constexpr int64_t kLargest = 2 << 20;
    const int64_t cache_bytes = std::clamp<int64_t>(
        sysconf(_SC_LEVEL2_CACHE_SIZE), kSmallest, kLargest);
    return cache_bytes / 4 / int64_t{sizeof(float)};
  }();
  return size;
}

Blocking::Blocking(int64_t m, int64_t k, int64_t n, int threads,
                   int64_t panel_columns) {
  // Threads that share columns each pack b, and those that share rows each
  // read a, which costs a little less.
  const int64_t all_strips = CeilDiv(m, kStripRows);
  const double ideal = std::sqrt(0.75 * threads * static_cast<double>(m) /
                                 static_cast<double>(n));
  int64_t down = 1;
  for (int64_t more = 2; more <= std::min<int64_t>(threads, all_strips);
       ++more) {
    if (threads % more != 0) continue;
    if (ideal * ideal >= static_cast<double>(down * more)) down = more;
  }
  bands = RoundUp(CeilDiv(all_strips, kMaxBandStrips), down);
  strips = CeilDiv(all_strips, bands);

  const int64_t panels = CeilDiv(n, panel_columns);
  const int64_t widest =
      std::min(BlockSize() / std::max<int64_t>(k, 1), kMaxWidth);
  const int64_t fewest =
      CeilDiv(panels, std::max<int64_t>(widest / panel_columns, 1));
  width = CeilDiv(panels, RoundUp(fewest, threads / down)) * panel_columns;
  blocks = CeilDiv(n, width);
}

int64_t BlockMultiplier::ScratchSize(int64_t m, int64_t k, int64_t n,
                                     bool transposed_a) {
  const int64_t depth = std::min(k, kMaxDepth);
  const int64_t width = RoundUp(std::min(n, kMaxWidth), kWidestPanel);
  const int64_t strips = std::min(CeilDiv(m, kStripRows), kMaxBandStrips);
  return std::min(depth * width, std::max(BlockSize(), depth * kWidestPanel)) +
         kStripRows * width + (transposed_a ? strips * StripStride(depth) : 0);
}

BlockMultiplier::BlockMultiplier(const GemmRoutines& routines,
                                 const Product& product,
                                 const Blocking& blocking,
                                 const ProductHooks& hooks, float* scratch)
    : routines_(routines),
      product_(product),
      blocking_(blocking),
      hooks_(hooks),
      packs_a_(product.a.transposed && !IsCompact(product.a, product.k)),
      packs_b_(hooks.source != nullptr || product.b.transposed ||
               product.n % routines.panel_columns != 0 ||
               product.m > 8 * kStripRows || !IsCompact(product.b, product.k)),
      prefetches_((product.m + product.n) * product.k + product.m * product.n >
                  2 * BlockSize()),
      strip_stride_(StripStride(product.k)),
      b_panels_(scratch),
      sink_rows_(b_panels_ + blocking.width * product.k),
      a_strips_(sink_rows_ + blocking.width * kStripRows) {}

void BlockMultiplier::Compute(int64_t begin, int64_t end) {
  while (begin < end) {
    const int64_t part = begin / blocking_.strips;
    Enter(part / blocking_.blocks, part % blocking_.blocks);
    const int64_t first = part * blocking_.strips;
    const int64_t last = std::min(end - first, CeilDiv(part_.m, kStripRows));
    for (int64_t strip = begin - first; strip < last; ++strip) {
      ComputeStrip(strip);
    }
    begin = first + blocking_.strips;
  }
}

Product BlockMultiplier::PartOf(int64_t band, int64_t block) const {
  const int64_t height = blocking_.strips * kStripRows;
  if (band * height >= product_.m) return {};
  Product part = product_.From(band * height, block * blocking_.width);
  part.m = std::min(part.m, height);
  part.n = std::min(part.n, blocking_.width);
  return part;
}

void BlockMultiplier::Enter(int64_t band, int64_t block) {
  if (band == band_ && block == block_) return;
  if (band != band_) packed_groups_ = 0;
  part_ = PartOf(band, block);
  band_ = band;
  if (part_.m == 0) {
    block_ = -1;
    return;
  }
  if (packs_b_) {
    if (block != block_ && hooks_.source != nullptr) {
      (*hooks_.source)(block* blocking_.width, part_.n, b_panels_);
    } else if (block != block_) {
      routines_.pack_b(part_.b, part_.k, part_.n, b_panels_);
    }
    part_.b = {b_panels_, routines_.panel_columns};
  }
  block_ = block;
  const Product next =
      block + 1 < blocking_.blocks ? PartOf(band, block + 1) : Product();
  next_block_ = next.b.First(next.k, next.n);
}

Matrix BlockMultiplier::PackedA(int64_t strip) {
  const int64_t group = strip / kGroupStrips;
  if ((packed_groups_ >> group & 1) == 0) {
    packed_groups_ |= uint64_t{1} << group;
    const int64_t row = group * kGroupRows;
    routines_.pack_a(part_.a.From(row, 0), std::min(kGroupRows, part_.m - row),
                     part_.k, a_strips_ + group * kGroupStrips * strip_stride_,
                     strip_stride_);
  }
  return {a_strips_ + strip * strip_stride_, kStripRows, true};
}

void BlockMultiplier::PrefetchA(int64_t strip, Prefetches& prefetches) const {
  const int64_t next = (strip + 1) * kStripRows < part_.m ? strip + 1 : 0;
  if (!packs_a_) {
    const int64_t row = next * kStripRows;
    if (part_.a.transposed) return;
    // Backwards, or it would compete with this strip for the same cache sets.
    prefetches.strip = {part_.a.From(row, part_.k - 1).data, part_.a.stride,
                        -kLineFloats};
    return;
  }
  const int64_t group = strip / kGroupStrips + 1;
  if (const int64_t row = group * kGroupRows;
      row < part_.m && (packed_groups_ >> group & 1) == 0) {
    prefetches.Add(part_.a.From(row, 0)
                       .First(std::min(kGroupRows, part_.m - row), part_.k)
                       .Share(strip % kGroupStrips, kGroupStrips));
  } else if ((packed_groups_ >> (next / kGroupStrips) & 1) != 0) {
    prefetches.strip = {a_strips_ + next * strip_stride_, kLineFloats,
                        kStripRows * kLineFloats};
  }
}

void BlockMultiplier::ComputeStrip(int64_t strip) {
  Product rows = part_.From(strip * kStripRows, 0);
  rows.m = std::min(rows.m, kStripRows);
  if (packs_a_) rows.a = PackedA(strip);
  if (hooks_.sink != nullptr) {
    rows.c = sink_rows_;
    rows.c_stride = blocking_.width;
  }

  const int64_t row = (band_ * blocking_.strips + strip) * kStripRows;
  const int64_t column = block_ * blocking_.width;
  Prefetches prefetches;
  if (prefetches_) {
    PrefetchA(strip, prefetches);
    prefetches.Add(next_block_.Share(strip, blocking_.strips));
  }
  if (prefetches_ || !hooks_.later.empty()) {
    prefetches.written[0] = {rows.c, rows.c_stride};
    for (size_t i = 0;
         hooks_.sink != nullptr && i < hooks_.sink->written.size(); ++i) {
      prefetches.written[i] = hooks_.sink->written[i].From(row, column);
    }
  }
  for (const Area& area : hooks_.later) {
    prefetches.Add(area.Share(block_ * blocking_.strips + strip,
                              blocking_.blocks * blocking_.strips));
  }
  routines_.multiply(rows, routines_.panel_columns * (packs_b_ ? rows.k : 1),
                     prefetches);
  if (hooks_.sink != nullptr) {
    hooks_.sink->take(row, column, {rows.c, rows.c_stride, rows.m, rows.n});
  }
}

}  // namespace benday::cpu
