// Adapts what follows a model's last layer to a new number of classes.

#ifndef BENDAY_FRONTEND_HEADS_CLASSIFIER_TAIL_H_
#define BENDAY_FRONTEND_HEADS_CLASSIFIER_TAIL_H_

#include <string>

#include "core/base/status.h"
#include "core/model/model.h"
#include "core/plugin/registry.h"
#include "frontend/heads/activation.h"
#include "frontend/heads/classifier.h"
#include "frontend/heads/last_layer.h"

namespace benday {

// As it was before the layer got its new weights.
struct OldTail {
  ScoringLayer layer;
  Activation activation;
  std::string output;
  absl::StatusOr<TensorType> example;  // The output's ExampleType().
};

// Keeps the tail where that can be done. One that was made for the old classes,
// such as the Squeeze of a single score, gives way to the bare activation.
absl::Status FitTail(const Registry& registry, Model& model, const OldTail& old,
                     const NewLayer& wanted);

}  // namespace benday

#endif  // BENDAY_FRONTEND_HEADS_CLASSIFIER_TAIL_H_
