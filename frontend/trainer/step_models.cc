#include "frontend/trainer/step_models.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "frontend/inference_form.h"

namespace benday {

StepModels::StepModels(const Registry& registry, const Session& session,
                       Model training, std::string loss)
    : registry_(registry),
      session_(session),
      loss_(std::move(loss)),
      training_{std::make_shared<const Model>(std::move(training))},
      inference_{
          std::make_shared<const Model>(InferenceForm(*training_.model))},
      norms_(TrainingNorms(training_.model->graph)) {}

absl::StatusOr<TracedModel> StepModels::Trace(const TensorMap& inputs) const {
  return TracedModel::Create(registry_, *inference_.model, {loss_}, inputs,
                             session_.variables());
}

absl::StatusOr<LossForm> StepModels::FormFor(const Parts& parts) {
  const TensorMap part = parts.At(0);
  const std::string signature = SignatureOf(part);
  if (const auto known = forms_.find(signature); known != forms_.end()) {
    return known->second;
  }
  absl::StatusOr<LossForm> form = FindLossForm(
      registry_, *inference_.model, loss_, session_.variables(), parts);
  if (absl::IsCancelled(form.status())) return form;
  if (!form.ok()) {
    // A fault in the batch is none of the loss's.
    ABSL_RETURN_IF_ERROR(parts.Explain(Trace(part).status()));
    form = absl::FailedPreconditionError(
        absl::StrCat("the loss '", loss_, "' needs its batch whole, since ",
                     form.status().message()));
  }
  return forms_[signature] = form;
}

// One value has no variance. Normalising by that would erase the value, and
// pull the running variance to zero. Filler only repeats it.
absl::StatusOr<StepModels::Norms> StepModels::NormsWithoutVariance(
    const Parts& parts) {
  const int64_t count = std::max<int64_t>(parts.count, 1);
  if (norms_.empty() || parts.layout.rows > count) return Norms();
  const TensorMap part = parts.At(0);
  const std::string signature = SignatureOf(part);
  if (const auto known = frozen_norms_.find(signature);
      known != frozen_norms_.end()) {
    return known->second;
  }
  ABSL_ASSIGN_OR_RETURN(const TracedModel traced, Trace(part));
  const int64_t rows = parts.has_filler() ? part.at(kRealRows).size() : 1;
  Norms frozen;
  for (const ModelNode* norm : norms_) {
    const Value x = traced.Find(norm->inputs[0]);
    if (x && x.size() == rows * x.dim(1)) frozen.push_back(norm->outputs[0]);
  }
  return frozen_norms_[signature] = frozen;
}

StepModel& StepModels::Derived(SummedFor purpose, std::optional<LossForm> form,
                               const Norms& frozen, bool unbiased) {
  StepModel& derived = derived_[{purpose, form, frozen, unbiased}];
  if (derived.model != nullptr) return derived;
  Model model =
      *(purpose == SummedFor::kTraining ? training_ : inference_).model;
  FreezeNorms(model, frozen);
  if (unbiased) UnbiasNorms(model.graph);
  if (form) derived.sums = SumLossOverParts(model, *form, purpose);
  derived.model = std::make_shared<const Model>(std::move(model));
  return derived;
}

absl::StatusOr<StepModel*> StepModels::ForTraining(const Parts& parts,
                                                   bool summed) {
  ABSL_ASSIGN_OR_RETURN(const Norms frozen, NormsWithoutVariance(parts));
  // The variance within a small part falls short of the batch's.
  const bool unbiased = !norms_.empty() && parts.count > 1;
  if (!summed && frozen.empty() && !unbiased) return &training_;
  std::optional<LossForm> form;
  if (summed) {
    ABSL_ASSIGN_OR_RETURN(form, FormFor(parts));
  }
  return &Derived(SummedFor::kTraining, std::move(form), frozen, unbiased);
}

absl::StatusOr<StepModel*> StepModels::SummedForEvaluation(const Parts& parts) {
  ABSL_ASSIGN_OR_RETURN(LossForm form, FormFor(parts));
  return &Derived(SummedFor::kEvaluation, std::move(form), {},
                  /*unbiased=*/false);
}

}  // namespace benday
