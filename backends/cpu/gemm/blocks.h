// Cuts a product into blocks that suit the caches, and computes them on one
// thread.
//
// A block of b is packed, and stays in the L2 cache while the strips of a band
// of a pass it. Meanwhile each strip prefetches the next, and its share of the
// next block.

#ifndef BENDAY_BACKENDS_CPU_GEMM_BLOCKS_H_
#define BENDAY_BACKENDS_CPU_GEMM_BLOCKS_H_

#include <array>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "backends/cpu/gemm/stored_matrix.h"
#include "backends/cpu/simd/gemm.h"

namespace benday::cpu {

// In steps. Longer sums take several passes over c.
inline constexpr int64_t kMaxDepth = 1024;

// Takes each finished piece of a product while it is in cache, in place of c.
// It runs, as the last pass does, with SubnormalsAreZero. Which function gets a
// piece depends on timing, so both must give the same bits.
struct Epilogue {
  absl::FunctionRef<void(int64_t row, int64_t column, const Area& values)> take;

  // Computes and takes whole strips of whole panels, whose factors are both
  // packed.
  absl::FunctionRef<void(int64_t row, int64_t column, const Product& product,
                         Spacing spacing, const Prefetches& prefetches)>
      multiply;

  std::array<Matrix, 3> written;  // What it writes at the same positions.
};

// Writes some columns of b as panels of [steps, panel_columns], so that b need
// not exist.
using PanelSource =
    absl::FunctionRef<void(int64_t column, int64_t columns, float* panels)>;

// A b that is packed already. Its panels may be deeper than the product.
struct Panels {
  const float* data = nullptr;
  int64_t steps = 0;
};

// What a caller may add to a product. It has at most kMaxDepth steps if it has
// a source.
struct ProductHooks {
  bool replaces_b() const {
    return source != nullptr || stored != nullptr || panels.data != nullptr;
  }

  const PanelSource* source = nullptr;
  const Epilogue* epilogue = nullptr;
  absl::Span<const Area> later;  // What the caller reads next.

  // Either takes the place of b, from one of its terms on.
  const StoredMatrix* stored = nullptr;
  Panels panels;
  int64_t first_term = 0;
};

// As the L3 cache of Intel's servers is.
bool HasSlowOuterCache();

// The floats in a block of b: the rest of the cache holds the next block, a and
// c.
int64_t BlockSize();

// Which factors cost a thread much to pack.
enum class Packing : uint8_t { kNeither, kOfB, kBoth };

// An item of work is one strip of one block, in the order band, block, strip.
struct Blocking {
  // `k` counts steps, and is at most kMaxDepth.
  Blocking(int64_t m, int64_t k, int64_t n, int threads, int64_t panel_columns,
           Packing packing);

  int64_t items() const { return bands * blocks * strips; }

  int64_t bands;
  int64_t strips;  // In a band.
  int64_t blocks;
  int64_t width;  // Of a block.
};

class BlockMultiplier {
 public:
  // In floats, for any product up to these sizes. `k` counts steps.
  static int64_t ScratchSize(int64_t m, int64_t k, int64_t n, bool packs_a,
                             bool has_epilogue);

  // All must outlive it.
  BlockMultiplier(const GemmRoutines& routines, const Product& product,
                  const Blocking& blocking, const ProductHooks& hooks,
                  float* scratch);

  void Compute(int64_t begin, int64_t end);

 private:
  // The part of the product that a band and a block make, or an empty one.
  Product PartOf(int64_t band, int64_t block) const;

  void Enter(int64_t band, int64_t block);

  MatrixBlock StoredBlock(int64_t block) const;
  void FetchStored(int64_t block);

  // With one block, each group takes the place of the last, in the cache.
  bool keeps_a() const { return blocking_.blocks > 1; }
  float* PackedStrip(int64_t strip) const;
  void PackGroup(int64_t group);

  // These take a run of strips, which is within one group if a is packed.
  int64_t EndOfRun(int64_t strip) const;
  void ComputeStrips(int64_t begin, int64_t end);
  void PrefetchA(int64_t begin, int64_t end, Prefetches& prefetches) const;
  Prefetches PlanPrefetches(int64_t begin, int64_t end) const;
  void Multiply(int64_t begin, int64_t end, int64_t first_column,
                int64_t columns, Prefetches& prefetches);

  const GemmRoutines& routines_;
  const Product& product_;
  const Blocking& blocking_;
  const ProductHooks& hooks_;
  int64_t steps_;
  bool packs_a_;
  bool packs_b_;
  bool prefetches_;
  int64_t strip_stride_;
  int64_t run_strips_;
  float* b_panels_;
  float* epilogue_rows_;
  float* a_strips_;

  // The panels of the present block: b_panels_, or those of a hook.
  const float* panels_;
  int64_t panel_depth_;

  int64_t band_ = -1;
  int64_t block_ = -1;
  Product part_;
  bool block_is_pending_ = false;  // It is still to be packed.
  Area next_block_;
  uint64_t packed_groups_ = 0;  // A bit for each group of the band's strips.
};

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_GEMM_BLOCKS_H_
