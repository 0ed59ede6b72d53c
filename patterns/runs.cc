#include "patterns/runs.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <set>
#include <tuple>
#include <vector>

#include "core/ir/alias_analysis.h"

namespace benday {
namespace {

// The bytes that are live between node i and the next.
Ints CrossingBytes(const AliasAnalysis& aliases,
                   const std::vector<Node*>& nodes) {
  std::map<int, size_t> last_seen;  // By the id of a root.
  Ints change(nodes.size() + 1);
  for (size_t at = 0; at < nodes.size(); ++at) {
    for (Value input : nodes[at]->inputs()) {
      const Value root = aliases.Root(input);
      const auto seen = last_seen.find(root.id());
      if (seen == last_seen.end()) continue;
      change[seen->second] += root.type().bytes();
      change[seen->second = at] -= root.type().bytes();
    }
    for (Value output : nodes[at]->outputs()) last_seen[output.id()] = at;
  }
  for (size_t at = 1; at < change.size(); ++at) change[at] += change[at - 1];
  return change;
}

// The bytes that nodes 0 to i hold.
Ints BytesSoFar(const std::vector<Node*>& nodes, bool with_weights) {
  Ints sums;
  int64_t sum = 0;
  std::set<int> seen;
  for (const Node* node : nodes) {
    for (Value input : node->inputs()) {
      const bool is_weight =
          input.variable() != nullptr || input.constant() != nullptr;
      if (with_weights && is_weight && seen.insert(input.id()).second) {
        sum += input.type().bytes();
      }
    }
    for (Value output : node->outputs()) {
      if (!IsView(*node)) sum += output.type().bytes();
    }
    sums.push_back(sum);
  }
  return sums;
}

}  // namespace

std::vector<int> CutIntoRuns(const Graph& graph,
                             const std::vector<Node*>& nodes, int count,
                             bool with_weights) {
  const int size = static_cast<int>(nodes.size());
  count = std::min(count, size);
  std::vector<int> runs(size, count - 1);
  const Ints crossing = CrossingBytes(AliasAnalysis(graph), nodes);
  const Ints sums = BytesSoFar(nodes, with_weights);
  for (int run = 0, first = 0; run < count - 1; ++run) {
    const int64_t share = sums.back() / count;
    const auto rank = [&](int last) {
      const int64_t miss = std::abs(sums[last] - share * (run + 1));
      return std::tuple(std::max(miss, share / 4), crossing[last], miss);
    };
    int best = first;
    for (int last = first; last < size - (count - 1 - run); ++last) {
      if (rank(last) < rank(best)) best = last;
      if (sums[last] > share * (run + 2)) break;
    }
    std::fill(runs.begin() + first, runs.begin() + best + 1, run);
    first = best + 1;
  }
  return runs;
}

}  // namespace benday
