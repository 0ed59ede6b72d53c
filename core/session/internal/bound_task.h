// Connects a compiled task to the memory that one run of it uses.

#ifndef BENDAY_CORE_SESSION_INTERNAL_BOUND_TASK_H_
#define BENDAY_CORE_SESSION_INTERNAL_BOUND_TASK_H_

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/session/internal/task_compiler.h"
#include "core/session/internal/variable_store.h"

namespace benday {

class BoundTask {
 public:
  // Checks that the passes kept to the store's variables and the inputs.
  static absl::StatusOr<BoundTask> Create(std::unique_ptr<CompiledTask> code,
                                          const Division& division,
                                          const VariableStore& store);

  const CompiledTask& code() const { return *code_; }
  const VariableLayouts& layouts() const { return layouts_; }

  // Whether it was compiled for inputs like these.
  bool Accepts(const TensorMap& inputs) const;

  absl::StatusOr<TensorMap> Run(VariableStore& store, const TensorMap& inputs,
                                void* arena, void* streaming_arena);

 private:
  BoundTask(std::unique_ptr<CompiledTask> code, int64_t parts)
      : code_(std::move(code)),
        parts_(parts),
        replicas_(code_->program.local_replicas()),
        layouts_(LayoutsOf(code_->program)) {}

  const Graph& graph() const { return *code_->program.graph; }

  absl::Status BindVariables(VariableStore& store);

  // `converted` keeps the copies alive that this has to make.
  absl::Status BindInputs(const TensorMap& inputs,
                          std::vector<Tensor>& converted);
  absl::StatusOr<TensorMap> BindOutputs();
  TensorType OutputType(const Result& result) const;

  std::unique_ptr<CompiledTask> code_;
  int64_t parts_;
  int replicas_;
  VariableLayouts layouts_;

  // The arguments of a run. Those of variables hold while the store's
  // generation is `bound_in_`.
  std::vector<void*> parameters_;
  std::vector<void*> results_;
  int64_t bound_in_ = -1;

  // Positions of the parameters and results that each run binds anew.
  std::vector<int> inputs_;
  std::vector<int> outputs_;
};

}  // namespace benday

#endif  // BENDAY_CORE_SESSION_INTERNAL_BOUND_TASK_H_
