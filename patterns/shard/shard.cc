// Replicated tensor sharding. A sharded variable becomes a piece, which is
// gathered for its readers, and its new value is cut again. Rules then push
// each gather through the update until it meets that cut, which leaves a
// reduce-scatter of the gradient and an update of the pieces alone.

#include <algorithm>
#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/base/rounding.h"
#include "core/ir/alias_analysis.h"
#include "core/ir/rewrite.h"
#include "core/plugin/plugin.h"
#include "ops/op_builder.h"
#include "patterns/step.h"
#include "patterns/strategy/strategy.h"

namespace benday {
namespace {

class Sharder {
 public:
  Sharder(Program& program, const PassContext& context)
      : program_(program),
        graph_(*program.graph),
        context_(context),
        group_({{"replicas", int64_t{program.replicas}}}),
        b_(context.registry, graph_) {}

  absl::StatusOr<bool> Run() {
    ABSL_RETURN_IF_ERROR(CutVariables());
    if (weights_.empty()) return false;
    const auto rule = [this](auto method) {
      return [this, method](Builder& b, const Node& node) -> Values {
        return (this->*method)(b, node);
      };
    };
    ABSL_RETURN_IF_ERROR(
        Rewrite(context_.registry, graph_,
                {{op::kAllReduce, rule(&Sharder::ScatterGradient)},
                 {op::kShard, rule(&Sharder::CancelShard)},
                 {op::kReduceSum, rule(&Sharder::SumPieces)},
                 {"", rule(&Sharder::WorkOnPieces)}})
            .status());
    const AliasAnalysis order(graph_);
    for (Node* node : graph_.nodes()) {
      if (node->is(op::kAllGather) && node->input().is_parameter()) {
        SplitAmongReaders(b_, StrategyOf(context_), order, *node);
      }
    }
    ABSL_RETURN_IF_ERROR(b_.status());
    return true;
  }

 private:
  absl::Status CutVariables() {
    // Replicas differ in what their forward passes write, such as statistics.
    std::set<std::string> differing;
    for (const Result& result : graph_.results()) {
      const Node* producer = result.value.producer();
      if (producer != nullptr && producer->origin().role == Role::kForward) {
        differing.insert(result.tied_to.name());
      }
    }
    for (Value whole : Values(graph_.parameters())) {
      if (!StorageOfVariable(StrategyOf(context_), whole).sharded ||
          differing.contains(whole.name())) {
        continue;
      }
      const int64_t size = CeilDiv(whole.size(), program_.replicas);
      const Value piece =
          graph_.ReplaceParameter(whole, {whole.dtype(), {size}});
      b_.InsertBefore(graph_.first_node());
      const Value gathered = Gather(b_, piece, whole.shape());
      ABSL_RETURN_IF_ERROR(b_.status());
      graph_.ReplaceAllUses(whole, gathered);
      VariableInfo info = *whole.variable();
      info.pieces = program_.replicas;
      graph_.SetVariable(piece, std::move(info));
      weights_.emplace(WeightOf(whole));
    }
    std::vector<Result> results = graph_.results();
    for (Result& result : results) {
      const VariableInfo* written = result.tied_to.variable();
      if (written == nullptr || written->pieces == 1) continue;
      EmitAfter(b_, result.value);
      result.value = b_.Emit(op::kShard, result.value, group_);
    }
    if (b_.ok()) graph_.SetResults(std::move(results));
    return b_.status();
  }

  Value Gather(OpBuilder b, Value piece, const Shape& shape) const {
    return b.Emit(op::kAllGather, piece,
                  Attributes(group_).Set("shape", shape));
  }

  // The piece that `value` was gathered from, by all the replicas.
  static Value PieceOf(Value value) {
    const Node* gather = value.producer();
    return gather != nullptr && gather->is(op::kAllGather) &&
                   !gather->attrs().Has("group_size")
               ? gather->input()
               : Value();
  }

  Value ScatterGradient(OpBuilder b, const Node& sum) const {
    const Origin& origin = sum.origin();
    if (origin.role < Role::kAccumulate || !weights_.contains(origin.tensor) ||
        sum.output().size() == 1) {
      return {};
    }
    return Gather(b, b.Emit(op::kReduceScatter, sum.input(), group_),
                  sum.output().shape());
  }

  Value CancelShard(OpBuilder /*b*/, const Node& shard) const {
    return PieceOf(shard.input());
  }

  // For a norm. What the padding holds stays out of it.
  Value SumPieces(OpBuilder b, const Node& sum) const {
    Value piece = PieceOf(sum.input());
    if (!piece || sum.origin().role != Role::kUpdate ||
        sum.output().size() != 1) {
      return {};
    }
    if (const int64_t size = sum.input().size();
        size % program_.replicas != 0) {
      const Value first = b.Mul(b.Emit(op::kReplicaIndex, {}, group_),
                                b.IntScalar(piece.size()));
      piece = b.Select(
          b.Less(b.Iota(piece.size()), b.Sub(b.IntScalar(size), first)), piece,
          0);
    }
    return b.Reshape(b.Emit(op::kAllReduce, b.Total(piece), group_),
                     sum.output().shape());
  }

  Values WorkOnPieces(OpBuilder b, const Node& node) const {
    const Shape& shape = node.output().shape();
    const auto is_gathered = [&](Value input) {
      return PieceOf(input) && input.shape() == shape;
    };
    if (!node.def().elementwise || node.origin().role < Role::kAccumulate ||
        std::ranges::none_of(node.inputs(), is_gathered)) {
      return {};
    }
    Values inputs = node.inputs();
    for (Value& input : inputs) {
      if (is_gathered(input)) {
        input = PieceOf(input);
      } else if (input.size() == 1) {
        input = b.Reshape(input, {});
      } else {
        input = b.Emit(op::kShard, b.Broadcast(input, shape), group_);
      }
    }
    Values outputs = b.builder().Clone(node, inputs);
    for (Value& output : outputs) output = Gather(b, output, shape);
    return outputs;
  }

  Program& program_;
  Graph& graph_;
  const PassContext& context_;
  Attributes group_;
  Builder b_;
  std::set<std::string> weights_;  // Those whose updates are on pieces.
};

absl::StatusOr<bool> Shard(Program& program, const PassContext& context) {
  if (program.replicas == 1) return false;
  return Sharder(program, context).Run();
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) {
  registry.AddPass({.name = "shard",
                    .section = benday::Section::kSaveMemory,
                    .after = {"recompute?", "offload_activations?"},
                    .run = benday::Shard,
                    .summary = "Leaves each replica a piece of a variable"});
}
