// Chooses how much to recompute and to stream, by compiling with each choice.

#ifndef BENDAY_PATTERNS_MEMORY_BUDGET_H_
#define BENDAY_PATTERNS_MEMORY_BUDGET_H_

#include "core/base/status.h"
#include "core/plugin/budget.h"

namespace benday {

absl::Status MeetBudget(const BudgetProblem& problem);

}  // namespace benday

#endif  // BENDAY_PATTERNS_MEMORY_BUDGET_H_
