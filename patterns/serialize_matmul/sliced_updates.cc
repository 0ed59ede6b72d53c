#include "patterns/serialize_matmul/sliced_updates.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <ranges>
#include <set>
#include <utility>
#include <vector>

#include "core/ir/alias_analysis.h"
#include "core/ir/rewrite.h"
#include "ops/op_builder.h"
#include "patterns/cut.h"
#include "patterns/matchers.h"
#include "patterns/serialize_matmul/sliced_product.h"
#include "patterns/serialize_matmul/vocabulary.h"

namespace benday {
namespace {

struct Link {
  Node* node;
  int input;  // The one that the gradient arrives at.
  Cut cut;
};

// The way from a sliced gradient to the node that writes variables with it.
struct Chain {
  const Node* product;
  std::vector<Link> links;  // The last is that node.
  Values variables;         // For each of its outputs; null if it writes none.
  int position = 0;         // The slices run after the node that is here.
};

Values VariablesWrittenBy(const Node& node) {
  Values variables(node.output_count());
  if (!node.def().elementwise) return variables;
  for (Value output : node.outputs()) {
    for (const Use& use : output.uses()) {
      if (use.user != nullptr) continue;
      const Value variable = output.graph()->results()[use.index].tied_to;
      if (std::ranges::count(node.inputs(), variable) > 0) {
        variables[output.index()] = variable;
      }
    }
  }
  return variables;
}

std::optional<Chain> FindChain(const Node& product) {
  if (!product.is(op::kSlicedMatMul) ||
      !product.attrs().GetBool("right_gradient")) {
    return std::nullopt;
  }
  std::optional<int64_t> axis = JoinedAxis(product);
  Chain chain = {&product};
  for (const Node* last = &product;
       axis && last->output_count() == 1 && last->output().has_one_use();) {
    const auto [node, input] = last->output().uses()[0];
    if (node == nullptr || !PassesOnAGradient(*node) ||
        node->origin().placement != product.origin().placement) {
      break;
    }
    const std::optional<Cut> cut =
        FollowCut(*node, input, *axis, product.attrs().GetInt("slices"));
    if (!cut || cut->output == Cut::kSummed) break;
    chain.links.push_back({node, input, *cut});
    chain.variables = VariablesWrittenBy(*node);
    if (chain.variables != Values(node->output_count())) return chain;
    axis = cut->output;
    last = node;
  }
  return std::nullopt;
}

// The last node but for `writer` that reads `value`, in any type or layout.
int LastReader(const AliasAnalysis& order, Value value, const Node& writer) {
  int last = -1;
  for (const auto& [user, input] : value.uses()) {
    if (user == nullptr || user == &writer) continue;
    last = std::max(last, order.Position(*user));
    if (IsView(*user) || user->is(op::kCast) || user->is(op::kTranspose)) {
      last = std::max(last, LastReader(order, user->output(), writer));
    }
  }
  return last;
}

// Where the first slice has all its operands, and can be written in place.
int EarliestPosition(const AliasAnalysis& order, const Chain& chain) {
  int position = std::max(order.Position(*chain.product), order.last_check());
  for (const Link& link : chain.links) {
    for (int i = 0; i < link.node->input_count(); ++i) {
      const Node* producer = link.node->input(i).producer();
      if (i == link.input || producer == nullptr) continue;
      position = std::max(position, order.Position(*producer));
    }
  }
  for (Value variable : chain.variables) {
    position = std::max(position,
                        LastReader(order, variable, *chain.links.back().node));
  }
  return position;
}

// Returns the outputs of the chain's last node for one slice. The variables are
// read from `running`, their values so far, so that the old ones are not kept.
Values EmitChainSlice(Builder& b, const Chain& chain, const Values& running,
                      SliceIndex slice) {
  Values outputs = EmitProductSlice(b, *chain.product, slice.index);
  for (const auto& [node, arriving, cut] : chain.links) {
    b.set_origin(node->origin());
    Values inputs = node->inputs();
    for (int i = 0; i < node->input_count(); ++i) {
      const auto written = std::ranges::find(chain.variables, inputs[i]);
      if (written != chain.variables.end()) {
        inputs[i] = running[written - chain.variables.begin()];
      }
      inputs[i] = i == arriving ? outputs.Get(0)
                                : SliceOf(b, inputs[i], cut.inputs[i], slice);
    }
    outputs = EmitSlice(b, *node, cut, std::move(inputs), slice);
  }
  return outputs;
}

absl::Status ReplaceChain(Builder& b, const Chain& chain) {
  Node* writer = chain.links.back().node;
  const int64_t axis = chain.links.back().cut.output;
  const int64_t count = chain.product->attrs().GetInt("slices");
  b.InsertBefore(writer);
  b.set_origin(writer->origin());
  Values running = chain.variables;
  for (Value output : writer->outputs()) {
    Value& whole = running[output.index()];
    if (!whole) whole = OpBuilder(b).ZerosLike(output);
  }
  for (int64_t index = 0; index < count; ++index) {
    const Values parts = EmitChainSlice(b, chain, running, {index, count});
    ABSL_RETURN_IF_ERROR(b.status());
    for (size_t i = 0; i < parts.size(); ++i) {
      Ints starts(parts[i].rank(), 0);
      starts[axis] = index * parts[i].dim(axis);
      running[i] = b.Emit(op::kUpdateSlice, {running[i], parts[i]},
                          {{"starts", starts}});
    }
  }
  ABSL_RETURN_IF_ERROR(b.status());
  for (Value output : writer->outputs()) {
    b.graph().ReplaceAllUses(output, running[output.index()]);
  }
  b.graph().EraseIfUnused(writer);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<bool> SliceUpdates(const Registry& registry, Graph& graph) {
  const std::vector<Node*> nodes = graph.nodes();
  std::vector<Chain> chains;
  std::set<const Node*> writers;
  // Of the terms of a shared weight's gradient, only the last can be sliced.
  for (const Node* node : std::views::reverse(nodes)) {
    std::optional<Chain> chain = FindChain(*node);
    if (chain && writers.insert(chain->links.back().node).second) {
      chains.push_back(*std::move(chain));
    }
  }
  if (chains.empty()) return false;

  const AliasAnalysis order(graph);
  std::vector<Ints> ranks(graph.node_count());
  for (const Node* node : nodes) ranks[node->id()] = {order.Position(*node)};
  for (Chain& chain : chains) chain.position = EarliestPosition(order, chain);
  Builder b(registry, graph);
  for (const Chain& chain : chains) {
    ABSL_RETURN_IF_ERROR(ReplaceChain(b, chain));
    ranks.resize(graph.node_count(),
                 {chain.position, order.Position(*chain.product)});
  }
  SortNodes(graph, [&](const Node& node) { return ranks[node.id()]; });
  return true;
}

}  // namespace benday
