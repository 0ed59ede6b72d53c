#include "core/ir/internal/cone.h"

#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_set.h"

namespace benday {

std::vector<const Node*> ConeOf(const Values& roots,
                                absl::FunctionRef<bool(Value)> is_given) {
  std::vector<const Node*> cone;
  absl::flat_hash_set<const Node*> seen;
  for (Values waiting = roots; !waiting.empty();) {
    const Value value = waiting.back();
    waiting.pop_back();
    const Node* node = value.producer();
    if (node == nullptr || is_given(value) || !seen.insert(node).second) {
      continue;
    }
    cone.push_back(node);
    waiting.insert(waiting.end(), node->inputs().begin(), node->inputs().end());
  }
  std::ranges::sort(cone, {}, &Node::id);
  return cone;
}

}  // namespace benday
