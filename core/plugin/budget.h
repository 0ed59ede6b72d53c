// The memory of a run, and what a plugin implements to keep it within a budget.

#ifndef BENDAY_CORE_PLUGIN_BUDGET_H_
#define BENDAY_CORE_PLUGIN_BUDGET_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>

#include "core/base/status.h"
#include "core/ir/variable.h"

namespace benday {

// The memory that one run of a task takes, over all replicas.
struct MemoryPlan {
  int64_t weight_bytes = 0;  // Those that can change, and running statistics.
  int64_t optimizer_bytes = 0;
  int64_t constant_bytes = 0;  // Frozen weights among them.
  int64_t arena_bytes = 0;
  int64_t streamed_bytes = 0;  // In a file, and left out of the others.

  int64_t peak_bytes() const {
    return weight_bytes + optimizer_bytes + constant_bytes + arena_bytes;
  }

  std::string ToString() const;  // A table.
};

// What the passes are asked to do.
struct MemorySavings {
  std::optional<int64_t> arena_target;  // The working memory to aim for.
  std::set<std::string> streamed;       // The variables in streaming memory.
};

// One task with one set of inputs.
struct BudgetProblem {
  struct Attempt {
    MemoryPlan plan;
    absl::Status overflow;  // Why the program does not fit its device, if so.
  };

  int64_t budget;  // A bound on peak_bytes().
  const Variables& variables;
  const std::set<std::string>& streamed;  // Already, and so for good.
  std::function<absl::StatusOr<Attempt>(const MemorySavings&)> compile;
};

// Compiles until an attempt meets the budget. The last is the one that runs.
using BudgetSearch = std::function<absl::Status(const BudgetProblem&)>;

}  // namespace benday

#endif  // BENDAY_CORE_PLUGIN_BUDGET_H_
