#include <cstdint>

#include "models/bert/blocks.h"
#include "patterns/strategy/notes.h"

namespace benday::bert {
namespace {

int64_t IpuOfLayer(const Config& config, int64_t layer) {
  const Ints& counts = config.layers_per_ipu;
  if (counts.size() == 1) return config.encoder_start_ipu + (layer / counts[0]);
  int64_t ipu = 0;
  while (layer >= counts[ipu]) layer -= counts[ipu++];
  return config.encoder_start_ipu + ipu;
}

}  // namespace

Id AddAndNormalize(BlockBuilder& b, const Id& x, const Id& residual) {
  const Id kept = b.TrainingDropout(x, b.config().hidden_dropout_prob);
  return LayerNorm(b, b.Add(kept, residual), b.config().encoder_dtype());
}

Id Output(BlockBuilder& b, const Id& x, int64_t in, const Id& residual) {
  const Config& config = b.config();
  return AddAndNormalize(
      b,
      Linear(b, x, {"W", "B", in, config.hidden_size}, config.encoder_dtype()),
      residual);
}

Id FeedForward(BlockBuilder& b, const Id& tokens) {
  const NameScope scope(b, "FF");
  const Config& config = b.config();
  const int64_t hidden = config.hidden_size;
  const int64_t inner = config.feed_forward_size();
  const DType dtype = config.encoder_dtype();
  b.StartPhase();
  const Id rows = b.AsRows(tokens);
  Id x = Linear(b, rows, {"1/W", "1/B", hidden, inner}, dtype);
  x = Activate(b, x, config.hidden_act, dtype);
  x = Linear(b, x, {"2/W", "2/B", inner, hidden}, dtype);
  return AddAndNormalize(b, x, rows);
}

Id EncoderLayer(BlockBuilder& b, const Id& tokens, const Id& bias) {
  return FeedForward(b, AttentionSublayer(b, tokens, bias));
}

Ids EncoderStack(BlockBuilder& b, const Id& tokens, const Id& bias) {
  Ids layers;
  Id x = tokens;
  for (int64_t i = 0; i < b.config().num_hidden_layers; ++i) {
    const NameScope scope(b, absl::StrCat("Layer", i));
    b.MoveToIpu(IpuOfLayer(b.config(), i));
    x = EncoderLayer(b, x, bias);
    // So that a stage recomputes, and holds, one layer at a time.
    if (b.ok() && b.config().mode == Mode::kPipelined) {
      b.builder().ProducerAttributes(x)->Set(kRecomputeNote, kKeep);
    }
    layers.push_back(b.AsSequences(x));
  }
  return layers;
}

Embedded Encoder(BlockBuilder& b, const EncoderInputs& inputs) {
  const Config& config = b.config();
  const auto [words, table] = EmbeddingLookup(b, inputs.ids);
  const Id types = config.use_token_type_ids && !inputs.type_ids.empty()
                       ? inputs.type_ids
                       : b.Scalar(DType::kI64, 0);
  Id x = EmbeddingPostprocessor(b, words, types, inputs.position_ids);
  if (config.encoder_dtype() != config.dtype) {
    x = SaturateCast(b, x, config.dtype, config.encoder_dtype());
  }
  x = EncoderStack(b, x, config.use_input_mask ? inputs.bias : Id()).back();
  return {b.Convert(x, config.encoder_dtype(), config.dtype), table};
}

}  // namespace benday::bert
