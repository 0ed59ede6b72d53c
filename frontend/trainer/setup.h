// The part of a Trainer that follows from its choice of weights.

#ifndef BENDAY_FRONTEND_TRAINER_SETUP_H_
#define BENDAY_FRONTEND_TRAINER_SETUP_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/base/dtype.h"
#include "core/base/status.h"
#include "core/model/model.h"
#include "core/plugin/registry.h"
#include "core/session/session.h"
#include "frontend/checkpoints/saved_state.h"
#include "frontend/lora/adaptation.h"
#include "frontend/optimizer.h"
#include "frontend/trainable.h"
#include "frontend/trainer/model_with_loss.h"
#include "frontend/trainer/step_models.h"
#include "frontend/trainer_options.h"

namespace benday {

// Updates are too small for half precision to register.
inline DType MasterType(DType dtype) {
  return dtype == DType::kF64 ? dtype : DType::kF32;
}

struct Setup {
  // Takes over the weights of `source`, unless a copy still shares them, and
  // leaves placeholders. With `stored_weights`, exactly those train, and the
  // model stays as its file has it.
  static absl::StatusOr<std::unique_ptr<Setup>> Create(
      const Registry& registry, ModelWithLoss& source,
      const TrainerOptions& options,
      const std::vector<std::string>* stored_weights = nullptr);

  absl::StatusOr<TrainerIdentity> Identity();

  // Placeholders for the variables that can change, and that a checkpoint
  // holds.
  TensorMap StateTypes() const;

  // The inference form without the loss, with the session's present weights.
  absl::StatusOr<Model> Exported(int64_t steps) const;

  // Of the weights for a file, so it refuses those that are not finite.
  Adaptation::Reader Reader(int64_t steps) const;

  std::optional<Adaptation> adaptation;
  std::vector<WeightChoice> choices;
  std::vector<std::string> statistics;  // The running ones.
  Training training;
  std::unique_ptr<LearningRates> rates;
  bool has_stored_weights = false;

  std::unique_ptr<Session> session;
  std::unique_ptr<StepModels> models;

  LossTensors loss;
  std::string output;

  // Each output of the model, and the inputs that it depends on.
  std::vector<std::pair<std::string, std::vector<std::string>>> needs;

  std::optional<TrainerIdentity> identity;  // Once it has been asked for.
  Model exported;  // Variables and tied copies are placeholders.
};

}  // namespace benday

#endif  // BENDAY_FRONTEND_TRAINER_SETUP_H_
