#include "patterns/outline/sequence.h"

#include <algorithm>
#include <cstdint>
#include <set>
#include <utility>
#include <variant>
#include <vector>

#include "core/ir/alias_analysis.h"
#include "core/ir/buffer_plan.h"
#include "core/ir/op.h"
#include "ops/vocabulary.h"
#include "patterns/strategy/notes.h"

namespace benday::outline {
namespace {

// A call may add this much to the peak: the larger of a share and a number.
constexpr int64_t kPeakShare = 8;
constexpr int64_t kNegligibleBytes = 64 << 10;

bool IsStreaming(Value value) {
  return value.type().space == MemorySpace::kStreaming;
}

bool MustStay(const Node& node) {
  return CanFail(node) || node.def().collective ||
         (RunsRegions(node) && !node.is(op::kCall)) ||
         node.is(op::kUpdateSlice) || node.is(op::kStash) ||
         node.is(op::kRestore) || node.is(op::kCopy) ||
         std::ranges::any_of(node.inputs(), IsStreaming) ||
         std::ranges::any_of(node.outputs(), IsStreaming);
}

// The nodes that can compute in the memory of a parameter.
std::set<const Node*> InPlaceWriters(const Graph& graph,
                                     const AliasAnalysis& aliases) {
  std::set<const Node*> writers;
  for (const Result& result : graph.results()) {
    if (!result.tied_to) continue;
    for (Values pending = aliases.Root(result.value); !pending.empty();) {
      const Value written = pending.back();
      pending.pop_back();
      const Node* writer = written.producer();
      if (writer == nullptr || !writers.insert(writer).second) continue;
      for (Value input : writer->inputs()) {
        const Value root = aliases.Root(input);
        if (root.producer() != nullptr && aliases.CanOverwrite(written, root) &&
            aliases.CanOverwrite(root, result.tied_to)) {
          pending.push_back(root);
        }
      }
    }
  }
  return writers;
}

// Equal for nodes of one kind, and for few others.
Ints Summary(const Node& node) {
  Ints summary = {reinterpret_cast<intptr_t>(&node.def()),
                  node.origin().placement.device, node.input_count(),
                  node.output_count()};
  for (const Values* values : {&node.inputs(), &node.outputs()}) {
    for (Value value : *values) {
      summary.push_back(static_cast<int64_t>(value.dtype()));
      summary.push_back(value.rank());
      summary.insert(summary.end(), value.shape().begin(), value.shape().end());
    }
  }
  for (const Region& region : node.regions()) {
    summary.push_back(reinterpret_cast<intptr_t>(region.get()));
  }
  for (const auto& [name, attribute] : node.attrs()) {
    if (const auto* number = std::get_if<int64_t>(&attribute)) {
      summary.push_back(*number);
    } else if (const auto* numbers = std::get_if<Ints>(&attribute)) {
      summary.insert(summary.end(), numbers->begin(), numbers->end());
    }
  }
  return summary;
}

}  // namespace

Sequence::Sequence(Graph& root, Peaks& peaks) : peaks_(peaks), items_(1) {
  AddGraph(root);
}

int Sequence::PositionOf(const Node* node) const {
  const auto found = positions_.find(node);
  return found != positions_.end() ? found->second : -1;
}

int Sequence::KindOf(const Node& node) {
  std::vector<int>& kinds = kinds_by_summary_[Summary(node)];
  for (const int kind : kinds) {
    const Node& example = *examples_[kind];
    if (example.attrs() == node.attrs() &&
        example.origin().notes.GetStrings(kOutlineNote) ==
            node.origin().notes.GetStrings(kOutlineNote)) {
      return kind;
    }
  }
  kinds.push_back(kind_count());
  examples_.push_back(&node);
  return kinds.back();
}

int64_t Sequence::AddGraph(Graph& graph) {
  if (working_bytes_.contains(&graph)) return working_bytes_[&graph];
  const std::vector<Node*> nodes = graph.nodes();
  std::vector<int64_t> region_bytes(graph.node_count());
  for (const Node* node : nodes) {
    if (!RunsRegions(*node)) continue;
    int64_t& bytes = region_bytes[node->id()];
    for (const Region& region : node->regions()) {
      bytes = std::max(bytes, AddGraph(*region));
    }
  }

  const AliasAnalysis aliases(graph);
  const std::set<const Node*> writers = InPlaceWriters(graph, aliases);
  std::vector<int64_t> freed(nodes.size() + 1);  // By position.
  int64_t held = 0;
  int64_t peak = 0;
  for (Node* node : nodes) {
    const Node* previous = node->previous();
    if (previous != nullptr &&
        previous->origin().placement != node->origin().placement) {
      items_.emplace_back();
    }
    Item item = {node, &graph, kGap, {}, held, region_bytes[node->id()]};
    if (!writers.contains(node) && !MustStay(*node)) item.kind = KindOf(*node);
    for (Value output : node->outputs()) {
      if (IsView(*node) || IsStreaming(output) || writers.contains(node)) break;
      const int last = aliases.LastUse(output);
      item.outputs.push_back({output.type().bytes(),
                              last < aliases.end() ? nodes[last] : nullptr});
      held += output.type().bytes();
      freed[last] += output.type().bytes();
    }
    peak = std::max(peak, held + item.region_bytes);
    held -= freed[aliases.Position(*node)];
    positions_[node] = size();
    items_.push_back(std::move(item));
  }
  items_.emplace_back();
  peaks_.try_emplace(&graph, peak);
  return working_bytes_[&graph] = peak;
}

bool Sequence::IsAffordable(int start, int end) const {
  std::vector<int64_t> freed(end - start);
  int64_t held = 0;
  int64_t inner_peak = 0;
  for (int at = start; at < end; ++at) {
    for (const auto& [bytes, last_reader] : items_[at].outputs) {
      held += bytes;
      const int last = PositionOf(last_reader);
      if (last >= 0 && last < end) freed[last - start] += bytes;
    }
    inner_peak = std::max(inner_peak, held + items_[at].region_bytes);
    held -= freed[at - start];
  }
  const int64_t peak = peaks_.at(items_[start].graph);
  return items_[start].held_bytes + inner_peak + held <=
         peak + std::max(peak / kPeakShare, kNegligibleBytes);
}

}  // namespace benday::outline
