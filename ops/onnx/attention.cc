// Attention, FlexAttention, LinearAttention and RotaryEmbedding.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>

#include "ops/composites/vocabulary.h"
#include "ops/onnx/rule.h"

namespace benday::onnx_ops {
namespace {

Value HeadsOf(OpBuilder b, const Node& node, Value x,
              std::string_view attribute) {
  return SplitHeads(b, x, node.attrs().GetInt(attribute), attribute);
}

// What to add to the scores: [batch, heads, queries, keys], or null if nothing.
Value ScoreBias(OpBuilder b, const Node& node, const TensorType& scores) {
  const int64_t keys = scores.shape[3];
  Value zero = b.Scalar(scores.dtype, 0);
  Value bias;
  const auto allow = [&](Value allowed) {
    bias = b.Select(allowed, bias ? bias : zero, -kInfinity);
  };
  if (Value mask = node.input(3)) {
    if (mask.dtype() == DType::kBool) {
      allow(mask);
    } else {
      bias = b.Cast(mask, scores.dtype);
    }
    // Before opset 24, a mask of one column broadcasts.
    if (mask.rank() > 0 && mask.dim(-1) < keys &&
        (mask.dim(-1) != 1 || Opset(node) >= 24)) {
      bias = PadAxis(b, bias, mask.rank() - 1, 0, keys - mask.dim(-1),
                     b.Scalar(scores.dtype, -kInfinity));
    }
    Require(b, BroadcastShapes(bias.shape(), scores.shape) == scores.shape,
            "a mask of shape ", ShapeToString(mask.shape()),
            " must broadcast to ", ShapeToString(scores.shape));
  }
  if (node.attrs().GetBool("is_causal")) {
    const int64_t past = node.input(4) ? node.input(4).dim(2) : 0;
    Value newest = b.Add(b.Iota(scores.shape[2]), b.IntScalar(past));
    allow(b.LessEqual(b.Iota(keys), Along(b, newest, 0, 2)));
  }
  if (Value lengths = node.input(6)) {
    RequireShape(b, lengths, {scores.shape[0]}, "nonpad_kv_seqlen");
    allow(b.Less(b.Iota(keys), Along(b, lengths, 0, 4)));
  }
  return bias;
}

// Finding the blind queries apart from it would take the square of the mask.
Value AttendOrZero(OpBuilder b, Values inputs, Value bias, double scale) {
  for (Value& x : inputs) x = b.MoveAxis(b.Widen(x), 1, 2);
  inputs.push_back(b.Reshape(
      bias, Join({Shape(std::max(4 - bias.rank(), 0), 1), bias.shape()})));
  inputs.push_back(b.IntScalar(0));
  return b.MoveAxis(b.Emit(op::kAttention, inputs,
                           {{"scale", scale}, {op::kZeroBlindRows, 1}}),
                    2, 1);
}

// A query that may see no key gives zeros, as in PyTorch.
Values Attention(OpBuilder b, const Node& node) {
  const Attributes& attrs = node.attrs();
  const bool packed = node.input().rank() == 3;
  const auto heads_of = [&](int input, std::string_view attribute, Value past) {
    Value x = node.input(input);
    if (packed) x = b.MoveAxis(HeadsOf(b, node, x, attribute), 2, 1);
    RequireRank(b, x, 4, 4, "each of Q, K and V");
    return past ? b.Concat({past, x}, 2) : x;
  };
  Value q = heads_of(0, "q_num_heads", {});
  Value k = heads_of(1, "kv_num_heads", node.input(4));
  Value v = heads_of(2, "kv_num_heads", node.input(5));
  const int64_t group = GroupSize(b, q.dim(1), k.dim(1));
  const int64_t stage = attrs.GetInt("qk_matmul_output_mode");
  RequireShape(b, k, {q.dim(0), k.dim(1), k.dim(2), q.dim(3)}, "K");
  RequireShape(b, v, WithDim(k.shape(), 3, v.dim(3)), "V");
  Require(b, stage >= 0 && stage < 4, "qk_matmul_output_mode must be 0 to 3");
  const double scale =
      attrs.GetFloat("scale", 1 / std::sqrt(static_cast<double>(q.dim(3))));
  Value scores = b.Mul(
      b.MatMul(b.Widen(q), RepeatEach(b, b.Widen(k), 1, group), false, true),
      scale);
  if (!b.ok()) return {};

  std::array<Value, 4> stages = {scores};
  const double cap = attrs.GetFloat("softcap");
  if (cap > 0) scores = b.Mul(b.Tanh(b.Div(scores, cap)), cap);
  stages[1] = stages[2] = scores;
  Value blind;
  const Value bias = ScoreBias(b, node, scores.type());
  if (bias) {
    stages[2] = b.Add(scores, bias);
    if (bias.rank() > 0 && (node.input(3) || node.input(6))) {
      blind = b.Equal(b.ReduceMax(bias, {bias.rank() - 1}), -kInfinity);
    }
    scores = b.Add(scores, blind ? b.Select(blind, 0, bias) : bias);
  }
  const auto unless_blind = [&](Value x) {
    return blind ? b.Select(blind, 0, x) : x;
  };
  if (TypeAttribute(b, node, "softmax_precision", DType::kF32) == DType::kF64) {
    scores = b.Cast(scores, DType::kF64);
  }
  Value values = RepeatEach(b, b.Widen(v), 1, group);
  Value weights = b.Cast(b.Unary(op::kSoftmax, scores), values.dtype());
  stages[3] = unless_blind(weights);
  const bool is_plain = cap <= 0 && scores.size() > 0 &&
                        scores.dtype() == stages[0].dtype() &&
                        scores.dtype() == values.dtype();
  Value y = b.Cast(blind && is_plain ? AttendOrZero(b, {q, k, v}, bias, scale)
                                     : unless_blind(b.MatMul(weights, values)),
                   q.dtype());
  if (packed) y = MergeHeads(b, b.MoveAxis(y, 1, 2));
  return {y, k, v, b.Cast(stages[stage], q.dtype())};
}

Value FlexAttention(OpBuilder b, const Node& node) {
  const Value q = node.input(0);
  const Value k = node.input(1);
  const Value v = node.input(2);
  RequireFloat(b, q, "Q");
  RequireRank(b, q, 4, 4, "Q");
  RequireShape(b, k, {q.dim(0), k.dim(1), k.dim(2), q.dim(3)}, "K");
  RequireShape(b, v, WithDim(k.shape(), 3, v.dim(3)), "V");
  const int64_t group = GroupSize(b, q.dim(1), k.dim(1));
  const DType wide = b.Widen(q).dtype();
  const DType precision = TypeAttribute(b, node, "softmax_precision", wide);
  const auto modified = [&](Value x, std::string_view name) {
    if (!node.attrs().Has(name)) return x;
    const Values results = Subgraph(b, node, name, x);
    Require(b, results.size() == 1 && results[0].type() == x.type(), name,
            " must give one tensor like the ", x.type().ToString(),
            " that it takes");
    return results.Get(0);
  };
  const Value scores = b.Mul(
      b.MatMul(b.Widen(q), RepeatEach(b, b.Widen(k), 1, group), false, true),
      node.attrs().GetFloat("scale",
                            1 / std::sqrt(static_cast<double>(q.dim(3)))));
  const Value weights = modified(
      b.Unary(op::kSoftmax, modified(b.Cast(scores, precision), "score_mod")),
      "prob_mod");
  return b.Cast(
      b.MatMul(b.Cast(weights, wide), RepeatEach(b, b.Widen(v), 1, group)),
      q.dtype());
}

// The state is [batch, heads, key size, value size]. `chunk_size` is a hint for
// another algorithm, and has no bearing on the result.
Values LinearAttention(OpBuilder b, const Node& node) {
  const std::string rule = Choice(b, node, "update_rule",
                                  {"gated_delta", "linear", "gated", "delta"});
  Value q = HeadsOf(b, node, b.Widen(node.input(0)), "q_num_heads");
  Value k = HeadsOf(b, node, b.Widen(node.input(1)), "kv_num_heads");
  Value v = HeadsOf(b, node, b.Widen(node.input(2)), "kv_num_heads");
  Value past = node.input(3);
  Value decay = b.Widen(node.input(4));
  Value rate = b.Widen(node.input(5));
  const Shape heads = Dims(k, 0, 3);
  const Shape memory = {k.dim(0), k.dim(2), k.dim(3), v.dim(3)};
  const int64_t group = GroupSize(b, q.dim(2), k.dim(2));
  Require(b, rule.starts_with("gated") == static_cast<bool>(decay),
          "needs decay for the gated rules, and only for them");
  Require(b, rule.ends_with("delta") == static_cast<bool>(rate),
          "needs beta for the delta rules, and only for them");
  RequireShape(b, q, WithDim(k.shape(), 2, q.dim(2)), "the unpacked query");
  RequireShape(b, v, Join({heads, {v.dim(3)}}), "the unpacked value");
  RequireShape(b, past, memory, "past_state");
  if (decay) {
    decay = HeadsOf(b, node, b.Exp(decay), "kv_num_heads");
    const int64_t size = decay.dim(3) == 1 ? 1 : k.dim(3);
    RequireShape(b, decay, Join({heads, {size}}), "the unpacked decay");
    decay = b.Reshape(decay, Join({heads, {size, 1}}));
  }
  if (rate) {
    RequireShape(b, rate, WithDim(heads, 2, rate.dim(2) == 1 ? 1 : k.dim(2)),
                 "beta");
    rate = b.Reshape(rate, Join({rate.shape(), {1, 1}}));
  }
  double scale = node.attrs().GetFloat("scale");
  if (scale == 0) scale = 1 / std::sqrt(static_cast<double>(k.dim(3)));
  const auto rows = [&](Value x, int64_t count) {
    return b.Reshape(x, Join({heads, {count, x.dim(3)}}));
  };
  q = rows(b.Mul(q, scale), group);
  k = rows(k, 1);
  v = rows(v, 1);
  const auto step = [&](OpBuilder in, Value time, const Values& state) {
    const auto now = [&](Value x) { return in.Gather(x, time, 1); };
    Value kept = decay ? in.Mul(state[0], now(decay)) : state[0];
    Value key = now(k);
    Value change = now(v);
    if (rate) change = in.Mul(in.Sub(change, in.MatMul(key, kept)), now(rate));
    Value next = in.Add(kept, in.MatMul(key, change, true));
    return Values{next, in.MatMul(now(q), next)};
  };
  const Values results = Recur(
      b, k.dim(1), past ? b.Widen(past) : b.Full({q.dtype(), memory}, 0), step);
  const DType dtype = node.input().dtype();
  return {b.Cast(MergeHeads(b, b.MoveAxis(results.Get(1), 0, 1)), dtype),
          b.Cast(results.Get(0), past ? past.dtype() : dtype)};
}

Value RotaryEmbedding(OpBuilder b, const Node& node) {
  Value input = node.input();
  const bool packed = input.rank() == 3;
  Value x = b.Widen(packed ? HeadsOf(b, node, input, "num_heads") : input);
  int64_t turned = node.attrs().GetInt("rotary_embedding_dim");
  if (turned == 0) turned = x.dim(3);
  if (!RequireRank(b, x, 4, 4, "the input") ||
      !Require(b, turned > 0 && turned <= x.dim(3) && turned % 2 == 0,
               "cannot rotate ", turned, " elements of heads of size ",
               x.dim(3))) {
    return {};
  }
  const int64_t half = turned / 2;
  const Shape angles = {x.dim(0), x.dim(packed ? 1 : 2), half};
  const auto table = [&](Value cache) {
    if (Value ids = node.input(3)) {
      cache =
          b.Gather(cache, CheckRange(b, ids, 0, cache.dim(0), "position"), 0);
    }
    RequireShape(b, cache,
                 WithDim(angles, 0, cache.dim(0) == 1 ? 1 : angles[0]),
                 "the cosines and sines of the positions");
    const int64_t heads_axis = packed ? 2 : 1;
    return b.Reshape(
        b.Widen(cache),
        Join({Dims(cache, 0, heads_axis), {1}, Dims(cache, heads_axis)}));
  };
  Value cosines = table(node.input(1));
  Value sines = table(node.input(2));
  const bool interleaved = node.attrs().GetBool("interleaved");
  Values parts;
  if (interleaved) {
    const Value u = b.SliceAxis(x, 3, 0, half, 2);
    const Value v = b.SliceAxis(x, 3, 1, half, 2);
    parts = {b.Sub(b.Mul(u, cosines), b.Mul(v, sines)),
             b.Add(b.Mul(u, sines), b.Mul(v, cosines))};
    for (Value& part : parts) part = b.Reshape(part, Join({u.shape(), {1}}));
    parts = b.Reshape(b.Concat(parts, 4), WithDim(x.shape(), 3, turned));
  } else {
    parts = b.Emit(op::kRotary, {b.SliceAxis(x, 3, 0, turned),
                                 b.Concat({cosines, cosines}, 3),
                                 b.Concat({sines, sines}, 3)});
  }
  if (turned < x.dim(3)) {
    parts.push_back(b.SliceAxis(x, 3, turned, x.dim(3) - turned));
  }
  return b.Cast(b.Reshape(b.Concat(parts, 3), input.shape()), input.dtype());
}

}  // namespace

OnnxOps AttentionOps() {
  return {
      {"Attention",
       {3, 7},
       "is_causal:int? kv_num_heads:int? q_num_heads:int? "
       "qk_matmul_output_mode:int? scale:float? softcap:float? "
       "softmax_precision:int?",
       Attention},
      {"ai.onnx.preview.FlexAttention",
       {3},
       "prob_mod:graph? scale:float? score_mod:graph? softmax_precision:int?",
       FlexAttention},
      {"LinearAttention",
       {3, 6},
       "chunk_size:int? kv_num_heads:int q_num_heads:int scale:float? "
       "update_rule:string?",
       LinearAttention},
      {"RotaryEmbedding",
       {3, 4},
       "interleaved:int? num_heads:int? rotary_embedding_dim:int?",
       RotaryEmbedding},
  };
}

}  // namespace benday::onnx_ops
