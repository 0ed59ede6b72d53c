// What a decoder's config.json says about its mathematics.

#ifndef BENDAY_MODELS_DECODER_CONFIG_H_
#define BENDAY_MODELS_DECODER_CONFIG_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "models/decoder/rotation.h"

namespace benday::decoder {

inline constexpr std::string_view kModelTypes[] = {"llama", "mistral", "qwen2",
                                                   "qwen3"};

enum class Activation : uint8_t { kSilu, kRelu, kGelu, kGeluByTanh };

struct Config {
  int64_t vocabulary = 0;
  int64_t width = 0;
  int64_t inner_width = 0;
  int64_t heads = 0;
  int64_t key_heads = 0;
  int64_t head_size = 0;
  std::vector<std::optional<int64_t>> windows;  // One for each layer.
  Rotation rotation;
  Activation activation = Activation::kSilu;
  double epsilon = 1e-6;
  double attention_dropout = 0;
  bool is_tied = false;
  bool biases_qkv = false;
  bool biases_attention_output = false;
  bool biases_mlp = false;
  bool normalizes_heads = false;
};

// Refuses, by name, what would make `transformers` compute something else.
absl::StatusOr<Config> ReadConfig(const std::string& folder);

}  // namespace benday::decoder

#endif  // BENDAY_MODELS_DECODER_CONFIG_H_
