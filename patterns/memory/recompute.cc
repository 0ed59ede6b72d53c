// Greedy rematerialisation. At the peak of live memory, it picks the waiting
// value that frees the most bytes for the least work, and gives that value's
// later readers a fresh copy, computed from what is live by then anyway. Random
// ops are counter-based, so a copy has the same bits.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "core/ir/alias_analysis.h"
#include "core/ir/builder.h"
#include "core/ir/op.h"
#include "patterns/memory/passes.h"

namespace benday {
namespace {

// The bytes that are live while each node runs.
Ints LiveBytes(const Graph& graph, const AliasAnalysis& aliases) {
  Ints live(aliases.end() + 2);
  for (const Node* node : graph.nodes()) {
    for (Value output : node->outputs()) {
      if (aliases.Root(output) != output) continue;
      const bool overwrites = std::ranges::any_of(
          node->inputs(),
          [&](Value input) { return aliases.CanOverwrite(output, input); });
      const bool tied = std::ranges::any_of(output.uses(), [&](Use use) {
        return use.user == nullptr && graph.results()[use.index].tied_to;
      });
      if (tied) continue;  // It lives in its parameter.
      const int64_t bytes = output.type().bytes();
      live[aliases.Position(*node) + (overwrites ? 1 : 0)] += bytes;
      live[aliases.LastUse(output) + 1] -= bytes;
    }
  }
  for (size_t i = 1; i < live.size(); ++i) live[i] += live[i - 1];
  live.resize(aliases.end());
  return live;
}

// Roughly, in bytes moved. An op that combines two matrices in any other way
// than elementwise counts as a product: [m,k] by [k,n] has m k n terms, the
// root of the three sizes.
double Cost(const Node& node) {
  if (IsView(node)) return 0;
  constexpr double kTermsPerByte = 4;
  const auto size = [](Value value) {
    return static_cast<double>(value.size());
  };
  const auto bytes = static_cast<double>(node.output().type().bytes());
  if (node.def().elementwise || node.input(1).rank() < 2 ||
      !IsFloat(node.input(1).dtype())) {
    return bytes;
  }
  return bytes + std::sqrt(size(node.input(0)) * size(node.input(1)) *
                           size(node.output())) /
                     kTermsPerByte;
}

// How to do without one root from the peak until it is next read.
class Candidate {
 public:
  Candidate(const AliasAnalysis& aliases, Value root, int peak)
      : aliases_(aliases), root_(root) {
    for (Node* reader : aliases.Readers(root)) {
      const int position = aliases.Position(*reader);
      if (position < peak || (IsView(*reader) && !CanFail(*reader))) continue;
      if (position == peak) return;
      late_readers_.push_back(reader);
    }
    if (late_readers_.empty()) return;
    site_ = aliases.Position(*late_readers_.front());
    possible_ = true;
    for (const Node* reader : late_readers_) {
      for (Value input : reader->inputs()) {
        if (aliases.Root(input) == root) possible_ &= Collect(input);
      }
    }
  }

  bool possible() const { return possible_; }
  int site() const { return site_; }

  // What the copies hold at once, at most, besides the root's own bytes.
  int64_t ExtraBytes() const {
    int64_t total = 0;
    int64_t largest = 0;
    for (const Node* node : order_) {
      if (IsView(*node) || node == root_.producer()) continue;
      total += node->output().type().bytes();
      largest = std::max(largest, node->output().type().bytes());
    }
    return std::min(total, 2 * largest);
  }

  double Merit() const {
    double cost = 1;
    for (const Node* node : order_) cost += Cost(*node);
    return static_cast<double>(root_.type().bytes()) / cost;
  }

  absl::Status Apply(const Registry& registry, Graph& graph) const {
    Builder b(registry, graph);
    b.InsertBefore(late_readers_.front());
    std::map<int, Value> copies;  // By value id.
    const auto copy_of = [&](Value value) {
      const auto found = copies.find(value.id());
      return found != copies.end() ? found->second : value;
    };
    for (const Node* node : order_) {
      Values inputs;
      for (Value input : node->inputs()) inputs.push_back(copy_of(input));
      b.set_origin(node->origin());
      for (Value output : b.Clone(*node, inputs)) {
        copies[node->output(output.index()).id()] = output;
      }
    }
    ABSL_RETURN_IF_ERROR(b.status());
    std::vector<Node*> producers;
    for (Node* reader : late_readers_) {
      for (int i = 0; i < reader->input_count(); ++i) {
        const Value input = reader->input(i);
        if (aliases_.Root(input) != root_) continue;
        producers.push_back(input.producer());
        graph.SetInput(reader, i, copy_of(input));
      }
    }
    for (Node* producer : producers) graph.EraseIfUnused(producer);
    return absl::OkStatus();
  }

 private:
  static constexpr size_t kMaxCopies = 64;

  // Whether `value` is at hand at the site, or is so small that it may stay.
  bool IsAvailable(Value value) const {
    const Value root = aliases_.Root(value);
    return root != root_ &&
           (root.producer() == nullptr || aliases_.LastUse(root) >= site_ ||
            root.type().bytes() <= root_.type().bytes() / 32);
  }

  // Lists the nodes that give `value` again, if they can be run again.
  bool Collect(Value value) {
    if (IsAvailable(value)) return true;
    const Node* node = value.producer();
    if (!seen_.insert(node).second) return true;
    const bool repeatable =
        IsView(*node) || node->origin().role <= Role::kRecompute;
    if (!repeatable || CanFail(*node) || RunsRegions(*node) ||
        seen_.size() > kMaxCopies) {
      return false;
    }
    for (Value input : node->inputs()) {
      if (!Collect(input)) return false;
    }
    order_.push_back(node);
    return true;
  }

  const AliasAnalysis& aliases_;
  Value root_;
  bool possible_ = false;
  std::vector<Node*> late_readers_;
  int site_ = 0;  // The position of the first of them.
  std::set<const Node*> seen_;
  std::vector<const Node*> order_;
};

// Returns whether it found anything to drop.
absl::StatusOr<bool> LowerPeak(const Registry& registry, Graph& graph,
                               int64_t target) {
  const AliasAnalysis aliases(graph);
  const Ints live = LiveBytes(graph, aliases);
  const auto highest = std::ranges::max_element(live);
  if (highest == live.end() || *highest <= target) return false;
  const int peak = static_cast<int>(highest - live.begin());

  std::optional<Candidate> best;
  for (const Node* node : graph.nodes()) {
    if (aliases.Position(*node) >= peak) break;
    for (Value root : node->outputs()) {
      if (aliases.Root(root) != root || aliases.LastUse(root) <= peak ||
          aliases.LastUse(root) == aliases.end() ||
          root.type().bytes() * 1024 < *highest) {
        continue;
      }
      const Candidate candidate(aliases, root, peak);
      if (candidate.possible() &&
          live[candidate.site() - 1] + candidate.ExtraBytes() <= *highest &&
          (!best || candidate.Merit() > best->Merit())) {
        best.emplace(candidate);
      }
    }
  }
  if (!best) return false;
  ABSL_RETURN_IF_ERROR(best->Apply(registry, graph));
  return true;
}

}  // namespace

absl::StatusOr<bool> Recompute(const Registry& registry, Graph& graph,
                               int64_t target) {
  bool changed = Schedule(graph);
  const AliasAnalysis aliases(graph);
  const Ints live = LiveBytes(graph, aliases);
  for (const Node* node : graph.nodes()) {
    if (!RunsRegions(*node)) continue;
    for (const Region& region : node->regions()) {
      ABSL_ASSIGN_OR_RETURN(
          const bool inner,
          Recompute(registry, *region, target - live[aliases.Position(*node)]));
      changed |= inner;
    }
  }
  // Past this, a step would take many times as long for little more gain.
  const int limit = graph.node_count() + 2 * aliases.end();
  while (graph.node_count() < limit) {
    ABSL_ASSIGN_OR_RETURN(const bool lowered,
                          LowerPeak(registry, graph, target));
    if (!lowered) break;
    changed = true;
  }
  return changed;
}

}  // namespace benday
