// Gradient accumulation. `weigh_loss` multiplies the loss of one part of the
// batch by that part's weight, so that autodiff weights its gradients for free.
// `accumulate` then puts the whole graph in a loop over the parts, and divides
// the sums by the total weight.

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/plugin/plugin.h"
#include "ops/op_builder.h"

namespace benday {
namespace {

bool HasParts(const PassContext& context) {
  return context.training != nullptr && context.training->micro_batches > 1;
}

Value FindResult(const Graph& graph, const std::string& name) {
  for (const Result& result : graph.results()) {
    if (result.name == name) return result.value;
  }
  return {};
}

absl::StatusOr<bool> WeighLoss(Program& program, const PassContext& context) {
  if (!HasParts(context) || context.training->part_weight.empty()) return false;
  Graph& graph = *program.graph;
  const Value weight = FindResult(graph, context.training->part_weight);
  if (!weight || weight.rank() != 0) {
    return Invalid("the weight of a part, '", context.training->part_weight,
                   "', must be a scalar result");
  }
  Builder builder(context.registry, graph);
  const OpBuilder b(builder);
  std::vector<Result> results = graph.results();
  for (Result& result : results) {
    if (result.name != context.training->loss) continue;
    result.value = b.Mul(result.value,
                         b.StopGradient(b.Cast(weight, result.value.dtype())));
  }
  ABSL_RETURN_IF_ERROR(builder.status());
  graph.SetResults(std::move(results));
  return true;
}

// Builds the graph that loops over `part`. The loop carries one value for each
// of that graph's results: a variable, a sum or a stack.
class Accumulator {
 public:
  Accumulator(const PassContext& context, const Graph& part, Graph& whole)
      : training_(*context.training),
        count_(training_.micro_batches),
        part_(part),
        whole_(whole),
        builder_(context.registry, whole),
        b_(builder_),
        summed_({training_.loss}) {
    for (const WeightGroup& group : training_.groups) {
      for (const std::string& name : group.weights) {
        summed_.insert(GradientName(name));
      }
    }
  }

  absl::Status Run() {
    AddParameters();
    Values initial;
    Types types = {{DType::kI64, {}}};
    for (const Result& result : part_.results()) {
      types.push_back(initial.emplace_back(Initial(result)).type());
    }
    const auto [body, captures] = builder_.BuildRegion(
        types,
        [&](Builder& inner, const Values& now) { return Body(inner, now); });
    std::vector<Result> carried = body->results();
    for (size_t i = 0; i < carried.size(); ++i) {
      carried[i].tied_to = body->parameters()[i + 1];
    }
    body->SetResults(std::move(carried));
    initial.insert(initial.end(), captures.begin(), captures.end());
    AddResults(
        builder_.EmitAll(op::kLoop, initial, {{"count", count_}}, {body}));
    return builder_.status();
  }

 private:
  static bool IsDivided(Value parameter) {
    return parameter.kind() == ValueKind::kInput && parameter.rank() > 0;
  }

  Shape Stacked(Value value) const {
    Shape shape = value.shape();
    shape.insert(shape.begin(), count_);
    return shape;
  }

  void AddParameters() {
    for (Value parameter : part_.parameters()) {
      TensorType type = parameter.type();
      if (IsDivided(parameter)) type.shape[0] *= count_;
      const Value added =
          whole_.AddParameter(parameter.name(), type, parameter.kind());
      sources_.push_back(
          IsDivided(parameter) ? b_.Reshape(added, Stacked(parameter)) : added);
    }
  }

  Value Initial(const Result& result) const {
    if (result.tied_to) return sources_[result.tied_to.index()];
    const Value value = result.value;
    const bool sums = summed_.contains(result.name);
    return b_.Full({value.dtype(), sums ? value.shape() : Stacked(value)}, 0);
  }

  // `now` holds the index of the part, and then the carried values.
  Values Body(OpBuilder b, const Values& now) const {
    // Odd, and large enough that no part has the seed of a nearby run.
    constexpr int64_t kSeedSpacing = 0x5851F42D4C957F2D;
    const Value index = now[0];
    Values arguments = sources_;
    for (Value parameter : part_.parameters()) {
      Value& argument = arguments[parameter.index()];
      if (IsDivided(parameter)) argument = b.Gather(argument, index, 0);
      if (parameter.name() == kSeedVariable) {
        argument = b.Add(argument, b.Mul(index, b.IntScalar(kSeedSpacing)));
      }
    }
    const std::vector<Result>& results = part_.results();
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i].tied_to)
        arguments[results[i].tied_to.index()] = now[i + 1];
    }
    Values next = b.builder().Inline(part_, arguments);
    for (size_t i = 0; i < next.size(); ++i) {
      if (results[i].tied_to) continue;
      // At once, so that the gradients of a part never all exist.
      const Node* producer = next[i].producer();
      b.builder().InsertBefore(producer ? producer->next() : nullptr);
      b.builder().set_origin(producer ? producer->origin() : Origin());
      next[i] = summed_.contains(results[i].name)
                    ? b.Add(now[i + 1], next[i])
                    : b.Scatter(now[i + 1], index, next[i], 0, "assign");
    }
    return next;
  }

  // An f64. Parts without any weight have no loss either, so any number will
  // do.
  Value TotalWeight(const Values& outputs) const {
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::string& name = part_.results()[i].name;
      if (name.empty() || name != training_.part_weight) continue;
      Value total = b_.Total(b_.Cast(outputs[i], DType::kF64));
      return b_.Select(b_.Equal(total, 0), 1, total);
    }
    return b_.Scalar(DType::kF64, static_cast<double>(count_));
  }

  void AddResults(const Values& outputs) {
    const Value share = b_.Div(1, TotalWeight(outputs));
    for (size_t i = 0; i < outputs.size() && b_.ok(); ++i) {
      Result result = part_.results()[i];
      result.value = outputs[i];
      if (result.tied_to) result.tied_to = sources_[result.tied_to.index()];
      if (summed_.contains(result.name)) {
        result.value = b_.Mul(outputs[i], b_.Cast(share, outputs[i].dtype()));
      }
      if (b_.ok()) whole_.AddResult(std::move(result));
    }
  }

  const Training& training_;
  int64_t count_;
  const Graph& part_;
  Graph& whole_;
  Builder builder_;
  OpBuilder b_;
  std::set<std::string> summed_;  // Names of results.
  Values sources_;                // For each parameter of part_.
};

absl::StatusOr<bool> Accumulate(Program& program, const PassContext& context) {
  if (!HasParts(context)) return false;
  auto whole = std::make_unique<Graph>();
  ABSL_RETURN_IF_ERROR(Accumulator(context, *program.graph, *whole).Run());
  program.graph = std::move(whole);
  return true;
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) {
  registry.AddPass({.name = "weigh_loss",
                    .stage = benday::Stage::kDifferentiate,
                    .order = -10,
                    .run = benday::WeighLoss,
                    .required = true});
  registry.AddPass({.name = "accumulate",
                    .stage = benday::Stage::kDifferentiate,
                    .order = 10,
                    .run = benday::Accumulate,
                    .required = true});
}
