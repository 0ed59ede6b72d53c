// The members of Trainer that write and read files.

#include <cstdint>
#include <functional>
#include <limits>
#include <mutex>
#include <string>
#include <utility>

#include "core/model/onnx_file.h"
#include "frontend/non_finite.h"
#include "frontend/trainer.h"

namespace benday {

absl::Status Trainer::Export(const std::string& path,
                             const Metadata& metadata) const {
  if (!writes()) return absl::OkStatus();
  const std::scoped_lock lock(mutex_);
  const TensorMap variables = session_->VariableTypes();
  Model model = exported_;
  for (Initializer& initializer : model.graph.initializers) {
    if (!variables.contains(initializer.name)) continue;
    ABSL_ASSIGN_OR_RETURN(Tensor value,
                          session_->ReadVariable(initializer.name));
    ABSL_ASSIGN_OR_RETURN(initializer.tensor,
                          value.Cast(initializer.tensor.dtype()));
    ABSL_RETURN_IF_ERROR(
        CheckFiniteToWrite(initializer.name, initializer.tensor, steps_));
  }
  for (const auto& [key, value] : metadata) model.metadata[key] = value;
  return WriteOnnx(model, path);
}

absl::Status Trainer::Save(const std::string& path,
                           const Metadata& notes) const {
  if (!writes() && !strategy_.optimizer_state.sharded) return absl::OkStatus();
  const std::scoped_lock lock(mutex_);
  TensorMap variables = session_->VariableTypes();
  for (auto& [name, value] : variables) {
    ABSL_ASSIGN_OR_RETURN(Tensor whole, session_->ReadVariable(name));
    if (writes()) value = std::move(whole);
  }
  if (!writes()) return absl::OkStatus();
  for (const auto& [name, value] : variables) {
    ABSL_RETURN_IF_ERROR(CheckFiniteToWrite(name, value, steps_));
  }
  return WriteState(
      {Identify(training_model_->graph, training_), std::move(variables),
       rates_->schedule(), rates_->own(), notes},
      path);
}

absl::Status Trainer::Restore(
    const std::string& path,
    const std::function<absl::Status(Metadata notes)>& accept) {
  const std::scoped_lock lock(mutex_);
  return Together([&] { return RestoreFrom(path, accept); });
}

absl::Status Trainer::RestoreFrom(
    const std::string& path,
    const std::function<absl::Status(Metadata notes)>& accept) {
  const TensorMap types = session_->VariableTypes();
  SavedState state;
  if (writes()) {
    ABSL_ASSIGN_OR_RETURN(
        state,
        ReadState(path, Identify(training_model_->graph, training_), types));
  }
  if (ranks_ != nullptr) ABSL_RETURN_IF_ERROR(ShareSummary(state));
  const auto read = [&](const std::string& name) -> absl::StatusOr<Tensor> {
    const Tensor& value = (writes() ? state.variables : types).at(name);
    return ranks_ != nullptr ? FromFirstRank(value) : value;
  };
  const std::string context = absl::StrCat("cannot restore '", path, "'");
  if (accept) ABSL_RETURN_IF_ERROR(InContext(context, accept(state.notes)));
  ABSL_ASSIGN_OR_RETURN(const Tensor step, read(kStepVariable));
  ABSL_ASSIGN_OR_RETURN(const Tensor seed, read(kSeedVariable));
  const int64_t steps = step.ToInts()[0];
  if (steps < 0 || steps == std::numeric_limits<int64_t>::max() ||
      state.own_rates.size() != training_.groups.size()) {
    return Invalid(context, ": it contradicts itself");
  }
  ABSL_ASSIGN_OR_RETURN(*rates_,
                        LearningRates::Create(registry_, state.schedule,
                                              std::move(state.own_rates)));
  for (const auto& [name, type] : types) {
    ABSL_ASSIGN_OR_RETURN(const Tensor value, read(name));
    ABSL_RETURN_IF_ERROR(session_->WriteVariable(name, value));
    if (writes()) state.release_pages();
  }
  steps_ = steps;
  seed_ = seed.ToInts()[0];
  written_rates_.clear();
  ABSL_RETURN_IF_ERROR(WriteRates());
  return ranks_ != nullptr ? ranks_->Agree("the end of restoring")
                           : absl::OkStatus();
}

}  // namespace benday
