// Data parallelism. Every replica runs the same graph on a part of its own,
// with its own random values, and the replicas sum their gradients.

#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "ops/op_builder.h"
#include "patterns/replicate/passes.h"
#include "patterns/replicate/vocabulary.h"
#include "patterns/step.h"
#include "patterns/strategy/strategy.h"

namespace benday {
namespace {

// Replica r has the seeds that one replica would have from part r * A on.
void SeparateSeeds(OpBuilder b, const Strategy& strategy) {
  Graph& graph = b.builder().graph();
  const Value seed = graph.FindParameter(kSeedVariable);
  const std::vector<Use> uses(seed.uses().begin(), seed.uses().end());
  for (const Use& use : uses) {
    b.builder().InsertBefore(use.user);
    b.builder().set_origin(use.user->origin());
    const Value replica = b.Emit(op::kReplicaIndex, {},
                                 {{"replicas", int64_t{strategy.replicas}}});
    const Value first = b.Mul(replica, b.IntScalar(strategy.micro_batches));
    const Value own = b.Add(seed, b.Mul(first, b.IntScalar(kPartSeedSpacing)));
    if (own) graph.SetInput(use.user, use.index, own);
  }
}

// A process whose part has the constant weight 0 has no data. It adds zeros to
// the sums and writes no statistics, so that nothing of the model is computed.
bool IsIdle(const Graph& graph, const PassContext& context) {
  const std::string& name = context.training->part_weight;
  return StrategyOf(context).distributed && !name.empty() &&
         graph.FindResult(name).scalar() == 0;
}

// Over the replicas that share `subject`. By default, a sum.
Value CombineInGroup(OpBuilder b, const Strategy& strategy,
                     const std::string& subject, Value term,
                     const char* combine = nullptr) {
  Attributes attrs = {{"replicas", int64_t{strategy.replicas}}};
  if (combine != nullptr) attrs.Set("combine", combine);
  if (const auto own = strategy.weight_groups.find(subject);
      own != strategy.weight_groups.end()) {
    if (own->second.size == 1) return term;
    attrs.Set("group_size", own->second.size)
        .Set("group_stride", own->second.stride);
  }
  return b.Emit(op::kAllReduce, term, attrs);
}

void SumGradients(OpBuilder b, const PassContext& context) {
  Builder& builder = b.builder();
  Graph& graph = builder.graph();
  const Attributes group = {
      {"replicas", int64_t{StrategyOf(context).replicas}}};
  // A piece of an accumulator can hold only a sum over all replicas.
  std::set<std::string> summed;
  for (Value sum : graph.parameters()) {
    if (!sum.is(VariableKind::kAccumulator) ||
        !StorageOfVariable(StrategyOf(context), sum).sharded) {
      continue;
    }
    Node* add = sum.uses()[0].user;
    builder.InsertBefore(add);
    builder.set_origin(add->origin());
    const Value term = b.Emit(op::kAllReduce, add->input(1), group);
    if (term) graph.SetInput(add, 1, term);
    summed.emplace(WeightOf(sum));
  }
  const bool idle = IsIdle(graph, context);
  std::vector<Result> results = graph.results();
  std::erase_if(results, [&](const Result& result) {
    return idle &&
           (result.tied_to || (!context.training->mean &&
                               result.name == context.training->part_weight));
  });
  for (Result& result : results) {
    const std::string subject(SummedSubject(result, *context.training));
    if (subject.empty() || summed.contains(subject)) continue;
    EmitAfter(builder, result.value);
    if (idle) {
      builder.InsertBefore(nullptr);
    } else if (result.value.is_parameter() &&
               subject == context.training->part_weight) {
      builder.InsertBefore(graph.first_node());  // Every update reads it.
    }
    builder.set_origin({absl::StrCat("sum for '", subject, "'"),
                        builder.origin().placement, Role::kUpdate, subject});
    Value term = idle ? b.ZerosLike(result.value) : result.value;
    if (StrategyOf(context).distributed) {
      term = b.Emit(op::kTerm, {term, b.Emit(op::kReplicaIndex, {}, group)},
                    {{"of", subject}});
    }
    result.value = CombineInGroup(b, StrategyOf(context), subject, term);
  }
  if (b.ok()) graph.SetResults(std::move(results));
}

}  // namespace

absl::StatusOr<bool> Replicate(Program& program, const PassContext& context) {
  if (StrategyOf(context).replicas == 1) return false;
  program.replicas = StrategyOf(context).replicas;
  program.distributed = StrategyOf(context).distributed;
  program.processes = StrategyOf(context).processes;
  Builder b(context.registry, *program.graph);
  SeparateSeeds(b, StrategyOf(context));
  if (context.training != nullptr) SumGradients(b, context);
  ABSL_RETURN_IF_ERROR(b.status());
  return true;
}

// The last bit of a long sum depends on the number of threads and on the
// processor. Ranks take the highest of their norms, or their weights would
// part.
absl::StatusOr<bool> UnifyNorms(Program& program, const PassContext& context) {
  if (!program.distributed && program.processes == 1) return false;
  Graph& graph = *program.graph;
  Builder b(context.registry, graph);
  const auto is_reduced = [](Value sum) {
    while (sum.has_one_use() && sum.uses()[0].user != nullptr) {
      const Node& user = *sum.uses()[0].user;
      if (!user.is(op::kReshape)) return user.is(op::kAllReduce);
      sum = user.output();
    }
    return false;
  };
  for (const Node* node : graph.nodes()) {
    const Value sum = node->output();
    if (!node->is(op::kReduceSum) || node->origin().role != Role::kUpdate ||
        node->origin().tensor.empty() || is_reduced(sum)) {
      continue;
    }
    const std::vector<Use> uses(sum.uses().begin(), sum.uses().end());
    EmitAfter(b, sum);
    const Value highest = CombineInGroup(b, StrategyOf(context),
                                         node->origin().tensor, sum, "max");
    ABSL_RETURN_IF_ERROR(b.status());
    for (const Use& use : uses) {
      if (use.user != nullptr) graph.SetInput(use.user, use.index, highest);
    }
  }
  return true;
}

}  // namespace benday
