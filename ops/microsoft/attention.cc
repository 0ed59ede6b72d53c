// The attentions of encoders, which share their masks.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>

#include "ops/microsoft/families.h"

namespace benday::onnx_ops::microsoft {
namespace {

constexpr double kMaskFilter = -10000;

// Whether each key is seen, in a shape that broadcasts to the scores'.
Value SeenKeys(OpBuilder b, Value mask, const Shape& scores) {
  const int64_t batch = scores[0];
  const int64_t keys = scores[3];
  RequireInteger(b, mask, "the mask");
  mask = b.Cast(mask, DType::kI64);
  if (mask.rank() == 1 && (mask.size() == batch || mask.size() == 2 * batch)) {
    const auto bound = [&](int64_t start) {
      return Along(b, b.SliceAxis(mask, 0, start, batch), 0, 4);
    };
    const Value before_end = b.Less(b.Iota(keys), bound(0));
    return mask.size() == batch
               ? before_end
               : b.And(before_end, b.GreaterEqual(b.Iota(keys), bound(batch)));
  }
  const Shape shape = {mask.dim(0), 1, mask.rank() == 3 ? mask.dim(1) : 1,
                       mask.dim(-1)};
  if ((mask.rank() != 2 && mask.rank() != 3) ||
      BroadcastShapes(shape, scores) != scores) {
    return b.builder().FailWith(
        Unsupported("a mask of shape ", ShapeToString(mask.shape()),
                    " is not supported for scores of ", ShapeToString(scores)));
  }
  return b.Reshape(b.Greater(mask, 0), shape);
}

struct Heads {
  Value q;
  Value k;  // With the cache's, which come first.
  Value v;
};

Value MaskAndAttend(OpBuilder b, const Node& node, const Heads& heads,
                    int64_t cached, Value mask, Value bias) {
  const auto& [q, k, v] = heads;
  const Shape scores = {q.dim(0), q.dim(2), q.dim(1), k.dim(1)};
  const DType dtype = q.dtype();
  if (bias) {
    Require(b,
            bias.rank() == 4 && BroadcastShapes(bias.shape(), scores) == scores,
            "attention_bias must broadcast to ", ShapeToString(scores),
            ", but has shape ", ShapeToString(bias.shape()));
  }
  Value hidden;
  if (mask) {
    hidden = b.Select(SeenKeys(b, mask, scores), b.Scalar(dtype, 0),
                      node.attrs().GetFloat("mask_filter_value", kMaskFilter));
  }
  if (node.attrs().GetBool("unidirectional") && q.dim(1) > 1) {
    const Value newest =
        Along(b, b.Add(b.Iota(q.dim(1)), b.IntScalar(cached)), 2, 4);
    hidden = b.Select(b.LessEqual(b.Iota(k.dim(1)), newest),
                      hidden ? hidden : b.Scalar(dtype, 0), -kInfinity);
  }
  if (hidden) bias = bias ? b.Add(hidden, bias) : hidden;
  return Attend(b, node, q, k, v, bias);
}

Value HeadsOf(OpBuilder b, const Node& node, Value x) {
  return SplitHeads(b, x, node.attrs().GetInt("num_heads"), "num_heads");
}

Value AfterCache(OpBuilder b, Value cache, Value heads) {
  return cache ? b.Concat({SwapHeads(b, cache), heads}, 1) : heads;
}

// `joined` has the columns of Q, K and V, and `past` the two caches.
Values AttendToJoined(OpBuilder b, const Node& node, Value joined, Value past,
                      Value mask, Value bias) {
  RefuseFlags(b, node, {"do_rotary", "past_present_share_buffer"});
  const Ints sizes =
      node.attrs().GetInts("qkv_hidden_sizes", Ints(3, joined.dim(2) / 3));
  if (!RequireRank(b, joined, 3, 3, "the input") ||
      !Require(b, sizes.size() == 3,
               "qkv_hidden_sizes must have three elements") ||
      !Require(b, !past || (past.rank() == 5 && past.dim(0) == 2),
               "past must be [2, batch, heads, length, size]")) {
    return {};
  }
  const Values parts = SplitAxis(b, joined, 2, sizes);
  const auto with_cache = [&](int part) {
    const Value cache =
        past ? DropAxes(b, b.SliceAxis(past, 0, part - 1, 1), {0}) : Value();
    return AfterCache(b, cache, HeadsOf(b, node, parts.Get(part)));
  };
  const Heads heads = {HeadsOf(b, node, parts.Get(0)), with_cache(1),
                       with_cache(2)};
  const Value y =
      MaskAndAttend(b, node, heads, past ? past.dim(3) : 0, mask, bias);
  if (OutputCount(node) < 2) return y;
  const Value both =
      b.Concat({SwapHeads(b, heads.k), SwapHeads(b, heads.v)}, 0);
  return {y, b.Reshape(both, Join({{2, y.dim(0)}, Dims(both, 1)}))};
}

Values Attention(OpBuilder b, const Node& node) {
  RefuseInput(b, node, 6, "past_sequence_length");
  RequireRank(b, node.input(1), 2, 2, "the weights");
  const Value joined =
      WithBias(b, b.MatMul(node.input(0), node.input(1)), node.input(2));
  return AttendToJoined(b, node, joined, node.input(4), node.input(3),
                        node.input(5));
}

Values QAttention(OpBuilder b, const Node& node) {
  const Value product =
      ScaledProduct(b, node.input(0), node.input(3), node.input(6),
                    node.input(1), node.input(4), node.input(7));
  const Value joined =
      WithBias(b, b.Cast(product, node.input(2).dtype()), node.input(2));
  return AttendToJoined(b, node, joined, node.input(8), node.input(5), {});
}

// Keys and values with four axes are a cache already, and have had their bias.
Values MultiHeadAttention(OpBuilder b, const Node& node) {
  RefuseInput(b, node, 8, "past_sequence_length");
  RefuseInput(b, node, 9, "cache_indirection");
  if (!node.input(1) || !node.input(2)) {
    return b.builder().FailWith(
        Unsupported("packed keys and values are not supported"));
  }
  const int64_t width = node.input(0).dim(2);
  const Value bias = node.input(3);
  const Values biases =
      bias ? SplitAxis(b, bias, 0, {width, width, bias.size() - (2 * width)})
           : Values();
  const auto heads_of = [&](int input) {
    const Value x = node.input(input);
    if (input > 0 && x.rank() == 4) return SwapHeads(b, x);
    return HeadsOf(b, node, WithBias(b, x, biases.Get(input)));
  };
  const Value past = node.input(6);
  const Heads heads = {heads_of(0), AfterCache(b, past, heads_of(1)),
                       AfterCache(b, node.input(7), heads_of(2))};
  return {MaskAndAttend(b, node, heads, past ? past.dim(2) : 0, node.input(4),
                        node.input(5)),
          SwapHeads(b, heads.k), SwapHeads(b, heads.v)};
}

}  // namespace

double ScaleOf(const Node& node, Value q) {
  const double scale = node.attrs().GetFloat("scale");
  return scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(q.dim(3)));
}

Value Attend(OpBuilder b, const Node& node, Value q, Value k, Value v,
             Value bias) {
  if (!bias) bias = b.Scalar(q.dtype(), 0);
  const Value mask = b.Reshape(
      bias, Join({Shape(std::max(4 - bias.rank(), 0), 1), bias.shape()}));
  return MergeHeads(b, b.Emit(op::kAttention, {q, k, v, mask, b.IntScalar(0)},
                              {{"scale", ScaleOf(node, q)}}));
}

void AddAttention(Registry& registry) {
  using enum InputRole;
  const std::string shared =
      "mask_filter_value:float? num_heads:int scale:float? unidirectional:int?";
  const std::string joined =
      shared + " do_rotary:int? past_present_share_buffer:int?";
  registry.AddOp(
      {.key = Key("Attention"),
       .inputs = {2, 7},
       .attributes =
           joined + " qkv_hidden_sizes:ints? rotary_embedding_dim:int?",
       .decompose = Attention,
       .roles = Roles{kData, kMatrix, kBias, kSetting, kData, kData}});
  registry.AddOp({.key = Key("QAttention"),
                  .inputs = {5, 9},
                  .attributes = joined,
                  .decompose = QAttention,
                  .roles = Roles{kCodes, kCodes, kBias, kCodeScale, kCodeScale,
                                 kSetting, kCodeScale, kCodeScale, kData}});
  registry.AddOp({.key = Key("MultiHeadAttention"),
                  .inputs = {1, 10},
                  .attributes = shared,
                  .decompose = MultiHeadAttention,
                  .roles = Roles{kData, kData, kData, kBias, kSetting, kData,
                                 kData, kData}});
}

}  // namespace benday::onnx_ops::microsoft
