// The forms of a model with its loss that batches need.

#ifndef BENDAY_FRONTEND_TRAINER_STEP_MODELS_H_
#define BENDAY_FRONTEND_TRAINER_STEP_MODELS_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "core/model/model.h"
#include "core/plugin/registry.h"
#include "core/session/session.h"
#include "frontend/rows/loss_form.h"
#include "frontend/rows/parts.h"
#include "frontend/rows/summed_loss.h"
#include "frontend/rows/traced_model.h"
#include "frontend/trainer/non_finite.h"

namespace benday {

struct StepModel {
  std::shared_ptr<const Model> model;

  // If it has been through SumLossOverParts(), what that returned.
  std::optional<std::vector<std::string>> sums;

  // By the number of parts, and whether the task updates.
  std::map<std::pair<int64_t, bool>, Session::TaskId> training_tasks;
  std::map<int64_t, Session::TaskId> summing_tasks;
  std::map<std::vector<std::string>, Session::TaskId> inference_tasks;
  std::map<std::vector<std::string>, Session::TaskId> input_gradient_tasks;
  std::optional<LossTracer> tracer;
};

// Each is made when it is first needed, and then stays where it is.
class StepModels {
 public:
  // The variables of `training` are placeholders for those of the session.
  StepModels(const Registry& registry, const Session& session, Model training,
             std::string loss);

  StepModel& training() { return training_; }
  StepModel& inference() { return inference_; }

  // With `summed`, the loss is rewritten for a batch that is cut. If it cannot
  // be, the error is absl::FailedPreconditionError.
  absl::StatusOr<StepModel*> ForTraining(const Parts& parts, bool summed);
  absl::StatusOr<StepModel*> SummedForEvaluation(const Parts& parts);

  // The inference form, up to the loss.
  absl::StatusOr<TracedModel> Trace(const TensorMap& inputs) const;

 private:
  using Norms = std::vector<std::string>;

  absl::StatusOr<LossForm> FormFor(const Parts& parts);
  absl::StatusOr<Norms> NormsWithoutVariance(const Parts& parts);
  StepModel& Derived(SummedFor purpose, std::optional<LossForm> form,
                     const Norms& frozen, bool unbiased);

  const Registry& registry_;
  const Session& session_;
  const std::string loss_;
  StepModel training_;
  StepModel inference_;
  const std::vector<const ModelNode*> norms_;

  std::map<std::tuple<SummedFor, std::optional<LossForm>, Norms, bool>,
           StepModel>
      derived_;

  // By the signature of a part.
  std::map<std::string, absl::StatusOr<LossForm>> forms_;
  std::map<std::string, Norms> frozen_norms_;
};

}  // namespace benday

#endif  // BENDAY_FRONTEND_TRAINER_STEP_MODELS_H_
