// Compiles and runs models on one device.

#ifndef BENDAY_CORE_SESSION_SESSION_H_
#define BENDAY_CORE_SESSION_SESSION_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/extensions.h"
#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/ir/program.h"
#include "core/ir/variable.h"
#include "core/model/model.h"
#include "core/plugin/backend.h"
#include "core/plugin/budget.h"
#include "core/plugin/communicator.h"
#include "core/plugin/optimizer.h"
#include "core/plugin/registry.h"

namespace benday {

struct SessionOptions {
  std::string device;  // A backend's name, then perhaps ":VARIANT".
  int threads = 0;     // 0 for the physical cores that the process may use.
  int64_t seed = 0;
  std::vector<std::string> disabled_passes;

  // Roughly the memory that compiled programs may keep, if there are more than
  // a few. It is lowered on a small machine.
  int64_t cache_bytes = 256'000'000;

  Attributes settings;  // For the backend.

  // For tasks whose replicas span processes. All ranks must run those together,
  // and then get the same error if any has one.
  std::shared_ptr<Communicator> communicator;

  Extensions options;  // For every task that has none of their types.
};

// Something to compute from a model's inputs.
struct Task {
  // Its initializers give way to the session's variables of the same names.
  std::shared_ptr<const Model> model;
  std::vector<std::string> outputs;  // Any tensors of the model.

  // With an optimizer, each step of a run is one update, and advances
  // kStepVariable. Training adds outputs of its own, such as kLossResult.
  std::optional<Training> training;

  // Whether ops may store to variables, as they always may with an optimizer.
  bool assigns = false;

  // A bound on MemoryPlan::peak_bytes(), met by recomputing and by moving
  // variables to a scratch file, where they then stay. Inputs for which it
  // cannot be met are refused, with the smallest bound that could.
  std::optional<int64_t> memory_budget;

  // For plugins' passes, such as a Strategy. They may divide a run into parts.
  // Each input is then cut along its first axis. One that the model takes as a
  // scalar is shared, or is a vector with one for each part. Outputs are
  // stacked along a new first axis, unless they are IsStepResult().
  Extensions options;
};

// A session owns variables, and a bounded cache of executables, one for each
// task and input signature, which share those variables and one arena.
// Thread-safe: calls take turns. A call that fails changes no variable, nor
// does one that an InterruptionScope stops. After a fork the child has a copy,
// whose calls fail if another thread was in one, or if variables are in a file.
class Session {
 public:
  using TaskId = int;

  // The registry must outlive the session.
  static absl::StatusOr<std::unique_ptr<Session>> Create(
      const Registry& registry, SessionOptions options);
  ~Session();

  // Adds a weight, a statistic or a frozen weight, before the tasks that use
  // it. Takes over the elements. If anyone else shares them, they are copied
  // or, for a frozen weight, used as they are, which keeps the backend from
  // packing it.
  absl::Status AddVariable(const std::string& name, Tensor value,
                           VariableKind kind = VariableKind::kWeight);

  // Also adds the variables of the task's optimizer, under StateName() and
  // HyperparameterName(). Fails if the task needs an op that is not registered.
  absl::StatusOr<TaskId> AddTask(Task task);

  Variables variables() const;

  const Backend& backend() const;

  // The whole of it, as the first replica has it. These are the session's own
  // elements, which change with the next update: Clone() to keep them. All
  // ranks must read a variable together if each has only a piece of it.
  absl::StatusOr<Tensor> ReadVariable(std::string_view name) const;

  // Copies `value`, which must have the variable's type. Refuses a frozen one.
  absl::Status WriteVariable(std::string_view name, const Tensor& value);

  // For a variable whose values differ between replicas. `copies` has one for
  // each along a new first axis, and they last until the next WriteVariable().
  // Reading any other variable gives one copy.
  absl::Status WriteCopies(std::string_view name, const Tensor& copies);
  absl::StatusOr<Tensor> ReadCopies(std::string_view name) const;

  // Compiles the task for these inputs if need be, and runs it. Inputs are read
  // only during the call; the outputs belong to the caller.
  absl::StatusOr<TensorMap> Run(TaskId task, const TensorMap& inputs);

  // These three run only what decides a shape, so unless data does, `inputs`
  // may be placeholders.
  absl::StatusOr<MemoryPlan> Plan(TaskId task, const TensorMap& inputs);

  // The IR after the named pass or kImportPass, with the buffer plan if there
  // is one by then. An empty name means the last pass.
  absl::StatusOr<std::string> DumpIr(TaskId task, const TensorMap& inputs,
                                     std::string_view after_pass);
  absl::StatusOr<Program> Lower(TaskId task, const TensorMap& inputs,
                                std::string_view after_pass);

  // Compiles the task for a backend with kReportSetting, and gives its report.
  // If that has to be measured it runs on `inputs`, but changes no variable.
  absl::StatusOr<std::string> Report(TaskId task, const TensorMap& inputs);

 private:
  class Impl;
  explicit Session(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace benday

#endif  // BENDAY_CORE_SESSION_SESSION_H_
