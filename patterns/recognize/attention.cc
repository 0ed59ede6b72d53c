// dropout(softmax(scale * q k' + mask)) v, with the scale anywhere and any
// number of masks, all added or all selected. The transposes that this adds
// cancel those of the model.

#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <utility>

#include "ops/op_builder.h"
#include "patterns/matchers.h"
#include "patterns/recognize/rules.h"

namespace benday::recognize {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();
constexpr int kMaxDepth = 6;

// Scores as scale * product + mask. The mask either adds or hides, since a -inf
// that is added leaves a NaN, and one that is selected does not.
struct Scores {
  const Node* product;
  double scale = 1;
  Value mask;  // Or null.
  bool hides = false;
};

bool IsPositive(double factor) { return factor > 0 && std::isfinite(factor); }

std::optional<Scores> AsScores(OpBuilder b, const Node& user, int input,
                               int depth) {
  const Node* node = LocalProducer(user, input);
  if (node == nullptr || depth == 0 || !node->output().has_one_use() ||
      node->output().type() != user.output().type()) {
    return std::nullopt;
  }
  if (node->is(op::kMatMul)) return Scores{node};
  std::optional<Scores> scores;
  if (const std::optional<Scaling> scaling = AsScaling(*node)) {
    scores = AsScores(b, *node, scaling->input, depth - 1);
    if (!scores || (scores->mask && !IsPositive(scaling->factor))) return {};
    scores->scale *= scaling->factor;
    if (scores->mask) scores->mask = b.Mul(scores->mask, scaling->factor);
    return scores;
  }
  for (int side = 0; side < 2 && !scores; ++side) {
    if (node->is(op::kAdd)) {
      scores = AsScores(b, *node, side, depth - 1);
      if (!scores) continue;
      if (scores->hides) return {};
      const Value term = node->input(1 - side);
      scores->mask = scores->mask ? b.Add(scores->mask, term) : term;
    } else if (node->is(op::kSelect) &&
               node->input(2 - side).scalar() == kHidden) {
      // A finite filler would not do: a row of it has no gradient.
      scores = AsScores(b, *node, 1 + side, depth - 1);
      if (!scores) continue;
      if (scores->mask && !scores->hides) return {};
      Values choice = node->inputs();
      choice[1 + side] =
          scores->mask ? scores->mask : b.Scalar(node->output().dtype(), 0);
      scores->mask = b.Emit(op::kSelect, choice);
      scores->hides = true;
    }
  }
  return scores;
}

// The softmax in select(p == p, p, 0), with which exporters clear masked rows.
const Node* SoftmaxBehindNanGuard(const Node& guard) {
  const Node* test = SoleProducer(guard, 0, op::kEqual);
  const Value p = guard.input(1);
  const bool matches = test != nullptr && test->inputs() == Values{p, p} &&
                       p.uses().size() == 3 && guard.input(2).scalar() == 0;
  return matches ? guard.ProducerOf(1, op::kSoftmax) : nullptr;
}

// Moves any constant factors of an operand into `scale`.
Value WithoutScaling(const Node& user, int input, double& scale) {
  const Node* node = LocalProducer(user, input);
  const auto scaling = node ? AsScaling(*node) : std::nullopt;
  if (!scaling) return user.input(input);
  scale *= scaling->factor;
  return WithoutScaling(*node, scaling->input, scale);
}

// [B, ...] becomes [B, 1, ...]: a lone head.
Value WithHeads(OpBuilder b, Value x, int rank) {
  x = WithRank(b, x, rank == 3 ? 3 : 4);
  return rank == 3 ? b.Reshape(x, {x.dim(0), 1, x.dim(1), x.dim(2)}) : x;
}

}  // namespace

Value Attention(OpBuilder b, const Node& matmul) {
  const Value y = matmul.output();
  if (y.rank() > 4 || y.size() == 0 || matmul.attrs().GetBool("transpose_a")) {
    return {};
  }
  const Node* dropout = SoleProducer(matmul, 0, op::kDropout);
  const Node& reader = dropout != nullptr ? *dropout : matmul;
  const Node* guard = SoleProducer(reader, 0, op::kSelect);
  const Node* softmax = guard != nullptr
                            ? SoftmaxBehindNanGuard(*guard)
                            : SoleProducer(reader, 0, op::kSoftmax);
  if (softmax == nullptr) return {};
  const Value p = softmax->output();
  if (p.rank() != y.rank() || p.size() != y.size() / y.dim(-1) * p.dim(-1)) {
    return {};
  }
  std::optional<Scores> scores = AsScores(b, *softmax, 0, kMaxDepth);
  if (!scores) return {};

  const Shape stack = WithHeads(b, p, y.rank()).shape();
  const auto enter = [&](Value x, bool transposed) {
    x = WithHeads(b, x, y.rank());
    x = b.Broadcast(x, {stack[0], stack[1], x.dim(2), x.dim(3)});
    return b.Transpose(x, transposed ? Ints{0, 3, 1, 2} : Ints{0, 2, 1, 3});
  };
  const Node& product = *scores->product;
  const Value q = enter(WithoutScaling(product, 0, scores->scale),
                        product.attrs().GetBool("transpose_a"));
  const Value k = enter(WithoutScaling(product, 1, scores->scale),
                        !product.attrs().GetBool("transpose_b"));
  const Value v = enter(matmul.input(1), matmul.attrs().GetBool("transpose_b"));
  const Value mask = WithHeads(
      b, scores->mask ? scores->mask : b.Scalar(y.dtype(), 0), y.rank());
  const Value key = dropout != nullptr ? dropout->input(1) : b.IntScalar(0);

  Attributes attrs = dropout != nullptr ? dropout->attrs() : Attributes();
  attrs.Set("scale", scores->scale);
  if (scores->hides) attrs.Set("hides", 1);
  if (guard != nullptr) attrs.Set("zero_masked_rows", 1);
  Value result = b.Emit(op::kAttention, {q, k, v, mask, key}, std::move(attrs));
  return b.Reshape(b.Transpose(result, {0, 2, 1, 3}), y.shape());
}

}  // namespace benday::recognize
