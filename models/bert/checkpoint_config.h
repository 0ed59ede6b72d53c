// The JSON files of a Hugging Face checkpoint.

#ifndef BENDAY_MODELS_BERT_CHECKPOINT_CONFIG_H_
#define BENDAY_MODELS_BERT_CHECKPOINT_CONFIG_H_

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "models/bert/config.h"

namespace benday::bert {

struct CheckpointConfig {
  Config config;
  std::string architecture;          // Such as "BertForMaskedLM", or empty.
  std::string problem;               // Such as "regression", or empty.
  std::vector<std::string> classes;  // From id2label.
  bool tied = true;                  // Whether predictions use the word table.
};

// Refuses what would make `transformers` compute something else than `config`
// describes, such as another architecture or kind of positions.
absl::StatusOr<CheckpointConfig> ReadCheckpointConfig(
    const std::string& folder);

// What a saved folder has besides the Config and the weights.
struct SavedSettings {
  // A classifier's. By default they are "LABEL_0" and so on.
  std::vector<std::string> classes;

  // The text of an earlier config.json, whose other entries are kept.
  std::string inherited;

  // The contents of further files, such as a tokenizer's, by name.
  std::map<std::string, std::string> files;

  // Such as "regression". By default the inherited one, if the classes stay.
  std::string problem_type;
};

// Refuses a `config` that the BERT of `transformers` cannot follow.
absl::StatusOr<std::string> ConfigText(const Config& config,
                                       std::string_view architecture,
                                       const SavedSettings& settings);

}  // namespace benday::bert

#endif  // BENDAY_MODELS_BERT_CHECKPOINT_CONFIG_H_
