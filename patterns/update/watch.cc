// Looks at what each update has written. It comes after the strategies and a
// backend's own rewrites of updates, so that none of them has to know of it.

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/ir/rewrite.h"
#include "ops/op_builder.h"
#include "ops/type_rules.h"
#include "optimizers/vocabulary.h"
#include "patterns/step.h"
#include "patterns/strategy/strategy.h"
#include "patterns/update/passes.h"

namespace benday {
namespace {

Value Unsoundness(OpBuilder b, const Node& node) {
  const Value sum = b.Total(b.Widen(node.input()));
  return b.Cast(b.Sub(sum, sum), DType::kF32);
}

// The part of a variable's new value that depends on the gradient.
Value Written(Value value) {
  const Node* node = value.producer();
  if (node != nullptr && (node->is(op::kStore) || node->is(op::kReshape))) {
    return Written(node->input());
  }
  if (node != nullptr && node->is(op::kScatter)) return node->input(2);
  return node != nullptr && value.type().space == MemorySpace::kDevice
             ? value
             : Value();
}

absl::StatusOr<bool> Watch(Program& program, const PassContext& context) {
  Graph& graph = *program.graph;
  // There every gradient is checked, and the variables lie apart.
  if (context.training == nullptr || !graph.FindResult(kUnsoundResult) ||
      program.replicas > 1 || StrategyOf(context).placing != Placing::kNone) {
    return false;
  }
  std::set<std::string, std::less<>> weights;
  for (const WeightGroup& group : context.training->groups) {
    weights.insert(group.weights.begin(), group.weights.end());
  }
  Builder builder(context.registry, graph);
  const OpBuilder b(builder);
  const Value checked = graph.FindResult(kUnsoundResult);
  EmitAfter(builder, checked);
  Values terms = b.Reshape(checked, {1});
  for (const Result& result : graph.results()) {
    if (!result.tied_to || !weights.contains(WeightOf(result.tied_to)))
      continue;
    const Value written = Written(result.value);
    if (!written || !IsFloat(written.dtype())) continue;
    EmitAfter(builder, written);
    terms.push_back(b.Reshape(b.Emit(op::kUnsoundness, written), {1}));
  }
  builder.InsertBefore(nullptr);
  builder.set_origin(
      {.source = "the check of the updates", .role = Role::kUpdate});
  const Value total = b.Total(b.Concat(terms, 0));
  ABSL_RETURN_IF_ERROR(builder.status());
  std::vector<Result> results = graph.results();
  for (Result& result : results) {
    if (result.name == kUnsoundResult) result.value = total;
  }
  graph.SetResults(std::move(results));
  return true;
}

absl::StatusOr<bool> LowerWatches(Program& program,
                                  const PassContext& context) {
  return Decompose(context.registry, *program.graph,
                   [](const Node& node) { return node.is(op::kUnsoundness); });
}

}  // namespace

void AddWatching(Registry& registry) {
  registry.AddOp({.key = std::string(op::kUnsoundness),
                  .infer = [](const Node& node) -> absl::StatusOr<Types> {
                    ABSL_RETURN_IF_ERROR(ExpectFloat(node.input()));
                    return Types{{DType::kF32}};
                  },
                  .decompose = Unsoundness});
  registry.AddPass(
      {.name = "watch_updates",
       .section = Section::kBackend,
       .run = Watch,
       .required = true,
       .summary = "Tells whether an update wrote what is not finite"});
  registry.AddPass(
      {.name = "lower_watches",
       .section = Section::kBackend,
       .after = {"watch_updates"},
       .run = LowerWatches,
       .required = true,
       .summary = "Decomposes the watches that the backend has not taken"});
}

}  // namespace benday
