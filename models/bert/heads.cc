#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "models/bert/blocks.h"
#include "patterns/strategy/notes.h"

namespace benday::bert {
namespace {

Id Head(BlockBuilder& b, const Id& x, std::string_view matrix,
        std::string_view bias, int64_t out) {
  b.ReturnToFirstIpu();
  return Linear(b, x, {matrix, bias, b.config().hidden_size, out},
                b.config().dtype);
}

// For `x` [rows, length, ...] and `indices` [rows, n], the positions in x with
// its first two axes joined.
Id FlatPositions(BlockBuilder& b, const Id& x, const Id& indices) {
  const Id length = b.Length(x, 1);
  const Id starts = b.Mul(b.Range(b.Length(x, 0)), length);
  return b.Op("Add", {b.Unsqueeze(starts, {1}), b.Checked(indices, length)});
}

// float32 [rows, 1]: each row of `scores` at its label.
Id Pick(BlockBuilder& b, const Id& scores, const Id& labels) {
  const Id column = b.Reshape(labels, {-1, 1});
  const auto rows = b.SizeOf(scores, 0);
  if (const auto count = b.SizeOf(column, 0); rows && count && rows != count) {
    return b.Fail("'", labels, "' has ", *count, " labels for the ", *rows,
                  " rows of '", scores, "'");
  }
  const Id positions = FlatPositions(b, scores, column);
  return b.Cast(b.Gather(b.Reshape(scores, {-1}), positions, 0), DType::kF32);
}

}  // namespace

Id TokenAt(BlockBuilder& b, const Id& tokens, int64_t position) {
  const Id sequences = b.AsSequences(tokens);
  return b.Gather(sequences,
                  b.Scalar(DType::kI64, static_cast<double>(position)), 1);
}

Id TokensAt(BlockBuilder& b, const Id& tokens, const Id& positions) {
  if (b.RankOf(positions).value_or(2) != 2) {
    return b.Fail("the positions '", positions, "' must be [batch,count]");
  }
  const Id sequences = b.AsSequences(tokens);
  const Id rows = b.Reshape(sequences, {-1, b.config().hidden_size});
  return b.Gather(rows, FlatPositions(b, sequences, positions), 0);
}

Id Pooler(BlockBuilder& b, const Id& token) {
  const NameScope scope(b, "NSP");
  b.StartPhase();
  return b.Op("Tanh",
              {Head(b, token, "PoolW", "PoolB", b.config().hidden_size)});
}

Id NextSentenceLogits(BlockBuilder& b, const Id& pooled) {
  const NameScope scope(b, "NSP");
  return Head(b, pooled, "NspW", "NspB", 2);
}

Id ClassLogits(BlockBuilder& b, const Id& pooled, int64_t classes) {
  if (classes < 1) return b.Fail("num_labels must be positive, not ", classes);
  const NameScope scope(b, "Classifier");
  b.ReturnToFirstIpu();
  const double ratio =
      b.config().classifier_dropout.value_or(b.config().hidden_dropout_prob);
  return Head(b, b.TrainingDropout(pooled, ratio), "W", "B", classes);
}

Id WordLogits(BlockBuilder& b, const Id& x, const Id& table) {
  const Config& config = b.config();
  b.StartPhase();
  Id features;
  {
    const NameScope scope(b, "CLS");
    features = Head(b, x, "LMPredictionW", "LMPredictionB", config.hidden_size);
    features = Activate(b, features, config.hidden_act, config.dtype);
    features = LayerNorm(b, features, config.dtype);
  }
  const NameScope scope(b, "MLM");
  Attributes slicing;
  if (config.projection_slices > 1) {
    slicing.Set(kSliceModeNote, std::string("output_channels"))
        .Set(kSliceCountNote, config.projection_slices);
  }
  Id logits =
      b.MatMul(features, b.Transpose(table, {1, 0}), std::move(slicing));
  if (!config.projection_bias) return logits;
  return b.Add(logits, b.Weight("ProjectionB", {config.vocab_size},
                                Start::kZeros, config.dtype));
}

Ids SquadLogits(BlockBuilder& b, const Id& tokens) {
  const NameScope scope(b, "Squad");
  b.StartPhase();
  const Id both = Head(b, b.AsSequences(tokens), "SquadW", "SquadB", 2);
  return {b.Gather(both, b.Scalar(DType::kI64, 0), 2),
          b.Gather(both, b.Scalar(DType::kI64, 1), 2)};
}

Id LogProbabilities(BlockBuilder& b, const Id& logits, int64_t classes) {
  return b.Op("LogSoftmax", {b.Reshape(logits, {-1, classes})}, {{"axis", 1}});
}

Id WeightedMean(BlockBuilder& b, const Id& losses, const Id& weights) {
  const auto total = [&](const Id& x) {
    return b.Reduce("ReduceSum", b.Cast(x, DType::kF32), {}, /*keep=*/false);
  };
  const Id margin = b.Scalar(DType::kF32, 1e-5);
  return b.Op("Div", {total(losses), b.Add(total(weights), margin)});
}

Id PretrainingLoss(BlockBuilder& b, const Id& words, const Id& next_sentence,
                   const PretrainingTargets& targets) {
  const NameScope scope(b, "Loss");
  b.ReturnToFirstIpu();
  const Id weights = b.Reshape(b.Cast(targets.weights, DType::kF32), {-1, 1});
  const Id masked =
      WeightedMean(b, b.Mul(Pick(b, words, targets.ids), weights), weights);
  const Id next = b.Reduce("ReduceMean", Pick(b, next_sentence, targets.labels),
                           {}, /*keep=*/false);
  return b.Op("Neg", {b.Add(masked, next)});
}

}  // namespace benday::bert
