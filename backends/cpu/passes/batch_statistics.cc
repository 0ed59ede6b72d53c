// Takes the sums of a batch normalisation with fewer passes over its images:
// the variance while it centres them, and both sums of its gradient at once.

#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

#include "backends/cpu/passes/passes.h"
#include "core/base/status.h"
#include "core/ir/rewrite.h"
#include "core/plugin/pass.h"
#include "ops/op_builder.h"
#include "ops/type_rules.h"

namespace benday::cpu {
namespace {

bool HasChannels(Value x) {
  return x.dtype() == DType::kF32 && x.rank() > 1 && x.dim(-1) > 1 &&
         x.size() > x.dim(-1);
}

Ints PixelAxes(Value x) {
  Ints axes(x.rank() - 1);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

TensorType SumsType(Value x) {
  Shape shape(x.rank(), 1);
  shape.back() = x.dim(-1);
  return {DType::kF32, shape};
}

absl::StatusOr<Types> Infer(const Node& node) {
  const Value x = node.input(0);
  if (!HasChannels(x)) {
    return Invalid("takes f32 with several pixels and channels, not ",
                   x.type().ToString());
  }
  const bool centres = node.is(kCentre);
  ABSL_RETURN_IF_ERROR(ExpectType(
      node.input(1), centres ? SumsType(x) : x.type(), "the second operand"));
  return Types{centres ? x.type() : SumsType(x), SumsType(x)};
}

Values Decomposed(OpBuilder b, const Node& node) {
  const Value x = node.input(0);
  const auto sum = [&](Value terms) {
    return b.Reduce(op::kReduceSum, terms, PixelAxes(x));
  };
  if (node.is(kChannelSums)) return {sum(x), sum(b.Mul(x, node.input(1)))};
  const Value centred = b.Sub(x, node.input(1));
  return {centred, sum(b.Square(centred))};
}

bool SumsPixels(const Node& sum) {
  return HasChannels(sum.input()) &&
         sum.attrs().GetInts("axes") == PixelAxes(sum.input());
}

class Merger {
 public:
  Merger(const Registry& registry, Graph& graph)
      : graph_(graph), b_(registry, graph) {}

  absl::StatusOr<bool> Run() {
    const std::vector<Node*> nodes = graph_.nodes();
    places_.resize(graph_.node_count());
    for (int i = 0; i < std::ssize(nodes); ++i) places_[nodes[i]->id()] = i;
    bool changed = false;
    for (Node* node : nodes) {
      if (!node->is(kSumOfProducts) || !SumsPixels(*node)) continue;
      changed |=
          JoinSubtraction(*node) || JoinSum(*node, 0) || JoinSum(*node, 1);
      ABSL_RETURN_IF_ERROR(b_.status());
    }
    if (changed) graph_.EraseUnused();
    return changed;
  }

 private:
  bool JoinSubtraction(Node& squares) {
    const Value centred = squares.input(0);
    Node* sub = centred.producer();
    return sub != nullptr && sub->is(op::kSub) && squares.input(1) == centred &&
           sub->input(0).type() == centred.type() &&
           sub->input(1).type() == SumsType(centred) &&
           Merge(kCentre, sub->inputs(), *sub, squares);
  }

  bool JoinSum(Node& products, int side) {
    const Value x = products.input(side);
    const Value z = products.input(1 - side);
    const auto sum = std::ranges::find_if(x.uses(), [&](const Use& use) {
      return use.user != nullptr && use.user->is(op::kReduceSum) &&
             SumsPixels(*use.user) && !use.user->output().uses().empty() &&
             (z.producer() == nullptr ||
              places_[z.producer()->id()] < places_[use.user->id()]);
    });
    return sum != x.uses().end() &&
           Merge(kChannelSums, {x, z}, *sum->user, products);
  }

  // The new node gives the outputs of both, where the earlier one stood.
  bool Merge(op::Key key, const Values& inputs, Node& first, Node& second) {
    if (first.origin().placement != second.origin().placement) return false;
    Node& earlier = places_[first.id()] < places_[second.id()] ? first : second;
    b_.InsertBefore(&earlier);
    b_.set_origin(earlier.origin());
    const Values outputs = b_.EmitAll(key, inputs, {});
    if (outputs.size() != 2) return false;
    const int place = places_[earlier.id()];
    places_.resize(graph_.node_count(), place);
    graph_.ReplaceAllUses(first.output(), outputs[0]);
    graph_.ReplaceAllUses(second.output(), outputs[1]);
    return true;
  }

  Graph& graph_;
  Builder b_;
  std::vector<int> places_;  // By node id.
};

absl::StatusOr<bool> Run(Program& program, const PassContext& context) {
  return ForEachGraph(*program.graph, [&](Graph& graph) {
    return Merger(context.registry, graph).Run();
  });
}

}  // namespace

void AddBatchStatistics(Registry& registry) {
  registry.AddOp({.key = std::string(kCentre),
                  .inputs = {2},
                  .infer = Infer,
                  .decompose = Decomposed,
                  .may_overwrite = [](const Node&, int output, int input) {
                    return output == 0 && input == 0;
                  }});
  registry.AddOp({.key = std::string(kChannelSums),
                  .inputs = {2},
                  .infer = Infer,
                  .decompose = Decomposed});
  registry.AddPass({.name = "cpu_share_statistics",
                    .section = Section::kBackend,
                    .after = {"cpu_fold_sums"},
                    .before = {"watch_updates?", "cpu_expand"},
                    .run = Run,
                    .backend = kBackend,
                    .summary = "Takes the sums of a batch normalisation with "
                               "fewer passes over its images"});
}

}  // namespace benday::cpu
