// The parts of the simplifier. No rule changes a result beyond rounding.

#ifndef BENDAY_PATTERNS_SIMPLIFY_RULES_H_
#define BENDAY_PATTERNS_SIMPLIFY_RULES_H_

#include <vector>

#include "core/ir/graph.h"
#include "core/ir/rewrite.h"

namespace benday::simplify {

using Rules = std::vector<RewriteRule>;

void AddFoldingRules(Rules& rules);
void AddArithmeticRules(Rules& rules);
void AddLayoutRules(Rules& rules);
void AddIndexingRules(Rules& rules);

// These leave transposes on other axes than the model's, which would hide
// attention and its tokens from the patterns.
void AddLateLayoutRules(Rules& rules);

// Move a slice in front of the op that it reads, so that less is computed.
void AddHoistingRules(Rules& rules);

// Works on one graph, and returns whether it changed.
bool MergeCommonSubexpressions(Graph& graph);

}  // namespace benday::simplify

#endif  // BENDAY_PATTERNS_SIMPLIFY_RULES_H_
