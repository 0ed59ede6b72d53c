#include "core/session/internal/bound_task.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/base/string_elements.h"

namespace benday {
namespace {

absl::StatusOr<Tensor> ConvertInput(const Tensor& given, Value parameter) {
  if (!given.has_data()) {
    return Invalid("input '", parameter.name(), "' has no values");
  }
  ABSL_ASSIGN_OR_RETURN(Tensor converted, given.Cast(parameter.dtype()));
  if (!IsFloat(given.dtype()) && given.dtype() != converted.dtype() &&
      given.ToDoubles() != converted.ToDoubles()) {
    return Invalid("input '", parameter.name(), "' has values that its type, ",
                   LongDTypeName(parameter.dtype()), ", cannot hold");
  }
  return converted;
}

// A scalar that all parts share, once for each.
absl::StatusOr<Tensor> Repeated(const Tensor& scalar, int64_t parts) {
  ABSL_ASSIGN_OR_RETURN(Tensor all, Tensor::Zeros({scalar.dtype(), {parts}}));
  for (int64_t at = 0; at < all.bytes(); at += scalar.bytes()) {
    std::memcpy(static_cast<char*>(all.mutable_data()) + at, scalar.data(),
                scalar.bytes());
  }
  return all;
}

}  // namespace

absl::StatusOr<BoundTask> BoundTask::Create(std::unique_ptr<CompiledTask> code,
                                            const Division& division,
                                            const VariableStore& store) {
  BoundTask task(std::move(code), division.parts());
  if (task.code_->program.replicas != division.replicas) {
    return Invalid("no plugin replicates programs");
  }
  const Graph& graph = task.graph();
  task.parameters_.resize(task.replicas_ * graph.parameters().size());
  task.results_.resize(task.replicas_ * graph.results().size());
  for (Value parameter : graph.parameters()) {
    const std::string& name = parameter.name();
    if (parameter.kind() == ValueKind::kInput) {
      if (!task.code_->signature.contains(name)) {
        return Internal("a pass added the input '", name, "'");
      }
      task.inputs_.push_back(parameter.index());
      continue;
    }
    if (!store.specs().contains(name)) {
      return Internal("a pass added the variable '", name, "'");
    }
    const TensorType& variable = store.HeldType(name);
    if (variable.dtype != parameter.dtype() ||
        task.layouts_.at(name).PieceSize(variable) != parameter.size()) {
      return Internal("a pass changed the type of '", name, "'");
    }
  }
  for (int i = 0; i < std::ssize(graph.results()); ++i) {
    if (!graph.results()[i].tied_to) task.outputs_.push_back(i);
  }
  return task;
}

bool BoundTask::Accepts(const TensorMap& inputs) const {
  return std::ranges::equal(
      code_->signature, inputs, [](auto& known, auto& input) {
        return known.first == input.first &&
               (known.second.has_data()
                    ? known.second == input.second
                    : known.second.type() == input.second.type());
      });
}

absl::StatusOr<TensorMap> BoundTask::Run(VariableStore& store,
                                         const TensorMap& inputs, void* arena,
                                         void* streaming_arena) {
  ABSL_RETURN_IF_ERROR(BindVariables(store));
  store.ReleaseStreamed();  // The caller may have read them.
  std::vector<Tensor> converted;
  ABSL_RETURN_IF_ERROR(BindInputs(inputs, converted));
  ABSL_ASSIGN_OR_RETURN(TensorMap outputs, BindOutputs());
  const StringScope strings;
  ABSL_RETURN_IF_ERROR(
      code_->executable->Run({parameters_, results_, arena, streaming_arena}));
  for (auto& [name, output] : outputs) {
    if (output.dtype() != DType::kString) continue;
    ABSL_ASSIGN_OR_RETURN(output, output.Clone());
  }
  return outputs;
}

absl::Status BoundTask::BindVariables(VariableStore& store) {
  if (bound_in_ == store.generation()) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(store.Arrange(layouts_));
  const Values& parameters = graph().parameters();
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const Value parameter = parameters[i % parameters.size()];
    if (parameter.kind() == ValueKind::kInput) continue;
    parameters_[i] =
        store.Address(parameter.name(), layouts_.at(parameter.name()),
                      static_cast<int>(i / parameters.size()));
  }
  bound_in_ = store.generation();
  return absl::OkStatus();
}

absl::Status BoundTask::BindInputs(const TensorMap& inputs,
                                   std::vector<Tensor>& converted) {
  const Values& parameters = graph().parameters();
  for (int index : inputs_) {
    const Value parameter = parameters[index];
    const Tensor* given = &inputs.find(parameter.name())->second;
    if (given->dtype() != parameter.dtype() || !given->has_data()) {
      ABSL_ASSIGN_OR_RETURN(Tensor copy, ConvertInput(*given, parameter));
      given = &converted.emplace_back(std::move(copy));
    }
    if (given->shape().empty() && parts_ > 1) {
      ABSL_ASSIGN_OR_RETURN(Tensor copy, Repeated(*given, parts_));
      given = &converted.emplace_back(std::move(copy));
    }
    const int64_t bytes = parameter.type().bytes();
    if (given->bytes() != bytes * replicas_) {
      return Internal("no pass loops over '", parameter.name(), "'");
    }
    // No result is tied to an input, so the plan never writes to it.
    auto* data = static_cast<char*>(const_cast<void*>(given->data()));
    for (int replica = 0; replica < replicas_; ++replica) {
      parameters_[replica * parameters.size() + index] = data + replica * bytes;
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorMap> BoundTask::BindOutputs() {
  const auto& results = graph().results();
  TensorMap outputs;
  for (int index : outputs_) {
    const Result& result = results[index];
    Tensor& output = outputs[result.name];
    if (!output.has_data()) {
      ABSL_ASSIGN_OR_RETURN(output, Tensor::Zeros(OutputType(result)));
    }
    const int64_t stride =
        IsStepResult(result) ? 0 : result.value.type().bytes();
    for (int replica = 0; replica < replicas_; ++replica) {
      results_[replica * results.size() + index] =
          static_cast<char*>(output.mutable_data()) + replica * stride;
    }
  }
  return outputs;
}

// Over all replicas, given what one of them returns.
TensorType BoundTask::OutputType(const Result& result) const {
  TensorType type = result.value.type();
  if (replicas_ == 1 || IsStepResult(result)) return type;
  if (parts_ == replicas_) type.shape.insert(type.shape.begin(), 1);
  type.shape[0] *= replicas_;
  return type;
}

}  // namespace benday
