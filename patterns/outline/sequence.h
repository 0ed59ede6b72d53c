// A program's nodes as one text, in which to look for repeats.

#ifndef BENDAY_PATTERNS_OUTLINE_SEQUENCE_H_
#define BENDAY_PATTERNS_OUTLINE_SEQUENCE_H_

#include <cstdint>
#include <map>
#include <unordered_map>
#include <vector>

#include "core/ir/graph.h"

namespace benday::outline {

// For each graph, the working memory that it needed before any outlining.
using Peaks = std::map<const Graph*, int64_t>;

// The nodes of a graph and of all its regions. Gaps lie around each graph and
// between placements, and stand for the nodes that must stay where they are.
class Sequence {
 public:
  static constexpr int kGap = -1;

  // Adds to `peaks` the graphs that it lacks.
  Sequence(Graph& root, Peaks& peaks);

  int size() const { return static_cast<int>(items_.size()); }
  Node& node(int at) const { return *items_[at].node; }
  Graph& graph(int at) const { return *items_[at].graph; }

  // Equal for nodes with the same op, attributes, types and device; or kGap.
  int kind(int at) const { return items_[at].kind; }
  int kind_count() const { return static_cast<int>(examples_.size()); }

  // Negative for null, and for a node that was added since.
  int PositionOf(const Node* node) const;

  // Whether a call in place of the nodes from `start` to before `end` keeps the
  // working memory near the graph's peak. A call holds its arguments until it
  // returns, and then has its results twice.
  bool IsAffordable(int start, int end) const;

 private:
  struct Buffer {
    int64_t bytes;
    const Node* last_reader;  // Null for a result.
  };

  struct Item {
    Node* node = nullptr;
    Graph* graph = nullptr;
    int kind = kGap;
    std::vector<Buffer> outputs;  // Those that are no views.
    int64_t held_bytes = 0;       // Of what is live when the node starts.
    int64_t region_bytes = 0;     // The working memory of its regions.
  };

  // Returns the graph's working memory.
  int64_t AddGraph(Graph& graph);
  int KindOf(const Node& node);

  Peaks& peaks_;
  std::map<const Graph*, int64_t> working_bytes_;
  std::vector<Item> items_;
  std::unordered_map<const Node*, int> positions_;
  std::vector<const Node*> examples_;  // By kind.
  std::map<Ints, std::vector<int>> kinds_by_summary_;
};

}  // namespace benday::outline

#endif  // BENDAY_PATTERNS_OUTLINE_SEQUENCE_H_
