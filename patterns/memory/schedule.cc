#include <algorithm>
#include <set>
#include <vector>

#include "core/ir/alias_analysis.h"
#include "patterns/memory/passes.h"
#include "patterns/step.h"

namespace benday {
namespace {

// A topological sort that always takes the earliest node it can. Data edges
// must hold. Preferences give way when they would form a cycle, and the planner
// then copies.
class Scheduler {
 public:
  explicit Scheduler(const Graph& graph)
      : nodes_(graph.nodes()),
        aliases_(graph),
        all_checked_(static_cast<int>(nodes_.size())),
        tasks_(nodes_.size() + 1) {
    for (int at = 0; at < all_checked_; ++at) {
      for (Value input : nodes_[at]->inputs()) {
        if (const Node* producer = input.producer()) {
          Require(aliases_.Position(*producer), at);
        }
      }
      if (CanFail(*nodes_[at])) Require(at, all_checked_);
    }
    for (const Result& result : graph.results()) {
      if (result.tied_to) PreferInPlace(result);
    }
  }

  std::vector<Node*> Run() {
    for (int at = 0; at <= all_checked_; ++at) Offer(at);
    std::vector<Node*> order;
    while (!possible_.empty()) {
      const int at = *(ready_.empty() ? possible_ : ready_).begin();
      possible_.erase(at);
      ready_.erase(at);
      tasks_[at].done = true;
      if (at != all_checked_) order.push_back(nodes_[at]);
      for (int next : tasks_[at].required_by) {
        --tasks_[next].requirements;
        Offer(next);
      }
      for (int next : tasks_[at].preferred_by) {
        --tasks_[next].preferences;
        Offer(next);
      }
    }
    return order;
  }

 private:
  struct Task {
    int requirements = 0;
    int preferences = 0;
    bool done = false;
    std::vector<int> required_by;
    std::vector<int> preferred_by;
  };

  void Require(int first, int then) {
    tasks_[first].required_by.push_back(then);
    ++tasks_[then].requirements;
  }

  void Prefer(int first, int then) {
    if (first == then) return;
    tasks_[first].preferred_by.push_back(then);
    ++tasks_[then].preferences;
  }

  void PreferInPlace(const Result& result) {
    const int writer = aliases_.Definition(result.value);
    if (writer < 0) return;
    for (const Node* reader : aliases_.Readers(result.tied_to)) {
      Prefer(aliases_.Position(*reader), writer);
    }
    if (result.tied_to.kind() == ValueKind::kVariable &&
        !result.tied_to.is(VariableKind::kAccumulator)) {
      Prefer(all_checked_, writer);
    }
  }

  void Offer(int at) {
    const Task& task = tasks_[at];
    if (task.done || task.requirements > 0) return;
    possible_.insert(at);
    if (task.preferences == 0) ready_.insert(at);
  }

  // The barrier is no node, so it goes as soon as it can.
  struct Earlier {
    bool operator()(int a, int b) const {
      return (a == barrier ? -1 : a) < (b == barrier ? -1 : b);
    }
    int barrier;
  };

  std::vector<Node*> nodes_;
  AliasAnalysis aliases_;
  int all_checked_;          // A task that follows every check.
  std::vector<Task> tasks_;  // By position.
  std::set<int, Earlier> possible_{Earlier{all_checked_}};
  std::set<int, Earlier> ready_{Earlier{all_checked_}};
};

}  // namespace

bool Schedule(Graph& graph) {
  const std::vector<Node*> order = Scheduler(graph).Run();
  if (order == graph.nodes()) return false;
  graph.Reorder(order);
  return true;
}

}  // namespace benday
