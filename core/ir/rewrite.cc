#include "core/ir/rewrite.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "core/ir/op.h"

namespace benday {
namespace {

class Rewriter {
 public:
  Rewriter(const Registry& registry, Graph& graph,
           absl::Span<const RewriteRule> rules)
      : graph_(graph),
        rules_(rules),
        builder_(registry, graph),
        rewrites_left_(1000 * (int64_t{graph.node_count()} + 1)) {}

  absl::StatusOr<bool> Run() {
    for (bool changed = false;; changed = true) {
      ABSL_ASSIGN_OR_RETURN(bool swept, Sweep());
      if (!swept) return changed;
    }
  }

 private:
  absl::StatusOr<bool> Sweep() {
    bool changed = false;
    for (Node* node = graph_.first_node(); node != nullptr;) {
      Node* next = node->next();
      const int first_new_id = graph_.node_count();
      ABSL_ASSIGN_OR_RETURN(bool replaced, Visit(*node));
      changed |= replaced;
      // Goes back over the replacement, so that one sweep finishes a chain.
      Node* earlier = next != nullptr ? next->previous() : graph_.last_node();
      while (replaced && earlier != nullptr && earlier->id() >= first_new_id) {
        next = earlier;
        earlier = earlier->previous();
      }
      node = next;
    }
    return changed;
  }

  absl::StatusOr<bool> Visit(Node& node) {
    const std::string_view op = node.op();
    for (const RewriteRule& rule : rules_) {
      if (!rule.op.empty() && rule.op != op) continue;
      const int first_new_id = graph_.node_count();
      builder_.InsertBefore(&node);
      builder_.set_origin(node.origin());
      const Values replacement = rule.replace(builder_, node);
      ABSL_RETURN_IF_ERROR(builder_.status());

      const bool matched = std::ranges::any_of(
          replacement, [](Value value) { return static_cast<bool>(value); });
      std::vector<Node*> added;
      for (Node* earlier = node.previous();
           earlier != nullptr && earlier->id() >= first_new_id;
           earlier = earlier->previous()) {
        added.push_back(earlier);
      }
      if (matched) ABSL_RETURN_IF_ERROR(Replace(node, replacement));
      for (Node* fresh : added) graph_.EraseIfUnused(fresh);
      if (matched) return true;
    }
    return false;
  }

  absl::Status Replace(Node& node, const Values& replacement) {
    if (--rewrites_left_ < 0) {
      return Internal("the rules keep rewriting '", node.op(), "'");
    }
    for (Value output : node.outputs()) {
      if (output.uses().empty()) continue;
      const Value value = replacement.Get(output.index());
      if (!value || value.type() != output.type()) {
        return Internal("a rule replaced an output of '", node.op(),
                        "', which is ", output.type().ToString(), ", with ",
                        value ? value.type().ToString() : "nothing");
      }
      graph_.ReplaceAllUses(output, value);
    }
    graph_.EraseIfUnused(&node);
    return absl::OkStatus();
  }

  Graph& graph_;
  absl::Span<const RewriteRule> rules_;
  Builder builder_;
  int64_t rewrites_left_;  // Turns rules that undo each other into an error.
};

void CollectGraphs(Graph& graph, std::set<const Graph*>& seen,
                   std::vector<Region>& order) {
  if (!graph.may_have_regions()) return;
  for (const Node* node : graph.nodes()) {
    for (const Region& region : node->regions()) {
      if (!seen.insert(region.get()).second) continue;
      CollectGraphs(*region, seen, order);
      order.push_back(region);
    }
  }
}

}  // namespace

bool SortNodes(Graph& graph, const std::function<Ints(const Node&)>& rank) {
  const std::vector<Node*> before = graph.nodes();
  std::vector<int> positions(graph.node_count());
  std::vector<int> waiting(graph.node_count());
  std::map<std::pair<Ints, int>, Node*> ready;
  const auto offer = [&](Node* node) {
    if (waiting[node->id()] > 0) return;
    ready[{rank(*node), positions[node->id()]}] = node;
  };
  for (int position = 0; Node* node : before) {
    positions[node->id()] = position++;
    for (Value input : node->inputs()) {
      if (input.producer() != nullptr) ++waiting[node->id()];
    }
    offer(node);
  }
  std::vector<Node*> order;
  while (!ready.empty()) {
    order.push_back(ready.extract(ready.begin()).mapped());
    for (Value output : order.back()->outputs()) {
      for (const Use& use : output.uses()) {
        if (use.user == nullptr) continue;
        --waiting[use.user->id()];
        offer(use.user);
      }
    }
  }
  graph.Reorder(order);
  return order != before;
}

absl::StatusOr<bool> ForEachGraph(
    Graph& graph, const std::function<absl::StatusOr<bool>(Graph&)>& visit) {
  std::set<const Graph*> seen;
  std::vector<Region> regions;
  CollectGraphs(graph, seen, regions);
  bool changed = false;
  for (const Region& region : regions) {
    ABSL_ASSIGN_OR_RETURN(bool region_changed, visit(*region));
    changed |= region_changed;
  }
  ABSL_ASSIGN_OR_RETURN(bool graph_changed, visit(graph));
  return changed || graph_changed;
}

absl::StatusOr<bool> Rewrite(const Registry& registry, Graph& graph,
                             absl::Span<const RewriteRule> rules) {
  return ForEachGraph(graph, [&](Graph& each) {
    return Rewriter(registry, each, rules).Run();
  });
}

absl::StatusOr<bool> Decompose(const Registry& registry, Graph& graph,
                               const std::function<bool(const Node&)>& chosen) {
  const RewriteRule rule = {.replace = [&](Builder& b, const Node& node) {
    return node.def().decompose && chosen(node) ? node.def().decompose(b, node)
                                                : Values();
  }};
  // Again, because a decomposition may bring new regions.
  for (bool changed = false;; changed = true) {
    ABSL_ASSIGN_OR_RETURN(bool again, Rewrite(registry, graph, {rule}));
    if (!again) return changed;
  }
}

}  // namespace benday
