// Each kind of node is a seed: its occurrences grow in both directions for as
// long as all of them agree. A node that each layer has once so finds the
// layer, and the product of a sliced matmul finds one slice.

#include "patterns/outline/repeats.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <queue>
#include <utility>
#include <vector>

#include "core/ir/alias_analysis.h"
#include "core/ir/op.h"
#include "ops/graphcore/vocabulary.h"

namespace benday::outline {
namespace {

// In tenths, so that sums are exact. What a call runs is shared already.
int64_t WorthOf(const Node& node) {
  if (IsView(node) || node.is(op::kCall)) return 0;
  if (node.def().effort == Effort::kProduct) return 10000;
  return node.def().effort == Effort::kFewPasses ? 30 : 1;
}

class Finder {
 public:
  Finder(const Sequence& sequence, double threshold)
      : sequence_(sequence),
        threshold_(threshold),
        occurrences_(sequence.kind_count()),
        worth_before_(sequence.size() + 1),
        taken_(sequence.size()) {
    for (int at = 0; at < sequence.size(); ++at) {
      taken_[at] = sequence.kind(at) == Sequence::kGap;
      const int64_t worth = taken_[at] ? 0 : WorthOf(sequence.node(at));
      worth_before_[at + 1] = worth_before_[at] + worth;
      if (worth > 0) occurrences_[sequence.kind(at)].push_back(at);
    }
  }

  std::vector<Repeat> Run() {
    std::priority_queue<std::pair<int64_t, int>> seeds;  // Saving, -kind.
    std::vector<bool> found(sequence_.kind_count());
    for (int kind = 0; kind < sequence_.kind_count(); ++kind) {
      if (found[kind]) continue;
      const Repeat repeat = Grow(kind);
      seeds.emplace(Saving(repeat), -kind);
      // These seeds would give the same runs, or leftovers for the next round.
      for (int i = 0; i < repeat.length; ++i) {
        const int other = sequence_.kind(repeat.starts[0] + i);
        if (occurrences_[other].size() == repeat.starts.size()) {
          found[other] = true;
        }
      }
    }
    std::vector<Repeat> repeats;
    while (!seeds.empty() && seeds.top().first > 0) {
      const auto [expected, negated_kind] = seeds.top();
      seeds.pop();
      Repeat repeat = Grow(-negated_kind);
      if (Saving(repeat) < expected) {
        seeds.emplace(Saving(repeat), negated_kind);
        continue;
      }
      for (const int start : repeat.starts) {
        std::fill_n(taken_.begin() + start, repeat.length, true);
      }
      repeats.push_back(std::move(repeat));
    }
    return repeats;
  }

  std::vector<Repeat> ModelCalls() const {
    std::vector<Repeat> calls;
    std::map<Ints, size_t> by_form;
    for (int start = 0, length = 0; start < sequence_.size(); start += length) {
      length = 1;
      if (!IsFromCall(start, start)) continue;
      while (IsFromCall(start + length, start)) ++length;
      const Repeat run = {{start}, length};
      if (Worth(run) == 0 || !IsAffordable(run)) continue;
      const auto [found, added] =
          by_form.emplace(FormOf(start, length), calls.size());
      if (added) calls.push_back({{}, length});
      calls[found->second].starts.push_back(start);
    }
    return calls;
  }

 private:
  // Whether the node at `at` is in the same pass of the same call as `first`.
  bool IsFromCall(int at, int first) const {
    if (taken_[at]) return false;
    const Origin& origin = sequence_.node(at).origin();
    const Origin& other = sequence_.node(first).origin();
    return origin.notes.Has(op::kCallNote) && origin.role == other.role &&
           origin.notes.GetString(op::kCallNote) ==
               other.notes.GetString(op::kCallNote);
  }

  // Equal for runs that one region can stand for.
  Ints FormOf(int start, int length) const {
    Ints form;
    for (int at = start; at < start + length; ++at) {
      const auto edges = Edges(at, start, length);
      form.insert(form.end(), {sequence_.kind(at), std::ssize(edges)});
      for (const auto& edge : edges) {
        form.insert(form.end(), edge.begin(), edge.end());
      }
    }
    return form;
  }

  int64_t Worth(const Repeat& repeat) const {
    const int start = repeat.starts[0];
    return worth_before_[start + repeat.length] - worth_before_[start];
  }

  int64_t Saving(const Repeat& repeat) const {
    if (repeat.length == 0) return 0;
    const bool worthwhile =
        static_cast<double>(Worth(repeat)) / 10 > threshold_;
    return worthwhile ? Worth(repeat) * (std::ssize(repeat.starts) - 1) : 0;
  }

  // The edges between the node at `at` and the run, as the distance to the
  // other end, the output and the input.
  std::vector<std::array<int, 3>> Edges(int at, int start, int length) const {
    std::vector<std::array<int, 3>> edges;
    const auto add = [&](const Node* other, int output, int input) {
      const int position = sequence_.PositionOf(other);
      if (position < start || position >= start + length) return;
      edges.push_back({position - at, output, input});
    };
    const Node& node = sequence_.node(at);
    for (int i = 0; i < node.input_count(); ++i) {
      add(node.input(i).producer(), node.input(i).index(), i);
    }
    for (Value output : node.outputs()) {
      for (const Use& use : output.uses()) {
        add(use.user, output.index(), use.index);
      }
    }
    std::ranges::sort(edges);
    return edges;
  }

  // Whether every run can take in the neighbour at `offset` from its start.
  bool CanAdd(const Repeat& repeat, int offset) const {
    const int first = repeat.starts[0];
    if (taken_[first + offset]) return false;
    const auto edges = Edges(first + offset, first, repeat.length);
    for (size_t i = 1; i < repeat.starts.size(); ++i) {
      const int start = repeat.starts[i];
      if (start - repeat.starts[i - 1] == repeat.length ||
          taken_[start + offset] ||
          sequence_.kind(start + offset) != sequence_.kind(first + offset) ||
          Edges(start + offset, start, repeat.length) != edges) {
        return false;
      }
    }
    return true;
  }

  bool IsAffordable(const Repeat& repeat) const {
    return std::ranges::all_of(repeat.starts, [&](int start) {
      return sequence_.IsAffordable(start, start + repeat.length);
    });
  }

  // The runs around the free nodes of a kind; of length 0 if there are not two.
  Repeat Grow(int kind) const {
    Repeat repeat = {occurrences_[kind], 1};
    std::erase_if(repeat.starts, [&](int at) { return taken_[at]; });
    if (repeat.starts.size() < 2) return {};
    const auto move_starts = [&](int distance) {
      for (int& start : repeat.starts) start += distance;
      repeat.length -= distance;
    };
    while (CanAdd(repeat, repeat.length)) ++repeat.length;
    int seed = 0;  // Its offset in each run.
    for (; CanAdd(repeat, -1); ++seed) move_starts(-1);

    // Halves what lies on the longer side of the seed.
    while (repeat.length > 1 && !IsAffordable(repeat)) {
      const int after = repeat.length - 1 - seed;
      if (after >= seed) {
        repeat.length -= (after + 1) / 2;
      } else {
        move_starts((seed + 1) / 2);
        seed /= 2;
      }
    }
    return repeat;
  }

  const Sequence& sequence_;
  double threshold_;
  std::vector<std::vector<int>> occurrences_;  // By kind, if it has any worth.
  std::vector<int64_t> worth_before_;          // By position.
  std::vector<bool> taken_;                    // Likewise.
};

}  // namespace

std::vector<Repeat> FindRepeats(const Sequence& sequence, double threshold) {
  return Finder(sequence, threshold).Run();
}

std::vector<Repeat> FindModelCalls(const Sequence& sequence) {
  return Finder(sequence, 0).ModelCalls();
}

}  // namespace benday::outline
