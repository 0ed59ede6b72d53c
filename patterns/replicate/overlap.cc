// Turns the collectives of a distributed program into exchanges of buckets, and
// starts each as soon as its last member exists.
//
// Every rank must start the same exchanges in the same order, although each
// compiles for the shapes of its own batch. So buckets follow the order in
// which the model reads its weights, and never the order of the nodes.

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "core/ir/alias_analysis.h"
#include "core/ir/rewrite.h"
#include "patterns/replicate/passes.h"
#include "patterns/replicate/vocabulary.h"
#include "patterns/strategy/strategy.h"

namespace benday {
namespace {

// A model's own collectives stay where they are.
bool IsForBucket(const Node& node) {
  return Communicates(node) && node.origin().role == Role::kUpdate;
}

// By node id: the longest chain of nodes that `counts` that leads up to it.
template <typename Predicate>
std::vector<int> Depths(const Graph& graph, Predicate counts) {
  std::vector<int> depths(graph.node_count());
  for (const Node* node : graph.nodes()) {
    int& depth = depths[node->id()];
    for (Value input : node->inputs()) {
      if (const Node* from = input.producer()) {
        depth = std::max(depth, depths[from->id()] + (counts(*from) ? 1 : 0));
      }
    }
  }
  return depths;
}

// By node id: whether a check depends on it.
std::vector<bool> LeadsToCheck(const Graph& graph) {
  std::vector<bool> leads(graph.node_count());
  for (const Node* node = graph.last_node(); node; node = node->previous()) {
    if (!leads[node->id()] && !CanFail(*node)) continue;
    for (Value input : node->inputs()) {
      if (input.producer()) leads[input.producer()->id()] = true;
    }
  }
  return leads;
}

// Of the weight that the node is for. Those that the model reads last are
// lowest.
int PlaceOf(const Graph& graph, const Node& node) {
  const Value weight = graph.FindParameter(node.origin().tensor);
  return weight ? static_cast<int>(graph.parameters().size()) - weight.index()
                : 0;
}

struct Bucket {
  bool follows_checks = false;
  int depth = 0;  // How many exchanges it has to wait for, one after another.
  int place = 0;  // Of its last member.
  int64_t bytes = 0;
  std::vector<Node*> members;
};

// In the order in which they are to start.
std::vector<Bucket> MakeBuckets(const Graph& graph, int64_t bucket_bytes) {
  constexpr size_t kMaxMembers = 64;  // Planning is cubic in them.
  std::vector<Node*> collectives = graph.nodes();
  std::erase_if(collectives, [](Node* node) { return !IsForBucket(*node); });
  std::ranges::stable_sort(collectives, {}, [&](const Node* node) {
    return std::pair<int, std::string_view>(PlaceOf(graph, *node),
                                            node->origin().tensor);
  });

  const std::vector<int> depths = Depths(graph, IsForBucket);
  const std::vector<bool> checked = LeadsToCheck(graph);
  std::vector<Bucket> buckets;
  std::map<std::tuple<bool, int, std::string, DType>, size_t> open;
  for (Node* node : collectives) {
    const int depth = depths[node->id()];
    const bool follows_checks = depth > 0 && !checked[node->id()];
    const int64_t bytes =
        std::max(node->input().type().bytes(), node->output().type().bytes());
    const auto [entry, is_new] = open.try_emplace(
        {follows_checks, depth,
         absl::StrCat(node->op(), node->attrs().GetString("combine", "add")),
         node->input().dtype()});
    // A large tensor goes alone, so that no small one has to wait for it.
    if (is_new || bytes >= bucket_bytes ||
        buckets[entry->second].bytes >= bucket_bytes ||
        buckets[entry->second].members.size() == kMaxMembers) {
      entry->second = buckets.size();
      buckets.push_back({follows_checks, depth});
    }
    Bucket& bucket = buckets[entry->second];
    bucket.place = PlaceOf(graph, *node);
    bucket.bytes += bytes;
    bucket.members.push_back(node);
  }
  std::ranges::stable_sort(buckets, {}, [](const Bucket& bucket) {
    return std::tuple(bucket.follows_checks, bucket.depth, bucket.place);
  });
  return buckets;
}

// Orders the nodes: the forward and backward passes with the starts among them,
// then the agreement, and only then the updates, which can now be in place.
class Sequencer {
 public:
  // `chain` has the starts and the agreement. All of the new nodes are at the
  // end of the graph, and so perhaps after their readers.
  Sequencer(const Graph& graph, std::vector<Node*> chain)
      : graph_(graph),
        chain_(std::move(chain)),
        in_chain_(graph.node_count()),
        placed_(graph.node_count()) {
    for (const Node* node : chain_) in_chain_[node->id()] = true;
  }

  std::vector<Node*> Order(const std::vector<Node*>& early,
                           const std::vector<Node*>& late) && {
    for (Node* node : early) PlaceAndStart(node);
    Place(*std::ranges::find(chain_, op::kAgree, &Node::op));
    for (Node* node : late) PlaceAndStart(node);
    for (Node* node : graph_.nodes()) Place(node);
    return std::move(order_);
  }

 private:
  void PlaceAndStart(Node* node) {
    Place(node);
    while (next_ < chain_.size() && IsReady(*chain_[next_])) {
      Place(chain_[next_]);
    }
  }

  bool IsReady(const Node& start) const {
    return !start.is(op::kAgree) &&
           std::ranges::all_of(start.inputs(), [&](Value input) {
             return !input.producer() || placed_[input.producer()->id()];
           });
  }

  // After all that it needs.
  void Place(Node* node) {
    if (node == nullptr || placed_[node->id()]) return;
    const bool in_chain = in_chain_[node->id()];
    while (in_chain && chain_[next_] != node) Place(chain_[next_]);
    for (Value input : node->inputs()) Place(input.producer());
    if (node->is(op::kAgree)) {
      for (Node* other : graph_.nodes()) {
        if (other != node && CanFail(*other)) Place(other);
      }
    }
    if (in_chain) ++next_;
    placed_[node->id()] = true;
    order_.push_back(node);
  }

  const Graph& graph_;
  std::vector<Node*> chain_;
  size_t next_ = 0;             // In the chain.
  std::vector<bool> in_chain_;  // By node id.
  std::vector<bool> placed_;
  std::vector<Node*> order_;
};

struct Halves {
  std::vector<Node*> early;  // These need no exchange.
  std::vector<Node*> late;
};

// Leaves out the collectives, and nodes such as the loads of an optimizer's
// state, which only serve the updates and should not hold memory before them.
Halves SplitAtExchanges(const Graph& graph) {
  const std::vector<int> depths = Depths(graph, IsForBucket);
  std::vector<bool> waits(graph.node_count());
  const auto is_read_late = [&](Value output) {
    return std::ranges::all_of(output.uses(), [&](Use use) {
      return use.user == nullptr || waits[use.user->id()];
    });
  };
  Halves halves;
  for (Node* node = graph.last_node(); node; node = node->previous()) {
    const bool serves =
        (node->origin().role == Role::kUpdate || node->is(op::kLoad)) &&
        !IsForBucket(*node) &&
        std::ranges::all_of(node->outputs(), is_read_late);
    waits[node->id()] = depths[node->id()] > 0 || serves;
    if (IsForBucket(*node)) continue;
    if (depths[node->id()] > 0) halves.late.push_back(node);
    if (!waits[node->id()]) halves.early.push_back(node);
  }
  std::ranges::reverse(halves.early);
  std::ranges::reverse(halves.late);
  std::ranges::stable_sort(halves.late, {}, [&](Node* node) {
    return std::pair(depths[node->id()], PlaceOf(graph, *node));
  });
  return halves;
}

absl::Status Overlap(Graph& graph, const PassContext& context) {
  const Strategy& strategy = StrategyOf(context);
  const Halves halves = SplitAtExchanges(graph);
  const std::vector<Bucket> buckets = MakeBuckets(graph, strategy.bucket_bytes);
  Builder b(context.registry, graph);
  std::vector<Node*> chain;
  for (const Bucket& bucket : buckets) {
    const Origin& last = bucket.members.back()->origin();
    b.set_origin({absl::StrCat("bucket ", chain.size()), last.placement,
                  Role::kUpdate, last.tensor});
    const ExchangeNodes exchange = EmitExchange(b, bucket.members);
    ABSL_RETURN_IF_ERROR(b.status());
    chain.push_back(exchange.start);
    for (size_t i = 0; i < bucket.members.size(); ++i) {
      graph.ReplaceAllUses(bucket.members[i]->output(), exchange.results[i]);
      graph.EraseIfUnused(bucket.members[i]);
    }
  }
  b.set_origin({.role = Role::kUpdate});
  const Value agreed =
      b.Emit(op::kAgree, {}, {{"replicas", int64_t{strategy.replicas}}});
  ABSL_RETURN_IF_ERROR(b.status());
  chain.insert(chain.begin() +
                   std::ranges::count(buckets, false, &Bucket::follows_checks),
               agreed.producer());
  graph.Reorder(
      Sequencer(graph, std::move(chain)).Order(halves.early, halves.late));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<bool> OverlapExchanges(Program& program,
                                      const PassContext& context) {
  if (!program.distributed) return false;
  Graph& graph = *program.graph;
  const auto drop = [](Builder&, const Node& term) { return term.input(); };
  const auto in_place = [&](Builder& b, const Node& node) -> Values {
    if (!Communicates(node) || (IsForBucket(node) && &b.graph() == &graph)) {
      return {};
    }
    return EmitExchange(b, {&node}).results;
  };
  ABSL_RETURN_IF_ERROR(
      Rewrite(context.registry, graph, {{op::kTerm, drop}, {"", in_place}})
          .status());
  ABSL_RETURN_IF_ERROR(Overlap(graph, context));
  return true;
}

}  // namespace benday
