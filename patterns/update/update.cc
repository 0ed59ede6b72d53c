// Turns a program that gives gradients into one that updates its weights.

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/plugin/plugin.h"
#include "ops/op_builder.h"

namespace benday {
namespace {

struct Trained {
  Value weight;
  Value gradient;
  int group;
};

class UpdateBuilder {
 public:
  UpdateBuilder(const Registry& registry, Graph& graph,
                const Training& training, const OptimizerDef& optimizer)
      : graph_(graph),
        training_(training),
        optimizer_(optimizer),
        builder_(registry, graph),
        b_(builder_) {}

  absl::Status Run() {
    const std::vector<Trained> trained = TakeGradients();
    if (trained.empty()) {
      return Invalid("the loss '", training_.loss,
                     "' depends on none of the weights to train");
    }
    for (Result& result : results_) {
      if (result.name != training_.loss) continue;
      MoveAfter(result.value, "");
      result.value = CheckFinite(result.value, "the loss");
    }
    const Value scale = training_.clip_norm
                            ? ClippingScale(trained, *training_.clip_norm)
                            : Value();
    for (const Trained& each : trained) {
      ABSL_RETURN_IF_ERROR(AddUpdate(each, scale));
    }
    builder_.InsertBefore(nullptr);
    builder_.set_origin({.role = Role::kUpdate});
    results_.push_back({.value = b_.Add(Step(), 1), .tied_to = Step()});
    ABSL_RETURN_IF_ERROR(builder_.status());
    graph_.SetResults(std::move(results_));
    return absl::OkStatus();
  }

 private:
  // Leaves the other results in results_.
  std::vector<Trained> TakeGradients() {
    std::map<std::string, Trained> by_result;
    for (int group = 0; group < std::ssize(training_.groups); ++group) {
      for (const std::string& name : training_.groups[group].weights) {
        by_result[GradientName(name)] = {graph_.FindParameter(name), {}, group};
      }
    }
    std::vector<Trained> trained;
    for (const Result& result : graph_.results()) {
      if (auto found = by_result.find(result.name); found != by_result.end()) {
        trained.push_back(found->second);
        trained.back().gradient = result.value;
      } else {
        results_.push_back(result);
      }
    }
    return trained;
  }

  // Emits right after `value` is computed, while it is still in cache and so
  // that it can be freed at once.
  void MoveAfter(Value value, std::string source) {
    const Node* producer = value.producer();
    builder_.InsertBefore(producer != nullptr ? producer->next() : nullptr);
    builder_.set_origin(
        {std::move(source),
         producer != nullptr ? producer->origin().placement : Placement(),
         Role::kUpdate});
  }

  Value CheckFinite(Value value, std::string what) const {
    return b_.Emit(op::kCheckFinite, value, {{"what", std::move(what)}});
  }

  // What each gradient is multiplied by. The epsilon is PyTorch's.
  Value ClippingScale(const std::vector<Trained>& trained, double bound) {
    Values squares;
    for (const Trained& each : trained) {
      MoveAfter(each.gradient, "");
      Value sum = b_.Total(b_.Square(b_.Widen(each.gradient)));
      squares.push_back(b_.Reshape(b_.Cast(sum, DType::kF64), {1}));
    }
    builder_.InsertBefore(nullptr);
    Value norm = CheckFinite(b_.Sqrt(b_.Total(b_.Concat(squares, 0))),
                             "the norm of the gradients");
    return b_.Min(b_.Div(bound, b_.Add(norm, 1e-6)), 1);
  }

  absl::Status AddUpdate(const Trained& each, Value scale) {
    const std::string& name = each.weight.name();
    MoveAfter(each.gradient, absl::StrCat("update of '", name, "'"));
    UpdateInputs inputs = {
        .weight = each.weight, .gradient = each.gradient, .step = Step()};
    if (scale) {
      builder_.InsertBefore(nullptr);
      inputs.gradient =
          b_.Mul(each.gradient, b_.Cast(scale, each.gradient.dtype()));
    }
    inputs.hyperparameter = [&](std::string_view key) {
      return Variable(HyperparameterName(each.group, key), {DType::kF64, {}});
    };
    ABSL_ASSIGN_OR_RETURN(
        const Hyperparameters values,
        Resolve(optimizer_, training_.groups[each.group].values));
    for (const std::string& slot : optimizer_.state(values)) {
      inputs.state.push_back(
          Variable(StateName(slot, name), each.weight.type()));
    }

    const Values updated = optimizer_.update(builder_, inputs);
    ABSL_RETURN_IF_ERROR(builder_.status());
    for (size_t i = 0; i <= inputs.state.size(); ++i) {
      if (!updated.Get(i)) {
        return Invalid("the optimizer '", optimizer_.name,
                       "' must return the weight and each state tensor");
      }
      results_.push_back(
          {.value = updated[i],
           .tied_to = i == 0 ? each.weight : inputs.state[i - 1]});
    }
    return absl::OkStatus();
  }

  Value Variable(const std::string& name, const TensorType& type) {
    const Value known = graph_.FindParameter(name);
    return known ? known
                 : graph_.AddParameter(name, type, ValueKind::kVariable);
  }

  Value Step() { return Variable(kStepVariable, {DType::kI64, {}}); }

  Graph& graph_;
  const Training& training_;
  const OptimizerDef& optimizer_;
  Builder builder_;
  OpBuilder b_;
  std::vector<Result> results_;
};

absl::StatusOr<bool> AddOptimizer(Program& program,
                                  const PassContext& context) {
  const Training* training = context.training;
  if (training == nullptr || training->optimizer.empty()) return false;
  ABSL_ASSIGN_OR_RETURN(const OptimizerDef* optimizer,
                        context.registry.GetOptimizer(training->optimizer));
  ABSL_RETURN_IF_ERROR(
      UpdateBuilder(context.registry, *program.graph, *training, *optimizer)
          .Run());
  return true;
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) {
  registry.AddPass({.name = "add_optimizer",
                    .stage = benday::Stage::kAddOptimizer,
                    .run = benday::AddOptimizer,
                    .required = true});
}
