// Which values share memory, and for how long that memory is read.

#ifndef BENDAY_CORE_IR_ALIAS_ANALYSIS_H_
#define BENDAY_CORE_IR_ALIAS_ANALYSIS_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "core/ir/graph.h"

namespace benday {

// Whether the node's output is a run of its first input's bytes.
bool IsView(const Node& node);

// Whether the node, or one in its regions, can fail on data.
bool CanFail(const Node& node);

// Every value is a *root*, which has memory of its own, or a view of one. This
// holds for the graph as it is now, in its present order.
class AliasAnalysis {
 public:
  explicit AliasAnalysis(const Graph& graph);

  Value Root(Value value) const { return entries_[value.id()].root; }

  // In bytes from the start of its root.
  int64_t Offset(Value value) const { return entries_[value.id()].offset; }

  // Whether `value` has all of its root's bytes.
  bool CoversRoot(Value value) const;

  // The nodes, in order, that use `value`'s root or any view of it.
  absl::Span<Node* const> Readers(Value value) const {
    return entries_[Root(value).id()].readers;
  }

  // Nodes have the positions 0 to end() - 1, and results are read at end().
  int Position(const Node& node) const { return positions_[node.id()]; }
  int end() const { return end_; }

  // When `value`'s root is written (-1 for a parameter or a constant), and when
  // it is last needed (at least then).
  int Definition(Value value) const;
  int LastUse(Value value) const { return entries_[Root(value).id()].last_use; }

  // Of the last node that can fail, or -1.
  int last_check() const { return last_check_; }

  // Whether `output` may be written over the root of `victim` by its producer:
  // no later node reads that root, and this one reads it only in ways that its
  // op allows an overwrite of.
  bool CanOverwrite(Value output, Value victim) const;

 private:
  struct Entry {
    Value root;
    int64_t offset = 0;
    int last_use = -1;
    std::vector<Node*> readers;
  };

  Entry& RootEntry(Value value);

  std::vector<Entry> entries_;  // By value id.
  std::vector<int> positions_;  // By node id.
  int end_ = 0;
  int last_check_ = -1;
};

}  // namespace benday

#endif  // BENDAY_CORE_IR_ALIAS_ANALYSIS_H_
