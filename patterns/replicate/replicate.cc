// Data parallelism. Every replica runs the same graph on a part of its own,
// with its own random values, and the replicas sum their gradients.

#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/plugin/plugin.h"
#include "ops/op_builder.h"
#include "patterns/step.h"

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

void SumGradients(OpBuilder b, const PassContext& context) {
  Builder& builder = b.builder();
  Graph& graph = builder.graph();
  const Attributes group = {{"replicas", int64_t{context.strategy.replicas}}};
  // A piece of an accumulator can hold only a sum over all replicas.
  std::set<std::string> summed;
  for (Value sum : graph.parameters()) {
    if (!IsAccumulator(sum) ||
        !StorageOfVariable(context.strategy, sum).sharded) {
      continue;
    }
    Node* add = sum.uses()[0].user;
    builder.InsertBefore(add);
    builder.set_origin(add->origin());
    const Value term = b.Emit(op::kAllReduce, add->input(1), group);
    if (term) graph.SetInput(add, 1, term);
    summed.emplace(WeightOf(sum));
  }
  std::vector<Result> results = graph.results();
  for (Result& result : results) {
    const std::string subject(SummedSubject(result, *context.training));
    if (subject.empty() || summed.contains(subject)) continue;
    EmitAfter(builder, result.value);
    builder.set_origin({absl::StrCat("sum for '", subject, "'"),
                        builder.origin().placement, Role::kUpdate, subject});
    result.value = b.Emit(op::kAllReduce, result.value, group);
  }
  if (b.ok()) graph.SetResults(std::move(results));
}

absl::StatusOr<bool> Replicate(Program& program, const PassContext& context) {
  if (context.strategy.replicas == 1) return false;
  program.replicas = context.strategy.replicas;
  Builder b(context.registry, *program.graph);
  SeparateSeeds(b, context.strategy);
  if (context.training != nullptr) SumGradients(b, context);
  ABSL_RETURN_IF_ERROR(b.status());
  return true;
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) {
  registry.AddPass({.name = "replicate",
                    .stage = benday::Stage::kDifferentiate,
                    .order = 30,
                    .run = benday::Replicate,
                    .required = true});
}
