#include "backends/cpu/gemm/blocks.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>

#include "backends/cpu/simd/gemm.h"
#include "backends/cpu/subnormals.h"
#include "core/base/rounding.h"

namespace benday::cpu {
namespace {

constexpr int64_t kWidestPanel = 64;
constexpr int64_t kMaxBandStrips = 128;
constexpr int64_t kMaxWidth = 512;
constexpr int64_t kSliceColumns = 32;

// Slices of a shallower product would only scatter its writes.
constexpr int64_t kSlicedDepth = 64;

// A transposed a is packed when first needed, in whole cache lines.
constexpr int64_t kGroupStrips = 8;
constexpr int64_t kGroupRows = kGroupStrips * kStripRows;

// Whether `depth` rows are so few and so close that packing would not pay.
bool IsCompact(const Matrix& matrix, int64_t depth) {
  constexpr int64_t kCacheFloats = 20 << 10;
  return matrix.stride * depth <= kCacheFloats;
}

// An odd number of lines, so that a group's strips or rows use different cache
// sets.
int64_t StripStride(int64_t steps, bool transposed) {
  const auto spread = [](int64_t floats) {
    return (CeilDiv(floats, kLineFloats) | 1) * kLineFloats;
  };
  return transposed ? spread(steps * kStripRows + 2)
                    : kStripRows * spread(steps);
}

bool PacksA(const Product& product, Factors factors) {
  const Matrix& a = product.a;
  return factors == Factors::kRounded
             ? a.transposed || !a.paired
             : a.transposed && !IsCompact(a, product.k);
}

// As many strips as have a modest share of what a block prefetches.
int64_t RunStrips(const Blocking& blocking, int64_t steps,
                  const ProductHooks& hooks) {
  constexpr int64_t kBurstFloats = 32 << 10;
  const int64_t floats = blocking.width * steps;
  if (!hooks.later.empty()) return kGroupStrips;
  if (floats <= kBurstFloats) return blocking.strips;
  return std::max(kGroupStrips, blocking.strips * kBurstFloats / floats);
}

}  // namespace

bool HasSlowOuterCache() { return __builtin_cpu_is("intel"); }

int64_t BlockSize() {
  static const int64_t size = [] {
    constexpr int64_t kSmallest = 256 << 10;
    constexpr int64_t kLargest = 2 << 20;
    const int64_t cache_bytes = std::clamp<int64_t>(
        sysconf(_SC_LEVEL2_CACHE_SIZE), kSmallest, kLargest);
    // Each block reads a again from the L3 cache. Where that is slow, fewer
    // blocks repay the crowding.
    const int64_t parts = HasSlowOuterCache() ? 2 : 4;
    return cache_bytes / parts / int64_t{sizeof(float)};
  }();
  return size;
}

Blocking::Blocking(int64_t m, int64_t k, int64_t n, int threads,
                   int64_t panel_columns, Packing packing) {
  // Threads that share columns each pack b, and those that share rows each
  // read a. As measured that costs a little less, or much more if they must
  // transpose it. But a packed b that stays in each thread's cache costs
  // nothing.
  const double cost_of_a = packing == Packing::kBoth ? 4 : 0.75;
  const int64_t all_strips = CeilDiv(m, kStripRows);
  const double ideal =
      packing == Packing::kNeither && k * n <= 2 * BlockSize()
          ? threads
          : std::sqrt(cost_of_a * threads * static_cast<double>(m) /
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
                                     bool packs_a, bool has_epilogue) {
  const int64_t depth = std::min(k, kMaxDepth);
  const int64_t width = RoundUp(std::min(n, kMaxWidth), kWidestPanel);
  const int64_t strips = std::min(CeilDiv(m, kStripRows), kMaxBandStrips);
  const int64_t strip_stride =
      std::max(StripStride(depth, true), StripStride(depth, false));
  return std::min(depth * width, std::max(BlockSize(), depth * kWidestPanel)) +
         (has_epilogue ? kGroupRows * width : 0) +
         (packs_a ? strips * strip_stride : 0);
}

BlockMultiplier::BlockMultiplier(const GemmRoutines& routines,
                                 const Product& product,
                                 const Blocking& blocking,
                                 const ProductHooks& hooks, float* scratch)
    : routines_(routines),
      product_(product),
      blocking_(blocking),
      hooks_(hooks),
      steps_(routines.Steps(product.k)),
      packs_a_(PacksA(product, routines.factors)),
      packs_b_(hooks.replaces_b() || routines.factors == Factors::kRounded ||
               product.b.transposed ||
               product.n % routines.panel_columns != 0 ||
               product.m > 8 * kStripRows || !IsCompact(product.b, product.k)),
      prefetches_((product.m + product.n) * product.k + product.m * product.n >
                  2 * BlockSize()),
      strip_stride_(StripStride(steps_, product.a.transposed)),
      run_strips_(RunStrips(blocking, steps_, hooks)),
      b_panels_(scratch),
      epilogue_rows_(b_panels_ + blocking.width * steps_),
      a_strips_(epilogue_rows_ +
                (hooks.epilogue != nullptr ? blocking.width * kGroupRows : 0)),
      panels_(b_panels_),
      panel_depth_(steps_) {}

void BlockMultiplier::Compute(int64_t begin, int64_t end) {
  std::optional<SubnormalsAreZero> scope;
  if (hooks_.epilogue != nullptr) scope.emplace();
  while (begin < end) {
    const int64_t part = begin / blocking_.strips;
    Enter(part / blocking_.blocks, part % blocking_.blocks);
    const int64_t first = part * blocking_.strips;
    const int64_t last = std::min(end - first, CeilDiv(part_.m, kStripRows));
    const int64_t whole = part_.m / kStripRows;
    for (int64_t strip = begin - first; strip < last;) {
      const int64_t stop =
          std::min({last, EndOfRun(strip), std::max(whole, strip + 1)});
      ComputeStrips(std::exchange(strip, stop), stop);
    }
    begin = first + blocking_.strips;
  }
}

// Planning a run leaves the multipliers idle, so runs are long unless scratch
// or their burst of prefetches limits them.
int64_t BlockMultiplier::EndOfRun(int64_t strip) const {
  if (packs_a_ || block_is_pending_ || hooks_.epilogue != nullptr) {
    return RoundUp(strip + 1, kGroupStrips);
  }
  return strip + run_strips_;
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
  if (packs_b_ && block != block_) {
    const Area needed = part_.b.First(part_.k, part_.n);
    if (hooks_.stored != nullptr) {
      FetchStored(block);
    } else if (hooks_.panels.data != nullptr) {
      panel_depth_ = hooks_.panels.steps;
      panels_ = hooks_.panels.data + block * blocking_.width * panel_depth_ +
                routines_.Steps(hooks_.first_term) * routines_.panel_columns;
    } else if (hooks_.source != nullptr) {
      (*hooks_.source)(block* blocking_.width, part_.n, b_panels_);
    } else if (prefetches_ && part_.k >= kSlicedDepth &&
               needed.data != next_block_.data) {
      block_is_pending_ = true;
    } else {
      routines_.pack_b(part_.b, part_.k, part_.n, b_panels_);
    }
  }
  block_ = block;
  const Product next =
      block + 1 < blocking_.blocks ? PartOf(band, block + 1) : Product();
  next_block_ = next.b.First(next.k, next.n);
}

MatrixBlock BlockMultiplier::StoredBlock(int64_t block) const {
  const int64_t column = block * blocking_.width;
  return {hooks_.first_term, product_.k, column,
          std::min(blocking_.width, product_.n - column)};
}

void BlockMultiplier::FetchStored(int64_t block) {
  if (routines_.factors == hooks_.stored->factors()) {
    panels_ = hooks_.stored->PanelsOf(StoredBlock(block));
    panel_depth_ = routines_.Steps(hooks_.stored->k());
    if (panels_ != nullptr) return;
  }
  hooks_.stored->Pack(routines_, StoredBlock(block), b_panels_);
  panels_ = b_panels_;
  panel_depth_ = steps_;
}

float* BlockMultiplier::PackedStrip(int64_t strip) const {
  return a_strips_ + (keeps_a() ? strip : strip % kGroupStrips) * strip_stride_;
}

void BlockMultiplier::PackGroup(int64_t group) {
  if ((packed_groups_ >> group & 1) == 0) {
    packed_groups_ = (keeps_a() ? packed_groups_ : 0) | uint64_t{1} << group;
    const int64_t row = group * kGroupRows;
    routines_.pack_a(part_.a.From(row, 0), std::min(kGroupRows, part_.m - row),
                     part_.k, PackedStrip(group * kGroupStrips), strip_stride_);
  }
}

void BlockMultiplier::PrefetchA(int64_t begin, int64_t end,
                                Prefetches& prefetches) const {
  const int64_t next = end * kStripRows < part_.m ? end : 0;
  if (!packs_a_) {
    if (part_.a.transposed) return;
    // Backwards, or it would compete with this strip for the same cache sets.
    const auto last_of = [&](int64_t strip) {
      return part_.a.From(strip * kStripRows, part_.k - 1).data;
    };
    prefetches.strips = {last_of(begin + 1), last_of(next),
                         kStripRows * part_.a.stride, part_.a.stride,
                         -kLineFloats};
    return;
  }
  const int64_t group = begin / kGroupStrips + 1;
  if (const int64_t row = group * kGroupRows;
      row < part_.m && (packed_groups_ >> group & 1) == 0) {
    const int64_t first = (group - 1) * kGroupStrips;
    prefetches.Add(part_.a.From(row, 0)
                       .First(std::min(kGroupRows, part_.m - row), part_.k)
                       .Shares(begin - first, end - first, kGroupStrips));
    return;
  }
  const bool is_packed = (packed_groups_ >> (next / kGroupStrips) & 1) != 0;
  prefetches.strips = {PackedStrip(begin) + strip_stride_,
                       is_packed ? PackedStrip(next) : nullptr, strip_stride_,
                       kLineFloats, kStripRows * kLineFloats};
}

void BlockMultiplier::ComputeStrips(int64_t begin, int64_t end) {
  if (packs_a_) PackGroup(begin / kGroupStrips);
  int64_t column = 0;
  if (std::exchange(block_is_pending_, false)) {
    // Nothing has fetched this block, so it is packed a slice at a time, while
    // the slice before is in use.
    const int64_t slice = RoundUp(kSliceColumns, routines_.panel_columns);
    for (;; column += slice) {
      const int64_t left = part_.n - column;
      routines_.pack_b(part_.b.From(0, column), part_.k, std::min(left, slice),
                       b_panels_ + column * steps_);
      if (left <= slice) break;
      Prefetches prefetches;
      prefetches.claims = true;
      prefetches.Add(part_.b.From(0, column + slice)
                         .First(part_.k, std::min(left - slice, slice)));
      Multiply(begin, end, column, slice, prefetches);
    }
  }
  Prefetches prefetches = PlanPrefetches(begin, end);
  Multiply(begin, end, column, part_.n - column, prefetches);
}

Prefetches BlockMultiplier::PlanPrefetches(int64_t begin, int64_t end) const {
  Prefetches prefetches;
  prefetches.claims = prefetches_ || !hooks_.later.empty();
  if (prefetches_) {
    PrefetchA(begin, end, prefetches);
    const bool is_stored =
        hooks_.stored != nullptr && block_ + 1 < blocking_.blocks;
    prefetches.Add(is_stored
                       ? hooks_.stored->Shares(StoredBlock(block_ + 1), begin,
                                               end, blocking_.strips)
                       : next_block_.Shares(begin, end, blocking_.strips));
  }
  for (const Area& area : hooks_.later) {
    const int64_t done = block_ * blocking_.strips;
    prefetches.Add(area.Shares(done + begin, done + end,
                               blocking_.blocks * blocking_.strips));
  }
  return prefetches;
}

void BlockMultiplier::Multiply(int64_t begin, int64_t end, int64_t first_column,
                               int64_t columns, Prefetches& prefetches) {
  Product rows = part_.From(begin * kStripRows, first_column);
  rows.m = std::min(rows.m, (end - begin) * kStripRows);
  rows.k = steps_;
  rows.n = columns;
  Spacing spacing = {kStripRows * (rows.a.transposed ? 1 : rows.a.stride),
                     routines_.panel_columns};
  if (packs_a_) {
    rows.a = {PackedStrip(begin),
              rows.a.transposed ? kStripRows : strip_stride_ / kStripRows,
              rows.a.transposed};
    spacing.strips = strip_stride_;
  }
  if (packs_b_) {
    rows.b = {panels_ + first_column * panel_depth_, routines_.panel_columns};
    spacing.panels *= panel_depth_;
  }
  if (hooks_.epilogue == nullptr) {
    return routines_.multiply(rows, spacing, prefetches);
  }

  const int64_t row = (band_ * blocking_.strips + begin) * kStripRows;
  const int64_t column = block_ * blocking_.width + first_column;
  if (packs_a_ && rows.a.transposed && packs_b_ && rows.m >= kStripRows &&
      rows.n % routines_.panel_columns == 0) {
    return hooks_.epilogue->multiply(row, column, rows, spacing, prefetches);
  }
  rows.c = epilogue_rows_;
  rows.c_stride = blocking_.width;
  for (const Matrix& written : hooks_.epilogue->written) {
    prefetches.Add(written.From(row, column).First(rows.m, rows.n));
  }
  routines_.multiply(rows, spacing, prefetches);
  hooks_.epilogue->take(row, column, {rows.c, rows.c_stride, rows.m, rows.n});
}

}  // namespace benday::cpu
