#include "models/decoder/config.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include "absl/strings/str_join.h"
#include "models/hub/json_file.h"
#include "models/hub/weight_files.h"

namespace benday::decoder {
namespace {

using hub::Find;
using hub::Json;
using hub::Read;

constexpr int64_t kLargestSize = 1 << 24;
constexpr int64_t kMostLayers = 4096;

absl::StatusOr<int64_t> Size(const Json& json, const char* key,
                             std::optional<int64_t> fallback = {},
                             int64_t most = kLargestSize) {
  if (!fallback && Find(json, key) == nullptr)
    return Invalid("it has no ", key);
  int64_t size = fallback.value_or(0);
  ABSL_RETURN_IF_ERROR(Read(json, key, size));
  if (size < 1 || size > most)
    return Invalid(key, " must be from 1 to ", most, ", not ", size);
  return size;
}

absl::Status ReadSizes(const Json& json, std::string_view type,
                       Config& config) {
  ABSL_ASSIGN_OR_RETURN(config.vocabulary, Size(json, "vocab_size"));
  ABSL_ASSIGN_OR_RETURN(config.width, Size(json, "hidden_size"));
  ABSL_ASSIGN_OR_RETURN(config.inner_width, Size(json, "intermediate_size"));
  ABSL_ASSIGN_OR_RETURN(config.heads, Size(json, "num_attention_heads"));
  constexpr char kKeyHeads[] = "num_key_value_heads";
  const int64_t usual = type == "mistral" ? 8 : 32;
  ABSL_ASSIGN_OR_RETURN(
      config.key_heads,
      Size(json, kKeyHeads,
           type == "llama" || json.contains(kKeyHeads) ? config.heads : usual));
  ABSL_ASSIGN_OR_RETURN(
      config.head_size,
      Size(json, "head_dim",
           type == "qwen3" ? 128 : config.width / config.heads, 1 << 16));
  if (config.heads % config.key_heads != 0) {
    return Invalid("num_attention_heads must be a multiple of ", kKeyHeads);
  }
  if (config.head_size % 2 != 0)
    return Invalid("head_dim must be even, not ", config.head_size);
  return absl::OkStatus();
}

absl::Status ReadWindows(const Json& json, std::string_view type,
                         Config& config) {
  ABSL_ASSIGN_OR_RETURN(const int64_t layers,
                        Size(json, "num_hidden_layers", {}, kMostLayers));
  config.windows.resize(layers);
  bool slides = type == "mistral";
  int64_t first = 0;
  const Json* kinds = nullptr;
  if (type.starts_with("qwen")) {
    first = 28;
    ABSL_RETURN_IF_ERROR(Read(json, "use_sliding_window", slides));
    ABSL_RETURN_IF_ERROR(Read(json, "max_window_layers", first));
    kinds = Find(json, "layer_types");
  }
  if (kinds != nullptr &&
      (!kinds->is_array() || std::ssize(*kinds) != layers)) {
    return Invalid("layer_types must list ", layers, " layers");
  }
  constexpr char kWindow[] = "sliding_window";
  std::optional<int64_t> window;
  if (slides && (!json.contains(kWindow) || Find(json, kWindow) != nullptr)) {
    ABSL_ASSIGN_OR_RETURN(
        window, Size(json, kWindow, 4096, std::numeric_limits<int32_t>::max()));
  }
  for (int64_t i = 0; i < layers; ++i) {
    const Json kind = kinds != nullptr ? (*kinds)[i]
                                       : Json(i < first ? "full_attention"
                                                        : "sliding_attention");
    if (kind == "sliding_attention") {
      config.windows[i] = window;
    } else if (kind != "full_attention") {
      return Unsupported(
          "its layer_types has ",
          kind.dump(-1, ' ', /*ensure_ascii=*/true).substr(0, 40));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Activation> ReadActivation(const Json& json) {
  std::string name = "silu";
  ABSL_RETURN_IF_ERROR(Read(json, "hidden_act", name));
  if (name == "silu" || name == "swish") return Activation::kSilu;
  if (name == "relu") return Activation::kRelu;
  if (name == "gelu") return Activation::kGelu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh")
    return Activation::kGeluByTanh;
  return Unsupported("its hidden_act is '", name,
                     "', and only silu, relu and the gelus are supported");
}

absl::Status RefuseVariants(const Json& json) {
  if (Find(json, "quantization_config") != nullptr) {
    return Unsupported(
        "it has a quantization_config; use the checkpoint of floats, or a "
        "quantised ONNX file");
  }
  bool is_causal = true;
  ABSL_RETURN_IF_ERROR(Read(json, "is_causal", is_causal));
  if (!is_causal) return Unsupported("its is_causal is false");
  if (const Json* list = Find(json, "architectures");
      list && list->is_array() && !list->empty()) {
    const std::string name =
        list->front().is_string() ? list->front().get<std::string>() : "";
    if (!name.ends_with("ForCausalLM")) {
      return Unsupported(
          "its architecture is '", name,
          "', which predicts no next token; export it to ONNX instead");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Config> ParseConfig(const Json& json) {
  std::string type;
  ABSL_RETURN_IF_ERROR(Read(json, "model_type", type));
  if (std::ranges::count(kModelTypes, type) == 0) {
    return Unsupported("its model_type is '", type, "', and not one of ",
                       absl::StrJoin(kModelTypes, ", "),
                       type == "bert" ? "; use benday.models.bert.load"
                                      : "; export the model to ONNX instead");
  }
  ABSL_RETURN_IF_ERROR(RefuseVariants(json));
  Config config = {.normalizes_heads = type == "qwen3"};
  ABSL_RETURN_IF_ERROR(ReadSizes(json, type, config));
  ABSL_RETURN_IF_ERROR(ReadWindows(json, type, config));
  const int64_t usual =
      type == "llama" ? 2048 : (type == "mistral" ? 131'072 : 32'768);
  ABSL_ASSIGN_OR_RETURN(const int64_t positions,
                        Size(json, "max_position_embeddings", usual,
                             std::numeric_limits<int32_t>::max()));
  ABSL_ASSIGN_OR_RETURN(config.rotation,
                        ReadRotation(json, config.head_size, positions));
  ABSL_ASSIGN_OR_RETURN(config.activation, ReadActivation(json));
  ABSL_RETURN_IF_ERROR(Read(json, "rms_norm_eps", config.epsilon));
  ABSL_RETURN_IF_ERROR(
      Read(json, "attention_dropout", config.attention_dropout));
  if (config.attention_dropout < 0 || config.attention_dropout >= 1 ||
      config.epsilon < 0) {
    return Invalid(
        "attention_dropout must be in [0, 1), and rms_norm_eps at least 0");
  }
  ABSL_RETURN_IF_ERROR(Read(json, "tie_word_embeddings", config.is_tied));
  if (type == "llama" || type == "qwen3") {
    ABSL_RETURN_IF_ERROR(
        Read(json, "attention_bias", config.biases_attention_output));
  }
  if (type == "llama")
    ABSL_RETURN_IF_ERROR(Read(json, "mlp_bias", config.biases_mlp));
  config.biases_qkv = config.biases_attention_output || type == "qwen2";
  return config;
}

}  // namespace

absl::StatusOr<Config> ReadConfig(const std::string& folder) {
  return hub::ReadJson(std::filesystem::path(folder) / hub::kConfigFile,
                       ParseConfig);
}

}  // namespace benday::decoder
