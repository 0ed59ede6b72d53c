// The one description of a BERT. A dialect is a preset of it.

#ifndef BENDAY_MODELS_BERT_CONFIG_H_
#define BENDAY_MODELS_BERT_CONFIG_H_

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "core/base/dtype.h"
#include "core/base/status.h"
#include "core/base/tensor_type.h"

namespace benday::bert {

enum class Activation : uint8_t {
  kNone,
  kRelu,
  kLeakyRelu,    // With a slope of 0.1.
  kGelu,         // By erf.
  kGeluTanh,     // By the approximation with tanh.
  kGeluSigmoid,  // x * sigmoid(1.702 x).
  kTanh,
  kSigmoid,
};

// Hugging Face's names, in which "gelu" is exact and "gelu_new" uses tanh, and
// Graphcore's "Gelu", "SGelu" and "LRelu".
absl::StatusOr<Activation> ActivationNamed(std::string_view name);
std::string_view ActivationName(Activation activation);

// How a token's place reaches the model. The relative kinds are NEZHA's.
enum class Positions : uint8_t { kAbsolute, kRelative, kRelativeSinusoidal };

// Which placements the nodes carry. All modes compute the same function.
enum class Mode : uint8_t { kDefault, kPipelined, kPhased };

// The defaults are those of Hugging Face's bert-base.
struct Config {
  static Config HuggingFace() { return {}; }
  static Config Graphcore();
  static Config Nezha();

  // Names the field that is out of range, or that contradicts another.
  absl::Status Validate() const;

  int64_t head_size() const { return hidden_size / num_attention_heads; }
  int64_t feed_forward_size() const {
    return intermediate_size.value_or(4 * hidden_size);
  }
  DType encoder_dtype() const { return compute_dtype.value_or(dtype); }

  int64_t vocab_size = 30522;
  int64_t hidden_size = 768;
  int64_t num_hidden_layers = 12;
  int64_t num_attention_heads = 12;
  std::optional<int64_t> intermediate_size = 3072;  // Else 4 * hidden_size.
  int64_t max_position_embeddings = 512;
  int64_t type_vocab_size = 2;
  std::optional<int64_t> sequence_length;  // Else each batch has its own.
  Activation hidden_act = Activation::kGelu;
  double layer_norm_eps = 1e-12;
  double initializer_range = 0.02;

  // Without `training` there is no dropout.
  bool training = true;
  double hidden_dropout_prob = 0.1;
  double attention_probs_dropout_prob = 0.1;
  std::optional<double> classifier_dropout;  // Else hidden_dropout_prob.

  DType dtype = DType::kF32;           // Of weights, embeddings and heads.
  std::optional<DType> compute_dtype;  // Of the encoder's layers, if another.

  bool attention_bias = true;
  bool projection_bias = true;  // Of the product with the vocabulary.
  bool split_qkv = true;
  double mask_score = -10000;  // Is added to the scores of hidden keys.
  Positions positions = Positions::kAbsolute;
  int64_t max_relative_position = 16;
  bool one_hot_embeddings = false;
  bool use_input_mask = true;      // Else no key is hidden.
  bool use_token_type_ids = true;  // Else every type is 0.
  int64_t mask_tokens = 20;        // Slots for the tokens to predict.

  // What follows changes how the model runs, and not what it computes.

  int64_t attention_splits = 1;   // Groups of heads that run in turn.
  bool custom_attention = false;  // One ai.graphcore.Attention node for each.
  int64_t projection_slices = 1;  // Of the product with the vocabulary.
  Mode mode = Mode::kDefault;
  int64_t encoder_start_ipu = 2;
  Ints layers_per_ipu = {2};  // One count for all IPUs, or one for each.
  int64_t phased_ipus = 1;    // 1, or 2 that take turns.

  // For the products: one value for all IPUs, one for each, or none.
  std::vector<double> available_memory_proportion;
};

}  // namespace benday::bert

#endif  // BENDAY_MODELS_BERT_CONFIG_H_
