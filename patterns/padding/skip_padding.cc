// Decides which products are worth packing, and in how many slots. Attention
// still gets whole sequences, so its mask and its dropout stay as they are.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "core/base/rounding.h"
#include "core/ir/rewrite.h"
#include "patterns/padding/needs.h"
#include "patterns/padding/packer.h"
#include "patterns/padding/padding.h"
#include "patterns/padding/probe.h"
#include "patterns/padding/vocabulary.h"
#include "patterns/strategy/strategy.h"

namespace benday::padding {
namespace {

// Counts are rounded up to one of this many sizes, each with its own program.
constexpr int64_t kSizes = 32;
constexpr int64_t kFinestGrain = 8;

// So many multiplications repay twice the programs. Only one set gets those,
// since each combination of sizes is compiled.
constexpr double kWorkForMoreSizes = 0x1p33;

// With fewer multiplications, more programs cost more than they save.
constexpr double kLeastWork = 1 << 23;

// Finding the rows is done in plain loops, twice in each run. This many
// multiplications keep an element of that from showing.
constexpr double kWorkPerFlag = 2048;
constexpr double kMostFlags = 1 << 24;

// Heads may get into a view beside the tokens.
constexpr int64_t kFlagsPerToken = 64;

// Strategies that cut the model or the batch need to follow its axes.
bool CutsTheModel(const Strategy& strategy) {
  return strategy.placing != Placing::kNone || strategy.pipeline ||
         strategy.phases > 1 || strategy.batch_slices > 1;
}

double WorkOf(const RowSet& set) {
  double work = 0;
  for (const Node* product : set.products) {
    work += static_cast<double>(set.rows) * product->input(1).size();
  }
  return work;
}

// With more, moving the rows takes longer than the products save. That is the
// sooner the narrower they are.
int64_t MostSlots(const RowSet& set) {
  constexpr int64_t kColumnsOfAMove = 16;
  int64_t width = 1;
  for (const Node* product : set.products) {
    width = std::max(width, std::ranges::min(product->input(1).shape()));
  }
  return set.rows - std::max(set.rows / 16, set.rows * kColumnsOfAMove / width);
}

std::vector<RowSet> FindSets(const Graph& graph, const Needs& needs,
                             Probe& probe) {
  std::vector<std::pair<const Node*, Terms>> products;
  std::map<int, Terms> beside_keys;
  for (const Node* node : graph.nodes()) {
    if (!node->is(op::kMatMul) || node->input(1).rank() != 2 ||
        node->attrs().GetBool("transpose_a") || node->output().size() == 0) {
      continue;
    }
    const int64_t rows = node->output().size() / node->output().dim(-1);
    if (rows <= kFinestGrain) continue;
    Terms terms = NeededRows(*node, rows, needs, probe);
    for (const int term : terms) {
      if (probe.IsOfKeys(term)) beside_keys[term].merge(Terms(terms));
    }
    if (!terms.empty()) products.emplace_back(node, std::move(terms));
  }
  // Keys take the few more rows that queries have, so that all layers share
  // one set. What follows the last attention may have far fewer.
  std::map<Terms, RowSet> sets;
  for (const auto& [node, own] : products) {
    Terms terms = own;
    for (const int term : own) {
      if (probe.IsOfKeys(term)) terms.merge(Terms(beside_keys[term]));
    }
    RowSet& set = sets[terms];
    set.rows = node->output().size() / node->output().dim(-1);
    set.terms = terms;
    set.products.push_back(node);
  }
  std::vector<RowSet> worthy;
  for (auto& [terms, set] : sets) {
    if (WorkOf(set) >= kLeastWork && MostSlots(set) >= kFinestGrain) {
      worthy.push_back(std::move(set));
    }
  }
  return worthy;
}

bool RepaysProbing(const Graph& probe, const std::vector<RowSet>& sets) {
  double work = 0, flags = 0;
  for (const RowSet& set : sets) work += WorkOf(set);
  for (const Node* node : probe.nodes()) {
    if (!node->is(op::kReshape)) {
      flags += std::max(node->input().size(), node->output().size());
    }
  }
  return flags <= std::min(work / kWorkPerFlag, kMostFlags);
}

// Gives the slots of each set, or all its rows if packing would not pay.
absl::StatusOr<Region> MakeCounter(const Registry& registry, const Graph& probe,
                                   const std::vector<RowSet>& sets) {
  auto counter = std::make_shared<Graph>();
  for (const Value input : probe.parameters()) {
    counter->AddParameter(input.name(), input.type());
  }
  Builder builder(registry, *counter);
  const OpBuilder b = builder;
  const Values flags = builder.Inline(probe, counter->parameters());
  for (size_t i = 0; i < sets.size(); ++i) {
    const Value rows = b.IntScalar(sets[i].rows);
    const bool is_fine =
        &sets[i] == &*std::ranges::max_element(sets, {}, WorkOf) &&
        WorkOf(sets[i]) >= kWorkForMoreSizes;
    const int64_t sizes = is_fine ? 2 * kSizes : kSizes;
    const Value grain =
        b.IntScalar(RoundUp(CeilDiv(sets[i].rows, sizes), kFinestGrain));
    const Value live = b.Max(b.Total(b.Cast(flags.Get(i), DType::kI64)), 1);
    const Value slots = b.Mul(b.Add(b.Div(b.Sub(live, 1), grain), 1), grain);
    const Value pays = b.LessEqual(slots, b.IntScalar(MostSlots(sets[i])));
    const Value chosen = b.Select(pays, slots, rows);
    ABSL_RETURN_IF_ERROR(builder.status());
    counter->AddResult({chosen});
  }
  return counter;
}

Value LetAttentionTrim(OpBuilder b, const Node& attention) {
  if (attention.attrs().GetBool(op::kTrims)) return {};
  Attributes attrs = attention.attrs();
  attrs.Set(op::kTrims, 1);
  return b.Emit(op::kAttention, attention.inputs(), attrs);
}

}  // namespace

absl::StatusOr<bool> SkipPadding(Program& program, const PassContext& context) {
  Graph& graph = *program.graph;
  const Sequences sequences(graph);
  if (!context.fix_extents || sequences.most_tokens == 0 ||
      CutsTheModel(StrategyOf(context))) {
    return false;
  }
  Probe probe(context.registry, graph, sequences.most_tokens * kFlagsPerToken);
  const Needs needs = FindNeeds(graph, sequences, probe);
  std::vector<RowSet> sets = FindSets(graph, needs, probe);
  if (sets.empty()) return false;
  for (const RowSet& set : sets) {
    const Value flags = probe.AnyOf(set.terms);
    ABSL_RETURN_IF_ERROR(probe.builder().builder().status());
    probe.graph().AddResult({flags});
  }
  // A copy, since the probe still needs the terms that no set has.
  ABSL_ASSIGN_OR_RETURN(const Region counter,
                        MakeCounter(context.registry, probe.graph(), sets));
  counter->EraseUnused();
  if (!RepaysProbing(*counter, sets)) return false;
  const Ints slots = context.fix_extents(counter);
  for (size_t i = 0; i < sets.size(); ++i) {
    sets[i].slots = slots.empty() ? sets[i].rows : slots[i];
  }
  const auto is_whole = [](const RowSet& set) { return set.slots == set.rows; };
  if (std::ranges::all_of(sets, is_whole)) return false;

  Builder b(context.registry, graph);
  b.InsertBefore(graph.first_node());
  b.set_origin({.source = "the choice of live tokens"});
  Values inputs;
  for (const Value input : probe.graph().parameters()) {
    inputs.push_back(graph.FindParameter(input.name()));
  }
  const Values flags = b.Inline(probe.graph(), inputs);
  for (size_t i = 0; i < sets.size(); ++i) {
    if (is_whole(sets[i])) continue;
    sets[i].order =
        b.EmitAll(op::kOrderRows, flags.Get(i), {{"slots", sets[i].slots}});
  }
  ABSL_RETURN_IF_ERROR(b.status());
  std::erase_if(sets, is_whole);
  PackRows(b, sets, needs, probe);
  ABSL_RETURN_IF_ERROR(b.status());
  ABSL_RETURN_IF_ERROR(
      Rewrite(context.registry, graph, {{op::kAttention, LetAttentionTrim}})
          .status());
  return true;
}

}  // namespace benday::padding
