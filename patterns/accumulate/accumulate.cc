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
#include "ops/regions.h"
#include "patterns/step.h"
#include "patterns/step_loop.h"
#include "patterns/strategy/strategy.h"

namespace benday {
namespace {

// How many parts go into one update.
int64_t SummedParts(const PassContext& context) {
  return StrategyOf(context).micro_batches * StrategyOf(context).replicas;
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
  // `replicate` reads this as a process without data.
  const bool idle = StrategyOf(context).distributed && weight.scalar() == 0;
  for (Result result : graph.results()) {
    if (result.name == training->part_weight && !weighs && !idle) continue;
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

int StageOf(Value value) {
  return value.producer() ? value.producer()->origin().placement.period : -1;
}

// The gradient of a weight that several stages of a pipeline share is a chain
// of additions. Cuts it between the stages, so that each has a sum of its own
// and none has to send a whole gradient down the pipeline for each part.
Values TermsByStage(Graph& graph, Value gradient) {
  Values terms = gradient;
  for (Value link = gradient; link.has_one_use() && link.producer();) {
    const Node& add = *link.producer();
    const Value earlier = add.input(0);
    if (!add.is(op::kAdd) || add.origin().role != Role::kBackward ||
        earlier.type() != add.input(1).type()) {
      break;
    }
    if (StageOf(earlier) != StageOf(link)) {
      if (link == terms.back()) {
        terms.back() = add.input(1);
      } else {
        graph.ReplaceAllUses(link, add.input(1));
      }
      terms.push_back(earlier);
    }
    link = earlier;
  }
  return terms;
}

// Adds `term` to a sum for `whole` at once, so that the gradients of a part
// never all exist, and returns the total.
Value AddToSum(OpBuilder b, Value term, DType dtype, size_t number,
               const Result& whole, std::vector<Result>& results) {
  const std::string& subject =
      whole.gradient_of.empty() ? whole.name : whole.gradient_of;
  const std::string name =
      number == 0 ? subject : absl::StrCat("benday/term", number, "/", subject);
  Builder& builder = b.builder();
  const TensorType type = {dtype, term.shape()};
  const Value sum = Variable(builder.graph(), AccumulatorName(name), type,
                             {VariableKind::kAccumulator, whole.gradient_of});
  EmitAfter(builder, term);
  Origin origin = {absl::StrCat("sum for '", subject, "'"),
                   builder.origin().placement, Role::kAccumulate, subject};
  builder.set_origin(origin);
  results.push_back({.value = b.Add(sum, b.Cast(term, dtype)), .tied_to = sum});

  // The mark tells later passes where the total is.
  origin.role = Role::kUpdate;
  builder.InsertBefore(nullptr);
  builder.set_origin(origin);
  return b.Emit(op::kMark, Variable(builder.graph(), "benday/total/" + name,
                                    type, {VariableKind::kTotal, sum.name()}));
}

absl::StatusOr<bool> Accumulate(Program& program, const PassContext& context) {
  const Training* training = context.training;
  if (training == nullptr || StrategyOf(context).micro_batches == 1)
    return false;
  if (!training->shown.empty()) {
    return Invalid("with micro-batches a run is one update, so read '",
                   training->shown[0], "' after it");
  }
  Graph& graph = *program.graph;
  Builder builder(context.registry, graph);
  const OpBuilder b(builder);
  std::vector<Result> results = graph.results();
  for (size_t i = 0; i < graph.results().size(); ++i) {
    if (SummedSubject(results[i], *training).empty()) continue;
    DType dtype = results[i].value.dtype();
    if (!results[i].gradient_of.empty()) {
      dtype = training->accumulator_type.value_or(dtype);
    }
    const Value whole = graph.results()[i].value;
    const Values terms = StageDevices(program).empty()
                             ? Values(whole)
                             : TermsByStage(graph, whole);
    Value total;
    for (size_t term = terms.size(); term-- > 0;) {
      const Value more =
          AddToSum(b, terms[term], dtype, term, graph.results()[i], results);
      total = total ? b.Add(total, more) : more;
    }
    results[i].value = total;
  }
  ABSL_RETURN_IF_ERROR(builder.status());
  graph.SetResults(std::move(results));
  graph.EraseUnused();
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
  const Strategy& strategy = StrategyOf(context);
  if (strategy.parts() == strategy.local_replicas() ||
      StageDevices(program).size() > 1) {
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
  registry.AddPass({.name = "weigh_loss",
                    .section = Section::kDifferentiate,
                    .before = {kOtherPasses, "autodiff?"},
                    .run = WeighLoss,
                    .required = true,
                    .summary = "Weights the loss of each part of a batch"});
  registry.AddPass({.name = "accumulate",
                    .section = Section::kDifferentiate,
                    .after = {kOtherPasses, "autodiff?", "place_backward?"},
                    .run = Accumulate,
                    .required = true,
                    .summary = "Sums the gradients over micro-batches"});
  registry.AddPass({.name = "average",
                    .section = Section::kDifferentiate,
                    .after = {"accumulate", "replicate?"},
                    .run = Average,
                    .required = true,
                    .summary = "Divides those sums"});
  registry.AddPass(
      {.name = "repeat",
       .section = Section::kSaveMemory,
       .after = {"recompute?", "offload_activations?", "preschedule?", "shard?",
                 "unify_norms?", "offload_variables?", "copy_between_devices?"},
       .before = {"recompute_for_budget?"},
       .run = Repeat,
       .required = true,
       .summary = "Makes the loop over the parts of a batch"});
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) { benday::AddPasses(registry); }
