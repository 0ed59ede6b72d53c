// Finds the runs of nodes that are worth sharing.

#ifndef BENDAY_PATTERNS_OUTLINE_REPEATS_H_
#define BENDAY_PATTERNS_OUTLINE_REPEATS_H_

#include <vector>

#include "patterns/outline/sequence.h"

namespace benday::outline {

// Runs of nodes of the same kinds, which read each other in the same way.
struct Repeat {
  std::vector<int> starts;  // Ascending, and at least `length` apart.
  int length = 0;
};

// Repeats that do not overlap and whose runs are worth more than `threshold`,
// picked greedily by the worth of all runs but one.
std::vector<Repeat> FindRepeats(const Sequence& sequence, double threshold);

// The runs that come from one call in the model, whatever their worth and even
// if they occur once.
std::vector<Repeat> FindModelCalls(const Sequence& sequence);

}  // namespace benday::outline

#endif  // BENDAY_PATTERNS_OUTLINE_REPEATS_H_
