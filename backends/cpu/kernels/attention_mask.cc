#include "backends/cpu/kernels/attention_mask.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

#include "backends/cpu/attention_ops.h"
#include "ops/composites/vocabulary.h"
#include "patterns/padding/vocabulary.h"

namespace benday::cpu {
namespace {

constexpr float kHidden = -std::numeric_limits<float>::infinity();

enum BandRow : uint8_t { kBefore, kWithin, kAfter };

bool IsFarBelow(float term, float other) {
  return term - other <= -op::kHidingGap;
}

std::array<int64_t, 3> StridesOf(const Shape& mask) {
  std::array<int64_t, 3> strides;
  int64_t size = mask[3];
  for (int axis = 2; axis >= 0; size *= mask[axis--]) {
    strides[axis] = mask[axis] > 1 ? size : 0;
  }
  return strides;
}

}  // namespace

AttentionMask::AttentionMask(const Node& node, int64_t keys)
    : band_(node.attrs().GetInts("band")),
      strides_(StridesOf(node.input(MaskInput(node)).shape())),
      trims_(node.attrs().GetBool(op::kTrims)),
      hides_(node.attrs().GetBool("hides")),
      fills_nonzero_(node.attrs().GetString(op::kFills) == op::kFillsNonzero),
      fills_outside_(node.attrs().GetString(op::kFills) == op::kFillsOutside),
      fills_lowest_(node.attrs().GetString(op::kFills) == op::kFillsLowest),
      is_zero_(node.input(MaskInput(node)).scalar() == 0.0),
      has_keys_(node.input(MaskInput(node)).dim(3) == keys),
      has_queries_(node.input(MaskInput(node)).dim(2) > 1) {}

const float* AttentionMask::Row(const float* mask, const ScoreBlock& block,
                                int64_t row) const {
  return mask + block.batch * strides_[0] + block.head * strides_[1] +
         row * strides_[2];
}

void AttentionMask::Narrow(const float* mask, ScoreBlock& block) const {
  if (has_band()) NarrowToBand(mask, block);
  if (trims_ && !is_zero_ && has_keys_) DropLastKeys(mask, block);
}

// A query that sees nothing within the band attends to the keys outside it too.
void AttentionMask::NarrowToBand(const float* mask, ScoreBlock& block) const {
  const int64_t start = std::max<int64_t>(block.first + band_[0], 0);
  const int64_t end = std::min(block.first + block.rows + band_[1], block.keys);
  if (end <= start) return;
  const int64_t first_end = std::max(block.first + band_[1] + 1, start);
  const float* before = Row(mask, block, kBefore);
  const float* within = Row(mask, block, kWithin);
  const float* after = Row(mask, block, kAfter);
  float outside = kHidden;
  for (int64_t key = 0; key < start; ++key)
    outside = std::max(outside, before[key]);
  for (int64_t key = first_end; key < block.keys; ++key)
    outside = std::max(outside, after[key]);
  int64_t seen = -1;
  int64_t key = start;
  for (int64_t query = block.first;
       outside != kHidden && query < block.first + block.rows; ++query) {
    for (; key < std::min(query + band_[1] + 1, end); ++key) {
      if (IsFarBelow(outside, within[key])) seen = key;
    }
    if (seen < std::max(query + band_[0], start)) return;
  }
  block.start = start;
  block.keys = end - start;
  if (first_end > start) block.reach = first_end - start;
}

// Comparing with the first key spares a search for the highest.
void AttentionMask::DropLastKeys(const float* mask, ScoreBlock& block) const {
  int64_t visible = 1;
  const auto keep = [&](const float* terms, float first) {
    int64_t end = block.keys;
    while (end > visible && IsFarBelow(terms[block.start + end - 1], first))
      --end;
    visible = end;
  };
  if (has_band()) {
    float first = -kHidden;
    for (int64_t row = 0; row < block.rows; ++row)
      first = std::min(first, Term(mask, block, row, 0));
    for (const BandRow row : {kBefore, kWithin, kAfter})
      keep(Row(mask, block, row), first);
  } else {
    for (int64_t row = has_queries_ ? block.rows : 1; row-- > 0;) {
      const float* terms = Row(mask, block, block.first + row);
      keep(terms, terms[0]);
    }
  }
  block.keys = visible;
}

Matrix AttentionMask::Terms(const float* mask, const ScoreBlock& block,
                            float* scores, int64_t stride) const {
  if (is_zero_) return {};
  if (has_band()) {
    const float* before = Row(mask, block, kBefore) + block.start;
    const float* within = Row(mask, block, kWithin) + block.start;
    const float* after = Row(mask, block, kAfter) + block.start;
    const int64_t own_key = block.first - block.start;  // Of the first row.
    if (own_key + block.rows - 1 + band_[0] <= 0 &&
        std::min(block.reach, block.keys) <= own_key + band_[1] + 1) {
      return {within, 0};
    }
    for (int64_t row = 0; row < block.rows; ++row) {
      const int64_t own = own_key + row;
      const int64_t low = std::clamp<int64_t>(own + band_[0], 0, block.keys);
      const int64_t high =
          std::clamp<int64_t>(own + band_[1] + 1, 0, block.keys);
      float* to = std::copy_n(before, low, scores + row * stride);
      to = std::copy(within + low, within + high, to);
      std::copy(after + high, after + block.keys, to);
    }
    return {scores, stride};
  }
  if (has_keys_) return {Row(mask, block, block.first), strides_[2]};
  for (int64_t row = 0; row < block.rows; ++row) {
    std::fill_n(scores + row * stride, block.keys, Term(mask, block, row, 0));
  }
  return {scores, stride};
}

void AttentionMask::Replace(const float* mask, const ScoreBlock& block,
                            int64_t row, float* scores) const {
  for (int64_t key = 0; key < block.keys; ++key) {
    if (IsReplaced(mask, block, row, key)) {
      scores[key] = Term(mask, block, row, key);
    }
  }
}

void AttentionMask::StopGradients(const float* mask, const ScoreBlock& block,
                                  int64_t row, float* gradients) const {
  for (int64_t key = 0; key < block.keys; ++key) {
    if (IsReplaced(mask, block, row, key)) gradients[key] = 0;
  }
}

// Most rows see their first key, their last or their own.
bool AttentionMask::MayWeighFillers(const float* mask, const ScoreBlock& block,
                                    int64_t row) const {
  if (!fills()) return false;
  const int64_t last = std::min(row + block.reach, block.keys) - 1;
  const int64_t own =
      std::clamp<int64_t>(block.first + row - block.start, 0, last);
  return std::ranges::none_of(
      std::array{int64_t{0}, last, own}, [&](int64_t key) {
        const float term = Term(mask, block, row, key);
        return fills_nonzero_ ? term == 0 : term > op::kAboveFillers;
      });
}

bool AttentionMask::IsReplaced(const float* mask, const ScoreBlock& block,
                               int64_t row, int64_t key) const {
  if (fills_outside_) {
    const int64_t diagonal = block.start + key - block.first - row;
    return diagonal < band_[0] || diagonal > band_[1];
  }
  const float term = Term(mask, block, row, key);
  if (fills_lowest_) return term <= op::kAboveFillers;
  return fills_nonzero_ ? term != 0 : term == kHidden;
}

float AttentionMask::Term(const float* mask, const ScoreBlock& block,
                          int64_t row, int64_t key) const {
  const int64_t query = block.first + row;
  key += block.start;
  if (!has_band()) return Row(mask, block, query)[has_keys_ ? key : 0];
  if (key - query < band_[0]) return Row(mask, block, kBefore)[key];
  return Row(mask, block, key - query > band_[1] ? kAfter : kWithin)[key];
}

}  // namespace benday::cpu
