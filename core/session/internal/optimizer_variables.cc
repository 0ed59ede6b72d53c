#include "core/session/internal/optimizer_variables.h"

#include <cmath>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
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

absl::StatusOr<TensorType> TypeToTrain(const VariableStore& store,
                                       const std::string& name) {
  const auto found = store.specs().find(name);
  if (found == store.specs().end()) {
    return absl::NotFoundError(
        absl::StrCat("there is no variable named '", name, "'"));
  }
  const VariableSpec& weight = found->second;
  if (weight.info.kind == VariableKind::kFrozen) {
    return Invalid("'", name, "' cannot be trained: it is frozen");
  }
  if (IsFloat(weight.type.dtype)) return weight.type;
  return Invalid("'", name, "' cannot be trained: its type is ",
                 LongDTypeName(weight.type.dtype));
}

absl::StatusOr<Tensor> FirstState(const StateSlot& slot, const TensorType& type,
                                  const std::string& name,
                                  VariableStore& store) {
  if (!IsFloat(type.dtype)) {
    return Invalid("the optimizer's state '", slot.name, "' cannot be ",
                   LongDTypeName(type.dtype));
  }
  if (slot.start == 0 && slot.start_per_weight == 0) return Tensor::Zeros(type);
  ABSL_ASSIGN_OR_RETURN(const Tensor weight, store.Read(name));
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

absl::Status AddOptimizerVariables(const Registry& registry,
                                   const Training& training,
                                   const Division& division,
                                   VariableStore& store) {
  ABSL_RETURN_IF_ERROR(CheckNumbers(training));
  const OptimizerDef* optimizer = nullptr;
  if (!training.optimizer.empty()) {
    ABSL_ASSIGN_OR_RETURN(optimizer, registry.GetOptimizer(training.optimizer));
  }
  std::map<std::string, std::pair<Tensor, VariableInfo>> added;
  const auto hyperparameter = [](double value) {
    return std::pair(Tensor::Scalar(DType::kF64, value),
                     VariableInfo{VariableKind::kHyperparameter});
  };
  if (training.loss_scale_changes) {
    added[kLossScaleVariable] = hyperparameter(training.loss_scale);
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
        added[HyperparameterName(index, name)] = hyperparameter(value);
      }
    }
    for (const std::string& name : group.weights) {
      ABSL_ASSIGN_OR_RETURN(const TensorType weight, TypeToTrain(store, name));
      for (const StateSlot& slot : slots) {
        auto& [state, info] = added[StateName(slot.name, name)];
        ABSL_ASSIGN_OR_RETURN(
            state,
            FirstState(slot, StateType(training, slot, weight), name, store));
        info = {VariableKind::kSlot, name};
        if (division.slots_in_pieces_from &&
            state.size() >= *division.slots_in_pieces_from) {
          info.pieces = division.replicas;
        }
      }
    }
  }
  for (auto& [name, variable] : added) {
    if (store.specs().contains(name)) continue;
    ABSL_RETURN_IF_ERROR(
        store.Add(name, std::move(variable.first), std::move(variable.second)));
  }
  return absl::OkStatus();
}

}  // namespace benday
