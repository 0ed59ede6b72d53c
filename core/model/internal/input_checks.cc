#include "core/model/internal/input_checks.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "core/model/internal/stages.h"

namespace benday {
namespace {

std::string QuotedList(const std::vector<std::string>& names) {
  return names.empty() ? "none"
                       : absl::StrCat("'", absl::StrJoin(names, "', '"), "'");
}

absl::Status CheckInput(const ValueInfo& declared, const Tensor& given) {
  ABSL_RETURN_IF_ERROR(InContext(absl::StrCat("input '", declared.name, "'"),
                                 given.type().Validate()));
  const auto kind_of = [](DType dtype) {
    return std::pair(IsFloat(dtype), dtype == DType::kString);
  };
  if (declared.dtype && kind_of(*declared.dtype) != kind_of(given.dtype())) {
    return Invalid("input '", declared.name, "' has the type ",
                   LongDTypeName(given.dtype()), ", but the model expects ",
                   declared.TypeToString());
  }
  const auto fits = [](const Dim& dim, int64_t size) {
    return !dim.is_fixed() || dim.size == size;
  };
  if (declared.shape &&
      !std::ranges::equal(*declared.shape, given.shape(), fits)) {
    return Invalid("input '", declared.name, "' has the shape ",
                   ShapeToString(given.shape()), ", but the model expects ",
                   declared.TypeToString());
  }
  return absl::OkStatus();
}

absl::Status CheckContained(const ValueInfo& declared, const std::string& name,
                            const Tensor& given) {
  if (declared.is_sequence && name == declared.name) {
    return Invalid("input '", name, "' must be a sequence, not one tensor");
  }
  if (name == ContainerName(declared.name, kSequenceKind)) {
    return absl::OkStatus();
  }
  return CheckInput({name, declared.contained_dtype}, given);
}

}  // namespace

absl::Status CheckInputs(const ModelGraph& graph, const TensorMap& inputs,
                         const ImportOptions& options) {
  const std::vector<std::string> needed =
      graph.InputsNeededFor(options.outputs);
  for (const auto& [name, tensor] : inputs) {
    if (IsStageResult(name)) continue;
    const ValueInfo* declared = graph.FindInput(name);
    if (declared == nullptr) {
      const ValueInfo* whole = graph.FindInput(name.substr(0, name.rfind('[')));
      if (whole != nullptr && whole->is_sequence) declared = whole;
    }
    if (declared == nullptr) {
      return Invalid("the model has no input '", name, "'; it needs ",
                     QuotedList(needed));
    }
    if (options.variables != nullptr && options.variables->contains(name) &&
        options.variables->at(name).info.kind != VariableKind::kFrozen) {
      return Invalid("'", name, "' is being trained, so it cannot be an input");
    }
    ABSL_RETURN_IF_ERROR(declared->is_sequence || declared->is_optional
                             ? CheckContained(*declared, name, tensor)
                             : CheckInput(*declared, tensor));
  }
  for (const std::string& name : needed) {
    if (!inputs.contains(name) && !graph.FindInput(name)->is_optional &&
        !inputs.contains(ContainerName(name, kSequenceKind))) {
      return Invalid("input '", name, "' is missing; the model needs ",
                     QuotedList(needed));
    }
  }
  return absl::OkStatus();
}

std::string AxisConflict(const ModelGraph& graph, const TensorMap& inputs) {
  std::map<std::string, std::pair<std::string, int64_t>> first_seen;
  for (const ValueInfo& input : graph.inputs) {
    const auto given = inputs.find(input.name);
    if (given == inputs.end() || !input.shape) continue;
    for (size_t axis = 0; axis < input.shape->size(); ++axis) {
      const std::string& symbol = (*input.shape)[axis].symbol;
      const int64_t size = given->second.shape()[axis];
      const auto& [other, other_size] =
          first_seen.try_emplace(symbol, input.name, size).first->second;
      if (!symbol.empty() && other_size != size) {
        return absl::StrCat("the axis '", symbol, "' has size ", other_size,
                            " in input '", other, "' but ", size, " in '",
                            input.name, "'");
      }
    }
  }
  return "";
}

}  // namespace benday
