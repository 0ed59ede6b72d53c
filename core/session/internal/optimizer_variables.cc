#include "core/session/internal/optimizer_variables.h"

#include <cmath>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

namespace benday {
namespace {

absl::Status CheckNumbers(const Training& training) {
  if (!std::isfinite(training.loss_scale) || training.loss_scale == 0) {
    return Invalid("the loss scale cannot be ", training.loss_scale);
  }
  std::set<std::string> clipped;
  for (const ClipGroup& group : training.clip_groups) {
    if (!std::isfinite(group.bound) || group.bound <= 0) {
      return Invalid("clip_norm must be a positive number, not ", group.bound);
    }
    for (const std::string& name : group.weights) {
      if (!clipped.insert(name).second) {
        return Invalid("'", name, "' is in more than one clipping group");
      }
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> FirstState(const StateSlot& slot, const TensorType& type,
                                  const Tensor& weight) {
  if (!IsFloat(type.dtype)) {
    return Invalid("the optimizer's state '", slot.name, "' cannot be ",
                   LongDTypeName(type.dtype));
  }
  if (slot.start == 0 && slot.start_per_weight == 0) return Tensor::Zeros(type);
  ABSL_ASSIGN_OR_RETURN(Tensor state, Tensor::Zeros({DType::kF64, type.shape}));
  for (int64_t i = 0; i < state.size(); ++i) {
    state.mutable_values<double>()[i] =
        slot.start + (slot.scalar || slot.start_per_weight == 0
                          ? 0
                          : slot.start_per_weight * weight.DoubleAt(i));
  }
  return state.Cast(type.dtype);
}

}  // namespace

absl::StatusOr<TensorMap> OptimizerVariables(const Registry& registry,
                                             const Training& training,
                                             const TensorMap& weights) {
  ABSL_RETURN_IF_ERROR(CheckNumbers(training));
  const OptimizerDef* optimizer = nullptr;
  if (!training.optimizer.empty()) {
    ABSL_ASSIGN_OR_RETURN(optimizer, registry.GetOptimizer(training.optimizer));
  }
  TensorMap added;
  if (training.loss_scale_changes) {
    added[kLossScaleVariable] =
        Tensor::Scalar(DType::kF64, training.loss_scale);
  }
  for (int index = 0; index < std::ssize(training.groups); ++index) {
    const WeightGroup& group = training.groups[index];
    std::vector<StateSlot> slots;
    if (optimizer != nullptr) {
      ABSL_ASSIGN_OR_RETURN(const Hyperparameters values,
                            Resolve(*optimizer, group.values));
      slots = optimizer->state(values);
      for (const auto& [name, value] : values) {
        if (group.constants.contains(name)) continue;
        added[HyperparameterName(index, name)] =
            Tensor::Scalar(DType::kF64, value);
      }
    }
    for (const std::string& name : group.weights) {
      const auto found = weights.find(name);
      if (found == weights.end()) {
        return absl::NotFoundError(
            absl::StrCat("there is no variable named '", name, "'"));
      }
      const Tensor& weight = found->second;
      if (!IsFloat(weight.dtype())) {
        return Invalid("'", name, "' cannot be trained: its type is ",
                       LongDTypeName(weight.dtype()));
      }
      for (const StateSlot& slot : slots) {
        ABSL_ASSIGN_OR_RETURN(
            added[StateName(slot.name, name)],
            FirstState(slot, StateType(training, slot, weight.type()), weight));
      }
    }
  }
  return added;
}

}  // namespace benday
