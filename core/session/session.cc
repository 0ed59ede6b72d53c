#include "core/session/session.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "core/base/scratch_file.h"
#include "core/ir/text.h"
#include "core/model/import.h"
#include "core/session/task_compiler.h"

namespace benday {
namespace {

// A compiled task, bound to the session's variables.
struct Compiled {
  Session::TaskId task = 0;
  std::unique_ptr<CompiledTask> code;

  // The arguments of a run. Those of variables never change.
  std::vector<void*> parameters;
  std::vector<void*> results;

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

}  // namespace

class Session::Impl {
 public:
  Impl(const Registry& registry, SessionOptions options,
       std::string backend_name, std::unique_ptr<Backend> backend)
      : registry_(registry),
        options_(std::move(options)),
        backend_name_(std::move(backend_name)),
        backend_(std::move(backend)) {
    variables_[kStepVariable] = Tensor::Of<int64_t>({}, {0});
    variables_[kSeedVariable] = Tensor::Of<int64_t>({}, {options_.seed});
  }

  std::mutex& mutex() { return mutex_; }
  const TensorMap& variables() const { return variables_; }

  absl::Status AddVariable(std::string name, Tensor value) {
    if (variables_.contains(name)) {
      return Invalid("there already is a variable named '", name, "'");
    }
    if (!value.has_data()) return Invalid("'", name, "' has no values");
    if (!value.is_exclusive()) {
      ABSL_ASSIGN_OR_RETURN(value, value.Clone());
    }
    weights_.insert(name);
    variables_.emplace(std::move(name), std::move(value));
    return absl::OkStatus();
  }

  absl::StatusOr<Tensor*> FindVariable(std::string_view name) {
    const auto found = variables_.find(name);
    if (found != variables_.end()) return &found->second;
    return absl::NotFoundError(
        absl::StrCat("there is no variable named '", name, "'"));
  }

  absl::StatusOr<TaskId> AddTask(Task task) {
    if (task.model == nullptr) return Invalid("a task has no model");
    if (task.training &&
        std::ranges::count(task.outputs, task.training->loss) == 0) {
      task.outputs.push_back(task.training->loss);
    }
    ABSL_RETURN_IF_ERROR(
        CheckOpsSupported(registry_, *task.model, task.outputs));
    if (task.training) {
      ABSL_ASSIGN_OR_RETURN(TensorMap added,
                            OptimizerVariables(*task.training));
      variables_.merge(added);  // Tasks that share an optimizer share these.
    }
    tasks_.push_back(std::move(task));
    return static_cast<TaskId>(tasks_.size() - 1);
  }

  absl::StatusOr<TensorMap> Run(TaskId task, const TensorMap& inputs) {
    ABSL_ASSIGN_OR_RETURN(Compiled * compiled, FindOrCompile(task, inputs));
    ABSL_RETURN_IF_ERROR(ReserveArena(*compiled));
    for (const std::string& name :
         streamed_) {  // The caller may have read them.
      ReleaseStreaming(variables_.at(name).data(), variables_.at(name).bytes());
    }
    const Graph& graph = *compiled->code->program.graph;

    std::vector<Tensor> converted;
    for (int index : compiled->inputs) {
      const Value parameter = graph.parameters()[index];
      const Tensor* given = &inputs.find(parameter.name())->second;
      if (given->dtype() != parameter.dtype() || !given->has_data()) {
        ABSL_ASSIGN_OR_RETURN(converted.emplace_back(),
                              ConvertInput(*given, parameter));
        given = &converted.back();
      }
      // No result is tied to an input, so the plan never writes to it.
      compiled->parameters[index] = const_cast<void*>(given->data());
    }
    TensorMap outputs;
    for (int index : compiled->outputs) {
      const Result& result = graph.results()[index];
      Tensor& output = outputs[result.name];
      if (!output.has_data()) {
        ABSL_ASSIGN_OR_RETURN(output, Tensor::Zeros(result.value.type()));
      }
      compiled->results[index] = output.mutable_data();
    }
    ABSL_RETURN_IF_ERROR(compiled->code->executable->Run(
        compiled->parameters, compiled->results, arena_.mutable_data()));
    return outputs;
  }

  absl::StatusOr<MemoryPlan> Plan(TaskId task, const TensorMap& inputs) {
    ABSL_ASSIGN_OR_RETURN(Compiled * compiled, FindOrCompile(task, inputs));
    return CompilerFor(task).Measure(*compiled->code);
  }

  absl::StatusOr<std::string> DumpIr(TaskId task, const TensorMap& inputs,
                                     std::string_view after_pass) {
    ABSL_RETURN_IF_ERROR(CheckTask(task));
    MemorySavings savings = {.streamed = streamed_};
    if (tasks_[task].memory_budget) {
      ABSL_ASSIGN_OR_RETURN(Compiled * compiled, FindOrCompile(task, inputs));
      savings = compiled->code->savings;
    }
    ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<CompiledTask> lowered,
                          CompilerFor(task).Lower(inputs, savings, after_pass));
    const auto& [graph, plan] = lowered->program;
    return PrintGraph(*graph) + (plan ? PrintPlan(*graph, *plan) : "");
  }

 private:
  absl::Status CheckTask(TaskId task) const {
    if (task >= 0 && task < std::ssize(tasks_)) return absl::OkStatus();
    return Invalid("there is no task ", task);
  }

  TaskCompiler CompilerFor(TaskId task) const {
    return {registry_,  *backend_, backend_name_, options_.disabled_passes,
            variables_, weights_,  streamed_,     tasks_[task]};
  }

  absl::StatusOr<TensorMap> OptimizerVariables(const Training& training) {
    if (const double bound = training.clip_norm.value_or(1);
        !std::isfinite(bound) || bound <= 0) {
      return Invalid("clip_norm must be a positive number, not ", bound);
    }
    const OptimizerDef* optimizer = nullptr;
    if (!training.optimizer.empty()) {
      ABSL_ASSIGN_OR_RETURN(optimizer,
                            registry_.GetOptimizer(training.optimizer));
    }
    TensorMap added;
    for (int index = 0; index < std::ssize(training.groups); ++index) {
      const WeightGroup& group = training.groups[index];
      std::vector<std::string> slots;
      if (optimizer != nullptr) {
        ABSL_ASSIGN_OR_RETURN(const Hyperparameters values,
                              Resolve(*optimizer, group.values));
        slots = optimizer->state(values);
        for (const auto& [name, value] : values) {
          added[HyperparameterName(index, name)] =
              Tensor::Scalar(DType::kF64, value);
        }
      }
      for (const std::string& name : group.weights) {
        ABSL_ASSIGN_OR_RETURN(const Tensor* weight, FindVariable(name));
        if (!IsFloat(weight->dtype())) {
          return Invalid("'", name, "' cannot be trained: its type is ",
                         LongDTypeName(weight->dtype()));
        }
        for (const std::string& slot : slots) {
          ABSL_ASSIGN_OR_RETURN(added[StateName(slot, name)],
                                Tensor::Zeros(weight->type()));
        }
      }
    }
    return added;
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
    ABSL_RETURN_IF_ERROR(Stream(compiled.code->savings.streamed));
    ABSL_RETURN_IF_ERROR(Bind(compiled));
    cache_.push_front(std::move(compiled));
    if (std::ssize(cache_) > options_.max_executables) cache_.pop_back();
    return &cache_.front();
  }

  // Executables that expect these variables in memory must go, and so must the
  // arena that they needed.
  absl::Status Stream(const std::set<std::string>& names) {
    std::vector<Tensor*> moving;
    for (const std::string& name : names) {
      if (!streamed_.contains(name)) moving.push_back(&variables_.at(name));
    }
    if (moving.empty()) return absl::OkStatus();
    arena_ = {};
    ABSL_RETURN_IF_ERROR(MoveToScratchFile(moving));
    streamed_ = names;
    cache_.clear();
    return absl::OkStatus();
  }

  absl::Status Bind(Compiled& compiled) {
    const Graph& graph = *compiled.code->program.graph;
    compiled.parameters.resize(graph.parameters().size());
    compiled.results.resize(graph.results().size());
    for (Value parameter : graph.parameters()) {
      if (parameter.kind() == ValueKind::kInput) {
        if (!compiled.code->signature.contains(parameter.name())) {
          return Internal("a pass added the input '", parameter.name(), "'");
        }
        compiled.inputs.push_back(parameter.index());
        continue;
      }
      ABSL_ASSIGN_OR_RETURN(Tensor * variable, FindVariable(parameter.name()));
      if (variable->dtype() != parameter.dtype() ||
          variable->shape() != parameter.shape()) {
        return Internal("a pass changed the type of '", parameter.name(), "'");
      }
      compiled.parameters[parameter.index()] = variable->mutable_data();
    }
    for (int i = 0; i < std::ssize(graph.results()); ++i) {
      if (!graph.results()[i].tied_to) compiled.outputs.push_back(i);
    }
    return absl::OkStatus();
  }

  absl::Status ReserveArena(const Compiled& compiled) {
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
  TensorMap variables_;
  std::set<std::string> weights_;   // The variables that are the model's.
  std::set<std::string> streamed_;  // Those that are in a scratch file.
  std::vector<Task> tasks_;
  std::list<Compiled> cache_;  // The most recently used first.
  Tensor arena_;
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
  const size_t colon = options.device.find(':');
  std::string name = options.device.substr(0, colon);
  const std::string variant =
      colon == std::string::npos ? "" : options.device.substr(colon + 1);
  ABSL_ASSIGN_OR_RETURN(const BackendDef* def, registry.GetBackend(name));
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Backend> backend,
                        def->create(registry, {variant, options.threads}));
  return std::unique_ptr<Session>(new Session(std::make_unique<Impl>(
      registry, std::move(options), std::move(name), std::move(backend))));
}

Session::Session(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Session::~Session() = default;

absl::Status Session::AddVariable(std::string name, Tensor value) {
  const std::scoped_lock lock(impl_->mutex());
  return impl_->AddVariable(std::move(name), std::move(value));
}

absl::StatusOr<Session::TaskId> Session::AddTask(Task task) {
  const std::scoped_lock lock(impl_->mutex());
  return impl_->AddTask(std::move(task));
}

TensorMap Session::VariableTypes() const {
  const std::scoped_lock lock(impl_->mutex());
  TensorMap types;
  for (const auto& [name, variable] : impl_->variables()) {
    types.emplace(name, Tensor::Placeholder(variable.type()));
  }
  return types;
}

absl::StatusOr<Tensor> Session::ReadVariable(std::string_view name) const {
  const std::scoped_lock lock(impl_->mutex());
  ABSL_ASSIGN_OR_RETURN(const Tensor* variable, impl_->FindVariable(name));
  return *variable;
}

absl::Status Session::WriteVariable(std::string_view name,
                                    const Tensor& value) {
  const std::scoped_lock lock(impl_->mutex());
  ABSL_ASSIGN_OR_RETURN(Tensor * variable, impl_->FindVariable(name));
  if (value.type() != variable->type() || !value.has_data()) {
    return Invalid(
        "'", name, "' is ", variable->type().ToString(), ", and cannot take ",
        value.has_data() ? value.type().ToString() : "a placeholder");
  }
  return CopyStreaming(value.data(), variable->mutable_data(), value.bytes());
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
  const std::scoped_lock lock(impl_->mutex());
  return impl_->DumpIr(task, inputs, after_pass);
}

}  // namespace benday
