#include <cstdint>
#include <optional>
#include <utility>

#include "models/bert/blocks.h"
#include "patterns/strategy/notes.h"

namespace benday::bert {
namespace {

// `kept` has four axes. Every layer reads the result, so it stays on the chip.
Id ToBias(BlockBuilder& b, const Id& kept) {
  const DType dtype = b.config().encoder_dtype();
  const Id one = b.Scalar(dtype, 1);
  const Id hidden = b.Sub(one, b.Cast(kept, dtype));
  Attributes attrs;
  if (b.config().mode == Mode::kPhased) attrs.Set(kLocationNote, Ints(4, 0));
  return b.Op("Mul", {hidden, b.Scalar(dtype, b.config().mask_score)},
              std::move(attrs));
}

}  // namespace

Id AttentionMask(BlockBuilder& b, const Id& input_mask) {
  if (b.RankOf(input_mask).value_or(2) != 2) {
    return b.Fail("the input mask '", input_mask, "' must be [batch,sequence]");
  }
  const Id ones = b.Op("ConstantOfShape", {b.Op("Shape", {input_mask})},
                       {{"value", Tensor::Of<float>({1}, {1})}});
  const Id row = b.Unsqueeze(
      b.config().use_input_mask ? b.Cast(input_mask, DType::kF32) : ones, {1});
  return b.Mul(b.Unsqueeze(ones, {2}), row);
}

Id BiasFromMask(BlockBuilder& b, const Id& mask) {
  // Only a mask that was computed from symbolic shapes has no known rank.
  const int64_t rank = b.RankOf(mask).value_or(3);
  if (rank != 2 && rank != 3) {
    return b.Fail("the mask '", mask,
                  "' must be [batch,keys] or [batch,queries,keys]");
  }
  return ToBias(b, b.Unsqueeze(mask, rank == 2 ? Ints{1, 2} : Ints{1}));
}

Id BiasFromThresholds(BlockBuilder& b, const Id& padding_start,
                      const Id& masked_count) {
  const std::optional<int64_t> length = b.config().sequence_length;
  if (!length) return b.Fail("a mask of thresholds needs a sequence_length");
  const Id keys = b.Range(*length);
  const auto below = [&](const Id& threshold) {
    const Id wide = b.Cast(threshold, DType::kI64);
    return b.Op("Less", {keys, b.Reshape(wide, {0, 1, 1, -1})});
  };
  Id kept = below(padding_start);
  if (!masked_count.empty()) {
    const Id last_slot =
        b.Scalar(DType::kI64, static_cast<double>(b.config().mask_tokens - 1));
    const Id in_use =
        b.Op("Or", {below(masked_count), b.Op("Less", {last_slot, keys})});
    kept = b.Op("And", {kept, in_use});
  }
  return ToBias(b, kept);
}

}  // namespace benday::bert
