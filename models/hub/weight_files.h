// Where a checkpoint has its weights.

#ifndef BENDAY_MODELS_HUB_WEIGHT_FILES_H_
#define BENDAY_MODELS_HUB_WEIGHT_FILES_H_

#include <string>
#include <vector>

#include "core/base/status.h"

namespace benday::hub {

inline constexpr char kConfigFile[] = "config.json";
inline constexpr char kWeightsFile[] = "model.safetensors";
inline constexpr char kIndexFile[] = "model.safetensors.index.json";

// Metadata of a model that computes in f32, and has halves only to save room.
// Those that training changes become f32, since rounding would undo much of it.
inline constexpr char kWidensKey[] = "benday.widens_trained_weights";

// The paths of the folder's one safetensors file, or of its shards.
absl::StatusOr<std::vector<std::string>> FindWeightFiles(
    const std::string& folder);

}  // namespace benday::hub

#endif  // BENDAY_MODELS_HUB_WEIGHT_FILES_H_
