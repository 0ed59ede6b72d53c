// Cuts a sequence of nodes where little data crosses.

#ifndef BENDAY_PATTERNS_RUNS_H_
#define BENDAY_PATTERNS_RUNS_H_

#include <vector>

#include "core/ir/graph.h"

namespace benday {

// For each of `nodes`, which of up to `count` consecutive runs it is in. The
// runs hold about equally many bytes of outputs and, if `with_weights`, of the
// variables that they are the first to read.
std::vector<int> CutIntoRuns(const Graph& graph,
                             const std::vector<Node*>& nodes, int count,
                             bool with_weights);

}  // namespace benday

#endif  // BENDAY_PATTERNS_RUNS_H_
