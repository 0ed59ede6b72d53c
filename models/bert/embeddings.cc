#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string_view>

#include "models/bert/blocks.h"

namespace benday::bert {
namespace {

Id Table(BlockBuilder& b, std::string_view name, int64_t rows) {
  return b.Weight(name, {rows, b.config().hidden_size}, Start::kTruncatedNormal,
                  b.config().dtype);
}

Id LookUp(BlockBuilder& b, const Id& table, int64_t rows, const Id& ids,
          DType dtype) {
  if (!b.config().one_hot_embeddings) {
    return b.Gather(table, b.Cast(ids, DType::kI64), 0);
  }
  const Id depth = b.Scalar(DType::kI64, static_cast<double>(rows));
  const Id hot = b.Op("OneHot", {b.Checked(ids, depth), depth,
                                 b.Constant(Tensor::Of<float>({2}, {0, 1}))});
  return b.MatMul(b.Convert(hot, DType::kF32, dtype), table);
}

absl::StatusOr<Tensor> Sinusoids(int64_t rows, int64_t depth, DType dtype) {
  ABSL_ASSIGN_OR_RETURN(Tensor table,
                        Tensor::Zeros({DType::kF64, {rows, depth}}));
  const absl::Span<double> values = table.mutable_values<double>();
  for (int64_t column = 0; column < depth; ++column) {
    const double rate =
        std::pow(1e-4, static_cast<double>(column - (column % 2)) /
                           static_cast<double>(depth));
    for (int64_t row = 0; row < rows; ++row) {
      const double angle = static_cast<double>(row) * rate;
      values[(row * depth) + column] =
          column % 2 == 0 ? std::sin(angle) : std::cos(angle);
    }
  }
  return table.Cast(dtype);
}

Id PositionRows(BlockBuilder& b, const Id& sequences, const Id& position_ids) {
  const int64_t rows = b.config().max_position_embeddings;
  const Id table = Table(b, "Positional_Dict", rows);
  if (!position_ids.empty()) {
    return LookUp(b, table, rows, position_ids, b.config().dtype);
  }
  const std::optional<int64_t> length = b.config().sequence_length;
  if (!length) return b.Gather(table, b.Range(b.Length(sequences, 1)), 0);
  if (*length > rows) {
    return b.Fail("sequence_length (", *length,
                  ") exceeds max_position_embeddings (", rows, ")");
  }
  return b.Slice(table, 0, 0, *length);
}

}  // namespace

Embedded EmbeddingLookup(BlockBuilder& b, const Id& ids) {
  const NameScope scope(b, "Embedding");
  const Config& config = b.config();
  b.StartPhase();
  const Id table = Table(b, "Embedding_Dict", config.vocab_size);
  return {b.AsSequences(LookUp(b, table, config.vocab_size, ids, config.dtype)),
          table};
}

Id EmbeddingPostprocessor(BlockBuilder& b, const Id& words, const Id& type_ids,
                          const Id& position_ids) {
  const NameScope scope(b, "Embedding");
  const Config& config = b.config();
  b.MoveToIpu(std::max<int64_t>(config.encoder_start_ipu - 1, 0));
  Id sum = b.AsSequences(words);
  // Ids with one axis are B * S of them, as tokens with two axes are.
  const auto add = [&](const Id& rows, const Id& ids) {
    sum = b.Add(sum, b.RankOf(ids) == 1 ? b.AsSequences(rows) : rows);
  };
  if (!type_ids.empty()) {
    const int64_t rows = config.type_vocab_size;
    add(LookUp(b, Table(b, "Segment_Dict", rows), rows, type_ids, config.dtype),
        type_ids);
  }
  if (config.positions == Positions::kAbsolute) {
    add(PositionRows(b, sum, position_ids), position_ids);
  } else if (!position_ids.empty()) {
    return b.Fail("position ids need absolute positions");
  }
  return b.TrainingDropout(LayerNorm(b, sum, config.dtype),
                           config.hidden_dropout_prob);
}

// In floats, because old opsets have no minimum of integers.
Id RelativePositions(BlockBuilder& b, const Id& positions) {
  const auto limit = static_cast<double>(b.config().max_relative_position);
  const Id keys = b.Cast(positions, DType::kF32);
  const Id distances =
      b.Clamp(b.Sub(keys, b.Unsqueeze(keys, {1})), DType::kF32, limit);
  return b.Cast(b.Add(distances, b.Scalar(DType::kF32, limit)), DType::kI32);
}

Id RelativeEmbeddings(BlockBuilder& b, const Id& positions, int64_t depth) {
  const DType dtype = b.config().encoder_dtype();
  const int64_t rows = (2 * b.config().max_relative_position) + 1;
  Id table;
  if (b.config().positions == Positions::kRelativeSinusoidal) {
    const absl::StatusOr<Tensor> fixed = Sinusoids(rows, depth, dtype);
    b.Record(fixed.status());
    if (fixed.ok()) table = b.Constant(*fixed);
  } else {
    table = b.Weight("Relative_Dict", {rows, depth}, Start::kTruncatedNormal,
                     dtype);
  }
  return LookUp(b, table, rows, RelativePositions(b, positions), dtype);
}

}  // namespace benday::bert
