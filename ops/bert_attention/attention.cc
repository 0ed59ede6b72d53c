// ai.graphcore.Attention, the custom op of Graphcore's BERT.
//
// It reads the projections [B * S, 3 * H] and a bias for the scores, and gives
// the joined heads [B * S, H]. Five more outputs have B * N matrices each: the
// queries, the transposed keys, the values, the probabilities, and the factors
// that dropout gives those. Only the first input and output carry a gradient.

#include <cmath>
#include <cstdint>

#include "core/plugin/plugin.h"
#include "ops/op_builder.h"

namespace benday {
namespace {

// Gives [B, S, N, d].
Value Third(OpBuilder b, Value qkv, int64_t index, int64_t length,
            int64_t heads) {
  const int64_t hidden = qkv.dim(1) / 3;
  return b.Reshape(b.SliceAxis(qkv, 1, index * hidden, hidden),
                   {qkv.dim(0) / length, length, heads, hidden / heads});
}

Value AsMatrices(OpBuilder b, Value x) {
  return b.StopGradient(
      b.Reshape(x, {x.dim(0) * x.dim(1), x.dim(2), x.dim(3)}));
}

Values Attention(OpBuilder b, const Node& node) {
  const Value qkv = node.input(0);
  const Attributes& attrs = node.attrs();
  const int64_t heads = attrs.GetInt("heads", 12);
  const int64_t length = attrs.GetInt("sequence_length", 128);
  if (heads < 1 || length < 1 || qkv.rank() != 2 || qkv.size() == 0 ||
      qkv.dim(0) % length != 0 || qkv.dim(1) % 3 != 0 ||
      qkv.dim(1) / 3 % heads != 0) {
    return b.Fail("the projections ", ShapeToString(qkv.shape()),
                  " must be [batch*", length, ",3*", heads,
                  "*size], by sequence_length and heads");
  }
  const Value q = Third(b, qkv, 0, length, heads);
  const Value k = Third(b, qkv, 1, length, heads);
  const Value v = Third(b, qkv, 2, length, heads);
  const Value bias = b.StopGradient(b.Cast(node.input(1), qkv.dtype()));

  const bool drops = attrs.GetInt("dropout_modifier", -1) != -1;
  const Value key = drops ? b.RandomKey() : b.IntScalar(0);
  Attributes dropout;
  if (drops) {
    dropout.Set("ratio", attrs.GetFloat("dropout_ratio", 0.15))
        .Set("stream", attrs.GetInt(kNodeIndexAttribute));
  }
  const double scale = 1 / std::sqrt(static_cast<double>(q.dim(3)));
  const Value z = b.Emit(op::kAttention, {q, k, v, bias, key},
                         Attributes(dropout).Set("scale", scale));
  if (!b.ok()) return {};

  // The fused op keeps none of these, so they cost something only if read.
  const Value queries = b.Transpose(q, {0, 2, 1, 3});
  const Value keys = b.Transpose(k, {0, 2, 3, 1});
  const Value scores = b.Add(
      b.Mul(b.MatMul(b.Widen(queries), b.Widen(keys)), scale), b.Widen(bias));
  const Value p = b.Cast(b.Emit(op::kSoftmax, scores), qkv.dtype());
  Value factors = b.Full(p.type(), 1);
  if (drops) factors = b.Emit(op::kDropout, {factors, key}, dropout);
  return {b.Reshape(z, {qkv.dim(0), qkv.dim(1) / 3}),
          AsMatrices(b, queries),
          AsMatrices(b, keys),
          AsMatrices(b, b.Transpose(v, {0, 2, 1, 3})),
          AsMatrices(b, p),
          AsMatrices(b, factors)};
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) {
  registry.AddOp({.key = "ai.graphcore.Attention",
                  .inputs = {2},
                  .attributes = "available_memory_proportion:float? "
                                "dropout_modifier:int? dropout_ratio:float? "
                                "heads:int? sequence_length:int?",
                  .decompose = benday::Attention});
}
