#include "core/session/session.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "core/base/fork.h"
#include "core/base/internal/machine_memory.h"
#include "core/base/scratch_file.h"
#include "core/ir/text.h"
#include "core/model/import.h"
#include "core/session/internal/bound_task.h"
#include "core/session/internal/fits_machine.h"
#include "core/session/internal/optimizer_variables.h"
#include "core/session/internal/program_cache.h"
#include "core/session/internal/task_compiler.h"
#include "core/session/internal/variable_store.h"

namespace benday {
namespace {

int64_t CacheBytes(const SessionOptions& options) {
  constexpr int64_t kShareOfMachine = 16;
  return std::min(options.cache_bytes, MachineMemoryBytes() / kShareOfMachine);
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
  return def->create(registry, {variant, options.threads, options.settings,
                                options.communicator.get()});
}

}  // namespace

class Session::Impl {
 public:
  Impl(const Registry& registry, SessionOptions options,
       std::string backend_name, std::unique_ptr<Backend> backend)
      : registry_(registry),
        options_(std::move(options)),
        backend_name_(std::move(backend_name)),
        backend_(std::move(backend)),
        store_(options_.communicator.get()),
        cache_(CacheBytes(options_)) {
    store_.AddState(
        {{kStepVariable, Tensor::Of<int64_t>({}, {0})},
         {kSeedVariable, Tensor::Of<int64_t>({}, {options_.seed})}});
  }

  ForkSafeMutex& mutex() { return mutex_; }
  VariableStore& store() { return store_; }

  // Waits for its turn, and calls `work`, which only reads.
  template <typename Work>
  auto Reading(const Work& work) -> decltype(work()) {
    const std::scoped_lock lock(mutex_);
    ABSL_RETURN_IF_ERROR(CheckForks());
    return work();
  }

  // For any other work. An interruption's check may call back in its middle.
  template <typename Work>
  auto Changing(const Work& work) -> decltype(work()) {
    return Reading([&]() -> decltype(work()) {
      if (std::exchange(busy_, true)) {
        return absl::FailedPreconditionError(
            "a signal's handler may read or save what it has interrupted, but "
            "not run or change it; raise an exception there, or set a flag");
      }
      const absl::Cleanup done = [this] { busy_ = false; };
      return work();
    });
  }

  absl::StatusOr<TaskId> AddTask(Task task) {
    if (task.model == nullptr) return Invalid("a task has no model");
    ABSL_RETURN_IF_ERROR(task.strategy.Validate());
    if (task.strategy.distributed) ABSL_RETURN_IF_ERROR(CheckRanks(task));
    std::vector<std::string> needed = task.outputs;
    if (task.training) needed.push_back(task.training->loss);
    ABSL_RETURN_IF_ERROR(CheckOpsSupported(registry_, *task.model, needed));
    if (task.training) {
      ABSL_ASSIGN_OR_RETURN(
          TensorMap added,
          OptimizerVariables(registry_, *task.training, store_.tensors()));
      if (task.strategy.distributed && task.strategy.optimizer_state.sharded) {
        ABSL_RETURN_IF_ERROR(
            store_.KeepOwnPieces(added, task.strategy.optimizer_state));
      }
      store_.AddState(std::move(added));
    }
    tasks_.push_back(std::move(task));
    return static_cast<TaskId>(tasks_.size() - 1);
  }

  absl::StatusOr<TensorMap> Run(TaskId task, const TensorMap& inputs) {
    ABSL_RETURN_IF_ERROR(CheckTask(task));
    TensorMap outputs;
    const auto run = [&]() -> absl::Status {
      ABSL_ASSIGN_OR_RETURN(Compiled * compiled, FindOrCompile(task, inputs));
      ABSL_ASSIGN_OR_RETURN(outputs, Execute(*compiled, inputs));
      return absl::OkStatus();
    };
    ABSL_RETURN_IF_ERROR(tasks_[task].strategy.distributed
                             ? options_.communicator->ShareErrors(run)
                             : run());
    return outputs;
  }

  absl::StatusOr<MemoryPlan> Plan(TaskId task, const TensorMap& inputs) {
    ABSL_ASSIGN_OR_RETURN(Compiled * compiled, FindOrCompile(task, inputs));
    return CompilerFor(task).Measure(compiled->bound.code());
  }

  absl::StatusOr<std::string> Report(TaskId task, const TensorMap& inputs) {
    ABSL_RETURN_IF_ERROR(CheckTask(task));
    if (tasks_[task].strategy.distributed) {
      return Unsupported("a distributed step has no report; profile the step ",
                         "of one process");
    }
    ABSL_ASSIGN_OR_RETURN(const MemorySavings savings,
                          SavingsFor(task, inputs));
    SessionOptions options = options_;
    options.settings.Set(kReportSetting, 1);
    ABSL_ASSIGN_OR_RETURN(const auto backend,
                          CreateBackend(registry_, options));
    ABSL_ASSIGN_OR_RETURN(
        auto code, CompilerFor(task, backend.get()).Lower(inputs, savings, ""));
    ABSL_ASSIGN_OR_RETURN(code->executable, backend->Compile(code->program));
    ABSL_ASSIGN_OR_RETURN(Compiled compiled, Bind(task, std::move(code)));
    const Executable& executable = *compiled.bound.code().executable;
    absl::StatusOr<std::string> report = executable.Report();
    if (!absl::IsUnavailable(report.status())) return report;

    TensorMap saved;
    for (const auto& [name, layout] : compiled.bound.layouts()) {
      if (!layout.written) continue;
      ABSL_ASSIGN_OR_RETURN(saved[name], store_.tensors().at(name).Clone());
    }
    while (absl::IsUnavailable(report.status())) {
      const absl::Status ran = Execute(compiled, inputs).status();
      for (const auto& [name, value] : saved) {
        ABSL_RETURN_IF_ERROR(store_.Write(name, value));
      }
      ABSL_RETURN_IF_ERROR(ran);
      report = executable.Report();
    }
    return report;
  }

  absl::StatusOr<Program> Lower(TaskId task, const TensorMap& inputs,
                                std::string_view after_pass) {
    ABSL_RETURN_IF_ERROR(CheckTask(task));
    ABSL_ASSIGN_OR_RETURN(const MemorySavings savings,
                          SavingsFor(task, inputs));
    ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<CompiledTask> lowered,
                          CompilerFor(task).Lower(inputs, savings, after_pass));
    return std::move(lowered->program);
  }

 private:
  // A child shares its parent's scratch files. It could not even read them,
  // since the parent goes on writing.
  absl::Status CheckForks() {
    ABSL_RETURN_IF_ERROR(ForkSafeMutex::CheckNoneAbandoned());
    if (forks_ == ForkCount()) return absl::OkStatus();
    if (store_.HasFile()) {
      return absl::FailedPreconditionError(
          "this process was forked after a memory budget or off-chip storage "
          "had moved variables to a scratch file, which belongs to its parent; "
          "make a new trainer or session in the child, or fork first");
    }
    streaming_arena_ = {};
    forks_ = ForkCount();
    return absl::OkStatus();
  }

  absl::Status CheckTask(TaskId task) const {
    if (task >= 0 && task < std::ssize(tasks_)) return absl::OkStatus();
    return Invalid("there is no task ", task);
  }

  absl::Status CheckRanks(const Task& task) const {
    const int ranks = options_.communicator ? options_.communicator->size() : 0;
    if (ranks > 1 && ranks == task.strategy.replicas) return absl::OkStatus();
    return Invalid("a distributed task needs a communicator with a rank for ",
                   "each replica, and at least two; it has ", ranks, " for ",
                   task.strategy.replicas);
  }

  TaskCompiler CompilerFor(TaskId task, Backend* backend = nullptr) const {
    return {registry_,     backend != nullptr ? *backend : *backend_,
            backend_name_, options_.disabled_passes,
            store_,        tasks_[task]};
  }

  absl::StatusOr<TensorMap> Execute(Compiled& compiled,
                                    const TensorMap& inputs) {
    if (!compiled.fits_machine) {
      const CompiledTask& code = compiled.bound.code();
      ABSL_RETURN_IF_ERROR(CheckFitsMachine(
          CompilerFor(compiled.task).Measure(code), code.program));
      compiled.fits_machine = true;
    }
    ABSL_RETURN_IF_ERROR(ReserveArenas(compiled));
    return compiled.bound.Run(store_, inputs, arena_.mutable_data(),
                              streaming_arena_.mutable_data());
  }

  absl::StatusOr<MemorySavings> SavingsFor(TaskId task,
                                           const TensorMap& inputs) {
    if (!tasks_[task].memory_budget) {
      return MemorySavings{.streamed = store_.streamed()};
    }
    ABSL_ASSIGN_OR_RETURN(Compiled * compiled, FindOrCompile(task, inputs));
    return compiled->bound.code().savings;
  }

  absl::StatusOr<Compiled> Bind(TaskId task,
                                std::unique_ptr<CompiledTask> code) const {
    ABSL_ASSIGN_OR_RETURN(
        BoundTask bound,
        BoundTask::Create(std::move(code), tasks_[task].strategy, store_));
    return Compiled{task, std::move(bound)};
  }

  absl::StatusOr<Compiled*> FindOrCompile(TaskId task,
                                          const TensorMap& inputs) {
    if (Compiled* known = cache_.Find(task, inputs)) return known;
    ABSL_RETURN_IF_ERROR(CheckTask(task));
    ABSL_ASSIGN_OR_RETURN(auto code, CompilerFor(task).Compile(inputs));
    ABSL_ASSIGN_OR_RETURN(Compiled compiled, Bind(task, std::move(code)));
    // Executables that expect those variables in memory must go, and so must
    // the arena that they needed.
    if (compiled.bound.code().savings.streamed != store_.streamed()) {
      arena_ = {};
      ABSL_RETURN_IF_ERROR(
          store_.Stream(compiled.bound.code().savings.streamed));
      cache_.Clear();
    }
    return cache_.Add(std::move(compiled), *tasks_[task].model);
  }

  absl::Status ReserveArenas(const Compiled& compiled) {
    if (const int64_t bytes =
            compiled.bound.code().executable->streaming_arena_bytes();
        bytes > (streaming_arena_.has_data() ? streaming_arena_.bytes() : 0)) {
      ABSL_ASSIGN_OR_RETURN(Tensor larger,
                            Tensor::Zeros({DType::kU8, {bytes}}));
      ABSL_RETURN_IF_ERROR(MoveToScratchFile({&larger}));
      streaming_arena_ = std::move(larger);
    }
    const int64_t bytes = compiled.bound.code().executable->arena_bytes();
    if (arena_.has_data() && arena_.bytes() >= bytes) return absl::OkStatus();
    arena_ = {};
    ABSL_ASSIGN_OR_RETURN(arena_, Tensor::Zeros({DType::kU8, {bytes}}));
    return absl::OkStatus();
  }

  const Registry& registry_;
  const SessionOptions options_;
  const std::string backend_name_;
  std::unique_ptr<Backend> backend_;
  ForkSafeMutex mutex_;
  bool busy_ = false;
  int64_t forks_ = ForkCount();
  VariableStore store_;
  std::vector<Task> tasks_;
  ProgramCache cache_;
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
  if (options.cache_bytes < 0) {
    return Invalid("cache_bytes cannot be negative, but is ",
                   options.cache_bytes);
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
  return impl_->Changing([&] {
    return impl_->store().AddWeight(std::move(name), std::move(value));
  });
}

absl::StatusOr<Session::TaskId> Session::AddTask(Task task) {
  return impl_->Changing([&] { return impl_->AddTask(std::move(task)); });
}

TensorMap Session::VariableTypes() const {
  const std::scoped_lock lock(impl_->mutex());
  TensorMap types;
  for (const auto& [name, variable] : impl_->store().tensors()) {
    types.emplace(name, Tensor::Placeholder(impl_->store().WholeType(name)));
  }
  return types;
}

absl::StatusOr<Tensor> Session::ReadVariable(std::string_view name) const {
  return impl_->Reading([&] { return impl_->store().ReadWhole(name); });
}

absl::Status Session::WriteVariable(std::string_view name,
                                    const Tensor& value) {
  return impl_->Changing([&] { return impl_->store().Write(name, value); });
}

absl::StatusOr<TensorMap> Session::Run(TaskId task, const TensorMap& inputs) {
  return impl_->Changing([&] { return impl_->Run(task, inputs); });
}

absl::StatusOr<MemoryPlan> Session::Plan(TaskId task, const TensorMap& inputs) {
  return impl_->Changing([&] { return impl_->Plan(task, inputs); });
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
  return impl_->Changing(
      [&] { return impl_->Lower(task, inputs, after_pass); });
}

absl::StatusOr<std::string> Session::Report(TaskId task,
                                            const TensorMap& inputs) {
  return impl_->Changing([&] { return impl_->Report(task, inputs); });
}

}  // namespace benday
