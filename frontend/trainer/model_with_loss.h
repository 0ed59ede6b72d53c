// Gives a model its classifier and its loss.

#ifndef BENDAY_FRONTEND_TRAINER_MODEL_WITH_LOSS_H_
#define BENDAY_FRONTEND_TRAINER_MODEL_WITH_LOSS_H_

#include <optional>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/model/model.h"
#include "core/plugin/registry.h"
#include "frontend/loss.h"
#include "frontend/trainer_options.h"

namespace benday {

// A model, and apart from it what its loss adds.
struct ModelWithLoss {
  // Adds the classifier, which is exported, and then the loss, which is not. In
  // `options`, a loss's name is resolved, and a function gives way to its
  // result. With `appends`, the classifier follows the output, whatever that
  // is.
  static absl::StatusOr<ModelWithLoss> Create(const Registry& registry,
                                              Model model,
                                              TrainerOptions& options,
                                              bool appends = false);

  Model model;
  Model added;  // No more than nodes, inputs, initializers and opsets.
  LossTensors loss;
  bool is_stock = false;
  std::string output;  // That the loss is of.

  std::vector<std::string> new_weights;  // The classifier's.

  // If a new layer has replaced one. See earlier_weights.h.
  std::optional<Model> before_classifier;
};

}  // namespace benday

#endif  // BENDAY_FRONTEND_TRAINER_MODEL_WITH_LOSS_H_
