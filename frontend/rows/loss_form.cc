#include "frontend/rows/loss_form.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <ranges>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "frontend/model_queries.h"
#include "frontend/rows/fixed_divisors.h"
#include "frontend/rows/row_flow.h"
#include "frontend/rows/traced_model.h"
#include "ops/losses/vocabulary.h"

namespace benday {
namespace {

using Kind = RowFlow::Kind;
using Form = RowSum::Form;

// Rows to try an open batch axis with. No other axis is likely to have as many.
constexpr int64_t kTrialRows = 13;

// In the sums that are learned. Above 1, the loss is not linear.
constexpr int kNonlinear = 2;

std::optional<Form> FormOf(const ModelNode& node) {
  const bool averages = absl::AsciiStrToLower(node.attrs.GetString(
                            "reduction", "mean")) == "mean";
  if (IsOp(&node,
           {"Einsum", "MatMul", "ReduceL1", "ReduceSum", "ReduceSumSquare"}) ||
      (IsOp(&node, {"Gemm"}) && node.inputs.size() == 2)) {
    return Form::kSum;
  }
  if (IsOp(&node, {"ReduceL2"})) return Form::kRootOfSum;
  if (IsOp(&node, {"ReduceMean"})) return Form::kMean;
  if (IsOp(&node, {"NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"}) ||
      node.OpKey() == "ai.graphcore.Nll") {
    return averages ? Form::kMeanOfLabels : Form::kSumOfLabels;
  }
  if (IsOneOf(node.OpKey(), {"ai.graphcore.IdentityLoss", "ai.graphcore.L1"})) {
    return averages ? Form::kMean : Form::kSum;
  }
  if (node.domain == loss_op::kDomain) return Form::kStock;
  return std::nullopt;
}

// Whether a factor on the first input is one on the output.
bool PassesFactor(const ModelNode& node) {
  return IsOp(&node, {"Cast", "Div", "Expand", "Flatten", "Identity", "Mul",
                      "Neg", "ReduceMean", "ReduceSum", "Reshape", "Squeeze",
                      "Transpose", "Unsqueeze"});
}

absl::Status Mixes(std::string_view node) {
  return Invalid(node, " ties its rows together other than by a sum or a mean");
}

class FormFinder {
 public:
  FormFinder(const Registry& registry, const Model& model,
             const std::string& loss, const Variables& variables,
             const Parts& parts)
      : registry_(registry),
        model_(model),
        loss_(loss),
        variables_(variables),
        parts_(parts),
        rows_(parts.fixed_rows.value_or(kTrialRows)) {}

  absl::StatusOr<LossForm> Find() {
    ABSL_ASSIGN_OR_RETURN(traced_, Trace(rows_));
    const std::set<std::string> inputs = parts_.InputsWithRows();
    // One row shows in no shape, so there the model's own ops have to tell.
    flows_ = FollowRows(registry_, traced_->graph(),
                        rows_ > 1 ? inputs : std::set<std::string>(),
                        std::max<int64_t>(rows_, 2));
    if (const RowFlow flow = FlowOf(loss_); flow.kind == Kind::kMixed) {
      return Mixes(flow.mixer->origin().source);
    }
    for (const std::string& input : inputs) kinds_[input] = Kind::kRows;
    const std::set<std::string> reached = ReadForLoss();
    for (const ModelNode& node : model_.graph.nodes) {
      MarkShapes(node);
      if (std::ranges::none_of(node.outputs, [&](const std::string& output) {
            return reached.contains(output);
          })) {
        continue;
      }
      ABSL_RETURN_IF_ERROR(Visit(node));
    }
    if (KindOf(loss_) == Kind::kRows) return Invalid("it is of one row");
    form_.linear = degrees_[loss_] < kNonlinear;
    return std::move(form_);
  }

 private:
  absl::StatusOr<TracedModel> Trace(int64_t rows) const {
    ABSL_ASSIGN_OR_RETURN(const TensorMap inputs, parts_.Example(rows));
    return TracedModel::Create(registry_, model_, {loss_}, inputs, variables_);
  }

  RowFlow FlowOf(const std::string& tensor) const {
    const Value value = traced_->Find(tensor);
    return value ? flows_[value.id()] : RowFlow();
  }

  Kind KindOf(const std::string& tensor) const {
    const auto found = kinds_.find(tensor);
    return found == kinds_.end() ? Kind::kShared : found->second;
  }

  // A CastLike needs only the type of its second input.
  static std::vector<std::string> ElementsRead(const ModelNode& node) {
    if (ReadsOnlyShape(node)) return {};
    if (IsOp(&node, {"CastLike"})) return {node.inputs[0]};
    std::vector<std::string> reads = node.Reads();
    std::erase(reads, "");
    return reads;
  }

  // The tensors whose elements the loss depends on.
  std::set<std::string> ReadForLoss() const {
    std::set<std::string> reached = {loss_};
    for (const ModelNode& node : std::views::reverse(model_.graph.nodes)) {
      for (const std::string& output : node.outputs) {
        if (!reached.contains(output)) continue;
        for (std::string& read : ElementsRead(node)) {
          reached.insert(std::move(read));
        }
      }
    }
    return reached;
  }

  void MarkShapes(const ModelNode& node) {
    if (ReadsOnlyShape(node) ||
        std::ranges::any_of(node.Reads(), [&](const std::string& read) {
          return from_shapes_.contains(read);
        })) {
      from_shapes_.insert(node.outputs.begin(), node.outputs.end());
    }
  }

  absl::Status Visit(const ModelNode& node) {
    Kind kind = Kind::kShared;
    for (const std::string& read : ElementsRead(node)) {
      if (kind != Kind::kRows && KindOf(read) != Kind::kShared) {
        kind = KindOf(read);
      }
    }
    if (kind == Kind::kTotal) ABSL_RETURN_IF_ERROR(AfterSums(node));
    if (kind == Kind::kRows) ABSL_RETURN_IF_ERROR(PassFactors(node));
    for (const std::string& output : node.outputs) kinds_[output] = kind;
    if (kind != Kind::kRows) return absl::OkStatus();
    if (CombinesRows(node)) return AddSum(node);
    for (const std::string& output : node.outputs) {
      if (rows_ == 1 || !traced_->Find(output)) continue;
      const RowFlow flow = FlowOf(output);
      if (flow.kind == Kind::kShared) kinds_[output] = Kind::kShared;
      if (flow.kind == Kind::kTotal ||
          (flow.scaled && !factors_.contains(output))) {
        return Mixes(node.Describe());  // Within the op, or its subgraph.
      }
    }
    return absl::OkStatus();
  }

  bool CombinesRows(const ModelNode& node) const {
    if (rows_ > 1) return FlowOf(node.outputs[0]).kind == Kind::kTotal;
    if (!FormOf(node)) return false;
    const Value input = traced_->Find(node.inputs[0]);
    const Value output = traced_->Find(node.outputs[0]);
    if (!node.op_type.starts_with("Reduce")) return output.rank() == 0;
    const Ints axes = ReducedAxes(model_.graph, node).value_or(Ints{1});
    const bool over_first = axes.empty() || std::ranges::count(axes, 0) > 0 ||
                            std::ranges::count(axes, -input.rank()) > 0;
    return over_first && (output.size() == 1 || input.dim(0) == 1);
  }

  absl::Status AddSum(const ModelNode& node) {
    const std::optional<Form> form = FormOf(node);
    if (!form) return Mixes(node.Describe());
    const std::string& output = node.outputs[0];
    RowSum sum = {.form = *form, .learned = FlowOf(output).learned};
    if (*form == Form::kMeanOfLabels || *form == Form::kSumOfLabels) {
      sum.input = 1;
    }
    while (KindOf(node.inputs[sum.input]) != Kind::kRows) {
      if (++sum.input == std::ssize(node.inputs)) return Mixes(node.Describe());
    }
    const RowFlow rows = FlowOf(node.inputs[sum.input]);
    sum.axis = rows.axis;
    sum.step = rows.step;
    if (parts_.fixed_rows &&
        (*form == Form::kSum || *form == Form::kSumOfLabels)) {
      ABSL_ASSIGN_OR_RETURN(
          sum.per_part,
          IsDividedByBatchSize(model_.graph, node, rows_,
                               traced_->Find(node.inputs[0]).size() / rows_));
    }
    int degree = sum.learned ? (*form == Form::kRootOfSum ? kNonlinear : 1) : 0;
    if (const auto found = factors_.extract(output))
      sum.factors = found.mapped();
    for (const Factor& factor : sum.factors) {
      degree += degrees_[factor.tensor] * (factor.divides ? kNonlinear : 1);
    }
    degrees_[output] = std::min(degree, kNonlinear);
    kinds_[output] = Kind::kTotal;
    form_.sums[output] = std::move(sum);
    return absl::OkStatus();
  }

  // For a node that reads rows. A total may only scale them, on their way to a
  // sum, which can then apply it instead.
  absl::Status PassFactors(const ModelNode& node) {
    std::vector<Factor> factors;
    const std::vector<std::string> reads = ElementsRead(node);
    for (size_t i = 0; i < reads.size(); ++i) {
      const Value value = traced_->Find(reads[i]);
      const bool is_number = value && value.size() == 1;
      bool is_total = KindOf(reads[i]) == Kind::kTotal;
      if (is_number && IsFloat(value.dtype()) &&
          KindOf(reads[i]) == Kind::kShared) {
        ABSL_ASSIGN_OR_RETURN(is_total, FollowsRowCount(reads[i]));
      }
      const bool multiplies = IsOp(&node, {"Mul"}) && reads.size() == 2;
      if (is_total) {
        const bool divides =
            IsOp(&node, {"Div"}) && reads.size() == 2 && i == 1;
        if (!is_number || !(multiplies || divides) ||
            value.rank() > traced_->Find(reads[1 - i]).rank()) {
          return Mixes(node.Describe());
        }
        factors.push_back({reads[i], divides});
        form_.factored[node.outputs[0]] = 1 - static_cast<int>(i);
      } else if (const auto found = factors_.find(reads[i]);
                 found != factors_.end()) {
        if (!PassesFactor(node) || (i > 0 && !multiplies)) {
          return Mixes(node.Describe());
        }
        factors.insert(factors.end(), found->second.begin(),
                       found->second.end());
      }
    }
    if (!factors.empty()) factors_[node.outputs[0]] = std::move(factors);
    return absl::OkStatus();
  }

  absl::Status AfterSums(const ModelNode& node) {
    int highest = 0;
    int sum = 0;
    for (const std::string& read : ElementsRead(node)) {
      if (KindOf(read) == Kind::kShared) {
        ABSL_ASSIGN_OR_RETURN(const bool follows, FollowsRowCount(read));
        if (follows && !node.Subgraphs().empty()) return Mixes(node.Describe());
      }
      highest = std::max(highest, degrees_[read]);
      sum += degrees_[read];
    }
    int degree = highest * kNonlinear;
    if (IsOp(&node, {"Mul"})) degree = sum;
    if (IsOp(&node, {"Add", "Concat", "Mean", "Sub", "Sum"}) ||
        (IsOp(&node, {"Where"}) && degrees_[node.inputs[0]] == 0) ||
        (PassesFactor(node) && sum == degrees_[node.inputs[0]])) {
      degree = highest;
    }
    for (const std::string& output : node.outputs) {
      degrees_[output] = std::min(degree, kNonlinear);
    }
    form_.after_sums.insert(node.outputs[0]);
    return absl::OkStatus();
  }

  // Whether a tensor that reads no row's elements changes with their number.
  absl::StatusOr<bool> FollowsRowCount(const std::string& tensor) {
    if (parts_.fixed_rows || !from_shapes_.contains(tensor)) return false;
    if (form_.row_counts.contains(tensor) ||
        form_.from_row_counts.contains(tensor)) {
      return true;
    }
    if (!doubled_) {
      ABSL_ASSIGN_OR_RETURN(doubled_, Trace(2 * rows_));
    }
    const std::optional<Tensor> once = traced_->Constant(tensor);
    const std::optional<Tensor> twice = doubled_->Constant(tensor);
    if (once && twice && *once == *twice) return false;
    if (once && twice && once->size() == 1 && twice->size() == 1 &&
        twice->DoubleAt(0) == 2 * once->DoubleAt(0)) {
      form_.row_counts.insert(tensor);
      return true;
    }
    const ModelNode* node = model_.graph.FindProducer(tensor);
    if (ReadsOnlyShape(*node) || node->outputs.size() > 1 ||
        !node->Subgraphs().empty()) {
      return Invalid(node->Describe(),
                     " makes it depend on the number of rows");
    }
    bool follows = false;
    for (const std::string& read : ElementsRead(*node)) {
      ABSL_ASSIGN_OR_RETURN(const bool this_one, FollowsRowCount(read));
      follows |= this_one;
    }
    if (follows) form_.from_row_counts.insert(tensor);
    return follows;
  }

  const Registry& registry_;
  const Model& model_;
  const std::string& loss_;
  const Variables& variables_;
  const Parts& parts_;
  const int64_t rows_;

  std::optional<TracedModel> traced_;
  std::optional<TracedModel> doubled_;  // With twice the rows.
  std::vector<RowFlow> flows_;

  std::map<std::string, Kind> kinds_;
  std::map<std::string, int> degrees_;
  std::map<std::string, std::vector<Factor>> factors_;  // Yet to be applied.
  std::set<std::string> from_shapes_;
  LossForm form_;
};

}  // namespace

absl::StatusOr<LossForm> FindLossForm(const Registry& registry,
                                      const Model& model,
                                      const std::string& loss,
                                      const Variables& variables,
                                      const Parts& parts) {
  absl::StatusOr<LossForm> form =
      FormFinder(registry, model, loss, variables, parts).Find();
  if (form.ok() || parts.fixed_rows != 1) return form;
  // A model of one row cannot tie rows together, whatever it does with the one.
  return LossForm{
      .sums = {
          {loss,
           {.form = Form::kValueOfRow, .learned = true, .per_part = true}}}};
}

}  // namespace benday
