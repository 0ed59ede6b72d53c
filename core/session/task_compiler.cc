#include "core/session/task_compiler.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "core/model/import.h"
#include "core/session/pipeline.h"

namespace benday {
namespace {

// By address, so that a weight counts once however many graphs see it.
void AddConstants(const Graph& graph, std::map<const void*, int64_t>& sizes) {
  for (const Node* node : graph.nodes()) {
    for (Value input : node->inputs()) {
      if (const Tensor* constant = input.constant()) {
        sizes.emplace(constant->data(), constant->bytes());
      }
    }
    for (const Region& region : node->regions()) AddConstants(*region, sizes);
  }
}

// The inputs as the model sees them.
absl::StatusOr<TensorMap> OnePart(TensorMap inputs, int64_t parts) {
  if (parts < 1) return Invalid("a batch cannot have ", parts, " parts");
  for (auto& [name, tensor] : inputs) {
    TensorType type = tensor.type();
    if (parts == 1 || type.rank() == 0) continue;
    if (type.shape[0] % parts != 0) {
      return Invalid("input '", name, "' has ", type.shape[0],
                     " rows, which do not make ", parts, " equal parts");
    }
    type.shape[0] /= parts;
    tensor = Tensor::Placeholder(type);
  }
  return inputs;
}

absl::StatusOr<std::unique_ptr<CompiledTask>> CompileFor(
    const TaskCompiler& compiler, const TensorMap& inputs,
    std::optional<int64_t> arena_target) {
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<CompiledTask> compiled,
                        compiler.Lower(inputs, arena_target, ""));
  if (!compiled->program.plan) return Invalid("no plugin plans buffers");
  ABSL_ASSIGN_OR_RETURN(compiled->executable,
                        compiler.backend.Compile(compiled->program));
  return compiled;
}

}  // namespace

absl::StatusOr<std::unique_ptr<CompiledTask>> TaskCompiler::Lower(
    const TensorMap& inputs, std::optional<int64_t> arena_target,
    std::string_view stop_after) const {
  const Training* training = task.training ? &*task.training : nullptr;
  ABSL_ASSIGN_OR_RETURN(
      const TensorMap part,
      OnePart(inputs, training ? training->micro_batches : 1));
  ABSL_ASSIGN_OR_RETURN(
      Imported imported,
      Import(registry, *task.model, part,
             {.outputs = task.outputs,
              .variables = &variables,
              .assign = training != nullptr && !training->optimizer.empty()}));
  auto compiled = std::make_unique<CompiledTask>();
  compiled->signature = std::move(imported.specialized);
  compiled->program.graph = std::move(imported.graph);
  compiled->arena_target = arena_target;
  for (const auto& [name, tensor] : inputs) {
    compiled->signature.emplace(name, Tensor::Placeholder(tensor.type()));
  }
  ABSL_RETURN_IF_ERROR(RunPipeline(compiled->program, backend_name,
                                   {registry, backend, training, arena_target},
                                   {disabled_passes, std::string(stop_after)}));
  return compiled;
}

// Passes cannot foresee fusion, scratch or fragmentation, so the target is
// corrected by what each attempt misses by. The last asks for all that they can
// do, which makes the figure in the error one that works.
absl::StatusOr<std::unique_ptr<CompiledTask>> TaskCompiler::Compile(
    const TensorMap& inputs) const {
  constexpr int kAttempts = 8;
  std::optional<int64_t> target;
  for (int attempt = 1;; ++attempt) {
    ABSL_ASSIGN_OR_RETURN(std::unique_ptr<CompiledTask> compiled,
                          CompileFor(*this, inputs, target));
    if (!task.memory_budget) return compiled;
    const MemoryPlan plan = Measure(*compiled);
    const int64_t excess = plan.peak_bytes() - *task.memory_budget;
    if (excess <= 0) return compiled;
    if (target == 0) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "a memory budget of ", BytesToString(*task.memory_budget),
          " is too small for these inputs; the smallest that works is ",
          plan.peak_bytes(), " bytes (", BytesToString(plan.peak_bytes()),
          ")"));
    }
    const int64_t step = std::max(excess, target.value_or(0) / 32 * attempt);
    target =
        attempt + 1 == kAttempts
            ? 0
            : std::max<int64_t>(target.value_or(plan.arena_bytes) - step, 0);
  }
}

MemoryPlan TaskCompiler::Measure(const CompiledTask& compiled) const {
  MemoryPlan plan = {.weight_bytes = weight_bytes,
                     .optimizer_bytes = -weight_bytes,
                     .arena_bytes = compiled.executable->arena_bytes()};
  for (const auto& [name, variable] : variables) {
    plan.optimizer_bytes += variable.bytes();
  }
  std::map<const void*, int64_t> constants;
  for (const Initializer& stored : task.model->graph.initializers) {
    if (!variables.contains(stored.name)) {
      constants.emplace(stored.tensor.data(), stored.tensor.bytes());
    }
  }
  AddConstants(*compiled.program.graph, constants);
  for (const auto& [address, bytes] : constants) plan.constant_bytes += bytes;
  return plan;
}

}  // namespace benday
