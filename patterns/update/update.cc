// Turns a program that gives gradients into one that updates its weights.

#include <algorithm>
#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/plugin/plugin.h"
#include "ops/op_builder.h"
#include "patterns/step.h"
#include "patterns/update/passes.h"

namespace benday {
namespace {

struct Trained {
  Value weight;
  Value gradient;
  int group;
  Value clip;   // The factor of its clipping group, or null.
  Value check;  // What its update must follow, or null.
};

class UpdateBuilder {
 public:
  UpdateBuilder(const PassContext& context, Graph& graph,
                const OptimizerDef& optimizer)
      : context_(context),
        graph_(graph),
        training_(*context.training),
        optimizer_(optimizer),
        builder_(context.registry, graph),
        b_(builder_) {
    builder_.ShareScalars();
  }

  absl::Status Run() {
    std::vector<Trained> trained = TakeGradients();
    if (trained.empty() && training_.checked) {
      return Invalid("the loss depends on none of the weights to train");
    }
    for (Result& result : results_) {
      if (result.name != training_.loss) continue;
      MoveAfter(result.value, "");
      result.value = CheckFinite(result.value, kLossCheck);
    }
    ABSL_RETURN_IF_ERROR(CheckNoneIsAssigned(trained));
    for (const ClipGroup& group : training_.clip_groups) {
      ABSL_RETURN_IF_ERROR(Clip(group, trained));
    }
    // Clipping has checked them all.
    if (training_.checked && training_.clip_groups.empty()) Check(trained);
    for (const Trained& each : trained) ABSL_RETURN_IF_ERROR(AddUpdate(each));
    ABSL_RETURN_IF_ERROR(ShowVariables());
    builder_.InsertBefore(nullptr);
    builder_.set_origin({.role = Role::kUpdate});
    results_.push_back({.value = b_.Add(Step(), 1), .tied_to = Step()});
    ABSL_RETURN_IF_ERROR(builder_.status());
    graph_.SetResults(std::move(results_));
    graph_.EraseUnused();
    return absl::OkStatus();
  }

 private:
  // Leaves the other results in results_.
  std::vector<Trained> TakeGradients() {
    std::map<std::string, Trained> by_weight;
    for (int group = 0; group < std::ssize(training_.groups); ++group) {
      for (const std::string& name : training_.groups[group].weights) {
        by_weight[name] = {graph_.FindParameter(name), {}, group};
      }
    }
    std::vector<Trained> trained;
    for (const Result& result : graph_.results()) {
      if (auto found = by_weight.find(result.gradient_of);
          found != by_weight.end()) {
        trained.push_back(found->second);
        trained.back().gradient = result.value;
      } else if (result.name == kDivisorResult) {
        divisor_ = result.value;
      } else {
        results_.push_back(result);
      }
    }
    return trained;
  }

  // Emits right after `value` is computed, while it is still in cache and so
  // that it can be freed at once.
  void MoveAfter(Value value, const std::string& weight) {
    EmitAfter(builder_, value);
    builder_.set_origin(
        {weight.empty() ? "" : absl::StrCat("update of '", weight, "'"),
         builder_.origin().placement, Role::kUpdate, weight});
  }

  Value CheckFinite(Value value, std::string what) const {
    if (!training_.checked) return value;
    return b_.Emit(op::kCheckFinite, value, {{"what", std::move(what)}});
  }

  void Check(std::vector<Trained>& trained) {
    Values gradients;
    std::vector<std::string> names;
    for (const Trained& each : trained) {
      gradients.push_back(each.gradient);
      names.push_back(each.weight.name());
    }
    const GradientCheck check =
        CheckGradients(builder_, context_, gradients, names);
    results_.push_back({check.result, kUnsoundResult});
    for (size_t i = 0; i < trained.size(); ++i) {
      if (check.covers[i]) trained[i].check = check.result;
    }
  }

  absl::Status Clip(const ClipGroup& group, std::vector<Trained>& trained) {
    const std::set<std::string> names(group.weights.begin(),
                                      group.weights.end());
    Values squares;
    for (const Trained& each : trained) {
      if (!names.contains(each.weight.name())) continue;
      MoveAfter(each.gradient, each.weight.name());
      ABSL_ASSIGN_OR_RETURN(const UpdateInputs in, InputsFor(each));
      const Value clipped =
          optimizer_.clipped ? optimizer_.clipped(builder_, in) : in.gradient;
      // Dividing the sum saves a pass, and leaves a sparse gradient sparse.
      const bool is_gradient = clipped == in.gradient;
      const Value terms = b_.Widen(is_gradient ? in.raw_gradient : clipped);
      Value sum = b_.Cast(b_.Total(b_.Square(terms)), DType::kF64);
      if (is_gradient) sum = b_.Div(sum, b_.Square(in.divisor));
      squares.push_back(b_.Reshape(OverAllGroups(each.weight, sum), {1}));
    }
    if (squares.empty()) return absl::OkStatus();
    builder_.InsertBefore(nullptr);
    builder_.set_origin({.source = "clipping", .role = Role::kUpdate});
    const Value norm =
        CheckFinite(b_.Sqrt(b_.Total(b_.Concat(squares, 0))), kGradientCheck);
    // A division by zero would fail the run on a device that checks for it.
    const Value padded = b_.Add(norm, group.epsilon);
    const Value clip = b_.Min(
        b_.Div(group.bound, b_.Select(b_.Equal(padded, 0), 1, padded)), 1);
    for (Trained& each : trained) {
      if (names.contains(each.weight.name())) each.clip = clip;
    }
    return builder_.status();
  }

  // Every replica must clip by the same norm, or their shared weights part.
  Value OverAllGroups(Value weight, Value squares) const {
    const Strategy& strategy = StrategyOf(context_);
    const auto own = strategy.weight_groups.find(weight.name());
    if (own == strategy.weight_groups.end()) return squares;
    return b_.Div(b_.Emit(op::kAllReduce, squares,
                          {{"replicas", int64_t{strategy.replicas}}}),
                  static_cast<double>(own->second.size));
  }

  absl::StatusOr<UpdateInputs> InputsFor(const Trained& each) {
    const WeightGroup& group = training_.groups[each.group];
    UpdateInputs in = {
        .weight = each.weight,
        .step = Step(),
        .raw_gradient = each.gradient,
        .loss_scale = LossScale(builder_, training_),
        .divisor = divisor_ ? divisor_ : b_.Scalar(DType::kF64, 1)};
    in.gradient_scale = b_.Div(1, in.divisor);
    if (optimizer_.clipped) {
      in.clip = each.clip;
    } else if (each.clip) {
      in.gradient_scale = b_.Mul(in.gradient_scale, each.clip);
    }
    const Value wide = b_.Widen(each.gradient);
    in.gradient = b_.Mul(wide, b_.Cast(in.gradient_scale, wide.dtype()));
    ABSL_ASSIGN_OR_RETURN(in.values, Resolve(optimizer_, group.values));
    in.hyperparameter = [this, &group, index = each.group,
                         values = in.values](std::string_view key) {
      const auto known = values.find(key);
      if (known == values.end()) return b_.Fail("no setting is named ", key);
      return group.constants.contains(key)
                 ? b_.Scalar(DType::kF64, known->second)
                 : Variable(graph_, HyperparameterName(index, key),
                            {DType::kF64, {}}, {VariableKind::kHyperparameter});
    };
    for (const StateSlot& slot : optimizer_.state(in.values)) {
      in.state.push_back(
          Variable(graph_, StateName(slot.name, each.weight.name()),
                   StateType(training_, slot, each.weight.type()),
                   {VariableKind::kSlot, each.weight.name()}));
    }
    return in;
  }

  absl::Status AddUpdate(const Trained& each) {
    MoveAfter(each.gradient, each.weight.name());
    if (each.clip) builder_.InsertBefore(nullptr);
    if (each.check) builder_.InsertBefore(each.check.producer()->next());
    ABSL_ASSIGN_OR_RETURN(const UpdateInputs inputs, InputsFor(each));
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

  absl::Status CheckNoneIsAssigned(const std::vector<Trained>& trained) const {
    std::vector<bool> assigned(graph_.parameters().size());
    for (const Result& result : results_) {
      if (result.tied_to) assigned[result.tied_to.index()] = true;
    }
    for (const Trained& each : trained) {
      if (!assigned[each.weight.index()]) continue;
      return Invalid("'", each.weight.name(),
                     "' cannot train, since the model ",
                     "updates it too, as a running statistic; freeze it");
    }
    return absl::OkStatus();
  }

  absl::Status ShowVariables() {
    for (const std::string& name : training_.shown) {
      Value value = graph_.FindParameter(name);
      if (!value) return Invalid("the step has no variable '", name, "'");
      const auto tied = std::ranges::find(results_, value, &Result::tied_to);
      if (tied != results_.end()) value = tied->value;
      results_.push_back({value, UpdatedName(name)});
    }
    return absl::OkStatus();
  }

  Value Step() {
    return Variable(graph_, kStepVariable, {DType::kI64, {}},
                    {VariableKind::kCounter});
  }

  const PassContext& context_;
  Graph& graph_;
  const Training& training_;
  const OptimizerDef& optimizer_;
  Builder builder_;
  OpBuilder b_;
  Value divisor_;  // Null for 1.
  std::vector<Result> results_;
};

absl::StatusOr<bool> AddOptimizer(Program& program,
                                  const PassContext& context) {
  const Training* training = context.training;
  if (training == nullptr || training->optimizer.empty()) return false;
  ABSL_ASSIGN_OR_RETURN(const OptimizerDef* optimizer,
                        context.registry.GetOptimizer(training->optimizer));
  ABSL_RETURN_IF_ERROR(
      UpdateBuilder(context, *program.graph, *optimizer).Run());
  return true;
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) {
  registry.AddPass({.name = "add_optimizer",
                    .section = benday::Section::kAddOptimizer,
                    .before = {benday::kOtherPasses},
                    .run = benday::AddOptimizer,
                    .required = true,
                    .summary = "Clips or checks the gradients, and updates "
                               "each weight right after its own"});
  benday::AddWatching(registry);
}
