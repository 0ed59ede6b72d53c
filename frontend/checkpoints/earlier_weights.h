// The migration of checkpoints from before the choice of weights changed. Such
// a run goes on with the weights that it began with. Those may include a new
// layer on top of one that `num_classes` would now replace.

#ifndef BENDAY_FRONTEND_CHECKPOINTS_EARLIER_WEIGHTS_H_
#define BENDAY_FRONTEND_CHECKPOINTS_EARLIER_WEIGHTS_H_

#include <memory>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/plugin/registry.h"
#include "frontend/trainer/model_with_loss.h"
#include "frontend/trainer/setup.h"
#include "frontend/trainer_options.h"

namespace benday {

// For a checkpoint that holds these `variables`. `present` was made of
// `source`, and its variables have not changed since. Null if the user's
// options, and not the change of rules, are why the weights differ.
absl::StatusOr<std::unique_ptr<Setup>> EarlierSetup(
    const Registry& registry, ModelWithLoss source, const Setup& present,
    TrainerOptions options, const std::vector<std::string>& variables);

}  // namespace benday

#endif  // BENDAY_FRONTEND_CHECKPOINTS_EARLIER_WEIGHTS_H_
