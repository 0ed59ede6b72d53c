// How each value gets from the stage that computes it to those that read it.

#ifndef BENDAY_PATTERNS_PIPELINE_ROUTES_H_
#define BENDAY_PATTERNS_PIPELINE_ROUTES_H_

#include <set>
#include <utility>
#include <vector>

#include "core/ir/graph.h"
#include "patterns/step_loop.h"

namespace benday::pipeline {

// Either a copy to the next stage's device, made after each cycle, or a ring
// in which a forward stage leaves the value for its own backward stage.
struct Route {
  Value value;
  int from;
  int to;
  bool is_stash;

  // One entry for each part that is between the two stages.
  int depth() const { return to - from + 1; }
};

class Routes {
 public:
  // `turn` is the last stage of the forward pass.
  Routes(const Graph& flat, const StepLoop& loop, int turn);

  const std::vector<Route>& all() const { return routes_; }

  // Whether `value` differs from part to part.
  bool Varies(Value value) const { return varies_[value.id()]; }

  // Whether a stage that reads `value` makes it for itself. That holds for what
  // depends on no input, and for views, which cost nothing.
  bool IsRemade(Value value, int stage) const;

  // Where it is computed or, for an input, first read.
  int StageOf(Value value) const { return stages_[value.id()]; }

  // Whether the node only copies a value that a route brings to its device.
  bool IsRouted(const Node& node) const;

 private:
  void Bring(Value value, int stage);

  int turn_;
  std::vector<bool> varies_;  // By value id.
  std::vector<int> stages_;   // By value id.
  std::set<std::pair<int, int>> brought_;
  std::vector<Route> routes_;
};

}  // namespace benday::pipeline

#endif  // BENDAY_PATTERNS_PIPELINE_ROUTES_H_
