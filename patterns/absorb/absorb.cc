// A classifier's last attention has one query, yet projects every token to a
// key and a value. As q (x K)' = (q K') x' and p (x V) = (p x) V, the two
// layers can act on the queries and the results instead, which have a row for
// each head.

#include <algorithm>
#include <cstdint>
#include <optional>

#include "core/ir/rewrite.h"
#include "core/plugin/plugin.h"
#include "ops/op_builder.h"
#include "patterns/matchers.h"

namespace benday {
namespace {

// The tokens, and their features, must outnumber the new rows so many times.
constexpr int64_t kLeastGain = 4;

// With fewer multiplications in a layer, the new nodes cost more than they
// save.
constexpr double kLeastWork = 1 << 23;

// The linear layer that gives an attention its keys or its values.
struct Layer {
  Value tokens() const { return product->input(0); }
  int64_t features() const { return tokens().dim(-1); }

  // x W, or else x W'.
  Value Apply(OpBuilder b, Value x, bool forwards) const {
    const bool transposed = product->attrs().GetBool("transpose_b");
    return b.MatMul(x, product->input(1), false, transposed == forwards);
  }

  const Node* product;
  Value bias;  // May be null.
};

std::optional<Layer> LayerBehind(const Node& attention, int input) {
  const Value heads = attention.input(input);
  const int64_t width = heads.dim(2) * heads.dim(3);
  Layer layer = {SourceOf(attention, input, op::kMatMul, /*sole=*/true)};
  if (const Node* add = SourceOf(attention, input, op::kAdd, /*sole=*/true)) {
    const int side = add->input(0).size() == width ? 1 : 0;
    layer = {SourceOf(*add, side, op::kMatMul, /*sole=*/true),
             add->input(1 - side)};
    if (layer.bias.size() != width || layer.bias.dim(-1) != width) return {};
  }
  const Node* product = layer.product;
  if (product == nullptr || product->input(1).rank() != 2 ||
      product->attrs().GetBool("transpose_a") ||
      product->output().dim(-1) != width ||
      product->output().size() != heads.size() ||
      product->origin().placement != attention.origin().placement) {
    return {};
  }
  const int64_t rows = attention.input().dim(1) * heads.dim(2);
  const bool pays =
      rows * kLeastGain <= std::min(heads.dim(1), width) &&
      static_cast<double>(heads.size()) * layer.features() >= kLeastWork;
  return pays ? std::optional(layer) : std::nullopt;
}

// Attention with one head, whose queries are those of all heads in turn. Its
// scores keep their order, so dropout draws the same.
class OneHead {
 public:
  OneHead(OpBuilder b, const Node& attention)
      : b_(b),
        node_(attention),
        batch_(attention.input().dim(0)),
        queries_(attention.input().dim(1)),
        heads_(attention.input().dim(2)),
        tokens_(attention.input(1).dim(1)) {}

  Value Result(const Layer& keys, const Layer& values) const {
    const Value sums = b_.Emit(
        op::kAttention,
        {Queries(keys), Tokens(keys), Tokens(values), Mask(), node_.input(4)},
        node_.attrs());
    const int64_t features = values.features();
    const Value rows = b_.Reshape(sums, {this->rows(), sums.dim(-1)});
    Value all = values.Apply(b_, b_.SliceAxis(rows, 1, 0, features), true);
    if (values.bias) {
      all = b_.Add(all, b_.Mul(b_.SliceAxis(rows, 1, features, 1),
                               b_.Reshape(values.bias, {all.dim(-1)})));
    }
    const Shape& shape = node_.output().shape();
    all = b_.Reshape(all, {batch_, heads_, queries_, heads_, shape[3]});
    return b_.Reshape(b_.ReduceSum(OwnHeads(all), {1}), shape);
  }

 private:
  // A bias is the weight of a further feature that is 1. There are two, as
  // kernels for bfloat16 take pairs.
  static constexpr int64_t kOnes = 2;

  int64_t rows() const { return batch_ * heads_ * queries_; }

  // Of [B,H,S,H,width], with zeros where the two heads differ.
  Value OwnHeads(Value x) const {
    const Value head = b_.Iota(heads_);
    return b_.Select(b_.Equal(b_.Reshape(head, {heads_, 1, 1, 1}),
                              b_.Reshape(head, {heads_, 1})),
                     x, 0);
  }

  Value Queries(const Layer& keys) const {
    const int64_t width = node_.input().dim(3);
    const Value spread =
        b_.Reshape(OwnHeads(b_.Reshape(node_.input(),
                                       {batch_, 1, queries_, heads_, width})),
                   {rows(), heads_ * width});
    Value q = keys.Apply(b_, spread, false);
    if (keys.bias) {
      const Value bias = b_.Reshape(keys.bias, {heads_ * width});
      q = b_.Concat({q, b_.ReduceSum(b_.Mul(spread, bias), {1}),
                     b_.Full({q.dtype(), {rows(), kOnes - 1}}, 0)},
                    1);
    }
    return b_.Reshape(q, {batch_, heads_ * queries_, 1, q.dim(-1)});
  }

  Value Tokens(const Layer& layer) const {
    Value x =
        b_.Reshape(layer.tokens(), {batch_, tokens_, 1, layer.features()});
    if (!layer.bias) return x;
    return b_.Concat({x, b_.Full({x.dtype(), {batch_, tokens_, 1, kOnes}}, 1)},
                     3);
  }

  Value Mask() const {
    const Value mask = node_.input(3);
    if (mask.dim(1) == 1 && mask.dim(2) == 1) return mask;
    return b_.Reshape(
        b_.Broadcast(mask, {mask.dim(0), heads_, queries_, mask.dim(3)}),
        {mask.dim(0), 1, heads_ * queries_, mask.dim(3)});
  }

  OpBuilder b_;
  const Node& node_;
  int64_t batch_;
  int64_t queries_;
  int64_t heads_;
  int64_t tokens_;
};

Value Absorb(OpBuilder b, const Node& attention) {
  const Value q = attention.input();
  if (q.dtype() != DType::kF32 || q.size() == 0 ||
      q.dim(2) != attention.input(1).dim(2) || attention.attrs().Has("band")) {
    return {};
  }
  const std::optional<Layer> keys = LayerBehind(attention, 1);
  const std::optional<Layer> values = LayerBehind(attention, 2);
  return keys && values ? OneHead(b, attention).Result(*keys, *values)
                        : Value();
}

absl::StatusOr<bool> Run(Program& program, const PassContext& context) {
  return Rewrite(context.registry, *program.graph, {{op::kAttention, Absorb}});
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) {
  // An IPU's estimates, and `reference`, are of the model as it is written.
  registry.AddPass({.name = "absorb_projections",
                    .section = benday::Section::kForward,
                    .after = {"hoist_slices?"},
                    .before = {"skip_padding?"},
                    .run = benday::Run,
                    .backend = "cpu",
                    .summary = "Applies the layers of keys and values to the "
                               "queries and the results, if those are few"});
}
