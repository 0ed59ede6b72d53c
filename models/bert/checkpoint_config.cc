#include "models/bert/checkpoint_config.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "models/hub/json_file.h"
#include "models/hub/weight_files.h"

namespace benday::bert {
namespace {

using hub::Find;
using hub::Json;
using hub::Read;

constexpr char kClassifierDropout[] = "classifier_dropout";

constexpr auto kSizes =
    std::to_array<std::pair<const char*, int64_t Config::*>>({
        {"vocab_size", &Config::vocab_size},
        {"hidden_size", &Config::hidden_size},
        {"num_hidden_layers", &Config::num_hidden_layers},
        {"num_attention_heads", &Config::num_attention_heads},
        {"max_position_embeddings", &Config::max_position_embeddings},
        {"type_vocab_size", &Config::type_vocab_size},
    });

constexpr auto kNumbers =
    std::to_array<std::pair<const char*, double Config::*>>({
        {"layer_norm_eps", &Config::layer_norm_eps},
        {"initializer_range", &Config::initializer_range},
        {"hidden_dropout_prob", &Config::hidden_dropout_prob},
        {"attention_probs_dropout_prob", &Config::attention_probs_dropout_prob},
    });

absl::StatusOr<std::string> ReadArchitecture(const Json& json) {
  std::string architecture;
  if (const Json* list = Find(json, "architectures"); list && !list->empty()) {
    if (!list->is_array() || !list->front().is_string()) {
      return Invalid("architectures must be a list of strings");
    }
    architecture = list->front().get<std::string>();
  }
  // The oldest files have neither entry.
  std::string type = architecture.empty() || architecture.starts_with("Bert")
                         ? "bert"
                         : architecture;
  ABSL_RETURN_IF_ERROR(Read(json, "model_type", type));
  if (type != "bert") {
    return Unsupported("its model_type is '", type, "', and only 'bert' can ",
                       "be loaded; export the model to ONNX instead");
  }
  return architecture;
}

absl::Status RefuseVariants(const Json& json) {
  std::string positions = "absolute";
  ABSL_RETURN_IF_ERROR(Read(json, "position_embedding_type", positions));
  if (positions != "absolute") {
    return Unsupported("its position_embedding_type is '", positions,
                       "', and only 'absolute' is supported");
  }
  for (const char* key : {"is_decoder", "add_cross_attention"}) {
    bool is_set = false;
    ABSL_RETURN_IF_ERROR(Read(json, key, is_set));
    if (is_set) return Unsupported(key, " is true, which is not supported");
  }
  if (const Json* heads = Find(json, "pruned_heads");
      heads && !heads->empty()) {
    return Unsupported("it has pruned_heads, which are not supported");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> ReadClasses(const Json& json) {
  const Json* names = Find(json, "id2label");
  std::vector<std::string> classes;
  for (size_t i = 0; names != nullptr && i < names->size(); ++i) {
    const Json* name = Find(*names, absl::StrCat(i));
    if (name == nullptr) return Invalid("id2label has no entry for ", i);
    classes.push_back(name->is_string() ? name->get<std::string>()
                                        : name->dump());
  }
  return classes;
}

absl::StatusOr<CheckpointConfig> ParseConfig(const Json& json) {
  CheckpointConfig read;
  Config& config = read.config;
  ABSL_ASSIGN_OR_RETURN(read.architecture, ReadArchitecture(json));
  ABSL_RETURN_IF_ERROR(RefuseVariants(json));
  for (const auto& [key, field] : kSizes) {
    ABSL_RETURN_IF_ERROR(Read(json, key, config.*field));
  }
  for (const auto& [key, field] : kNumbers) {
    ABSL_RETURN_IF_ERROR(Read(json, key, config.*field));
  }
  int64_t intermediate_size = config.feed_forward_size();
  ABSL_RETURN_IF_ERROR(Read(json, "intermediate_size", intermediate_size));
  config.intermediate_size = intermediate_size;
  if (Find(json, kClassifierDropout) != nullptr) {
    ABSL_RETURN_IF_ERROR(
        Read(json, kClassifierDropout, config.classifier_dropout.emplace()));
  }
  ABSL_RETURN_IF_ERROR(Read(json, "problem_type", read.problem));
  std::string activation = "gelu";
  ABSL_RETURN_IF_ERROR(Read(json, "hidden_act", activation));
  const absl::StatusOr<Activation> named = ActivationNamed(activation);
  ABSL_RETURN_IF_ERROR(InContext("hidden_act", named.status()));
  config.hidden_act = *named;
  ABSL_RETURN_IF_ERROR(Read(json, "tie_word_embeddings", read.tied));
  ABSL_ASSIGN_OR_RETURN(read.classes, ReadClasses(json));
  ABSL_RETURN_IF_ERROR(config.Validate());
  return read;
}

}  // namespace

absl::StatusOr<CheckpointConfig> ReadCheckpointConfig(
    const std::string& folder) {
  return hub::ReadJson(std::filesystem::path(folder) / hub::kConfigFile,
                       ParseConfig);
}

absl::StatusOr<std::string> ConfigText(const Config& config,
                                       std::string_view architecture,
                                       const SavedSettings& settings) {
  if (config.positions != Positions::kAbsolute) {
    return Unsupported("the BERT of `transformers` has no relative positions");
  }
  if (config.hidden_act == Activation::kLeakyRelu) {
    return Unsupported("`transformers` has no activation like LRelu");
  }
  if (!config.use_input_mask || !config.use_token_type_ids) {
    return Unsupported("the BERT of `transformers` cannot do without ",
                       "use_input_mask or use_token_type_ids");
  }
  Json json = Json::object();
  if (!settings.inherited.empty()) {
    ABSL_ASSIGN_OR_RETURN(json, hub::ParseObject(settings.inherited));
  }
  // These describe the weights that were there before.
  const absl::StatusOr<std::vector<std::string>> before = ReadClasses(json);
  if (!before.ok() || *before != settings.classes) json.erase("problem_type");
  if (!settings.problem_type.empty())
    json["problem_type"] = settings.problem_type;
  for (const char* key : {"id2label", "label2id", "num_labels", "_num_labels",
                          "torch_dtype", "_name_or_path"}) {
    json.erase(key);
  }
  for (const auto& [key, field] : kSizes) json[key] = config.*field;
  for (const auto& [key, field] : kNumbers) json[key] = config.*field;
  json[kClassifierDropout] =
      config.classifier_dropout ? Json(*config.classifier_dropout) : Json();
  json["model_type"] = "bert";
  json["architectures"] = Json::array({architecture});
  json["dtype"] = "float32";
  json["intermediate_size"] = config.feed_forward_size();
  json["hidden_act"] = ActivationName(config.hidden_act);
  json["tie_word_embeddings"] = true;
  for (size_t i = 0; i < settings.classes.size(); ++i) {
    json["id2label"][absl::StrCat(i)] = settings.classes[i];
    json["label2id"][settings.classes[i]] = i;
  }
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace benday::bert
