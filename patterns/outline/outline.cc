// Replaces repeated runs of nodes with calls of one region. Each round also
// looks inside the regions of the last, and at runs that hold their calls.

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "core/ir/alias_analysis.h"
#include "core/ir/builder.h"
#include "core/ir/rewrite.h"
#include "core/plugin/plugin.h"
#include "ops/graphcore/vocabulary.h"
#include "patterns/outline/repeats.h"
#include "patterns/outline/sequence.h"
#include "patterns/strategy/strategy.h"

namespace benday::outline {
namespace {

// An input or an output of the node at `offset` in each run.
struct Port {
  int offset;
  int index;

  auto operator<=>(const Port&) const = default;
};

// Large tensors are compared by address, so that no weight is read.
bool AreSameConstant(Value a, Value b) {
  constexpr int64_t kCompareUpToBytes = 256;
  const Tensor* x = a.constant();
  const Tensor* y = b.constant();
  return x != nullptr && y != nullptr && x->has_data() && y->has_data() &&
         (x->data() == y->data() ||
          (x->bytes() <= kCompareUpToBytes && *x == *y));
}

class Extractor {
 public:
  Extractor(const Registry& registry, const Sequence& sequence,
            const Repeat& repeat)
      : registry_(registry), sequence_(sequence), repeat_(repeat) {}

  absl::Status Run() {
    for (const int start : repeat_.starts) AddResultsOf(start);
    ABSL_RETURN_IF_ERROR(BuildRegion());
    for (const int start : repeat_.starts) ABSL_RETURN_IF_ERROR(Call(start));
    return absl::OkStatus();
  }

 private:
  Node& NodeAt(int start, int offset) const {
    return sequence_.node(start + offset);
  }

  // Negative if `node` is not in the run.
  int OffsetOf(int start, const Node* node) const {
    const int offset = sequence_.PositionOf(node) - start;
    return offset < repeat_.length ? offset : -1;
  }

  // A view that is read from outside also stays outside, where it is no copy.
  void AddResultsOf(int start) {
    std::vector<bool> stays(repeat_.length);
    for (int offset = repeat_.length - 1; offset >= 0; --offset) {
      const Node& node = NodeAt(start, offset);
      for (Value output : node.outputs()) {
        const bool leaves = std::ranges::any_of(output.uses(), [&](Use use) {
          const int reader = OffsetOf(start, use.user);
          return reader < 0 || stays[reader];
        });
        if (leaves && IsView(node)) {
          stays[offset] = true;
        } else if (leaves) {
          results_.insert({offset, output.index()});
        }
      }
    }
  }

  // What the region reads for an input that comes from outside the runs.
  Value Operand(Builder& b, Port port) {
    const Value first =
        NodeAt(repeat_.starts[0], port.offset).input(port.index);
    std::vector<int> ids;
    bool constant = true;
    for (const int start : repeat_.starts) {
      const Value value = NodeAt(start, port.offset).input(port.index);
      ids.push_back(value.id());
      constant = constant && AreSameConstant(first, value);
    }
    if (constant) return b.Constant(*first.constant());
    Value& parameter = parameters_[ids];
    if (!parameter) {
      parameter = region_->AddParameter(absl::StrCat("p", arguments_.size()),
                                        first.type());
      arguments_.push_back(port);
    }
    return parameter;
  }

  // The stage and the phase are the caller's.
  static Origin SharedOrigin(const Node& node) {
    Origin origin = node.origin();
    origin.placement = {.device = origin.placement.device};
    return origin;
  }

  absl::Status BuildRegion() {
    const int first = repeat_.starts[0];
    Builder b(registry_, *region_);
    std::vector<Values> outputs;
    for (int offset = 0; offset < repeat_.length; ++offset) {
      const Node& node = NodeAt(first, offset);
      Values inputs = node.inputs();
      for (int i = 0; i < node.input_count(); ++i) {
        const int source = OffsetOf(first, inputs[i].producer());
        inputs[i] = source >= 0 ? outputs[source].Get(inputs[i].index())
                                : Operand(b, {offset, i});
      }
      b.set_origin(SharedOrigin(node));
      outputs.push_back(b.Clone(node, std::move(inputs)));
    }
    ABSL_RETURN_IF_ERROR(b.status());
    for (const auto [offset, index] : results_) {
      region_->AddResult({outputs[offset][index]});
    }
    region_->EraseUnused();
    return absl::OkStatus();
  }

  absl::Status Call(int start) {
    Graph& graph = sequence_.graph(start);
    Values inputs;
    for (const auto [offset, index] : arguments_) {
      inputs.push_back(NodeAt(start, offset).input(index));
    }
    Builder b(registry_, graph);
    b.InsertBefore(&NodeAt(start, 0));
    b.set_origin(NodeAt(start, results_.rbegin()->offset).origin());
    const Values outputs = b.EmitAll(op::kCall, inputs, {}, {region_});
    ABSL_RETURN_IF_ERROR(b.status());
    for (int i = 0; const auto [offset, index] : results_) {
      graph.ReplaceAllUses(NodeAt(start, offset).output(index), outputs[i++]);
    }
    for (int offset = repeat_.length - 1; offset >= 0; --offset) {
      graph.EraseIfUnused(&NodeAt(start, offset));
    }
    return absl::OkStatus();
  }

  const Registry& registry_;
  const Sequence& sequence_;
  const Repeat& repeat_;
  Region region_ = std::make_shared<Graph>();
  std::set<Port> results_;       // What any of the runs gives to other nodes.
  std::vector<Port> arguments_;  // For each parameter, an input that it is for.

  // By the ids of what each run passes.
  std::map<std::vector<int>, Value> parameters_;
};

// Puts a mark on each running sum that waits for a call. A backend would
// otherwise fuse the additions into the last one, and so keep every term.
absl::StatusOr<bool> PinRunningSums(const Registry& registry, Graph& graph) {
  Builder b(registry, graph);
  std::vector<int> calls_before(graph.node_count());  // By node id.
  int calls = 0;
  bool changed = false;
  for (Node* node : graph.nodes()) {
    calls_before[node->id()] = calls;
    if (node->is(op::kCall)) ++calls;
    for (int i = 0; node->is(op::kAdd) && i < node->input_count(); ++i) {
      const Node* sum = node->ProducerOf(i, op::kAdd);
      if (sum == nullptr || !sum->output().has_one_use() ||
          calls_before[sum->id()] == calls) {
        continue;
      }
      b.InsertBefore(node);
      b.set_origin(sum->origin());
      const Value pinned = b.Emit(op::kMark, sum->output());
      ABSL_RETURN_IF_ERROR(b.status());
      graph.SetInput(node, i, pinned);
      changed = true;
    }
  }
  return changed;
}

absl::StatusOr<bool> HasModelCalls(Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node* node) {
    return node->origin().notes.Has(op::kCallNote);
  });
}

absl::Status Extract(const Registry& registry, const Sequence& sequence,
                     const std::vector<Repeat>& repeats) {
  for (const Repeat& repeat : repeats) {
    ABSL_RETURN_IF_ERROR(Extractor(registry, sequence, repeat).Run());
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> Outline(Program& program, const PassContext& context) {
  const std::optional<double> threshold = StrategyOf(context).outline_threshold;
  ABSL_ASSIGN_OR_RETURN(const bool has_calls,
                        ForEachGraph(*program.graph, HasModelCalls));
  if (!threshold && !has_calls) return false;
  ABSL_ASSIGN_OR_RETURN(bool changed,
                        ForEachGraph(*program.graph, &Graph::EraseUnused));
  Peaks peaks;
  if (has_calls) {
    const Sequence sequence(*program.graph, peaks);
    const std::vector<Repeat> calls = FindModelCalls(sequence);
    ABSL_RETURN_IF_ERROR(Extract(context.registry, sequence, calls));
    changed |= !calls.empty();
  }
  for (; threshold; changed = true) {
    const Sequence sequence(*program.graph, peaks);
    const std::vector<Repeat> repeats = FindRepeats(sequence, *threshold);
    if (repeats.empty()) break;
    ABSL_RETURN_IF_ERROR(Extract(context.registry, sequence, repeats));
  }
  ABSL_ASSIGN_OR_RETURN(const bool pinned,
                        ForEachGraph(*program.graph, [&](Graph& graph) {
                          return PinRunningSums(context.registry, graph);
                        }));
  return changed || pinned;
}

}  // namespace
}  // namespace benday::outline

BENDAY_PLUGIN(registry) {
  registry.AddPass({.name = "outline",
                    .section = benday::Section::kOutline,
                    .run = benday::outline::Outline,
                    .summary = "Turns repeated runs of nodes into calls"});
}
