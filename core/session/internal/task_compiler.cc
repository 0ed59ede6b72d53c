#include "core/session/internal/task_compiler.h"

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/model/import.h"
#include "core/plugin/pipeline.h"
#include "core/session/internal/count_extents.h"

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
  const size_t plain = options.outputs.size();
  std::vector<std::string> names;
  const auto add = [&](std::string& tensor, const char* name) {
    if (tensor.empty()) return;
    options.outputs.push_back(std::exchange(tensor, name));
    names.emplace_back(name);
  };
  add(training.loss, kLossResult);
  add(training.part_weight, "benday/part_weight");
  options.assign |= !training.optimizer.empty();
  options.watched = training.watched;
  options.watched.insert(options.watched.end(), training.tracked.begin(),
                         training.tracked.end());
  options.differentiated = true;
  ABSL_ASSIGN_OR_RETURN(
      Imported imported,
      Import(compiler.registry, *compiler.task.model, inputs, options));
  std::vector<Result> results = imported.graph->results();
  for (size_t i = 0; i < names.size(); ++i) results[plain + i].name = names[i];
  imported.graph->SetResults(std::move(results));
  const Value loss = imported.graph->FindResult(kLossResult);
  if (loss.size() != 1 || !IsFloat(loss.dtype())) {
    return Invalid("the loss '", compiler.task.training->loss,
                   "' must be one float, but it is ",
                   LongDTypeName(loss.dtype()), ShapeToString(loss.shape()));
  }
  return imported;
}

absl::StatusOr<std::unique_ptr<CompiledTask>> RunPasses(
    const TaskCompiler& compiler, Imported imported, const Training* training,
    const TensorMap& inputs, const MemorySavings& savings,
    std::string_view stop_after) {
  auto compiled = std::make_unique<CompiledTask>();
  compiled->signature = std::move(imported.specialized);
  compiled->program.graph = std::move(imported.graph);
  compiled->savings = savings;
  Graph& graph = *compiled->program.graph;
  for (const Value weight : graph.parameters()) {
    if (!weight.is(VariableKind::kFrozen)) continue;
    // A stage may have settled its form since, and streaming unpacks it.
    graph.SetVariable(weight,
                      savings.streamed.contains(weight.name())
                          ? VariableInfo{VariableKind::kFrozen}
                          : compiler.store.specs().at(weight.name()).info);
  }
  for (const auto& [name, tensor] : inputs) {
    compiled->signature.emplace(name, Tensor::Placeholder(tensor.type()));
  }
  const auto fix_extents = [&](Region counter) {
    if (compiled->counter != nullptr) return Ints();
    compiled->extents = CountExtents(compiler.registry, *counter, inputs,
                                     compiler.division.parts());
    compiled->counter = std::move(counter);
    return compiled->extents;
  };
  const PassContext context = {
      compiler.registry, compiler.backend,      training,
      savings,           compiler.task.options, fix_extents};
  ABSL_RETURN_IF_ERROR(
      RunPipeline(compiled->program, compiler.backend_name, context,
                  {compiler.disabled_passes, std::string(stop_after)}));
  return compiled;
}

}  // namespace

absl::StatusOr<std::unique_ptr<CompiledTask>> TaskCompiler::Lower(
    const TensorMap& inputs, const MemorySavings& savings,
    std::string_view stop_after) const {
  std::optional<Training> training = task.training;
  ABSL_ASSIGN_OR_RETURN(const TensorMap cut,
                        OnePart(task.model->graph, inputs, division.parts()));
  const TensorMap& part = division.parts() > 1 ? cut : inputs;
  const ImportOptions options = {.outputs = task.outputs,
                                 .variables = &store.specs(),
                                 .assign = task.assigns,
                                 .replicas = division.replicas,
                                 .run_stage = run_stage};
  ABSL_ASSIGN_OR_RETURN(Imported imported,
                        training
                            ? ImportTraining(*this, part, options, *training)
                            : Import(registry, *task.model, part, options));
  return RunPasses(*this, std::move(imported), training ? &*training : nullptr,
                   inputs, savings, stop_after);
}

absl::StatusOr<std::unique_ptr<CompiledTask>> TaskCompiler::CompileStage(
    Imported stage, const TensorMap& inputs) const {
  if (division.turns > 1 || division.replicas > 1) {
    return absl::FailedPreconditionError(
        "it depends on data, and so would differ among the parts of a batch; "
        "do without accumulate, replicas and other ranks");
  }
  for (const Value parameter : stage.graph->parameters()) {
    if (parameter.kind() != ValueKind::kInput) continue;
    const auto given = inputs.find(parameter.name());
    if (given == inputs.end() || !given->second.has_data()) {
      return absl::FailedPreconditionError(
          absl::StrCat("only the shape of '", parameter.name(), "' was given"));
    }
  }
  ABSL_ASSIGN_OR_RETURN(auto compiled,
                        RunPasses(*this, std::move(stage), /*training=*/nullptr,
                                  inputs, {.streamed = store.streamed()}, ""));
  if (!compiled->program.plan) return Invalid("no plugin plans buffers");
  ABSL_ASSIGN_OR_RETURN(compiled->executable,
                        backend.Compile(compiled->program));
  compiled->is_stage = true;
  return compiled;
}

absl::StatusOr<std::unique_ptr<CompiledTask>> TaskCompiler::Compile(
    const TensorMap& inputs) const {
  std::unique_ptr<CompiledTask> compiled;
  absl::Status overflow;
  const auto compile = [&](const MemorySavings& savings) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(compiled, Lower(inputs, savings, ""));
    if (!compiled->program.plan) return Invalid("no plugin plans buffers");
    auto executable = backend.Compile(compiled->program);
    overflow = executable.status();
    if (absl::IsResourceExhausted(overflow)) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(compiled->executable, std::move(executable));
    return absl::OkStatus();
  };
  const auto attempt = [&](const MemorySavings& savings)
      -> absl::StatusOr<BudgetProblem::Attempt> {
    ABSL_RETURN_IF_ERROR(compile(savings));
    return BudgetProblem::Attempt{Measure(*compiled), overflow};
  };

  if (!task.memory_budget) {
    ABSL_RETURN_IF_ERROR(compile({.streamed = store.streamed()}));
  } else if (const BudgetSearch* search = registry.FindBudgetSearch()) {
    ABSL_RETURN_IF_ERROR((*search)(
        {*task.memory_budget, store.specs(), store.streamed(), attempt}));
  } else {
    return Invalid("no plugin meets memory budgets");
  }
  ABSL_RETURN_IF_ERROR(overflow);
  if (compiled == nullptr)
    return Internal("the budget's search compiled nothing");
  return compiled;
}

MemoryPlan TaskCompiler::Measure(const CompiledTask& compiled) const {
  MemoryPlan plan;
  if (const Executable* executable = compiled.executable.get()) {
    plan.arena_bytes = executable->arena_bytes();
    plan.streamed_bytes = executable->streaming_arena_bytes();
  } else if (const auto& buffers = compiled.program.plan) {
    plan.arena_bytes = buffers->arena_bytes * compiled.program.local_replicas();
  }
  const VariableLayouts layouts = LayoutsOf(compiled.program);
  std::map<const void*, int64_t> constants;
  for (const auto& [name, spec] : store.specs()) {
    VariableLayout layout;
    if (layouts.contains(name)) layout = layouts.at(name);
    const int64_t bytes = layout.Bytes(store.HeldType(name));
    const VariableKind kind = spec.info.kind;
    if (layout.streamed || compiled.savings.streamed.contains(name)) {
      plan.streamed_bytes += bytes;
    } else if (kind == VariableKind::kFrozen) {
      constants.emplace(store.IdentityOf(name), bytes);
    } else if (kind == VariableKind::kWeight ||
               kind == VariableKind::kStatistic) {
      plan.weight_bytes += bytes;
    } else {
      plan.optimizer_bytes += bytes;
    }
  }
  for (const Initializer& stored : task.model->graph.initializers) {
    if (!store.specs().contains(stored.name)) {
      constants.emplace(stored.tensor.data(), stored.tensor.bytes());
    }
  }
  AddConstants(*compiled.program.graph, constants);
  for (const auto& [address, bytes] : constants) plan.constant_bytes += bytes;
  return plan;
}

}  // namespace benday
