// Removes nodes that repeat an earlier one.

#include <algorithm>
#include <cstdint>
#include <map>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "core/ir/graph.h"
#include "core/ir/op.h"
#include "ops/vocabulary.h"
#include "patterns/matchers.h"
#include "patterns/simplify/rules.h"
#include "patterns/strategy/notes.h"

namespace benday::simplify {
namespace {

// Gives equal tables of integers one number, so that the indices which each
// layer of a model derives from its own copies are computed once.
class Numbering {
 public:
  int NumberOf(Value value) {
    constexpr int64_t kMostElements = 1 << 12;
    const Value source = WithoutBroadcast(value);
    const Tensor* table = source.constant();
    if (table == nullptr || !table->has_data() ||
        table->dtype() != DType::kI64 || table->size() > kMostElements) {
      return value.id();
    }
    const std::string_view bytes(static_cast<const char*>(table->data()),
                                 table->bytes());
    return numbers_
        .try_emplace({bytes, source.shape(), value.shape()}, value.id())
        .first->second;
  }

 private:
  std::map<std::tuple<std::string_view, Shape, Shape>, int> numbers_;
};

}  // namespace

bool MergeCommonSubexpressions(Graph& graph) {
  std::map<std::pair<std::vector<int>, const OpDef*>, std::vector<const Node*>>
      seen;
  Numbering numbering;
  bool changed = false;
  for (Node* node : graph.nodes()) {
    // Filling memory again is cheaper than keeping it, or than copying it for
    // each reader that overwrites it.
    if (node->is(op::kBroadcast) && node->input().constant() != nullptr) {
      continue;
    }
    // Each product cuts its own slices, so that none is kept for another.
    if (node->origin().notes.GetInt(kSliceCountNote) > 1) continue;
    std::vector<int> inputs;
    for (Value input : node->inputs())
      inputs.push_back(numbering.NumberOf(input));
    std::vector<const Node*>& alike = seen[{std::move(inputs), &node->def()}];
    const auto twin = std::ranges::find_if(alike, [&](const Node* earlier) {
      return earlier->attrs() == node->attrs() &&
             earlier->regions() == node->regions() &&
             earlier->origin().placement == node->origin().placement;
    });
    if (twin == alike.end()) {
      alike.push_back(node);
      continue;
    }
    for (Value output : node->outputs()) {
      graph.ReplaceAllUses(output, (*twin)->output(output.index()));
    }
    graph.EraseIfUnused(node);
    changed = true;
  }
  return changed;
}

}  // namespace benday::simplify
