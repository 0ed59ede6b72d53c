// (x - mean(x)) / sqrt(variance(x) + epsilon), as files before opset 17 have
// it, and x / sqrt(mean(x^2) + epsilon). The scale and the bias then join one
// at a time.

#include <cmath>
#include <optional>

#include "ops/composites/vocabulary.h"
#include "ops/op_builder.h"
#include "patterns/matchers.h"
#include "patterns/recognize/rules.h"

namespace benday::recognize {
namespace {

// If an input of `user` is a mean over the last axis: the sum behind it.
const Node* RowSumOfMean(const Node& user, int input) {
  const Node* mean = user.ProducerOf(input, op::kDiv);
  const Node* sum = mean ? mean->ProducerOf(0, op::kReduceSum) : nullptr;
  if (sum == nullptr) return nullptr;
  const Value x = sum->input();
  const bool matches =
      sum->attrs().GetInts("axes") == Ints{x.rank() - 1} &&
      mean->input(1).scalar() == static_cast<double>(x.dim(-1));
  return matches ? sum : nullptr;
}

// The epsilon, if `root` is sqrt(mean(centred^2) + epsilon).
std::optional<double> EpsilonOf(const Node* root, Value centred) {
  const Node* add = root ? root->ProducerOf(0, op::kAdd) : nullptr;
  if (add == nullptr) return std::nullopt;
  const int side = add->input(0).scalar() ? 1 : 0;
  const Node* sum = RowSumOfMean(*add, side);
  const Node* square = sum ? sum->ProducerOf(0, op::kMul) : nullptr;
  if (square == nullptr || square->inputs() != Values{centred, centred}) {
    return std::nullopt;
  }
  return add->input(1 - side).scalar();
}

// The sqrt that `node` divides by, directly or through a reciprocal.
const Node* Divisor(const Node& node) {
  if (node.is(op::kDiv)) return node.ProducerOf(1, op::kSqrt);
  const Node* inverse = node.ProducerOf(1, op::kDiv);
  if (inverse == nullptr || inverse->input(0).scalar() != 1) return nullptr;
  return inverse->ProducerOf(1, op::kSqrt);
}

// Makes a row that `node` applies to a norm into its input `slot`.
Value Absorb(OpBuilder b, const Node& node, op::Key key, int slot) {
  for (const int side : {0, 1}) {
    const Node* norm = SoleProducer(node, side, key);
    if (norm == nullptr || norm->output() != node.input(side)) continue;
    const Value row = node.input(1 - side);
    const int64_t width = norm->output().dim(-1);
    if (row.size() != width || row.dim(-1) != width ||
        node.output().type() != norm->output().type() ||
        (key == op::kLayerNorm && SplatOf(norm->input(2)) != 0) ||
        (slot == 1 && SplatOf(norm->input(1)) != 1)) {
      continue;
    }
    Values inputs = norm->inputs();
    inputs[slot] = b.Reshape(row, {width});
    return b.Emit(key, inputs, norm->attrs());
  }
  return {};
}

}  // namespace

Value LayerNorm(OpBuilder b, const Node& div_or_mul) {
  const Node* centre = div_or_mul.ProducerOf(0, op::kSub);
  const Node* sum = centre ? RowSumOfMean(*centre, 1) : nullptr;
  if (sum == nullptr) return {};
  const Value x = centre->input(0);
  const std::optional<double> epsilon =
      EpsilonOf(Divisor(div_or_mul), centre->output());
  if (!epsilon || sum->input() != x || x.type() != div_or_mul.output().type()) {
    return {};
  }
  const TensorType row = {x.dtype(), {x.dim(-1)}};
  return b.Emit(op::kLayerNorm, {x, b.Full(row, 1), b.Full(row, 0)},
                {{"epsilon", *epsilon}});
}

Value LayerNormScale(OpBuilder b, const Node& mul) {
  return Absorb(b, mul, op::kLayerNorm, 1);
}

Value LayerNormBias(OpBuilder b, const Node& add) {
  return Absorb(b, add, op::kLayerNorm, 2);
}

Value RmsNorm(OpBuilder b, const Node& div_or_mul) {
  const Value x = div_or_mul.input(0);
  const std::optional<double> epsilon = EpsilonOf(Divisor(div_or_mul), x);
  if (!epsilon || x.type() != div_or_mul.output().type()) return {};
  return b.Emit(op::kRmsNorm, {x, b.Full({x.dtype(), {x.dim(-1)}}, 1)},
                {{"epsilon", *epsilon}});
}

Value RmsNormScale(OpBuilder b, const Node& mul) {
  return Absorb(b, mul, op::kRmsNorm, 1);
}

}  // namespace benday::recognize
