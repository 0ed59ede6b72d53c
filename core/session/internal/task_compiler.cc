#include "core/session/internal/task_compiler.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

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
absl::StatusOr<TensorMap> OnePart(const ModelGraph& graph, TensorMap inputs,
                                  int64_t parts) {
  for (auto& [name, tensor] : inputs) {
    TensorType type = tensor.type();
    if (parts == 1 || type.rank() == 0) continue;
    if (type.shape[0] % parts != 0) {
      return Invalid("input '", name, "' has ", type.shape[0],
                     " rows, which do not make ", parts, " equal parts");
    }
    type.shape[0] /= parts;
    const ValueInfo* declared = graph.FindInput(name);
    if (type.shape == Shape{1} && declared != nullptr && declared->shape &&
        declared->shape->empty()) {
      type.shape.clear();
    }
    tensor = Tensor::Placeholder(type);
  }
  return inputs;
}

// Gives the passes results of their own for the loss and the weight of a part,
// so that the same tensors can also be plain outputs.
absl::StatusOr<Imported> ImportTraining(const TaskCompiler& compiler,
                                        const TensorMap& inputs,
                                        ImportOptions options,
                                        Training& training) {
  std::vector<std::string> names = options.outputs;
  const auto add = [&](std::string& tensor, const char* name) {
    if (tensor.empty()) return;
    options.outputs.push_back(std::exchange(tensor, name));
    names.emplace_back(name);
  };
  add(training.loss, kLossResult);
  add(training.part_weight, "benday/part_weight");
  options.assign = !training.optimizer.empty();
  options.watched = training.watched;
  ABSL_ASSIGN_OR_RETURN(
      Imported imported,
      Import(compiler.registry, *compiler.task.model, inputs, options));
  std::vector<Result> results = imported.graph->results();
  for (size_t i = 0; i < names.size(); ++i) results[i].name = names[i];
  imported.graph->SetResults(std::move(results));
  const Value loss = imported.graph->FindResult(kLossResult);
  if (loss.size() != 1 || !IsFloat(loss.dtype())) {
    return Invalid("the loss '", compiler.task.training->loss,
                   "' must be one float, but it is ",
                   LongDTypeName(loss.dtype()), ShapeToString(loss.shape()));
  }
  return imported;
}

// Under a budget, a program that does not fit its device is not yet an error.
// It has no executable, and `overflow` says why.
absl::StatusOr<std::unique_ptr<CompiledTask>> CompileFor(
    const TaskCompiler& compiler, const TensorMap& inputs,
    const MemorySavings& savings, absl::Status& overflow) {
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<CompiledTask> compiled,
                        compiler.Lower(inputs, savings, ""));
  if (!compiled->program.plan) return Invalid("no plugin plans buffers");
  auto executable = compiler.backend.Compile(compiled->program);
  if (compiler.task.memory_budget &&
      absl::IsResourceExhausted(executable.status())) {
    overflow = executable.status();
    return compiled;
  }
  ABSL_ASSIGN_OR_RETURN(compiled->executable, std::move(executable));
  return compiled;
}

// Adds variables of about `bytes` to `savings`, and returns how many bytes it
// found. An optimizer's go first, being read once in a step where weights are
// read twice.
int64_t StreamMore(const TaskCompiler& compiler, int64_t bytes,
                   MemorySavings& savings) {
  constexpr int64_t kMinBytes = 64 << 10;  // Less is not worth a system call.
  std::vector<const TensorMap::value_type*> candidates;
  for (const auto& entry : compiler.store.tensors()) {
    if (entry.second.bytes() >= kMinBytes &&
        !savings.streamed.contains(entry.first)) {
      candidates.push_back(&entry);
    }
  }
  std::ranges::stable_sort(candidates, {}, [&](const auto* entry) {
    return std::pair(compiler.store.IsWeight(entry->first),
                     -entry->second.bytes());
  });
  int64_t found = 0;
  for (const auto* entry : candidates) {
    if (found >= bytes) break;
    savings.streamed.insert(entry->first);
    found += entry->second.bytes();
  }
  return found;
}

// Tries all or nothing of each saving, since more of one is not always less
// memory. These do not depend on the budget, so the figure in the error is one
// that works.
absl::StatusOr<std::unique_ptr<CompiledTask>> CompileExtremes(
    const TaskCompiler& compiler, const TensorMap& inputs) {
  const int64_t budget = compiler.task.memory_budget.value_or(0);
  constexpr int64_t kNone = std::numeric_limits<int64_t>::max();
  int64_t smallest = kNone;
  absl::Status overflow;
  for (const bool streams : {false, true}) {
    for (const bool recomputes : {false, true}) {
      MemorySavings savings = {.streamed = compiler.store.streamed()};
      if (streams)
        StreamMore(compiler, std::numeric_limits<int64_t>::max(), savings);
      if (recomputes) savings.arena_target = 0;
      ABSL_ASSIGN_OR_RETURN(std::unique_ptr<CompiledTask> compiled,
                            CompileFor(compiler, inputs, savings, overflow));
      if (compiled->executable == nullptr) continue;
      smallest = std::min(smallest, compiler.Measure(*compiled).peak_bytes());
      if (smallest <= budget) return compiled;
    }
  }
  if (smallest == kNone) return overflow;
  return absl::ResourceExhaustedError(absl::StrCat(
      "a memory budget of ", BytesToString(budget),
      " is too small for these inputs; the smallest that is sure to work is ",
      smallest, " bytes (", BytesToString(smallest), ")"));
}

}  // namespace

absl::StatusOr<std::unique_ptr<CompiledTask>> TaskCompiler::Lower(
    const TensorMap& inputs, const MemorySavings& savings,
    std::string_view stop_after) const {
  std::optional<Training> training = task.training;
  ABSL_ASSIGN_OR_RETURN(const TensorMap part, OnePart(task.model->graph, inputs,
                                                      task.strategy.parts()));
  const ImportOptions options = {.outputs = task.outputs,
                                 .variables = &store.tensors(),
                                 .replicas = task.strategy.replicas};
  ABSL_ASSIGN_OR_RETURN(Imported imported,
                        training
                            ? ImportTraining(*this, part, options, *training)
                            : Import(registry, *task.model, part, options));
  auto compiled = std::make_unique<CompiledTask>();
  compiled->signature = std::move(imported.specialized);
  compiled->program.graph = std::move(imported.graph);
  compiled->savings = savings;
  for (const auto& [name, tensor] : inputs) {
    compiled->signature.emplace(name, Tensor::Placeholder(tensor.type()));
  }
  const PassContext context = {registry, backend,
                               training ? &*training : nullptr, savings,
                               task.strategy};
  ABSL_RETURN_IF_ERROR(RunPipeline(compiled->program, backend_name, context,
                                   {disabled_passes, std::string(stop_after)}));
  return compiled;
}

// The first third of the arena is cheap to recompute, as it needs no products.
// Past that, streaming variables costs less, for as long as there are any.
// Passes cannot foresee fusion, scratch or fragmentation, so each attempt
// corrects for what the last missed by.
absl::StatusOr<std::unique_ptr<CompiledTask>> TaskCompiler::Compile(
    const TensorMap& inputs) const {
  constexpr int kAttempts = 7;
  MemorySavings savings = {.streamed = store.streamed()};
  int64_t cheap_target = 0;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    absl::Status overflow;
    ABSL_ASSIGN_OR_RETURN(std::unique_ptr<CompiledTask> compiled,
                          CompileFor(*this, inputs, savings, overflow));
    if (!task.memory_budget) return compiled;
    const MemoryPlan plan = Measure(*compiled);
    const int64_t excess =
        std::max(plan.peak_bytes() - *task.memory_budget,
                 overflow.ok() ? 0 : plan.peak_bytes() / 4 + 1);
    if (excess <= 0) return compiled;
    if (attempt == 0) cheap_target = plan.arena_bytes / 3 * 2;
    int64_t target = savings.arena_target.value_or(plan.arena_bytes);
    target -= std::max(excess, target / 32 * attempt);
    // An arena that is well over its target will not shrink by asking again.
    const bool stuck = savings.arena_target &&
                       plan.arena_bytes > *savings.arena_target / 8 * 9;
    target += StreamMore(
        *this, std::max(cheap_target - target, stuck ? excess : 0), savings);
    if (target <= 0) break;
    savings.arena_target = target;
  }
  return CompileExtremes(*this, inputs);
}

MemoryPlan TaskCompiler::Measure(const CompiledTask& compiled) const {
  MemoryPlan plan;
  if (const Executable* executable = compiled.executable.get()) {
    plan.arena_bytes = executable->arena_bytes();
    plan.streamed_bytes = executable->streaming_arena_bytes();
  } else if (const auto& buffers = compiled.program.plan) {
    plan.arena_bytes = buffers->arena_bytes * compiled.program.local_replicas();
  }
  const std::map<std::string, VariableLayout> layouts =
      LayoutsOf(compiled.program);
  for (const auto& [name, variable] : store.tensors()) {
    VariableLayout layout;
    if (layouts.contains(name)) layout = layouts.at(name);
    int64_t& resident =
        store.IsWeight(name) ? plan.weight_bytes : plan.optimizer_bytes;
    const bool streamed =
        layout.streamed || compiled.savings.streamed.contains(name);
    (streamed ? plan.streamed_bytes : resident) += layout.Bytes(variable);
  }
  std::map<const void*, int64_t> constants;
  for (const Initializer& stored : task.model->graph.initializers) {
    if (!store.tensors().contains(stored.name)) {
      constants.emplace(stored.tensor.data(), stored.tensor.bytes());
    }
  }
  AddConstants(*compiled.program.graph, constants);
  for (const auto& [address, bytes] : constants) plan.constant_bytes += bytes;
  return plan;
}

}  // namespace benday
