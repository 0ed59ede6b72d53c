// Hugging Face's BERT checkpoints: folders with config.json and safetensors.
//
//   ABSL_ASSIGN_OR_RETURN(CheckpointConfig read, ReadCheckpointConfig(folder));
//   ABSL_ASSIGN_OR_RETURN(
//       LoadedModel loaded,
//       LoadCheckpoint(folder, read.config, {.task = Task::kSquad}));

#ifndef BENDAY_MODELS_BERT_CHECKPOINT_H_
#define BENDAY_MODELS_BERT_CHECKPOINT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "models/bert/checkpoint_config.h"  // IWYU pragma: export
#include "models/bert/config.h"
#include "models/bert/model.h"

namespace benday::bert {

struct LoadedModel {
  BuiltModel built;

  // Both by Hugging Face's names: the weights of heads that start from random
  // values, and those of the checkpoint that the model does not have.
  std::vector<std::string> initialized;
  std::vector<std::string> unused;

  // Of a classifier that is the checkpoint's, if config.json names them.
  std::vector<std::string> classes;
};

// Builds the model as BuildModel() does, with the checkpoint's weights.
// `config` may differ from the folder's in all that leaves their shapes alone.
// The error names each weight of the encoder that is missing, and each weight
// that has a wrong shape or holds no floats.
//
// `num_labels` takes the place of that in `options`. By default it is the
// checkpoint's, or 2. Any other number gets a new classifier.
absl::StatusOr<LoadedModel> LoadCheckpoint(
    const std::string& folder, const Config& config, ModelOptions options,
    std::optional<int64_t> num_labels = std::nullopt);

// Writes config.json and model.safetensors, in float32, and makes the folder if
// need be. `weights` are all those of a model, by the library's names, and the
// heads among them decide the architecture. Biases that `config` does without
// are written as zeros.
absl::Status SaveCheckpoint(const std::string& folder, const Config& config,
                            const TensorMap& weights,
                            const SavedSettings& settings = {});

}  // namespace benday::bert

#endif  // BENDAY_MODELS_BERT_CHECKPOINT_H_
