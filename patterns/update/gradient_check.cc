// A step can be refused whole only before its first write. To check every
// gradient by then, all must exist at once, which for a large model would take
// as much memory as its weights. But what is not finite mostly starts in the
// loss, and so shows in the very first gradients.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

#include "ops/op_builder.h"
#include "patterns/matchers.h"
#include "patterns/serialize_matmul/vocabulary.h"
#include "patterns/step.h"
#include "patterns/strategy/strategy.h"
#include "patterns/update/passes.h"

namespace benday {
namespace {

// Of the gradients that wait. They stay in the cache.
constexpr int64_t kWaitingBytes = 1 << 20;

// Whether all gradients exist at once in any case.
bool KeepsAll(const Strategy& strategy) {
  return strategy.micro_batches > 1 || strategy.replicas > 1 ||
         strategy.placing != Placing::kNone;
}

// The product that a weight's gradient is, but for its layout and scale.
const Node* ProductOf(Value gradient, int depth = 0) {
  constexpr int kMaxDepth = 4;
  const Node* node = gradient.producer();
  if (node == nullptr || node->origin().role != Role::kBackward) return nullptr;
  if (node->is(op::kMatMul) || node->is(op::kSlicedMatMul)) return node;
  if (depth == kMaxDepth || !PassesOnAGradient(*node)) {
    return nullptr;
  }
  for (const Value input : node->inputs()) {
    if (const Node* product = ProductOf(input, depth + 1)) return product;
  }
  return nullptr;
}

// The user has asked that it never exist whole.
bool IsSliced(Value gradient) {
  const Node* product = ProductOf(gradient);
  return product != nullptr && product->attrs().GetBool("right_gradient");
}

// The gradient that a weight's was multiplied from, or else the weight's own.
Value SourceOf(Value gradient) {
  const Node* node = ProductOf(gradient);
  if (node == nullptr) return gradient;
  for (Value factor : node->inputs()) {
    // Views of forward values are made in the backward pass too.
    Value origin = factor;
    while (origin.producer() != nullptr &&
           origin.producer()->is(op::kReshape)) {
      origin = origin.producer()->input();
    }
    if (origin.producer() != nullptr &&
        origin.producer()->origin().role == Role::kBackward) {
      return origin;
    }
  }
  return gradient;
}

}  // namespace

GradientCheck CheckGradients(Builder& builder, const PassContext& context,
                             const Values& gradients,
                             const std::vector<std::string>& weights) {
  const OpBuilder b(builder);
  std::vector<int64_t> positions(builder.graph().node_count());
  int64_t count = 0;
  for (const Node* node : builder.graph().nodes())
    positions[node->id()] = count++;
  const auto position = [&](size_t i) {
    const Node* producer = gradients[i].producer();
    return producer != nullptr ? positions[producer->id()] : count;
  };
  std::vector<size_t> order(gradients.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, position);

  GradientCheck check = {.covers = std::vector<bool>(gradients.size())};
  const int64_t room = context.savings.arena_target ? 0 : kWaitingBytes;
  int64_t bytes = 0;
  Values squares;
  for (size_t rank = 0; rank < order.size(); ++rank) {
    const size_t i = order[rank];
    bytes += gradients[i].type().bytes();
    const bool is_beside = rank > 0 && position(i) == position(order[rank - 1]);
    check.covers[i] =
        (KeepsAll(StrategyOf(context)) || bytes <= room || is_beside) &&
        !IsSliced(gradients[i]);
    if (!check.covers[i] && rank > 0) break;
    const Value checked =
        check.covers[i] ? gradients[i] : SourceOf(gradients[i]);
    check.covers[i] = checked == gradients[i];
    if (!is_beside) EmitAfter(builder, checked);
    builder.set_origin({absl::StrCat("check of '", weights[i], "'"),
                        builder.origin().placement, Role::kUpdate,
                        check.covers[i] ? weights[i] : ""});
    // A square that overflows would spoil Adam's state, so it is refused too.
    const Value sum = b.Total(b.Square(b.Widen(checked)));
    squares.push_back(b.Reshape(b.Cast(sum, DType::kF32), {1}));
    if (!check.covers[i]) break;
  }
  if (KeepsAll(StrategyOf(context))) builder.InsertBefore(nullptr);
  builder.set_origin(
      {.source = "the check of the gradients", .role = Role::kUpdate});
  check.result = b.Emit(op::kCheckFinite, b.Total(b.Concat(squares, 0)),
                        {{"what", kGradientCheck}});
  return check;
}

}  // namespace benday
