#include "core/ir/alias_analysis.h"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "core/ir/op.h"

namespace benday {
namespace {

std::optional<int64_t> ViewOffset(const Node& node) {
  return node.def().view ? node.def().view(node) : std::nullopt;
}

}  // namespace

bool IsView(const Node& node) { return ViewOffset(node).has_value(); }

bool CanFail(const Node& node) {
  return node.def().can_fail ||
         std::ranges::any_of(node.regions(), [](const Region& region) {
           return std::ranges::any_of(region->nodes(), [](const Node* inner) {
             return CanFail(*inner);
           });
         });
}

AliasAnalysis::AliasAnalysis(const Graph& graph)
    : entries_(graph.value_count()), positions_(graph.node_count()) {
  for (Value parameter : graph.parameters()) RootEntry(parameter);
  for (Node* node : graph.nodes()) {
    const int position = positions_[node->id()] = end_++;
    if (CanFail(*node)) last_check_ = position;
    for (Value input : node->inputs()) {
      Entry& root = RootEntry(input);
      root.last_use = position;
      if (root.readers.empty() || root.readers.back() != node) {
        root.readers.push_back(node);
      }
    }
    if (const std::optional<int64_t> offset = ViewOffset(*node)) {
      entries_[node->output().id()] = {
          .root = Root(node->input()),
          .offset = Offset(node->input()) + *offset};
    } else {
      for (Value output : node->outputs()) {
        RootEntry(output).last_use = position;
      }
    }
  }
  for (const Result& result : graph.results()) {
    RootEntry(result.value).last_use = end_;
  }
}

// Makes `value` a root if nothing is known about it yet.
AliasAnalysis::Entry& AliasAnalysis::RootEntry(Value value) {
  Value& root = entries_[value.id()].root;
  if (!root) root = value;
  return entries_[root.id()];
}

bool AliasAnalysis::CoversRoot(Value value) const {
  return value.type().bytes() == Root(value).type().bytes();
}

int AliasAnalysis::Definition(Value value) const {
  const Node* producer = Root(value).producer();
  return producer != nullptr ? Position(*producer) : -1;
}

bool AliasAnalysis::CanOverwrite(Value output, Value victim) const {
  const Node& node = *output.producer();
  const Value root = Root(victim);
  if (root.constant() != nullptr || LastUse(root) > Position(node) ||
      root.producer() == &node ||
      root.type().bytes() != output.type().bytes() ||
      root.type().space != output.type().space) {
    return false;
  }
  const OpDef& def = node.def();
  // Without a search, which each of a wide node's inputs would repeat.
  if (!def.elementwise && !def.may_overwrite) {
    return LastUse(root) < Position(node);
  }
  for (int i = 0; i < node.input_count(); ++i) {
    const Value input = node.input(i);
    if (Root(input) != root) continue;
    const bool allowed =
        def.elementwise ||
        (def.may_overwrite && def.may_overwrite(node, output.index(), i));
    if (!allowed || !CoversRoot(input) || input.size() != output.size()) {
      return false;
    }
  }
  return true;
}

}  // namespace benday
