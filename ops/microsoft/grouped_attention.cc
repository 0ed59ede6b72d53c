// The attention of decoders, and the rotation of its heads.

#include <algorithm>
#include <cstdint>

#include "ops/microsoft/families.h"

namespace benday::onnx_ops::microsoft {
namespace {

// For x of [batch, length, heads * size] or [batch, heads, length, size].
Value Rotated(OpBuilder b, Value x, int64_t heads, const Values& tables,
              Value positions, int64_t turned, bool interleaved) {
  Values inputs = x;
  for (const Value table : tables) {
    if (!Require(b, table && table.rank() == 2,
                 "needs matrices of cosines and sines"))
      return {};
    inputs.push_back(b.SliceAxis(table, 1, 0, turned / 2));
  }
  inputs.push_back(positions);
  return b.Emit("onnx.RotaryEmbedding", inputs,
                {{"num_heads", heads},
                 {"rotary_embedding_dim", turned},
                 {"interleaved", int64_t{interleaved}}});
}

// `scale` has no effect in ONNX Runtime either.
Value RotaryEmbedding(OpBuilder b, const Node& node) {
  RefuseFlags(b, node, {"is_packed_batching"});
  const Value x = node.input();
  int64_t heads = node.attrs().GetInt("num_heads");
  int64_t turned = node.attrs().GetInt("rotary_embedding_dim");
  if (turned == 0) {
    turned = 2 * node.input(2).dim(1);
    heads = x.dim(-1) / std::max<int64_t>(turned, 1);
  }
  Value positions = node.input(1);
  if (positions.rank() <= 1) {
    Require(b, positions.size() == 1,
            "position_ids must be one offset, or [batch, length]");
    positions = Along(
        b, b.Add(b.Iota(x.dim(-2)), b.Cast(positions, DType::kI64)), 1, 2);
  }
  return Rotated(b, x, heads, {node.input(2), node.input(3)}, positions, turned,
                 node.attrs().GetBool("interleaved"));
}

enum Input : uint8_t {
  kQuery,
  kKey,
  kValue,
  kPastKey,
  kPastValue,
  kLast,
  kTotal,
  kCosines,
  kSines,
  kPositions,
  kScoreBias,
  kSinks,
  kKeyScale,
  kValueScale
};

// Where the tokens of each row lie among its keys.
struct Layout {
  int64_t keys;
  bool is_prompt;  // Then there are no earlier ones.
  Value starts;    // i64[batch, 1], or [1, 1].
  Value ends;      // i64[batch, 1]. Padding follows.
  Value places;    // i64[batch or 1, tokens].
};

Layout LayoutOf(OpBuilder b, const Node& node) {
  const int64_t batch = node.input().dim(0);
  const int64_t tokens = node.input().dim(1);
  const int64_t total =
      KnownInt(b, node.input(kTotal), "total_sequence_length");
  const int64_t cached = node.input(kPastKey) ? node.input(kPastKey).dim(2) : 0;
  Require(b, total >= tokens && total <= cached + tokens,
          "total_sequence_length is ", total, ", but there are ", tokens,
          " tokens and a cache of ", cached);
  Require(b, node.input(kLast) && node.input(kLast).size() == batch,
          "seqlens_k needs an element for each row");
  const bool is_prompt = total == tokens;
  const Value last = CheckRange(b, node.input(kLast),
                                is_prompt ? 0 : tokens - 1, total, "seqlens_k");
  const Value ends = b.Add(b.Reshape(last, {batch, 1}), 1);
  const Value starts = is_prompt ? b.Full({DType::kI64, {1, 1}}, 0)
                                 : b.Sub(ends, b.IntScalar(tokens));
  return {std::max(total, cached), is_prompt, starts, ends,
          b.Add(starts, b.Iota(tokens))};
}

// Each row's live part of the cache, then its new heads, and then zeros.
Value Present(OpBuilder b, const Layout& layout, Value cache, Value fresh) {
  const int64_t tokens = fresh.dim(1);
  if (layout.is_prompt) {
    return PadAxis(b, fresh, 1, 0, layout.keys - tokens,
                   b.Scalar(fresh.dtype(), 0));
  }
  const Value all = b.Concat({SwapHeads(b, cache), fresh}, 1);
  const int64_t rows = all.dim(0) * all.dim(1);
  const Value key = b.Iota(layout.keys);
  Value source =
      b.Select(b.Less(key, layout.starts), key,
               b.Add(b.Sub(key, layout.starts), b.IntScalar(cache.dim(2))));
  source =
      b.Add(source,
            Along(b, b.Mul(b.Iota(all.dim(0)), b.IntScalar(all.dim(1))), 0, 2));
  source = b.Select(b.Less(key, layout.ends), source, b.IntScalar(rows));
  return b.Gather(b.Reshape(all, Join({{rows}, Dims(all, 2)})), source, 0);
}

// Padding is hidden by a finite amount, so that a query of it still sees a key.
Value MaskOf(OpBuilder b, const Node& node, const Layout& layout, DType dtype) {
  constexpr double kFarBelow = -30000;
  const Value key = b.Iota(layout.keys);
  const Value query = b.Reshape(
      layout.places, {layout.places.dim(0), 1, layout.places.dim(1), 1});
  Value seen = b.LessEqual(key, query);
  if (const int64_t window = node.attrs().GetInt("local_window_size", -1);
      window != -1) {
    RequireExtent(b, window, 1, "local_window_size");
    seen = b.And(seen, b.Greater(key, b.Sub(query, b.IntScalar(window))));
  }
  const Value is_live = b.Less(key, Along(b, layout.ends, 0, 4));
  Value mask = b.Select(seen, b.Select(is_live, b.Scalar(dtype, 0), kFarBelow),
                        -kInfinity);
  if (const Value bias = node.input(kScoreBias);
      bias && RequireRank(b, bias, 4, 4, "attention_bias")) {
    const int64_t given = std::min(bias.dim(3), layout.keys);
    mask = b.Add(mask, PadAxis(b, b.SliceAxis(bias, 3, 0, given), 3, 0,
                               layout.keys - given, b.Scalar(dtype, 0)));
  }
  return mask;
}

// For capped scores, and for a softmax with a further score that has no value.
Value AttendInFull(OpBuilder b, const Node& node, const Values& heads,
                   Value mask) {
  const auto outer = [&](int part) {
    return SwapHeads(b, b.Widen(heads[part]));
  };
  Value scores =
      b.Mul(b.MatMul(outer(0), outer(1), false, true), ScaleOf(node, heads[0]));
  if (const double cap = node.attrs().GetFloat("softcap"); cap > 0) {
    scores = b.Mul(b.Tanh(b.Div(scores, cap)), cap);
  }
  scores = b.Add(scores, b.Widen(mask));
  const int64_t keys = scores.dim(3);
  Value sinks = b.Widen(node.input(kSinks));
  if (!sinks && node.attrs().GetInt("smooth_softmax") == 1)
    sinks = b.Scalar(scores.dtype(), 0);
  if (sinks) {
    scores = b.Concat({scores, b.Broadcast(Along(b, sinks, 1, 4),
                                           WithDim(scores.shape(), 3, 1))},
                      3);
  }
  const Value weights = b.SliceAxis(b.Unary(op::kSoftmax, scores), 3, 0, keys);
  return MergeHeads(
      b, b.Cast(SwapHeads(b, b.MatMul(weights, outer(2))), heads[0].dtype()));
}

Values GroupQueryAttention(OpBuilder b, const Node& node) {
  const Attributes& attrs = node.attrs();
  RefuseFlags(b, node, {"qk_output", "kv_cache_bit_width"});
  RefuseInput(b, node, kKeyScale, "k_scale");
  RefuseInput(b, node, kValueScale, "v_scale");
  Choice(b, node, "k_quant_type", {"NONE"});
  Choice(b, node, "v_quant_type", {"NONE"});
  const Ints counts = {attrs.GetInt("num_heads"), attrs.GetInt("kv_num_heads"),
                       attrs.GetInt("kv_num_heads")};
  for (const int64_t count : counts)
    RequireExtent(b, count, 1, "the number of heads");
  const int64_t group = GroupSize(b, counts[0], counts[1]);
  if (!RequireRank(b, node.input(), 3, 3, "the query")) return {};
  Values heads = {node.input(kQuery), node.input(kKey), node.input(kValue)};
  if (!heads[kKey]) {
    const int64_t size = heads[kQuery].dim(2) / (counts[0] + (2 * counts[1]));
    heads = SplitAxis(b, heads[kQuery], 2,
                      {counts[0] * size, counts[1] * size, counts[2] * size});
  }
  const Layout layout = LayoutOf(b, node);
  if (!b.ok()) return {};

  Values outputs(1);
  for (const Input part : {kQuery, kKey, kValue}) {
    Value& x = heads[part];
    if (part != kValue && attrs.GetBool("do_rotary")) {
      x = Rotated(
          b, x, counts[part], {node.input(kCosines), node.input(kSines)},
          node.input(kPositions) ? node.input(kPositions) : layout.places,
          2 * node.input(kCosines).dim(1), attrs.GetBool("rotary_interleaved"));
    }
    x = SplitHeads(b, x, counts[part], "the number of heads");
    if (part == kQuery) continue;
    x = Present(b, layout, node.input(part == kKey ? kPastKey : kPastValue), x);
    outputs.push_back(SwapHeads(b, x));
    x = RepeatEach(b, x, 2, group);
  }
  const Value mask = MaskOf(b, node, layout, heads[kQuery].dtype());
  const bool is_plain = attrs.GetFloat("softcap") <= 0 && !node.input(kSinks) &&
                        attrs.GetInt("smooth_softmax") != 1;
  outputs[0] = is_plain ? Attend(b, node, heads[kQuery], heads[kKey],
                                 heads[kValue], mask)
                        : AttendInFull(b, node, heads, mask);
  return outputs;
}

}  // namespace

void AddGroupedAttention(Registry& registry) {
  using enum InputRole;
  registry.AddOp({.key = Key("RotaryEmbedding"),
                  .inputs = {4},
                  .attributes =
                      "interleaved:int? is_packed_batching:int? num_heads:int? "
                      "rotary_embedding_dim:int? scale:float?",
                  .decompose = RotaryEmbedding,
                  .roles = Roles{kData}});
  registry.AddOp(
      {.key = Key("GroupQueryAttention"),
       .inputs = {1, kValueScale + 1},
       .attributes = "do_rotary:int? k_quant_type:string? "
                     "kv_cache_bit_width:int? kv_num_heads:int "
                     "local_window_size:int? num_heads:int qk_output:int? "
                     "rotary_interleaved:int? "
                     "scale:float? smooth_softmax:int? softcap:float? "
                     "v_quant_type:string?",
       .decompose = GroupQueryAttention,
       .roles = Roles{kData, kData, kData, kData, kData, kSetting, kSetting,
                      kSetting, kSetting, kSetting, kData, kBias}});
}

}  // namespace benday::onnx_ops::microsoft
