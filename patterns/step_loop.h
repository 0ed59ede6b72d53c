// Turns a flat step (see step.h) into a loop over its parts, and what follows
// the loop. The pass that uses this class decides what the body looks like.

#ifndef BENDAY_PATTERNS_STEP_LOOP_H_
#define BENDAY_PATTERNS_STEP_LOOP_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "core/plugin/pass.h"
#include "ops/op_builder.h"

namespace benday {

// Copies nodes of one graph through a builder for another.
class NodeCopier {
 public:
  // `fetch` gives what stands for a value that has not been copied.
  NodeCopier(Builder& b, std::function<Value(Value)> fetch)
      : b_(b), fetch_(std::move(fetch)) {}

  Value Get(Value original);
  void Set(Value original, Value copy) { copies_[original.id()] = copy; }
  void Copy(const Node& node, Origin origin);

 private:
  Builder& b_;
  std::function<Value(Value)> fetch_;
  std::map<int, Value> copies_;  // By the original's id.
};

class StepLoop {
 public:
  StepLoop(const PassContext& context, const Graph& flat);

  int64_t count() const { return count_; }
  Builder& builder() { return builder_; }

  // The results that the loop carries: variables, sums, and outputs that it
  // stacks. Then the nodes that they need, in order.
  const std::vector<Result>& carried() const { return carried_; }
  const std::vector<const Node*>& nodes() const { return nodes_; }

  // Emits what each carried value starts as.
  Values Start();

  // What a parameter is in part `index`, when the carried values are `now`.
  Value Argument(OpBuilder b, Value parameter, Value index,
                 const Values& now) const;

  // What carried value `i` becomes, when part `index` gives `value` for it.
  Value Carry(OpBuilder b, size_t i, Value now, Value value, Value index) const;

  // Emits what follows the loop, given the last carried values.
  absl::StatusOr<std::unique_ptr<Graph>> Finish(const Values& last);

 private:
  bool IsInLoop(const Result& result) const;

  const Graph& flat_;
  bool parts_are_steps_;
  int64_t count_;
  std::unique_ptr<Graph> whole_;
  Builder builder_;
  Values parameters_;            // Of whole_, by the flat parameter's index.
  std::map<int, size_t> slots_;  // In carried_, by the same.
  std::vector<Result> carried_;
  std::vector<const Node*> nodes_;
};

}  // namespace benday

#endif  // BENDAY_PATTERNS_STEP_LOOP_H_
