// Which elements of each value can reach a result of the graph.

#ifndef BENDAY_PATTERNS_PADDING_NEEDS_H_
#define BENDAY_PATTERNS_PADDING_NEEDS_H_

#include <cstdint>
#include <optional>
#include <set>
#include <vector>

#include "patterns/padding/probe.h"

namespace benday::padding {

// The sequences that a graph's attention reads. Only sets that are about as
// coarse as these are worth following.
struct Sequences {
  explicit Sequences(const Graph& graph);

  std::set<int64_t> lengths;
  int64_t most_tokens = 0;  // Of a batch.
};

// By the ids of values; absent for one that nothing reads. Giving any other
// element another finite value changes no result, and its gradient is zero.
using Needs = std::vector<std::optional<Elements>>;

Needs FindNeeds(const Graph& graph, const Sequences& sequences, Probe& probe);

}  // namespace benday::padding

#endif  // BENDAY_PATTERNS_PADDING_NEEDS_H_
