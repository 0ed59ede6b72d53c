// The members of Builder that compute values at compile time.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/string_elements.h"
#include "core/ir/builder.h"
#include "core/ir/internal/compile_budget.h"
#include "core/ir/internal/cone.h"
#include "core/plugin/registry.h"

namespace benday {
namespace {

// An input with no more elements than a shape has is taken for a setting.
constexpr int64_t kMaxSettingSize = kMaxRank;

// Whether many different inputs are likely to give it the same result.
bool Summarizes(const Node& node) {
  return node.def().reduces || node.def().effort != Effort::kOnePass ||
         !node.regions().empty();
}

}  // namespace

std::optional<Tensor> Builder::Evaluate(Value value, std::string_view what,
                                        const Values& kept) {
  if (!value) Fail(what, " is missing");
  if (!ok()) return std::nullopt;
  absl::StatusOr<Tensor> tensor = Compute(value, /*specialize=*/true, kept);
  if (tensor.ok()) return *std::move(tensor);
  if (absl::IsFailedPrecondition(tensor.status())) {
    FailWith(Tagged(Unsupported(what, " must be known at compile time, but ",
                                tensor.status().message()),
                    kUnknownValueTag));
  } else {
    FailWith(tensor.status());
  }
  return std::nullopt;
}

std::optional<Tensor> Builder::EvaluateIfConstant(Value value) {
  if (!ok() || !value) return std::nullopt;
  absl::StatusOr<Tensor> tensor = Compute(value, /*specialize=*/false);
  if (!tensor.ok()) return std::nullopt;
  return *std::move(tensor);
}

// A value that no node of this graph produces. One that cannot be known is a
// kFailedPrecondition.
absl::StatusOr<Tensor> Builder::ComputeLeaf(Value value, bool specialize) {
  if (const Tensor* constant = value.constant()) {
    if (constant->has_data()) return *constant;
    return absl::FailedPreconditionError("it depends on a weight");
  }
  if (parent_ != nullptr) {
    if (value.graph() != &graph_) return parent_->Compute(value, specialize);
    if (value.index() < first_capture_) {
      return absl::FailedPreconditionError("it changes inside a loop");
    }
    const Value captured = captures_[value.index() - first_capture_];
    if (specialize && captured.size() > kMaxSettingSize &&
        ShouldMeasure(captured)) {
      return absl::FailedPreconditionError(
          "it depends on data inside a loop or a branch");
    }
    return parent_->Compute(captured, specialize);
  }
  if (context_ != nullptr &&
      (value.is(VariableKind::kFrozen) ||
       (specialize && value.kind() == ValueKind::kInput))) {
    return context_->Specialize(value);
  }
  return absl::FailedPreconditionError(
      absl::StrCat("it depends on the values of '", value.name(), "'"));
}

// Plain arithmetic on settings is cheaper to specialise on.
bool Builder::ShouldMeasure(Value value) const {
  if (parent_ != nullptr) {
    return value.graph() != &graph_ && parent_->ShouldMeasure(value);
  }
  const auto is_known = [&](Value x) { return computed_.contains(x.id()); };
  if (context_ == nullptr || !context_->CanMeasure() || is_known(value)) {
    return false;
  }
  const auto is_data = [&](Value x) {
    if (is_known(x) || x.is(VariableKind::kFrozen)) return false;
    return x.is_parameter() &&
           (x.variable() != nullptr || x.size() > kMaxSettingSize);
  };
  std::set<const Node*> from_inputs;
  const auto is_from_input = [&](Value x) {
    return !is_known(x) && (x.kind() == ValueKind::kInput ||
                            from_inputs.contains(x.producer()));
  };
  for (const Node* node : ConeOf(value, is_known)) {
    if (std::ranges::any_of(node->inputs(), is_data)) return true;
    if (std::ranges::none_of(node->inputs(), is_from_input)) continue;
    if (Summarizes(*node)) return true;
    from_inputs.insert(node);
  }
  return value.variable() != nullptr && is_data(value);
}

absl::StatusOr<Tensor> Builder::Compute(Value value, bool specialize,
                                        const Values& kept) {
  if (value.graph() != &graph_) return ComputeLeaf(value, specialize);
  if (specialize && ShouldMeasure(value)) {
    ABSL_ASSIGN_OR_RETURN(Tensor measured, context_->Measure(value, kept));
    return computed_[value.id()] = std::move(measured);
  }

  // Finds the nodes to run, and so whether all leaves are known, before running
  // any. No recursion, since a chain can be as long as the model.
  std::vector<const Node*> order;
  std::set<const Node*> seen;
  std::vector<std::pair<Value, bool>> stack = {{value, false}};
  while (!stack.empty()) {
    const auto [current, inputs_done] = stack.back();
    stack.pop_back();
    const Node* node = current.producer();
    if (inputs_done) {
      order.push_back(node);
    } else if (computed_.contains(current.id())) {
      continue;
    } else if (node == nullptr) {
      ABSL_ASSIGN_OR_RETURN(Tensor leaf, ComputeLeaf(current, specialize));
      computed_[current.id()] = std::move(leaf);
    } else if (seen.insert(node).second) {
      stack.emplace_back(current, true);
      for (Value input : node->inputs()) stack.emplace_back(input, false);
    }
  }

  CompileBudget own_budget;
  CompileBudget* budget = BudgetOf(*this);
  if (budget == nullptr) budget = &own_budget;
  const Evaluator* evaluate = registry_.FindEvaluator();
  for (const Node* node : order) {
    if (evaluate == nullptr) {
      return Unsupported("no plugin evaluates constants");
    }
    ABSL_RETURN_IF_ERROR(budget->SpendOnComputing(*node));
    const StringScope strings;
    std::vector<Tensor> inputs;
    for (Value input : node->inputs()) inputs.push_back(computed_[input.id()]);
    absl::StatusOr<std::vector<Tensor>> outputs =
        (*evaluate)(registry_, *node, inputs);
    if (absl::IsUnimplemented(outputs.status()) && node->def().decompose) {
      outputs = ComputeByDecomposing(*node, inputs);
    }
    ABSL_RETURN_IF_ERROR(outputs.status());
    for (Value output : node->outputs()) {
      const Tensor& tensor = (*outputs)[output.index()];
      ABSL_ASSIGN_OR_RETURN(Tensor own, tensor.dtype() == DType::kString
                                            ? tensor.Clone()
                                            : tensor);
      computed_[output.id()] = std::move(own);
    }
  }
  return computed_[value.id()];
}

absl::StatusOr<std::vector<Tensor>> Builder::ComputeByDecomposing(
    const Node& node, const std::vector<Tensor>& inputs) const {
  Graph scratch;
  Builder b(registry_, scratch, context_);
  Values constants;
  for (const Tensor& input : inputs)
    constants.push_back(scratch.AddConstant(input));
  const Node* copy = b.Clone(node, constants).Get(0).producer();
  const Values outputs = b.ok() ? node.def().decompose(b, *copy) : Values();
  ABSL_RETURN_IF_ERROR(b.status());
  std::vector<Tensor> tensors;
  for (Value output : outputs) {
    ABSL_ASSIGN_OR_RETURN(tensors.emplace_back(), b.Compute(output, false));
  }
  return tensors;
}

}  // namespace benday
