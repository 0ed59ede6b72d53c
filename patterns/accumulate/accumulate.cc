// Gradient accumulation, in four passes. `weigh_loss` multiplies the loss of a
// part by that part's weight, so that autodiff weights its gradients for free.
// `accumulate` adds them to sums, `average` says what to divide those by, and
// `repeat` makes the loop.

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "core/plugin/plugin.h"
#include "ops/op_builder.h"
#include "patterns/step.h"
#include "patterns/step_loop.h"

namespace benday {
namespace {

// How many parts go into one update.
int64_t SummedParts(const PassContext& context) {
  return context.strategy.micro_batches * context.strategy.replicas;
}

absl::StatusOr<bool> WeighLoss(Program& program, const PassContext& context) {
  const Training* training = context.training;
  if (training == nullptr || training->part_weight.empty()) return false;
  Graph& graph = *program.graph;
  const Value weight = graph.FindResult(training->part_weight);
  if (!weight || weight.rank() != 0) {
    return Invalid("the weight of a part must be a scalar");
  }
  Builder builder(context.registry, graph);
  const OpBuilder b(builder);
  std::vector<Result> results;
  const bool weighs = SummedParts(context) > 1 && training->mean;
  for (Result result : graph.results()) {
    if (result.name == training->part_weight && !weighs) continue;
    if (const Node* producer = result.value.producer()) {
      builder.set_origin(producer->origin());
    }
    if (result.name == training->part_weight) {
      result.value = b.Cast(weight, DType::kF64);
    } else if (result.name == training->loss && weighs) {
      result.value = b.Mul(
          result.value, b.StopGradient(b.Cast(weight, result.value.dtype())));
    }
    results.push_back(std::move(result));
  }
  ABSL_RETURN_IF_ERROR(builder.status());
  graph.SetResults(std::move(results));
  return true;
}

absl::StatusOr<bool> Accumulate(Program& program, const PassContext& context) {
  const Training* training = context.training;
  if (training == nullptr || context.strategy.micro_batches == 1) return false;
  if (!training->shown.empty()) {
    return Invalid("with micro-batches a run is one update, so read '",
                   training->shown[0], "' after it");
  }
  Graph& graph = *program.graph;
  Builder builder(context.registry, graph);
  const OpBuilder b(builder);
  std::vector<Result> results = graph.results();
  for (size_t i = 0; i < graph.results().size(); ++i) {
    const std::string subject(SummedSubject(results[i], *training));
    if (subject.empty()) continue;
    const Value term = results[i].value;
    TensorType type = term.type();
    if (subject != results[i].name) {
      type.dtype = training->accumulator_type.value_or(type.dtype);
    }
    const Value sum = graph.AddParameter(AccumulatorName(subject), type,
                                         ValueKind::kVariable);
    // At once, so that the gradients of a part never all exist.
    EmitAfter(builder, term);
    Origin origin = {absl::StrCat("sum for '", subject, "'"),
                     builder.origin().placement, Role::kAccumulate, subject};
    builder.set_origin(origin);
    results.push_back(
        {.value = b.Add(sum, b.Cast(term, type.dtype)), .tied_to = sum});

    // The mark tells later passes where the total is.
    origin.role = Role::kUpdate;
    builder.InsertBefore(nullptr);
    builder.set_origin(origin);
    results[i].value = b.Emit(
        op::kMark,
        graph.AddParameter(TotalName(subject), type, ValueKind::kVariable));
  }
  ABSL_RETURN_IF_ERROR(builder.status());
  graph.SetResults(std::move(results));
  return true;
}

// An optimizer divides the gradients itself, as part of the update.
absl::StatusOr<bool> Average(Program& program, const PassContext& context) {
  const Training* training = context.training;
  if (training == nullptr) return false;
  const int64_t parts = training->mean ? SummedParts(context) : 1;
  if (parts == 1 && training->loss_scale == 1 &&
      !training->loss_scale_changes) {
    return false;
  }
  Graph& graph = *program.graph;
  Builder builder(context.registry, graph);
  const OpBuilder b(builder);
  builder.set_origin({.role = Role::kUpdate});
  builder.InsertBefore(graph.first_node());  // So that no update waits for it.
  Value count = b.Scalar(DType::kF64, static_cast<double>(parts));
  if (!training->part_weight.empty() && parts > 1) {
    // Parts without any weight have no loss either, so any number will do.
    count = graph.FindResult(training->part_weight);
    if (count.producer()) builder.InsertBefore(count.producer()->next());
    count = b.Select(b.Equal(count, 0), 1, count);
  }
  const Value divisor = b.Mul(count, LossScale(builder, *training));

  builder.InsertBefore(nullptr);
  std::vector<Result> results;
  if (!training->optimizer.empty())
    results.push_back({divisor, kDivisorResult});
  for (Result result : graph.results()) {
    const bool is_loss = result.name == training->loss;
    if (SummedSubject(result, *training).empty()) {
      results.push_back(std::move(result));
    } else if (result.name != training->part_weight) {
      if (is_loss || training->optimizer.empty()) {
        const Value share = b.Div(1, is_loss ? count : divisor);
        result.value = b.Mul(result.value, b.Cast(share, result.value.dtype()));
      }
      results.push_back(std::move(result));
    }
  }
  ABSL_RETURN_IF_ERROR(builder.status());
  graph.SetResults(std::move(results));
  return true;
}

absl::StatusOr<bool> Repeat(Program& program, const PassContext& context) {
  const Strategy& strategy = context.strategy;
  if (strategy.parts() == strategy.replicas ||
      program.stage_devices.size() > 1) {
    return false;
  }
  StepLoop loop(context, *program.graph);
  const auto body = [&](Builder& b, Value index, const Values& now) {
    NodeCopier copier(b, [&](Value parameter) {
      return loop.Argument(b, parameter, index, now);
    });
    for (const Node* node : loop.nodes()) copier.Copy(*node, node->origin());
    Values next;
    for (const Result& result : loop.carried()) {
      b.InsertBefore(nullptr);
      const Value value = copier.Get(result.value);
      EmitAfter(b, value);
      next.push_back(
          loop.Carry(b, next.size(), now[next.size()], value, index));
    }
    return next;
  };
  const Values start = loop.Start();
  ABSL_ASSIGN_OR_RETURN(
      program.graph,
      loop.Finish(EmitRepeated(loop.builder(), loop.count(), start, {}, body)));
  return true;
}

void AddPasses(Registry& registry) {
  const auto add = [&](const char* name, Stage stage, int order, auto run) {
    registry.AddPass({name, stage, order, run, "", /*required=*/true});
  };
  add("weigh_loss", Stage::kDifferentiate, -10, WeighLoss);
  add("accumulate", Stage::kDifferentiate, 20, Accumulate);
  add("average", Stage::kDifferentiate, 40, Average);
  add("repeat", Stage::kSaveMemory, -11, Repeat);
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) { benday::AddPasses(registry); }
