#include "models/bert/config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include "core/base/tensor.h"

namespace benday::bert {
namespace {

// Small enough that no product of three sizes overflows.
constexpr int64_t kMaxSize = int64_t{1} << 20;
constexpr int64_t kMaxLayers = 4096;
constexpr int64_t kMaxVocabulary = int64_t{1} << 28;

// The first name of each is the one that Benday writes.
constexpr auto kActivations =
    std::to_array<std::pair<std::string_view, Activation>>({
        {"linear", Activation::kNone},
        {"relu", Activation::kRelu},
        {"LRelu", Activation::kLeakyRelu},
        {"gelu", Activation::kGelu},
        {"gelu_new", Activation::kGeluTanh},
        {"quick_gelu", Activation::kGeluSigmoid},
        {"tanh", Activation::kTanh},
        {"sigmoid", Activation::kSigmoid},
        {"gelu_python", Activation::kGelu},
        {"gelu_pytorch_tanh", Activation::kGeluTanh},
        {"gelu_fast", Activation::kGeluTanh},
        {"Gelu", Activation::kGeluTanh},
        {"SGelu", Activation::kGeluSigmoid},
    });

absl::Status CheckRange(std::string_view name, int64_t value, int64_t low,
                        int64_t high) {
  if (value >= low && value <= high) return absl::OkStatus();
  return Invalid(name, " must be from ", low, " to ", high, ", not ", value);
}

absl::Status CheckDivides(std::string_view name, int64_t value,
                          std::string_view whole_name, int64_t whole) {
  if (value > 0 && whole % value == 0) return absl::OkStatus();
  return Invalid(name, " (", value, ") must divide ", whole_name, " (", whole,
                 ")");
}

absl::Status CheckSizes(const Config& c) {
  for (const auto& [name, value, high] : {
           std::tuple("vocab_size", c.vocab_size, kMaxVocabulary),
           {"hidden_size", c.hidden_size, kMaxSize},
           {"num_hidden_layers", c.num_hidden_layers, kMaxLayers},
           {"intermediate_size", c.intermediate_size.value_or(1), kMaxSize},
           {"max_position_embeddings", c.max_position_embeddings, kMaxSize},
           {"type_vocab_size", c.type_vocab_size, kMaxSize},
           {"sequence_length", c.sequence_length.value_or(1), kMaxSize},
           {"max_relative_position", c.max_relative_position, kMaxSize},
           {"mask_tokens", c.mask_tokens, kMaxSize},
       }) {
    ABSL_RETURN_IF_ERROR(CheckRange(name, value, 1, high));
  }
  ABSL_RETURN_IF_ERROR(CheckDivides("num_attention_heads",
                                    c.num_attention_heads, "hidden_size",
                                    c.hidden_size));
  ABSL_RETURN_IF_ERROR(CheckDivides("attention_splits", c.attention_splits,
                                    "num_attention_heads",
                                    c.num_attention_heads));
  return CheckDivides("projection_slices", c.projection_slices, "vocab_size",
                      c.vocab_size);
}

absl::Status CheckNumbers(const Config& c) {
  for (const auto& [name, value] :
       {std::pair("hidden_dropout_prob", c.hidden_dropout_prob),
        {"attention_probs_dropout_prob", c.attention_probs_dropout_prob},
        {"classifier_dropout", c.classifier_dropout.value_or(0)}}) {
    if (!(value >= 0 && value < 1)) {
      return Invalid(name, " must be at least 0 and below 1, not ", value);
    }
  }
  for (const auto& [name, value] :
       {std::pair("layer_norm_eps", c.layer_norm_eps),
        {"initializer_range", c.initializer_range}}) {
    if (!std::isfinite(value) || value < 0) {
      return Invalid(name, " must be finite and not negative, not ", value);
    }
  }
  for (const auto& [name, dtype] :
       {std::pair("dtype", c.dtype), {"compute_dtype", c.encoder_dtype()}}) {
    if (!IsFloat(dtype)) {
      return Invalid(name, " must be a float type, not ", LongDTypeName(dtype));
    }
  }
  const double score =
      Tensor::Scalar(c.encoder_dtype(), c.mask_score).DoubleAt(0);
  if (!std::isfinite(score) || score >= 0) {
    return Invalid("mask_score must be negative, and finite in ",
                   LongDTypeName(c.encoder_dtype()), ", not ", c.mask_score);
  }
  return absl::OkStatus();
}

absl::Status CheckExecution(const Config& c) {
  ABSL_RETURN_IF_ERROR(
      CheckRange("encoder_start_ipu", c.encoder_start_ipu, 0, 2));
  ABSL_RETURN_IF_ERROR(CheckRange("phased_ipus", c.phased_ipus, 1, 2));
  const Ints& counts = c.layers_per_ipu;
  if (counts.empty()) return Invalid("layers_per_ipu is empty");
  for (int64_t count : counts) {
    ABSL_RETURN_IF_ERROR(CheckRange("layers_per_ipu", count, 1, kMaxLayers));
  }
  const int64_t room = std::reduce(counts.begin(), counts.end());
  if (counts.size() > 1 && room < c.num_hidden_layers) {
    return Invalid("layers_per_ipu has room for ", room,
                   " layers, but num_hidden_layers is ", c.num_hidden_layers);
  }
  for (double share : c.available_memory_proportion) {
    if (!(share > 0 && share <= 1)) {
      return Invalid("available_memory_proportion must be in (0, 1], not ",
                     share);
    }
  }
  if (c.custom_attention &&
      (!c.sequence_length || c.positions != Positions::kAbsolute)) {
    return Invalid(
        "custom_attention needs a sequence_length and absolute positions");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Activation> ActivationNamed(std::string_view name) {
  std::string known;
  for (const auto& [each, activation] : kActivations) {
    if (each == name) return activation;
    absl::StrAppend(&known, known.empty() ? "" : ", ", each);
  }
  return Invalid("there is no activation '", name, "'; there are ", known);
}

std::string_view ActivationName(Activation activation) {
  return std::ranges::find_if(
             kActivations,
             [&](const auto& entry) { return entry.second == activation; })
      ->first;
}

Config Config::Graphcore() {
  return {.vocab_size = 30400,
          .num_hidden_layers = 2,
          .intermediate_size = std::nullopt,
          .sequence_length = 128,
          .hidden_act = Activation::kGeluTanh,
          .layer_norm_eps = 1e-3,
          .dtype = DType::kF16,
          .attention_bias = false,
          .projection_bias = false,
          .split_qkv = false,
          .mask_score = -1000,
          .available_memory_proportion = {0.1525878906}};
}

Config Config::Nezha() {
  return {.vocab_size = 32000,
          .type_vocab_size = 16,
          .sequence_length = 128,
          .hidden_act = Activation::kGeluTanh,
          .layer_norm_eps = 1e-7};
}

absl::Status Config::Validate() const {
  ABSL_RETURN_IF_ERROR(CheckSizes(*this));
  ABSL_RETURN_IF_ERROR(CheckNumbers(*this));
  return CheckExecution(*this);
}

}  // namespace benday::bert
