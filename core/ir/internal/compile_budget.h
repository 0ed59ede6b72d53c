// Bounds what a file can make the compiler compute and keep.

#ifndef BENDAY_CORE_IR_INTERNAL_COMPILE_BUDGET_H_
#define BENDAY_CORE_IR_INTERNAL_COMPILE_BUDGET_H_

#include <cstdint>

#include "core/base/status.h"
#include "core/ir/builder.h"
#include "core/ir/graph.h"

namespace benday {

// An ImportContext that is also one of these is charged by its builders, so
// that all graphs of one import share the budget. It counts and never times,
// so a model is accepted on every machine or on none.
class CompileBudget {
 public:
  virtual ~CompileBudget() = default;

  // For nodes of a model or of the IR. Once this fails, it always does.
  absl::Status SpendNodes(int64_t count);

  // For a tensor that is made at compile time. A refusal costs nothing.
  absl::Status SpendBytes(int64_t bytes);

  // For the tensors that computing `node` now would read and write.
  absl::Status SpendOnComputing(const Node& node);

 private:
  int64_t nodes_ = 0;
  int64_t bytes_ = 0;
};

// Null once a file has been read.
inline CompileBudget* BudgetOf(const Builder& b) {
  return dynamic_cast<CompileBudget*>(b.context());
}

}  // namespace benday

#endif  // BENDAY_CORE_IR_INTERNAL_COMPILE_BUDGET_H_
