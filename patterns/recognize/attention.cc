// dropout(softmax(scale * q k' + mask)) v, with the scale anywhere, any number
// of masks, and the heads on an axis of their own or among the batch. The
// transposes that this adds cancel those of the model.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "ops/composites/vocabulary.h"
#include "ops/op_builder.h"
#include "patterns/matchers.h"
#include "patterns/padding/vocabulary.h"
#include "patterns/recognize/rules.h"
#include "patterns/relative_terms.h"

namespace benday::recognize {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();
constexpr int kMaxDepth = 8;

// Whether it only moves the heads into the batch, or out of it.
bool Restacks(const Node& node) {
  if (!node.is(op::kReshape)) return false;
  const Value x = node.input();
  const Value y = node.output();
  return std::max(x.rank(), y.rank()) <= 4 && x.dim(-1) == y.dim(-1) &&
         x.dim(-2) == y.dim(-2);
}

// `user`, or the restacking that makes its first input.
const Node* BeforeRestacking(const Node* user) {
  const Node* reshape = SoleProducer(*user, 0, op::kReshape);
  return reshape != nullptr && Restacks(*reshape) ? reshape : user;
}

// A node between the product and the softmax, and its input with the scores.
struct Step {
  const Node* node;
  int input;
};

std::vector<int> InputsForScores(const Node& node) {
  if (const auto scaling = AsScaling(node)) return {scaling->input};
  if (Restacks(node)) return {0};
  if (node.is(op::kAdd)) return {0, 1};
  if (!node.is(op::kSelect)) return {};
  if (node.input(2).scalar()) return {1};
  return node.input(1).scalar() ? std::vector{2} : std::vector<int>();
}

// The product, and then the steps from there to that input. Empty if none.
std::vector<Step> PathTo(const Node& user, int input, int depth) {
  const Node* node = LocalProducer(user, input);
  if (node == nullptr || depth == 0 || !node->output().has_one_use() ||
      (node->output().type() != user.output().type() && !Restacks(user))) {
    return {};
  }
  if (node->is(op::kMatMul)) return {{node, 0}};
  for (const int next : InputsForScores(*node)) {
    std::vector<Step> path = PathTo(*node, next, depth - 1);
    if (path.empty()) continue;
    path.push_back({node, next});
    return path;
  }
  return {};
}

// Gives operands the axes [B,H,..] that the model has for its scores anywhere.
// Otherwise there is a lone head.
class Stack {
 public:
  Stack(OpBuilder b, const std::vector<Step>& path, Value y) : b_(b) {
    Value whole = y;
    for (const Step& step : path) {
      if (step.node->output().rank() > whole.rank())
        whole = step.node->output();
    }
    batch_ = whole.dim(whole.rank() == 4 ? -4 : -3);
    heads_ = whole.rank() == 4 ? whole.dim(1) : 1;
  }

  // For an operand of `user`. It still broadcasts where it can.
  Value Of(Value x, const Node& user) const {
    const Value y = user.output();
    if (x.size() == x.dim(-2) * x.dim(-1) ||
        (y.dim(-4) == batch_ && y.dim(-3) == heads_)) {
      return WithRank(b_, x, 4);
    }
    Shape shape = y.shape();
    shape.end()[-2] = x.dim(-2);
    shape.end()[-1] = x.dim(-1);
    return b_.Reshape(b_.Broadcast(x, shape), ShapeFor(x));
  }

  // An input of a product, as [B,tokens,H,width].
  Value Factor(Value x, const Node& product, bool transposed) const {
    return b_.Transpose(b_.Broadcast(Of(x, product), ShapeFor(x)),
                        transposed ? Ints{0, 3, 1, 2} : Ints{0, 2, 1, 3});
  }

 private:
  Shape ShapeFor(Value x) const {
    return {batch_, heads_, x.dim(-2), x.dim(-1)};
  }

  OpBuilder b_;
  int64_t batch_;
  int64_t heads_;
};

// Scores as scale * product + mask. A term that is selected differs from one
// that is added: it drops a NaN, and stops the gradient.
class Scores {
 public:
  Scores(OpBuilder b, const Stack& stack, DType dtype)
      : b_(b), stack_(stack), dtype_(dtype) {}

  // False if attention cannot take the step.
  bool Take(const Step& step) {
    const Node& node = *step.node;
    if (const std::optional<Scaling> scaling = AsScaling(node)) {
      return Scale(scaling->factor);
    }
    if (node.is(op::kAdd)) {
      const Value term = node.input(1 - step.input);
      may_add_masks_ = may_add_masks_ || RelativeTermsOf(term).empty();
      Add(stack_.Of(term, node));
    }
    return !node.is(op::kSelect) || Select(node, step.input);
  }

  double scale() const { return scale_; }

  // Sets the attributes that go with it. Null if attention has no such mask.
  Value Mask(Attributes& attrs) const {
    if (fills_.empty()) return WithRank(b_, MaskOrZero(), 4);
    const double highest = std::ranges::max(fills_, {}, &Fill::filler).filler;
    if (!adds_ && highest == kHidden) {
      attrs.Set("hides", 1);
      return mask_;
    }
    if (!adds_ && highest <= -op::kHidingGap) {
      attrs.Set(op::kFills, op::kFillsNonzero);
      return mask_;
    }
    if (fills_.size() > 1 || highest > 2 * op::kAboveFillers) return {};
    if (!may_add_masks_) {
      attrs.Set(op::kFills, op::kFillsLowest);
      return mask_;
    }
    // Only their places can tell the fillers from another mask.
    const std::optional<BandedMask> banded =
        MaskForBand(b_, mask_, fills_[0].condition, fills_[0].keeps_if);
    if (!banded) return {};
    attrs.Set(op::kFills, op::kFillsOutside).Set("band", banded->band);
    return banded->rows;
  }

 private:
  struct Fill {
    Value condition;
    bool keeps_if;
    double filler;
  };

  Value MaskOrZero() const { return mask_ ? mask_ : b_.Scalar(dtype_, 0); }

  bool Scale(double factor) {
    scale_ *= factor;
    if (!mask_) return true;
    mask_ = b_.Mul(mask_, factor);
    for (Fill& fill : fills_) fill.filler *= factor;
    return factor > 0 && std::isfinite(factor);
  }

  void Add(Value term) {
    mask_ = mask_ ? b_.Add(mask_, term) : term;
    adds_ = true;
  }

  bool Select(const Node& select, int kept) {
    const double filler = select.input(3 - kept).scalar().value_or(0);
    Values choice(3);
    choice[0] = stack_.Of(select.input(0), select);
    choice[kept] = MaskOrZero();
    choice[3 - kept] = b_.Scalar(dtype_, filler);
    mask_ = b_.Emit(op::kSelect, choice);
    fills_.push_back({choice[0], kept == 1, filler});
    return filler < 0;
  }

  OpBuilder b_;
  const Stack& stack_;
  DType dtype_;
  double scale_ = 1;
  Value mask_;  // Or null.
  bool adds_ = false;
  bool may_add_masks_ = false;  // Rather than more scores alone.
  std::vector<Fill> fills_;
};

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

}  // namespace

Value Attention(OpBuilder b, const Node& matmul) {
  const Value y = matmul.output();
  if (y.rank() > 4 || y.size() == 0 || matmul.attrs().GetBool("transpose_a")) {
    return {};
  }
  const Node& weigher = *BeforeRestacking(&matmul);
  const Node* dropout = SoleProducer(weigher, 0, op::kDropout);
  const Node& reader =
      dropout != nullptr ? *BeforeRestacking(dropout) : weigher;
  const Node* guard = SoleProducer(reader, 0, op::kSelect);
  const Node* softmax = guard != nullptr
                            ? SoftmaxBehindNanGuard(*guard)
                            : SoleProducer(reader, 0, op::kSoftmax);
  if (softmax == nullptr) return {};
  const Value p = matmul.input(0);
  if (p.size() == 0 || p.rank() != y.rank() ||
      p.size() != y.size() / y.dim(-1) * p.dim(-1)) {
    return {};
  }
  const std::vector<Step> path = PathTo(*softmax, 0, kMaxDepth);
  if (path.empty() || path[0].node->output().rank() > 4) return {};

  const Stack stack(b, path, y);
  Scores scores(b, stack, y.dtype());
  for (const Step& step : path) {
    if (!scores.Take(step)) return {};
  }
  Attributes attrs = dropout != nullptr ? dropout->attrs() : Attributes();
  const Value mask = scores.Mask(attrs);
  if (!mask) return {};

  const Node& product = *path[0].node;
  double scale = scores.scale();
  const Value q = stack.Factor(WithoutScaling(product, 0, scale), product,
                               product.attrs().GetBool("transpose_a"));
  const Value k = stack.Factor(WithoutScaling(product, 1, scale), product,
                               !product.attrs().GetBool("transpose_b"));
  const Value v = stack.Factor(matmul.input(1), matmul,
                               matmul.attrs().GetBool("transpose_b"));
  const Value key = dropout != nullptr ? dropout->input(1) : b.IntScalar(0);
  attrs.Set("scale", scale);
  if (guard != nullptr) attrs.Set("zero_masked_rows", 1);
  Value result = b.Emit(op::kAttention, {q, k, v, mask, key}, std::move(attrs));
  return b.Reshape(b.Transpose(result, {0, 2, 1, 3}), y.shape());
}

}  // namespace benday::recognize
