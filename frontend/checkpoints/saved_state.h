// The contents of a trainer's checkpoint, which docs/checkpoints.md describes.

#ifndef BENDAY_FRONTEND_CHECKPOINTS_SAVED_STATE_H_
#define BENDAY_FRONTEND_CHECKPOINTS_SAVED_STATE_H_

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/model/model.h"
#include "core/plugin/optimizer.h"
#include "frontend/optimizer.h"

namespace benday {

// What must be the same for a checkpoint to fit a trainer.
struct TrainerIdentity {
  std::string model;      // A digest of the graph and its constants.
  std::string optimizer;  // Its name.
  std::string groups;     // A digest of which weights train, in which groups.

  bool operator==(const TrainerIdentity&) const = default;
};

// Initializers that are placeholders count by their types alone.
TrainerIdentity Identify(const ModelGraph& graph, const Training& training);

// Of their names, types and elements.
std::string DigestOf(const TensorMap& tensors);

struct SavedState {
  TrainerIdentity identity;
  bool has_earlier_weights = false;  // See earlier_weights.h.
  TensorMap variables;
  Schedule schedule;
  std::vector<double> own_rates;        // See LearningRates.
  std::optional<double> base_rate;      // Likewise.
  Metadata notes;                       // The caller's.
  std::function<void()> release_pages;  // See Checkpoint.
};

absl::Status WriteState(const SavedState& state, const std::string& path);

// Refuses a file that is damaged.
absl::StatusOr<SavedState> ReadState(const std::string& path);

// Whether it is for a trainer with this identity and variables of these types.
absl::Status CheckFits(const SavedState& state, const TrainerIdentity& identity,
                       const TensorMap& types);

}  // namespace benday

#endif  // BENDAY_FRONTEND_CHECKPOINTS_SAVED_STATE_H_
