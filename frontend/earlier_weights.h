// The migration of checkpoints from before the choice of weights changed. Such
// a run goes on with the weights that it began with.

#ifndef BENDAY_FRONTEND_EARLIER_WEIGHTS_H_
#define BENDAY_FRONTEND_EARLIER_WEIGHTS_H_

#include <memory>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/plugin/registry.h"
#include "frontend/saved_state.h"
#include "frontend/setup.h"
#include "frontend/trainer_options.h"

namespace benday {

// The weights that `state` trained. Empty if the user's options, and not the
// change of rules, are why they differ from those of `present`.
std::vector<std::string> EarlierWeights(const SavedState& state,
                                        const ModelWithLoss& source,
                                        const Setup& present,
                                        const WeightSelection& selection);

// `present` was made of `source`, and its variables have not changed since.
absl::StatusOr<std::unique_ptr<Setup>> SetupWithWeights(
    const Registry& registry, ModelWithLoss source, const Setup& present,
    const TrainerOptions& options, const std::vector<std::string>& weights);

}  // namespace benday

#endif  // BENDAY_FRONTEND_EARLIER_WEIGHTS_H_
