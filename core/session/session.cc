#include "core/session/session.h"

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "core/base/scratch_file.h"
#include "core/ir/text.h"
#include "core/model/import.h"
#include "core/session/optimizer_variables.h"
#include "core/session/task_compiler.h"
#include "core/session/variable_store.h"

namespace benday {
namespace {

// A compiled task, bound to the session's variables.
struct Compiled {
  Session::TaskId task = 0;
  std::unique_ptr<CompiledTask> code;

  std::map<std::string, VariableLayout> layouts;

  // The arguments of a run. Those of variables hold while the store's
  // generation is `bound_in`.
  std::vector<void*> parameters;
  std::vector<void*> results;
  int64_t bound_in = -1;

  // Positions of the parameters and results that each run binds anew.
  std::vector<int> inputs;
  std::vector<int> outputs;

  bool Matches(Session::TaskId id, const TensorMap& given) const {
    return id == task &&
           std::ranges::equal(
               code->signature, given, [](auto& known, auto& input) {
                 return known.first == input.first &&
                        (known.second.has_data()
                             ? known.second == input.second
                             : known.second.type() == input.second.type());
               });
  }
};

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

// The type of an output over all replicas, given what one of them returns.
TensorType OutputType(const Result& result, const Strategy& strategy) {
  TensorType type = result.value.type();
  if (strategy.replicas == 1 || IsStepResult(result.name)) return type;
  if (strategy.parts() == strategy.replicas) {
    type.shape.insert(type.shape.begin(), 1);
  }
  type.shape[0] *= strategy.replicas;
  return type;
}

std::string BackendName(const SessionOptions& options) {
  return options.device.substr(0, options.device.find(':'));
}

absl::StatusOr<std::unique_ptr<Backend>> CreateBackend(
    const Registry& registry, const SessionOptions& options) {
  const std::string name = BackendName(options);
  ABSL_ASSIGN_OR_RETURN(const BackendDef* def, registry.GetBackend(name));
  const std::string variant =
      name == options.device ? "" : options.device.substr(name.size() + 1);
  return def->create(registry, {variant, options.threads, options.settings});
}

}  // namespace

class Session::Impl {
 public:
  Impl(const Registry& registry, SessionOptions options,
       std::string backend_name, std::unique_ptr<Backend> backend)
      : registry_(registry),
        options_(std::move(options)),
        backend_name_(std::move(backend_name)),
        backend_(std::move(backend)) {
    store_.AddState(
        {{kStepVariable, Tensor::Of<int64_t>({}, {0})},
         {kSeedVariable, Tensor::Of<int64_t>({}, {options_.seed})}});
  }

  std::mutex& mutex() { return mutex_; }
  VariableStore& store() { return store_; }

  absl::StatusOr<TaskId> AddTask(Task task) {
    if (task.model == nullptr) return Invalid("a task has no model");
    ABSL_RETURN_IF_ERROR(task.strategy.Validate());
    std::vector<std::string> needed = task.outputs;
    if (task.training) needed.push_back(task.training->loss);
    ABSL_RETURN_IF_ERROR(CheckOpsSupported(registry_, *task.model, needed));
    if (task.training) {
      ABSL_ASSIGN_OR_RETURN(
          TensorMap added,
          OptimizerVariables(registry_, *task.training, store_.tensors()));
      store_.AddState(std::move(added));
    }
    tasks_.push_back(std::move(task));
    return static_cast<TaskId>(tasks_.size() - 1);
  }

  absl::StatusOr<TensorMap> Run(TaskId task, const TensorMap& inputs) {
    ABSL_ASSIGN_OR_RETURN(Compiled * compiled, FindOrCompile(task, inputs));
    return Execute(*compiled, inputs);
  }

  absl::StatusOr<MemoryPlan> Plan(TaskId task, const TensorMap& inputs) {
    ABSL_ASSIGN_OR_RETURN(Compiled * compiled, FindOrCompile(task, inputs));
    return CompilerFor(task).Measure(*compiled->code);
  }

  absl::StatusOr<std::string> Report(TaskId task, const TensorMap& inputs) {
    ABSL_RETURN_IF_ERROR(CheckTask(task));
    if (tasks_[task].memory_budget) {  // It decides where variables are.
      ABSL_RETURN_IF_ERROR(FindOrCompile(task, inputs).status());
    }
    SessionOptions options = options_;
    options.settings.Set(kReportSetting, 1);
    ABSL_ASSIGN_OR_RETURN(const auto backend,
                          CreateBackend(registry_, options));
    Compiled compiled = {.task = task};
    ABSL_ASSIGN_OR_RETURN(compiled.code,
                          CompilerFor(task, backend.get()).Compile(inputs));
    ABSL_RETURN_IF_ERROR(ListArguments(compiled));
    absl::StatusOr<std::string> report = compiled.code->executable->Report();
    if (!absl::IsUnavailable(report.status())) return report;

    TensorMap saved;
    for (const auto& [name, layout] : compiled.layouts) {
      if (!layout.written) continue;
      ABSL_ASSIGN_OR_RETURN(saved[name], store_.tensors().at(name).Clone());
    }
    while (absl::IsUnavailable(report.status())) {
      const absl::Status ran = Execute(compiled, inputs).status();
      for (const auto& [name, value] : saved) {
        ABSL_RETURN_IF_ERROR(store_.Write(name, value));
      }
      ABSL_RETURN_IF_ERROR(ran);
      report = compiled.code->executable->Report();
    }
    return report;
  }

  absl::StatusOr<Program> Lower(TaskId task, const TensorMap& inputs,
                                std::string_view after_pass) {
    ABSL_RETURN_IF_ERROR(CheckTask(task));
    MemorySavings savings = {.streamed = store_.streamed()};
    if (tasks_[task].memory_budget) {
      ABSL_ASSIGN_OR_RETURN(Compiled * compiled, FindOrCompile(task, inputs));
      savings = compiled->code->savings;
    }
    ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<CompiledTask> lowered,
                          CompilerFor(task).Lower(inputs, savings, after_pass));
    return std::move(lowered->program);
  }

 private:
  absl::Status CheckTask(TaskId task) const {
    if (task >= 0 && task < std::ssize(tasks_)) return absl::OkStatus();
    return Invalid("there is no task ", task);
  }

  TaskCompiler CompilerFor(TaskId task, Backend* backend = nullptr) const {
    return {registry_,     backend != nullptr ? *backend : *backend_,
            backend_name_, options_.disabled_passes,
            store_,        tasks_[task]};
  }

  absl::StatusOr<TensorMap> Execute(Compiled& compiled,
                                    const TensorMap& inputs) {
    ABSL_RETURN_IF_ERROR(ReserveArenas(compiled));
    ABSL_RETURN_IF_ERROR(BindVariables(compiled));
    store_.ReleaseStreamed();  // The caller may have read them.
    std::vector<Tensor> converted;
    ABSL_RETURN_IF_ERROR(BindInputs(compiled, inputs, converted));
    ABSL_ASSIGN_OR_RETURN(TensorMap outputs, BindOutputs(compiled));
    ABSL_RETURN_IF_ERROR(compiled.code->executable->Run(
        {compiled.parameters, compiled.results, arena_.mutable_data(),
         streaming_arena_.mutable_data()}));
    return outputs;
  }

  absl::StatusOr<Compiled*> FindOrCompile(TaskId task,
                                          const TensorMap& inputs) {
    const auto known = std::ranges::find_if(
        cache_, [&](const Compiled& c) { return c.Matches(task, inputs); });
    if (known != cache_.end()) {
      cache_.splice(cache_.begin(), cache_, known);
      return &cache_.front();
    }
    ABSL_RETURN_IF_ERROR(CheckTask(task));
    Compiled compiled = {.task = task};
    ABSL_ASSIGN_OR_RETURN(compiled.code, CompilerFor(task).Compile(inputs));
    ABSL_RETURN_IF_ERROR(ListArguments(compiled));
    // Executables that expect those variables in memory must go, and so must
    // the arena that they needed.
    if (compiled.code->savings.streamed != store_.streamed()) {
      arena_ = {};
      ABSL_RETURN_IF_ERROR(store_.Stream(compiled.code->savings.streamed));
      cache_.clear();
    }
    cache_.push_front(std::move(compiled));
    if (std::ssize(cache_) > options_.max_executables) cache_.pop_back();
    return &cache_.front();
  }

  absl::Status ListArguments(Compiled& compiled) const {
    const Program& program = compiled.code->program;
    const Graph& graph = *program.graph;
    if (program.replicas != tasks_[compiled.task].strategy.replicas) {
      return Invalid("no plugin replicates programs");
    }
    compiled.layouts = LayoutsOf(program);
    compiled.parameters.resize(program.replicas * graph.parameters().size());
    compiled.results.resize(program.replicas * graph.results().size());
    for (Value parameter : graph.parameters()) {
      const std::string& name = parameter.name();
      if (parameter.kind() == ValueKind::kInput) {
        if (!compiled.code->signature.contains(name)) {
          return Internal("a pass added the input '", name, "'");
        }
        compiled.inputs.push_back(parameter.index());
        continue;
      }
      ABSL_ASSIGN_OR_RETURN(const Tensor variable, store_.Read(name));
      if (variable.dtype() != parameter.dtype() ||
          compiled.layouts.at(name).PieceSize(variable) != parameter.size()) {
        return Internal("a pass changed the type of '", name, "'");
      }
    }
    for (int i = 0; i < std::ssize(graph.results()); ++i) {
      if (!graph.results()[i].tied_to) compiled.outputs.push_back(i);
    }
    return absl::OkStatus();
  }

  absl::Status BindVariables(Compiled& compiled) {
    if (compiled.bound_in == store_.generation()) return absl::OkStatus();
    ABSL_RETURN_IF_ERROR(store_.Arrange(compiled.layouts));
    const Values& parameters = compiled.code->program.graph->parameters();
    for (size_t i = 0; i < compiled.parameters.size(); ++i) {
      const Value parameter = parameters[i % parameters.size()];
      if (parameter.kind() == ValueKind::kInput) continue;
      compiled.parameters[i] = store_.Address(
          parameter.name(), compiled.layouts.at(parameter.name()),
          static_cast<int>(i / parameters.size()));
    }
    compiled.bound_in = store_.generation();
    return absl::OkStatus();
  }

  // `converted` keeps the copies alive that this has to make.
  absl::Status BindInputs(Compiled& compiled, const TensorMap& inputs,
                          std::vector<Tensor>& converted) const {
    const Strategy& strategy = tasks_[compiled.task].strategy;
    const Values& parameters = compiled.code->program.graph->parameters();
    for (int index : compiled.inputs) {
      const Value parameter = parameters[index];
      const Tensor* given = &inputs.find(parameter.name())->second;
      if (given->dtype() != parameter.dtype() || !given->has_data()) {
        ABSL_ASSIGN_OR_RETURN(Tensor copy, ConvertInput(*given, parameter));
        given = &converted.emplace_back(std::move(copy));
      }
      if (given->shape().empty() && strategy.parts() > 1) {
        ABSL_ASSIGN_OR_RETURN(Tensor copy, Repeated(*given, strategy.parts()));
        given = &converted.emplace_back(std::move(copy));
      }
      const int64_t bytes = parameter.type().bytes();
      if (given->bytes() != bytes * strategy.replicas) {
        return Internal("no pass loops over '", parameter.name(), "'");
      }
      // No result is tied to an input, so the plan never writes to it.
      auto* data = static_cast<char*>(const_cast<void*>(given->data()));
      for (int replica = 0; replica < strategy.replicas; ++replica) {
        compiled.parameters[replica * parameters.size() + index] =
            data + replica * bytes;
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<TensorMap> BindOutputs(Compiled& compiled) const {
    const Strategy& strategy = tasks_[compiled.task].strategy;
    const auto& results = compiled.code->program.graph->results();
    TensorMap outputs;
    for (int index : compiled.outputs) {
      const Result& result = results[index];
      Tensor& output = outputs[result.name];
      if (!output.has_data()) {
        ABSL_ASSIGN_OR_RETURN(output,
                              Tensor::Zeros(OutputType(result, strategy)));
      }
      const int64_t stride =
          IsStepResult(result.name) ? 0 : result.value.type().bytes();
      for (int replica = 0; replica < strategy.replicas; ++replica) {
        compiled.results[replica * results.size() + index] =
            static_cast<char*>(output.mutable_data()) + replica * stride;
      }
    }
    return outputs;
  }

  absl::Status ReserveArenas(const Compiled& compiled) {
    if (const int64_t bytes =
            compiled.code->executable->streaming_arena_bytes();
        bytes > (streaming_arena_.has_data() ? streaming_arena_.bytes() : 0)) {
      ABSL_ASSIGN_OR_RETURN(Tensor larger,
                            Tensor::Zeros({DType::kU8, {bytes}}));
      ABSL_RETURN_IF_ERROR(MoveToScratchFile({&larger}));
      streaming_arena_ = std::move(larger);
    }
    const int64_t bytes = compiled.code->executable->arena_bytes();
    if (arena_.has_data() && arena_.bytes() >= bytes) return absl::OkStatus();
    // The kernel would promise the memory, and then kill the process.
    const int64_t needed =
        CompilerFor(compiled.task).Measure(*compiled.code).peak_bytes();
    const int64_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    if (needed > installed) {
      return absl::ResourceExhaustedError(
          absl::StrCat("these inputs need ", BytesToString(needed),
                       " of memory, and the "
                       "machine has ",
                       BytesToString(installed), "; use a smaller batch"));
    }
    arena_ = {};
    ABSL_ASSIGN_OR_RETURN(arena_, Tensor::Zeros({DType::kU8, {bytes}}));
    return absl::OkStatus();
  }

  const Registry& registry_;
  const SessionOptions options_;
  const std::string backend_name_;
  std::unique_ptr<Backend> backend_;
  std::mutex mutex_;
  VariableStore store_;
  std::vector<Task> tasks_;
  std::list<Compiled> cache_;  // The most recently used first.
  Tensor arena_;
  Tensor streaming_arena_;
};

std::string MemoryPlan::ToString() const {
  std::string table;
  for (const auto& [name, bytes] :
       {std::pair{"weights", weight_bytes},
        std::pair{"optimizer state", optimizer_bytes},
        std::pair{"constants", constant_bytes}, std::pair{"arena", arena_bytes},
        std::pair{"peak", peak_bytes()}}) {
    absl::StrAppendFormat(&table, "%s%-16s %10s", table.empty() ? "" : "\n",
                          name, BytesToString(bytes));
  }
  if (streamed_bytes > 0) {
    absl::StrAppendFormat(&table, "\n%-16s %10s", "in a file",
                          BytesToString(streamed_bytes));
  }
  return table;
}

absl::StatusOr<std::unique_ptr<Session>> Session::Create(
    const Registry& registry, SessionOptions options) {
  if (options.threads < 0) {
    return Invalid("threads cannot be negative, but is ", options.threads);
  }
  if (options.max_executables < 1) {
    return Invalid("max_executables must be at least 1");
  }
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Backend> backend,
                        CreateBackend(registry, options));
  std::string name = BackendName(options);
  return std::unique_ptr<Session>(new Session(std::make_unique<Impl>(
      registry, std::move(options), std::move(name), std::move(backend))));
}

Session::Session(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Session::~Session() = default;

absl::Status Session::AddVariable(std::string name, Tensor value) {
  const std::scoped_lock lock(impl_->mutex());
  return impl_->store().AddWeight(std::move(name), std::move(value));
}

absl::StatusOr<Session::TaskId> Session::AddTask(Task task) {
  const std::scoped_lock lock(impl_->mutex());
  return impl_->AddTask(std::move(task));
}

TensorMap Session::VariableTypes() const {
  const std::scoped_lock lock(impl_->mutex());
  TensorMap types;
  for (const auto& [name, variable] : impl_->store().tensors()) {
    types.emplace(name, Tensor::Placeholder(variable.type()));
  }
  return types;
}

absl::StatusOr<Tensor> Session::ReadVariable(std::string_view name) const {
  const std::scoped_lock lock(impl_->mutex());
  return impl_->store().Read(name);
}

absl::Status Session::WriteVariable(std::string_view name,
                                    const Tensor& value) {
  const std::scoped_lock lock(impl_->mutex());
  return impl_->store().Write(name, value);
}

absl::StatusOr<TensorMap> Session::Run(TaskId task, const TensorMap& inputs) {
  const std::scoped_lock lock(impl_->mutex());
  return impl_->Run(task, inputs);
}

absl::StatusOr<MemoryPlan> Session::Plan(TaskId task, const TensorMap& inputs) {
  const std::scoped_lock lock(impl_->mutex());
  return impl_->Plan(task, inputs);
}

absl::StatusOr<std::string> Session::DumpIr(TaskId task,
                                            const TensorMap& inputs,
                                            std::string_view after_pass) {
  ABSL_ASSIGN_OR_RETURN(const Program program, Lower(task, inputs, after_pass));
  return PrintGraph(*program.graph) +
         (program.plan ? PrintPlan(*program.graph, *program.plan) : "");
}

absl::StatusOr<Program> Session::Lower(TaskId task, const TensorMap& inputs,
                                       std::string_view after_pass) {
  const std::scoped_lock lock(impl_->mutex());
  return impl_->Lower(task, inputs, after_pass);
}

absl::StatusOr<std::string> Session::Report(TaskId task,
                                            const TensorMap& inputs) {
  const std::scoped_lock lock(impl_->mutex());
  return impl_->Report(task, inputs);
}

}  // namespace benday
