// Takes a session's task from its model to an executable.

#ifndef BENDAY_CORE_SESSION_INTERNAL_TASK_COMPILER_H_
#define BENDAY_CORE_SESSION_INTERNAL_TASK_COMPILER_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/ir/program.h"
#include "core/model/import.h"
#include "core/plugin/backend.h"
#include "core/plugin/pass.h"
#include "core/session/internal/variable_store.h"
#include "core/session/session.h"

namespace benday {

// A task just before Section::kForward. Programs that differ only in their
// extents go on from the same one.
struct RecognizedTask {
  TensorMap signature;
  std::optional<Training> training;
  Program program;  // It has no regions, which a copy would share.
};

// One task, compiled for one input signature.
struct CompiledTask {
  TensorMap signature;  // Placeholders, but for the inputs that decide a shape.
  Region counter;       // What a pass has made of the inputs' values, or null.
  Ints extents;         // Its results.
  std::shared_ptr<const RecognizedTask> recognized;  // Null without a counter.
  Program program;
  std::unique_ptr<Executable> executable;
  MemorySavings savings;  // What met the task's memory budget.

  // If so, its results are further inputs of what the task runs next.
  bool is_stage = false;
};

// Holds references only, and lives for one call of the session's.
struct TaskCompiler {
  // Within the task's memory budget. A pointer, since an executable refers to
  // its program. `known` is of the same signature, or null.
  absl::StatusOr<std::unique_ptr<CompiledTask>> Compile(
      const TensorMap& inputs,
      const std::shared_ptr<const RecognizedTask>& known) const;

  // Imports the task, and runs the pipeline up to `stop_after`.
  absl::StatusOr<std::unique_ptr<CompiledTask>> Lower(
      const TensorMap& inputs, const MemorySavings& savings,
      std::string_view stop_after) const;

  // For what ImportOptions::run_stage is given.
  absl::StatusOr<std::unique_ptr<CompiledTask>> CompileStage(
      Imported stage, const TensorMap& inputs) const;

  MemoryPlan Measure(const CompiledTask& compiled) const;

  const Registry& registry;
  Backend& backend;
  std::string_view backend_name;
  const std::vector<std::string>& disabled_passes;
  const VariableStore& store;
  const Task& task;
  const Division& division;
  std::function<absl::Status(Imported)> run_stage;  // It adds to the inputs.
};

}  // namespace benday

#endif  // BENDAY_CORE_SESSION_INTERNAL_TASK_COMPILER_H_
