#include "patterns/memory/budget.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

namespace benday {
namespace {

constexpr int64_t kEverything = std::numeric_limits<int64_t>::max();

// Adds variables of about `bytes` to `savings`, and returns how many bytes it
// found. An optimizer's go first, being read once in a step where weights are
// read twice.
int64_t StreamMore(const Variables& variables, int64_t bytes,
                   MemorySavings& savings) {
  constexpr int64_t kMinBytes = 64 << 10;  // Less is not worth a system call.
  const auto bytes_of = [](const VariableSpec& spec) {
    return spec.type.bytes() / spec.info.pieces;
  };
  std::vector<const Variables::value_type*> candidates;
  for (const auto& entry : variables) {
    if (bytes_of(entry.second) >= kMinBytes &&
        !savings.streamed.contains(entry.first)) {
      candidates.push_back(&entry);
    }
  }
  std::ranges::stable_sort(candidates, {}, [&](const auto* entry) {
    return std::pair(entry->second.info.kind != VariableKind::kSlot,
                     -bytes_of(entry->second));
  });
  int64_t found = 0;
  for (const auto* entry : candidates) {
    if (found >= bytes) break;
    savings.streamed.insert(entry->first);
    found += bytes_of(entry->second);
  }
  return found;
}

// Tries all or nothing of each saving, since more of one is not always less
// memory. These do not depend on the budget, so the figure in the error is one
// that works.
absl::Status TryExtremes(const BudgetProblem& problem) {
  int64_t smallest = kEverything;
  absl::Status overflow;
  for (const bool streams : {false, true}) {
    for (const bool recomputes : {false, true}) {
      MemorySavings savings = {.streamed = problem.streamed};
      if (streams) StreamMore(problem.variables, kEverything, savings);
      if (recomputes) savings.arena_target = 0;
      ABSL_ASSIGN_OR_RETURN(const BudgetProblem::Attempt attempt,
                            problem.compile(savings));
      if (!attempt.overflow.ok()) {
        overflow = attempt.overflow;
        continue;
      }
      smallest = std::min(smallest, attempt.plan.peak_bytes());
      if (smallest <= problem.budget) return absl::OkStatus();
    }
  }
  if (smallest == kEverything) return overflow;
  return absl::ResourceExhaustedError(absl::StrCat(
      "a memory budget of ", BytesToString(problem.budget),
      " is too small for these inputs; the smallest that is sure to work is ",
      smallest, " bytes (", BytesToString(smallest), ")"));
}

}  // namespace

// The first third of the arena is cheap to recompute, as it needs no products.
// Past that, streaming variables costs less, for as long as there are any.
// Passes cannot foresee fusion, scratch or fragmentation, so each attempt
// corrects for what the last missed by.
absl::Status MeetBudget(const BudgetProblem& problem) {
  constexpr int kAttempts = 7;
  MemorySavings savings = {.streamed = problem.streamed};
  int64_t cheap_target = 0;
  for (int number = 0; number < kAttempts; ++number) {
    ABSL_ASSIGN_OR_RETURN(const BudgetProblem::Attempt attempt,
                          problem.compile(savings));
    const MemoryPlan& plan = attempt.plan;
    const int64_t excess =
        std::max(plan.peak_bytes() - problem.budget,
                 attempt.overflow.ok() ? 0 : plan.peak_bytes() / 4 + 1);
    if (excess <= 0) return absl::OkStatus();

    if (number == 0) cheap_target = plan.arena_bytes / 3 * 2;
    int64_t target = savings.arena_target.value_or(plan.arena_bytes);
    target -= std::max(excess, target / 32 * number);
    // An arena that is well over its target will not shrink by asking again.
    const bool stuck = savings.arena_target &&
                       plan.arena_bytes > *savings.arena_target / 8 * 9;
    target += StreamMore(problem.variables,
                         std::max(cheap_target - target, stuck ? excess : 0),
                         savings);
    if (target <= 0) break;
    savings.arena_target = target;
  }
  return TryExtremes(problem);
}

}  // namespace benday
