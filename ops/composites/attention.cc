// Scaled dot-product attention.

#include <cstdint>
#include <limits>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "ops/composites/families.h"
#include "ops/composites/vocabulary.h"
#include "ops/op_builder.h"
#include "ops/type_rules.h"

namespace benday {
namespace {

constexpr char kAttributes[] =
    "scale:float ratio:float? stream:int? offset:int? hides:int? "
    "fills:string? zero_masked_rows:int? trims:int? band:ints? narrow:int? "
    "rounds:int? zero_blind_rows:int?";

constexpr double kHidden = -std::numeric_limits<double>::infinity();

absl::StatusOr<Types> InferAttention(const Node& node) {
  const Value q = node.input(0);
  const Value k = node.input(1);
  const Value v = node.input(2);
  const Value mask = node.input(3);
  ABSL_RETURN_IF_ERROR(ExpectFloat(q));
  const TensorType skipped = {.shape = {node.attrs().GetInt("offset")}};
  ABSL_RETURN_IF_ERROR(InContext("the offset", skipped.Validate()));
  if (q.rank() != 4) return Invalid("the queries must have four axes");
  const int64_t shared = k.dim(-2);
  if (shared != q.dim(2) && (shared == 0 || q.dim(2) % shared != 0)) {
    return Invalid(q.dim(2), " heads cannot share ", shared, " heads of keys");
  }
  const auto type = [&](Value columns) {
    return TensorType{q.dtype(),
                      {q.dim(0), k.dim(-3), shared, columns.dim(-1)}};
  };
  ABSL_RETURN_IF_ERROR(ExpectType(k, type(q), "the keys"));
  ABSL_RETURN_IF_ERROR(ExpectType(v, type(v), "the values"));
  ABSL_ASSIGN_OR_RETURN(
      const Shape scores,
      op::MaskShape(node.attrs(), mask,
                    {q.dim(0), q.dim(2), q.dim(1), k.dim(1)}));
  if (mask.dtype() != q.dtype() || mask.rank() != 4 ||
      BroadcastShapes(mask.shape(), scores) != scores) {
    return Invalid("a mask of ", mask.type().ToString(),
                   " does not fit scores of ", ShapeToString(scores));
  }
  ABSL_RETURN_IF_ERROR(
      ExpectType(node.input(4), {DType::kI64, {}}, "the random key"));
  if (const double ratio = node.attrs().GetFloat("ratio");
      !(ratio >= 0 && ratio < 1)) {
    return Invalid("the dropout ratio must be in [0, 1), not ", ratio);
  }
  return Types{{q.dtype(), {q.dim(0), q.dim(1), q.dim(2), v.dim(3)}}};
}

absl::StatusOr<Types> InferAttentionGrad(const Node& node) {
  ABSL_ASSIGN_OR_RETURN(const Types output, InferAttention(node));
  ABSL_RETURN_IF_ERROR(ExpectType(node.input(5), output[0], "the gradient"));
  Types parts = {node.input(0).type(), node.input(1).type(),
                 node.input(2).type()};
  for (TensorType& part : parts) part.shape[2] = node.input().dim(2);
  if (node.attrs().GetBool(op::kGivesMask)) {
    const Value q = node.input(0);
    parts.push_back(
        {q.dtype(), {q.dim(0), q.dim(2), q.dim(1), node.input(1).dim(1)}});
  }
  return parts;
}

// The formulas for an attention or attention_grad node, on tensors whose heads
// are the outer axis.
class Formulas {
 public:
  Formulas(OpBuilder b, const Node& node)
      : b_(b),
        node_(node),
        scale_(node.attrs().GetFloat("scale")),
        q_(Enter(node.input(0))),
        k_(Enter(node.input(1))),
        v_(Enter(node.input(2))),
        mask_(WholeMask()),
        replaced_(Replaced()),
        p_(Probabilities()) {}

  Value Output() const { return Leave(Product(Drop(p_), v_)); }

  Values InputGradients(Value dy) const {
    // Scaling first keeps a half from overflowing.
    const Value ds =
        IsNarrow() ? b_.Mul(ScoreGradient(dy), scale_) : ScoreGradient(dy);
    const auto leave = [&](Value x) {
      return Leave(IsNarrow() ? x : b_.Mul(x, scale_));
    };
    return {leave(Product(ds, k_)), leave(Product(ds, q_, true, false)),
            Leave(Product(Drop(p_), Enter(dy), true, false))};
  }

  Value MaskGradient(Value dy) const {
    return b_.Cast(WideMaskGradient(dy), node_.input(3).dtype());
  }

 private:
  Value WideMaskGradient(Value dy) const {
    const Value scores =
        node_.attrs().Has(op::kFills) ? SumGradient(dy) : ScoreGradient(dy);
    if (!node_.attrs().Has("band")) return scores;
    const auto [before, after] = Outside();
    const auto sum = [&](Value within) {
      return b_.ReduceSum(b_.Select(within, scores, 0), {2});
    };
    return b_.Concat(
        {sum(before), sum(b_.Not(b_.Or(before, after))), sum(after)}, 2);
  }

  // Of what the softmax takes.
  Value SumGradient(Value dy) const {
    Value dp = Drop(Product(Enter(dy), v_, false, true));
    return b_.Emit(op::kSoftmaxGrad, {p_, dp});
  }

  Value ScoreGradient(Value dy) const {
    return UnlessReplaced(SumGradient(dy));
  }

  Value Product(Value x, Value z, bool transpose_x = false,
                bool transpose_z = false) const {
    const auto factor = [&](Value exact) {
      return node_.attrs().GetBool("rounds")
                 ? b_.Cast(b_.Cast(exact, DType::kBF16), exact.dtype())
                 : exact;
    };
    return b_.MatMul(factor(x), factor(z), transpose_x, transpose_z);
  }

  bool IsNarrow() const { return node_.attrs().GetBool("narrow"); }
  Value Widen(Value x) const { return IsNarrow() ? x : b_.Widen(x); }

  // Each head gets a copy of the keys or values that it shares.
  Value Enter(Value x) const {
    x = b_.MoveAxis(Widen(x), 2, 1);
    const int64_t heads = node_.input().dim(2);
    if (x.dim(1) == heads) return x;
    Shape shape = {x.dim(0), x.dim(1), 1, x.dim(2), x.dim(3)};
    const Value single = b_.Reshape(x, shape);
    shape[2] = heads / x.dim(1);
    return b_.Reshape(b_.Broadcast(single, shape),
                      {x.dim(0), heads, x.dim(2), x.dim(3)});
  }

  // Whether each score is before the band, and whether it is after.
  std::pair<Value, Value> Outside() const {
    const Ints band = node_.attrs().GetInts("band");
    const Value query = b_.Reshape(b_.Iota(q_.dim(2)), {q_.dim(2), 1});
    const Value key = b_.Iota(k_.dim(2));
    return {b_.Less(key, b_.Add(query, b_.IntScalar(band[0]))),
            b_.Greater(key, b_.Add(query, b_.IntScalar(band[1])))};
  }

  Value WholeMask() const {
    const Value mask = node_.input(3);
    if (!node_.attrs().Has("band")) return mask;
    const auto row = [&](int64_t i) { return b_.SliceAxis(mask, 2, i, 1); };
    const auto [before, after] = Outside();
    return b_.Select(before, row(0), b_.Select(after, row(2), row(1)));
  }

  Value Leave(Value x) const {
    return b_.Cast(b_.MoveAxis(x, 1, 2), node_.input().dtype());
  }

  // Where the mask takes the place of the scores, or null.
  Value Replaced() const {
    const std::string fills = node_.attrs().GetString(op::kFills);
    if (fills == op::kFillsOutside) {
      const auto [before, after] = Outside();
      return b_.Or(before, after);
    }
    if (fills == op::kFillsLowest)
      return b_.LessEqual(b_.Widen(mask_), op::kAboveFillers);
    if (fills == op::kFillsNonzero) return b_.Not(b_.Equal(mask_, 0));
    return node_.attrs().GetBool("hides") ? b_.Equal(mask_, kHidden) : Value();
  }

  Value UnlessReplaced(Value x) const {
    return replaced_ ? b_.Select(replaced_, 0, x) : x;
  }

  Value Probabilities() const {
    // Scaling the queries first keeps a half from overflowing.
    const Value product = IsNarrow()
                              ? Product(b_.Mul(q_, scale_), k_, false, true)
                              : b_.Mul(Product(q_, k_, false, true), scale_);
    const Value scores = b_.Add(UnlessReplaced(product), Widen(mask_));
    Value p = b_.Emit(op::kSoftmax, scores);
    if (node_.attrs().GetBool(op::kZeroBlindRows)) {
      p = b_.Select(b_.Equal(b_.ReduceMax(scores, {3}), kHidden), 0, p);
    }
    if (!node_.attrs().GetBool("zero_masked_rows")) return p;
    return b_.Select(b_.Equal(p, p), p, 0);
  }

  Value Drop(Value x) const {
    const double ratio = node_.attrs().GetFloat("ratio");
    if (ratio == 0) return x;
    return b_.Emit(op::kDropout, {x, node_.input(4)},
                   {{"ratio", ratio},
                    {"stream", node_.attrs().GetInt("stream")},
                    {"offset", node_.attrs().GetInt("offset")}});
  }

  OpBuilder b_;
  const Node& node_;
  double scale_;
  Value q_, k_, v_, mask_, replaced_, p_;
};

Value Attention(OpBuilder b, const Node& node) {
  return Formulas(b, node).Output();
}

Values AttentionGrad(OpBuilder b, const Node& node) {
  const Formulas formulas(b, node);
  Values gradients = formulas.InputGradients(node.input(5));
  if (node.attrs().GetBool(op::kGivesMask))
    gradients.push_back(formulas.MaskGradient(node.input(5)));
  return gradients;
}

Values AttentionGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  Values inputs = node.inputs();
  inputs.push_back(c.dy[0]);
  Attributes attrs = node.attrs();
  if (c.wanted[3] && !attrs.Has("band")) attrs.Set(op::kGivesMask, 1);
  Values gradients = b.EmitAll(op::kAttentionGrad, inputs, attrs);
  for (int part = 1; part < 3 && b.ok(); ++part) {
    const Value x = node.input(part);
    Value& each = gradients[part];
    if (each.dim(2) == x.dim(2)) continue;
    const Shape grouped = {x.dim(0), x.dim(1), x.dim(2), each.dim(2) / x.dim(2),
                           x.dim(3)};
    each = b.Reshape(b.ReduceSum(b.Reshape(each, grouped), {3}), x.shape());
  }
  if (c.wanted[3] && attrs.Has("band")) {  // Rare enough to go unfused.
    gradients.push_back(Formulas(b, node).MaskGradient(c.dy[0]));
  }
  return gradients;
}

}  // namespace

void AddAttentionOps(Registry& registry) {
  registry.AddOp({.key = std::string(op::kAttention),
                  .inputs = {5},
                  .attributes = kAttributes,
                  .infer = InferAttention,
                  .decompose = Attention,
                  .gradient = AttentionGradient,
                  .effort = Effort::kProduct});
  registry.AddOp({.key = std::string(op::kAttentionGrad),
                  .inputs = {6},
                  .attributes = absl::StrCat(kAttributes, " gives_mask:int?"),
                  .infer = InferAttentionGrad,
                  .decompose = AttentionGrad,
                  .effort = Effort::kProduct});
}

}  // namespace benday
