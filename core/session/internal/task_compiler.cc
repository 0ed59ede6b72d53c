#include "core/session/internal/task_compiler.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/ir/builder.h"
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

absl::StatusOr<Program> CopyOf(const Registry& registry,
                               const Program& program) {
  const Graph& original = *program.graph;
  auto graph = std::make_unique<Graph>();
  for (const Value parameter : original.parameters()) {
    graph->AddParameterLike(parameter, parameter.type());
  }
  Builder b(registry, *graph);
  const Values values = b.Inline(original, graph->parameters());
  ABSL_RETURN_IF_ERROR(b.status());
  for (size_t i = 0; i < values.size(); ++i) {
    Result result = original.results()[i];
    result.value = values[i];
    if (result.tied_to)
      result.tied_to = graph->parameters()[result.tied_to.index()];
    graph->AddResult(std::move(result));
  }
  return Program{std::move(graph),    program.plan,      program.replicas,
                 program.distributed, program.processes, program.facts};
}

// Takes one program through the passes.
class Lowering {
 public:
  Lowering(const TaskCompiler& compiler, const TensorMap& inputs,
           const MemorySavings& savings)
      : compiler_(compiler), inputs_(inputs) {
    compiled_->savings = savings;
  }

  absl::StatusOr<std::unique_ptr<CompiledTask>> Run(
      Imported imported, std::optional<Training> training,
      std::string_view stop_after) && {
    training_ = std::move(training);
    compiled_->signature = std::move(imported.specialized);
    for (const auto& [name, tensor] : inputs_) {
      compiled_->signature.emplace(name, Tensor::Placeholder(tensor.type()));
    }
    Program& program = compiled_->program;
    program.graph = std::move(imported.graph);
    if (!stop_after.empty() || compiler_.task.memory_budget) {
      return std::move(*this).Finish({.stop_after = std::string(stop_after)});
    }
    ABSL_RETURN_IF_ERROR(RunPasses({.needs = std::not_fn(IsLate)}));
    const auto has_regions = [](const Node* node) {
      return !node->regions().empty();
    };
    if (compiled_->counter != nullptr ||
        std::ranges::any_of(program.graph->nodes(), has_regions)) {
      return std::move(*this).Finish({.needs = IsLate});
    }
    // Even the first goes on from a copy, so no result depends on which was
    // first.
    return std::move(*this).Resume(std::make_shared<const RecognizedTask>(
        compiled_->signature, training_, std::move(program)));
  }

  absl::StatusOr<std::unique_ptr<CompiledTask>> Resume(
      const std::shared_ptr<const RecognizedTask>& recognized) && {
    training_ = recognized->training;
    compiled_->signature = recognized->signature;
    ABSL_ASSIGN_OR_RETURN(compiled_->program,
                          CopyOf(compiler_.registry, recognized->program));
    ABSL_ASSIGN_OR_RETURN(auto compiled,
                          std::move(*this).Finish({.needs = IsLate}));
    if (compiled->counter != nullptr) compiled->recognized = recognized;
    return compiled;
  }

 private:
  static bool IsLate(const PassDef& pass) {
    return pass.section >= Section::kForward;
  }

  absl::StatusOr<std::unique_ptr<CompiledTask>> Finish(
      PipelineOptions options) && {
    ABSL_RETURN_IF_ERROR(RunPasses(std::move(options)));
    return std::move(compiled_);
  }

  absl::Status RunPasses(PipelineOptions options) {
    Graph& graph = *compiled_->program.graph;
    for (const Value weight : graph.parameters()) {
      if (!weight.is(VariableKind::kFrozen)) continue;
      // Another program may have settled its form since, and streaming unpacks
      // it.
      graph.SetVariable(weight,
                        compiled_->savings.streamed.contains(weight.name())
                            ? VariableInfo{VariableKind::kFrozen}
                            : compiler_.store.specs().at(weight.name()).info);
    }
    const auto fix_extents = [&](Region counter) {
      if (compiled_->counter != nullptr) return Ints();
      compiled_->extents = CountExtents(compiler_.registry, *counter, inputs_,
                                        compiler_.division.parts());
      compiled_->counter = std::move(counter);
      return compiled_->extents;
    };
    options.disabled_passes = compiler_.disabled_passes;
    return RunPipeline(compiled_->program, compiler_.backend_name,
                       {compiler_.registry, compiler_.backend,
                        training_ ? &*training_ : nullptr, compiled_->savings,
                        compiler_.task.options, fix_extents},
                       options);
  }

  const TaskCompiler& compiler_;
  const TensorMap& inputs_;
  std::optional<Training> training_;
  std::unique_ptr<CompiledTask> compiled_ = std::make_unique<CompiledTask>();
};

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
  return Lowering(*this, inputs, savings)
      .Run(std::move(imported), std::move(training), stop_after);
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
  ABSL_ASSIGN_OR_RETURN(
      auto compiled, Lowering(*this, inputs, {.streamed = store.streamed()})
                         .Run(std::move(stage), /*training=*/std::nullopt, ""));
  if (!compiled->program.plan) return Invalid("no plugin plans buffers");
  ABSL_ASSIGN_OR_RETURN(compiled->executable,
                        backend.Compile(compiled->program));
  compiled->is_stage = true;
  return compiled;
}

absl::StatusOr<std::unique_ptr<CompiledTask>> TaskCompiler::Compile(
    const TensorMap& inputs,
    const std::shared_ptr<const RecognizedTask>& known) const {
  std::unique_ptr<CompiledTask> compiled;
  absl::Status overflow;
  const auto compile = [&](const MemorySavings& savings) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(compiled,
                          known != nullptr
                              ? Lowering(*this, inputs, savings).Resume(known)
                              : Lower(inputs, savings, ""));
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
