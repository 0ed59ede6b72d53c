#include "core/ir/builder.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "core/ir/internal/compile_budget.h"
#include "core/plugin/registry.h"

namespace benday {
namespace {

// A long list of inputs takes the memory of several nodes.
int64_t WeightOf(const Node& node) {
  constexpr int kInputsPerNode = 32;
  return 1 + node.input_count() / kInputsPerNode;
}

}  // namespace

Value Builder::FailWith(const absl::Status& error) {
  status_.Update(InContext(origin_.source, error));
  return {};
}

Values Builder::EmitAll(std::string_view op, Values inputs, Attributes attrs,
                        std::vector<Region> regions) {
  if (!ok()) return {};
  const OpDef* def = registry_.FindOp(op);
  if (def == nullptr) {
    FailWith(Unsupported("no plugin defines the op '", op, "'"));
    return {};
  }
  if (def->is_macro()) {
    while (!inputs.empty() && !inputs.back()) inputs.pop_back();
  } else {
    for (Value& input : inputs) input = Capture(input);
    if (!ok()) return {};
  }
  Node node(*def, std::move(inputs), std::move(attrs), std::move(regions),
            origin_);
  const bool shared = IsShared(node);
  if (const Node* twin = shared ? FindShared(node) : nullptr) {
    return twin->outputs();
  }
  // The source already names a model's op, but not what it expands to.
  const bool named = def->is_macro() && !origin_.source.empty();
  const auto fail = [&](const absl::Status& error) {
    FailWith(InContext(named ? "" : op, error));
    return Values();
  };

  if (absl::Status status = CheckSignature(node); !status.ok()) {
    return fail(status);
  }
  if (CompileBudget* budget = BudgetOf(*this)) {
    if (absl::Status status = budget->SpendNodes(WeightOf(node));
        !status.ok()) {
      FailWith(status);
      return {};
    }
  }
  if (def->is_macro()) {
    Values outputs = def->decompose(*this, node);
    return ok() ? outputs : Values();
  }
  absl::StatusOr<Types> types = def->infer(node);
  if (!types.ok()) return fail(types.status());
  for (const TensorType& type : *types) {
    if (absl::Status status = type.Validate(); !status.ok()) {
      return fail(status);
    }
    if (type.dtype == DType::kString && !def->takes_strings) {
      return fail(Invalid("it cannot give strings"));
    }
  }
  node.is_checked_ = true;
  if (shared && types->size() == 1 && types->front().rank() == 0) {
    return AddShared(std::move(node), *types)->outputs();
  }
  return graph_.AddNode(std::move(node), *types, before_)->outputs();
}

bool Builder::IsShared(const Node& node) const {
  const auto is_early_scalar = [this](Value input) {
    return input && input.rank() == 0 &&
           (input.producer() == nullptr || shared_.contains(input.producer()));
  };
  return shares_scalars_ && node.input_count() > 0 && node.regions().empty() &&
         !shared_.contains(before_) &&
         std::ranges::all_of(node.inputs(), is_early_scalar);
}

const Node* Builder::FindShared(const Node& node) const {
  const Value least_used = std::ranges::min(
      node.inputs(), {}, [](Value input) { return input.uses().size(); });
  for (const Use& use : least_used.uses()) {
    const Node* other = use.user;
    if (shared_.contains(other) && &other->def() == &node.def() &&
        other->inputs() == node.inputs() && other->attrs() == node.attrs() &&
        other->origin().placement == node.origin().placement) {
      return other;
    }
  }
  return nullptr;
}

Node* Builder::AddShared(Node node, const Types& types) {
  last_shared_ = graph_.AddNode(
      std::move(node), types,
      last_shared_ != nullptr ? last_shared_->next() : graph_.first_node());
  shared_.insert(last_shared_);
  return last_shared_;
}

Value Builder::Emit(std::string_view op, Values inputs, Attributes attrs) {
  return EmitAll(op, std::move(inputs), std::move(attrs)).Get(0);
}

Values Builder::Clone(const Node& node, Values inputs) {
  return EmitAll(node.op(), std::move(inputs), node.attrs(), node.regions());
}

Values Builder::Inline(const Graph& region, const Values& arguments) {
  if (arguments.size() != region.parameters().size()) {
    Fail("a region takes ", region.parameters().size(), " arguments, not ",
         arguments.size());
    return {};
  }
  Values copies(region.value_count());
  for (Value parameter : region.parameters()) {
    copies[parameter.id()] = arguments[parameter.index()];
  }
  const auto copy_of = [&](Value value) {
    return value.constant() != nullptr ? Constant(*value.constant())
                                       : copies[value.id()];
  };
  const Origin outer = origin_;
  for (const Node* node : region.nodes()) {
    origin_ = node->origin();
    if (origin_.source.empty()) origin_.source = outer.source;
    if (origin_.op == nullptr) origin_.op = outer.op;
    if (origin_.placement == Placement()) origin_.placement = outer.placement;
    origin_.role = std::max(origin_.role, outer.role);
    Values inputs;
    for (Value input : node->inputs()) inputs.push_back(copy_of(input));
    const Values outputs = Clone(*node, std::move(inputs));
    for (Value output : node->outputs()) {
      copies[output.id()] = outputs.Get(output.index());
    }
  }
  origin_ = outer;
  Values results;
  for (const Result& result : region.results()) {
    results.push_back(copy_of(result.value));
  }
  return ok() ? results : Values();
}

Value Builder::Constant(const Tensor& tensor) {
  // What a model holds is shared with it, so this is a table that a rule made.
  if (CompileBudget* budget = BudgetOf(*this);
      budget != nullptr && tensor.is_exclusive()) {
    FailWith(budget->SpendBytes(tensor.bytes()));
  }
  return ok() ? graph_.AddConstant(tensor) : Value();
}

Builder::Closure Builder::BuildRegion(
    const Types& parameters,
    const std::function<Values(Builder&, const Values&)>& body) {
  absl::StatusOr<Closure> closure = TryRegion(parameters, body);
  status_.Update(closure.status());
  return std::move(closure).value_or(Closure{std::make_shared<Graph>()});
}

absl::StatusOr<Builder::Closure> Builder::TryRegion(
    const Types& parameters,
    const std::function<Values(Builder&, const Values&)>& body) {
  ABSL_RETURN_IF_ERROR(status_);
  auto region = std::make_shared<Graph>();
  Values arguments;
  for (const TensorType& type : parameters) {
    arguments.push_back(
        region->AddParameter(absl::StrCat("p", arguments.size()), type));
  }
  Builder inner(registry_, *region, context_);
  inner.origin_ = origin_;
  inner.parent_ = this;
  inner.first_capture_ = static_cast<int>(parameters.size());
  for (Value result : body(inner, arguments)) {
    if (Value captured = inner.Capture(result)) {
      region->AddResult({.value = captured});
    } else {
      inner.Fail("a result of a region is missing");
    }
  }
  ABSL_RETURN_IF_ERROR(inner.status_);
  return Closure{region, inner.captures_};
}

// The value that stands for `value` in this builder's graph.
Value Builder::Capture(Value value) {
  if (!value || value.graph() == &graph_) return value;
  if (value.constant() != nullptr) return Constant(*value.constant());
  if (parent_ == nullptr) {
    return FailWith(Internal("a value belongs to another graph"));
  }
  const auto known = std::ranges::find(captures_, value);
  const int index =
      first_capture_ + static_cast<int>(known - captures_.begin());
  if (known != captures_.end()) return graph_.parameters()[index];
  captures_.push_back(value);
  return graph_.AddParameter(absl::StrCat("p", index), value.type());
}

}  // namespace benday
