// The blocks of a BERT. Each adds standard ONNX, and its own new weights.
//
//   BlockBuilder b(builder, Config::Graphcore());
//   const Id y = SelfAttention(b, x, BiasFromMask(b, mask));
//   ABSL_RETURN_IF_ERROR(b.TakeStatus());
//
// B is the batch, S the sequence, H the hidden size and V the vocabulary.
// "Tokens" are [B, S, H] or, if the config has a sequence_length, [B * S, H].
// A result in tokens has the second form wherever that exists.

#ifndef BENDAY_MODELS_BERT_BLOCKS_H_
#define BENDAY_MODELS_BERT_BLOCKS_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "models/bert/block_builder.h"  // IWYU pragma: export

namespace benday::bert {

// Layers.

struct LinearMap {
  std::string_view matrix;  // The name of the weight [in, out].
  std::string_view bias;    // Empty for none.
  int64_t in;
  int64_t out;
};

Id Linear(BlockBuilder& b, const Id& x, const LinearMap& map, DType dtype);
Id Activate(BlockBuilder& b, const Id& x, Activation activation, DType dtype);

// Over the last axis, with the weights Gamma and Beta.
Id LayerNorm(BlockBuilder& b, const Id& x, DType dtype);

// activation(x W' + B). Unlike every other matrix here, W is [out, in].
Id Dense(BlockBuilder& b, const Id& x, int64_t in, int64_t out,
         Activation activation);

// The Euclidean norm over `axes`, or over all if there are none.
Id Norm(BlockBuilder& b, const Id& x, const Ints& axes, bool keep_dims);

// Clamps to the finite range of `to`, and casts.
Id SaturateCast(BlockBuilder& b, const Id& x, DType from, DType to);

// Embeddings.

struct Embedded {
  Id rows;   // [B, S, H]
  Id table;  // [V, H]
};

Embedded EmbeddingLookup(BlockBuilder& b, const Id& ids);

// Adds the rows of the types, if given, and of the positions, which default to
// 0 to S - 1. Then normalises and drops out. Gives [B, S, H].
Id EmbeddingPostprocessor(BlockBuilder& b, const Id& words, const Id& type_ids,
                          const Id& position_ids = {});

// For `positions` [S], int32 [S, S] with clamp(j - i, -k, k) + k at [i, j].
Id RelativePositions(BlockBuilder& b, const Id& positions);

// [S, S, depth]: those rows of a table that is learned, unless the config asks
// for the sinusoidal one.
Id RelativeEmbeddings(BlockBuilder& b, const Id& positions, int64_t depth);

// Masks. A bias is what attention adds to its scores, and has four axes.

// From [B, S], float32 [B, S, S] in which every query has the same row.
Id AttentionMask(BlockBuilder& b, const Id& input_mask);

// `mask` is [B, keys] or [B, queries, keys], with 1 to keep and 0 to hide.
Id BiasFromMask(BlockBuilder& b, const Id& mask);

// Hides key j if j >= padding_start, or if masked_count <= j < mask_tokens.
// Each is [B], or [B, S] with a threshold for each key. The second is optional.
Id BiasFromThresholds(BlockBuilder& b, const Id& padding_start,
                      const Id& masked_count = {});

// Attention. The bias is optional everywhere.

struct AttentionOptions {
  std::optional<int64_t> heads;      // Else as in the config.
  std::optional<int64_t> head_size;  // Likewise.

  // For an input with two axes. Else the config's sequence_length.
  std::optional<int64_t> from_length;
  std::optional<int64_t> to_length;

  Activation query_act = Activation::kNone;
  Activation key_act = Activation::kNone;
  Activation value_act = Activation::kNone;
  bool flat = false;  // Joins the first two axes of the result.
};

// Queries from one tensor, and keys and values from another, with no output
// projection: [B, queries, heads * head_size]. The weights are always split.
Id Attention(BlockBuilder& b, const Id& from, const Id& to, const Id& bias,
             const AttentionOptions& options = {});

// Attention of tokens to themselves, its projection, the residual and the norm.
// In phased mode the weights are under Attention/ and Attention/Norm/.
Id SelfAttention(BlockBuilder& b, const Id& tokens, const Id& bias);

// The same with the weights under Attention/, in any mode.
Id AttentionSublayer(BlockBuilder& b, const Id& tokens, const Id& bias);

// The encoder.

// LayerNorm(dropout(x) + residual).
Id AddAndNormalize(BlockBuilder& b, const Id& x, const Id& residual);

// AddAndNormalize(x W + B, residual), for x with `in` columns.
Id Output(BlockBuilder& b, const Id& x, int64_t in, const Id& residual);

Id FeedForward(BlockBuilder& b, const Id& tokens);
Id EncoderLayer(BlockBuilder& b, const Id& tokens, const Id& bias);

// The result of each layer, as [B, S, H].
Ids EncoderStack(BlockBuilder& b, const Id& tokens, const Id& bias);

struct EncoderInputs {
  Id ids;
  Id type_ids;      // Else all are 0.
  Id bias;          // Optional.
  Id position_ids;  // Optional.
};

// The embeddings and the stack. Its `rows` are the last layer's.
Embedded Encoder(BlockBuilder& b, const EncoderInputs& inputs);

// Heads. Those with weights run on the first IPU of a pipeline.

// [B, H], and for `positions` [B, M] the tokens [B, M, H].
Id TokenAt(BlockBuilder& b, const Id& tokens, int64_t position);
Id TokensAt(BlockBuilder& b, const Id& tokens, const Id& positions);

Id Pooler(BlockBuilder& b, const Id& token);
Id NextSentenceLogits(BlockBuilder& b, const Id& pooled);
Id ClassLogits(BlockBuilder& b, const Id& pooled, int64_t classes);

// Scores [..., V] for [..., H], by the product with the word table.
Id WordLogits(BlockBuilder& b, const Id& x, const Id& table);

// The scores [B, S] of the answer's start and of its end.
Ids SquadLogits(BlockBuilder& b, const Id& tokens);

// [rows, classes], from logits with any number of leading axes.
Id LogProbabilities(BlockBuilder& b, const Id& logits, int64_t classes);

// The float32 sum of `losses`, over that of `weights` plus 1e-5.
Id WeightedMean(BlockBuilder& b, const Id& losses, const Id& weights);

struct PretrainingTargets {
  Id ids;      // [B, M]
  Id weights;  // [B, M]
  Id labels;   // [B]
};

// Of log-probabilities [B * M, V] and [B, 2].
Id PretrainingLoss(BlockBuilder& b, const Id& words, const Id& next_sentence,
                   const PretrainingTargets& targets);

}  // namespace benday::bert

#endif  // BENDAY_MODELS_BERT_BLOCKS_H_
