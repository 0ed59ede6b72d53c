// The mask of an attention node, as its kernel reads it.

#ifndef BENDAY_BACKENDS_CPU_KERNELS_ATTENTION_MASK_H_
#define BENDAY_BACKENDS_CPU_KERNELS_ATTENTION_MASK_H_

#include <array>
#include <cstdint>

#include "backends/cpu/simd/matrix.h"
#include "core/ir/graph.h"

namespace benday::cpu {

// Some queries of one head, and some of its keys.
struct ScoreBlock {
  int64_t batch;
  int64_t head;
  int64_t first;  // Query.
  int64_t rows;
  int64_t start;  // Key.
  int64_t keys;

  // Row i sees none but the first i + reach of those keys.
  int64_t reach = Staircase::kFar;
};

class AttentionMask {
 public:
  AttentionMask(const Node& node, int64_t keys);

  bool has_band() const { return !band_.empty(); }
  int64_t BandWidth() const { return band_[1] - band_[0] + 1; }

  // Leaves out the keys at either end that no query of the block sees, and sets
  // its reach.
  void Narrow(const float* mask, ScoreBlock& block) const;

  // What to add to the scores within reach, which may have to be spread out in
  // `scores`.
  Matrix Terms(const float* mask, const ScoreBlock& block, float* scores,
               int64_t stride) const;

  // Whether any finite terms take the place of their scores, and whether any
  // do.
  bool fills() const {
    return fills_nonzero_ || fills_outside_ || fills_lowest_;
  }
  bool replaces() const { return hides_ || fills(); }

  // Each takes the scores of one row, or their gradients, and changes those
  // that the mask replaces.
  void Replace(const float* mask, const ScoreBlock& block, int64_t row,
               float* scores) const;
  void StopGradients(const float* mask, const ScoreBlock& block, int64_t row,
                     float* gradients) const;

  // False if the replaced scores of the row surely have no probability.
  bool MayWeighFillers(const float* mask, const ScoreBlock& block,
                       int64_t row) const;

 private:
  // For a key that is counted from the block's first.
  float Term(const float* mask, const ScoreBlock& block, int64_t row,
             int64_t key) const;
  bool IsReplaced(const float* mask, const ScoreBlock& block, int64_t row,
                  int64_t key) const;

  // Of a query or, with a band, one of the three.
  const float* Row(const float* mask, const ScoreBlock& block,
                   int64_t row) const;

  void NarrowToBand(const float* mask, ScoreBlock& block) const;
  void DropLastKeys(const float* mask, ScoreBlock& block) const;

  Ints band_;
  // From one batch, head and row to the next, or 0 where they share the terms.
  std::array<int64_t, 3> strides_;
  bool trims_;
  bool hides_;
  bool fills_nonzero_;
  bool fills_outside_;
  bool fills_lowest_;
  bool is_zero_;
  bool has_keys_;
  bool has_queries_;
};

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_KERNELS_ATTENTION_MASK_H_
