#include "core/plugin/optimizer.h"

#include <cmath>
#include <functional>
#include <string>
#include <string_view>

namespace benday {
namespace {

absl::StatusOr<Hyperparameters> Complete(
    const std::string& owner, Hyperparameters values,
    const Hyperparameters& given,
    const std::function<absl::Status(const Hyperparameters&)>& validate) {
  for (const auto& [name, value] : given) {
    if (!values.contains(name)) {
      std::string known;
      for (const auto& [other, unused] : values) {
        absl::StrAppend(&known, known.empty() ? "" : ", ", other);
      }
      return Invalid(owner, " has no setting '", name, "'; it has ", known);
    }
    values[name] = value;
  }
  for (const auto& [name, value] : values) {
    if (!std::isfinite(value)) {
      return Invalid(owner, " needs a finite value for '", name, "'");
    }
  }
  if (validate) ABSL_RETURN_IF_ERROR(InContext(owner, validate(values)));
  return values;
}

}  // namespace

absl::StatusOr<Hyperparameters> Resolve(const OptimizerDef& def,
                                        const Hyperparameters& given) {
  return Complete(absl::StrCat("the optimizer '", def.name, "'"), def.defaults,
                  given, def.validate);
}

absl::StatusOr<Hyperparameters> Resolve(const ScheduleDef& def,
                                        const Hyperparameters& given) {
  return Complete(absl::StrCat("the schedule '", def.name, "'"), def.defaults,
                  given, def.validate);
}

TensorType StateType(const Training& training, const StateSlot& slot,
                     const TensorType& weight) {
  const auto chosen = training.state_types.find(slot.name);
  return {chosen != training.state_types.end()
              ? chosen->second
              : slot.dtype.value_or(weight.dtype),
          slot.scalar ? Shape() : weight.shape};
}

std::string GradientName(std::string_view weight) {
  return absl::StrCat("benday/gradient/", weight);
}

bool IsStepResult(const Result& result) {
  return result.name == kLossResult || result.name == kUnsoundResult ||
         !result.gradient_of.empty();
}

Variables Counters() {
  const VariableSpec counter = {{DType::kI64}, {VariableKind::kCounter}};
  return {{kSeedVariable, counter}, {kStepVariable, counter}};
}

std::string PartGradientName(std::string_view tensor) {
  return absl::StrCat("benday/part_gradient/", tensor);
}

std::string LargeCountName(std::string_view tensor) {
  return absl::StrCat("benday/large_count/", tensor);
}

std::string UpdatedName(std::string_view variable) {
  return absl::StrCat("benday/updated/", variable);
}

std::string StateName(std::string_view slot, std::string_view weight) {
  return absl::StrCat("benday/state/", slot, "/", weight);
}

std::string AccumulatorName(std::string_view weight) {
  return absl::StrCat("benday/sum/", weight);
}

std::string HyperparameterName(int group, std::string_view name) {
  return absl::StrCat("benday/group", group, "/", name);
}

}  // namespace benday
