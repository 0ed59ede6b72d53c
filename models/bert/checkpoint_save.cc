#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "core/base/file.h"
#include "core/base/finite.h"
#include "core/session/checkpoint.h"
#include "models/bert/checkpoint.h"
#include "models/bert/checkpoint_names.h"
#include "models/hub/weight_files.h"

namespace benday::bert {
namespace {

// The model that has these weights, and its class in `transformers`.
struct Architecture {
  std::string_view name;
  ModelOptions options;
};

Architecture ArchitectureOf(const TensorMap& weights) {
  const bool pooler = weights.contains("NSP/PoolW");
  if (const auto bias = weights.find("Classifier/B"); bias != weights.end()) {
    return {"BertForSequenceClassification",
            {.task = Task::kClassification, .num_labels = bias->second.size()}};
  }
  if (weights.contains("Squad/SquadW")) {
    return {"BertForQuestionAnswering", {.task = Task::kSquad}};
  }
  if (weights.contains("CLS/LMPredictionW")) {
    return {pooler ? "BertForPreTraining" : "BertForMaskedLM",
            {.task = Task::kPretraining, .pooler = pooler}};
  }
  return {"BertModel", {.pooler = pooler}};
}

// Placeholders of the weights that such a model has.
absl::StatusOr<TensorMap> WeightsOf(const Config& config,
                                    ModelOptions options) {
  TensorMap wanted;
  options.weights = [&](const std::string& name, const TensorType& type) {
    wanted[name] = Tensor::Placeholder(type);
    return ZeroWeights()(name, type);
  };
  ABSL_RETURN_IF_ERROR(BuildModel(config, options).status());
  return wanted;
}

absl::Status CheckWeights(const TensorMap& weights, const TensorMap& wanted) {
  for (const auto& [name, tensor] : weights) {
    if (!wanted.contains(name)) {
      return Invalid("the BERT of `transformers` has no place for '", name,
                     "'");
    }
  }
  for (const auto& [name, placeholder] : wanted) {
    const auto given = weights.find(name);
    if (given == weights.end()) return Invalid("'", name, "' is missing");
    if (given->second.shape() != placeholder.shape()) {
      return Invalid("'", name, "' has shape ",
                     ShapeToString(given->second.shape()), ", not ",
                     ShapeToString(placeholder.shape()));
    }
  }
  return absl::OkStatus();
}

absl::Status Store(const std::string& name, const Tensor& weight, bool prefixed,
                   TensorMap& tensors) {
  const std::optional<StoredAs> stored = FindStored(name);
  if (!stored) return Internal("'", name, "' has no name in a checkpoint");
  ABSL_ASSIGN_OR_RETURN(const std::vector<Tensor> parts, stored->Split(weight));
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!AllFinite(parts[i].type(), parts[i].data())) {
      return Invalid("'", name, "' is not finite");
    }
    const std::string& key = stored->keys[i];
    tensors[prefixed && TakesPrefix(key) ? kEncoderPrefix + key : key] =
        parts[i];
  }
  return absl::OkStatus();
}

absl::StatusOr<Checkpoint> Convert(Config config, const ModelOptions& options,
                                   const TensorMap& weights) {
  ABSL_ASSIGN_OR_RETURN(TensorMap wanted, WeightsOf(config, options));
  ABSL_RETURN_IF_ERROR(CheckWeights(weights, wanted));
  config.attention_bias = config.projection_bias = true;
  ABSL_ASSIGN_OR_RETURN(wanted, WeightsOf(config, options));
  Checkpoint checkpoint = {.metadata = {{"format", "pt"}}};
  for (auto& [name, weight] : wanted) {
    if (const auto given = weights.find(name); given != weights.end()) {
      weight = given->second;
    } else {
      ABSL_ASSIGN_OR_RETURN(weight, Tensor::Zeros(weight.type()));
    }
    ABSL_RETURN_IF_ERROR(Store(name, weight, options.task != Task::kEncoder,
                               checkpoint.tensors));
  }
  return checkpoint;
}

// A folder of the hub client has links into its cache, which must not change.
absl::StatusOr<OutputFile> WriteUncommitted(const std::string& path,
                                            std::string_view content) {
  ABSL_ASSIGN_OR_RETURN(OutputFile file,
                        OutputFile::Create(path, OutputFile::Replace::kLink));
  ABSL_RETURN_IF_ERROR(file.Append(content));
  return file;
}

absl::Status WriteWeights(const Checkpoint& weights, const std::string& path) {
  std::error_code error;
  if (!std::filesystem::is_symlink(path, error)) {
    return WriteCheckpoint(weights, path);
  }
  const std::string beside = path + ".new";
  ABSL_RETURN_IF_ERROR(WriteCheckpoint(weights, beside));
  std::filesystem::rename(beside, path, error);
  return error ? Invalid(error.message()) : absl::OkStatus();
}

absl::Status Save(const std::filesystem::path& folder, const Config& config,
                  const TensorMap& weights, SavedSettings settings) {
  const auto [architecture, options] = ArchitectureOf(weights);
  std::vector<std::string>& classes = settings.classes;
  const int64_t count =
      options.task == Task::kClassification ? options.num_labels : 0;
  if (classes.empty()) {
    for (int64_t i = 0; i < count; ++i) {
      classes.push_back(absl::StrCat("LABEL_", i));
    }
  }
  if (std::ssize(classes) != count) {
    return Invalid(classes.size(), " classes are named, but the model scores ",
                   count);
  }
  ABSL_ASSIGN_OR_RETURN(const std::string text,
                        ConfigText(config, architecture, settings));
  ABSL_ASSIGN_OR_RETURN(const Checkpoint checkpoint,
                        Convert(config, options, weights));

  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) return Invalid(error.message());
  // A full disk then replaces none of the files.
  settings.files[hub::kConfigFile] = text;
  std::vector<OutputFile> files;
  for (const auto& [name, content] : settings.files) {
    ABSL_ASSIGN_OR_RETURN(OutputFile file,
                          WriteUncommitted(folder / name, content));
    files.push_back(std::move(file));
  }
  ABSL_RETURN_IF_ERROR(WriteWeights(checkpoint, folder / hub::kWeightsFile));
  for (OutputFile& file : files) ABSL_RETURN_IF_ERROR(file.Commit());
  return absl::OkStatus();
}

}  // namespace

absl::Status SaveCheckpoint(const std::string& folder, const Config& config,
                            const TensorMap& weights,
                            const SavedSettings& settings) {
  return InContext(absl::StrCat("cannot save to '", folder, "'"),
                   Save(folder, config, weights, settings));
}

}  // namespace benday::bert
