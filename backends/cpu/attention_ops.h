// The cpu backend's own forms of attention and its gradient:
//
//   attention(qkv..., mask, key [, tokens]) -> y [, kept]
//   attention_grad(qkv..., mask, key, dy [, kept]) -> dqkv...
//
// They have attention's attributes. `qkv` is three f32 tensors, or the one of
// [B,S,3,H,D] in which a projection leaves them side by side. With keeps=1,
// `kept` carries the probabilities to the gradient; nothing else may read it.
// With rounds=1, `qkv` may be bf16 if its widths are even. Results are f32.
// With reads=1, only the rows of y that a gather of its B * S tokens would read
// are set. A gradient that trims must then have zeros for the others.

#ifndef BENDAY_BACKENDS_CPU_ATTENTION_OPS_H_
#define BENDAY_BACKENDS_CPU_ATTENTION_OPS_H_

#include <cstdint>
#include <string_view>

#include "backends/cpu/simd/matrix.h"
#include "core/base/rounding.h"
#include "core/ir/graph.h"
#include "core/plugin/registry.h"
#include "ops/vocabulary.h"

namespace benday::cpu {

inline constexpr std::string_view kAttention = "cpu.attention";
inline constexpr std::string_view kAttentionGrad = "cpu.attention_grad";

inline constexpr int kAttentionParts = 3;

// These take a node of either form of either op.
inline bool IsAttentionGrad(const Node& node) {
  return node.is(op::kAttentionGrad) || node.is(kAttentionGrad);
}
inline bool HasPackedParts(const Node& node) {
  return node.input(0).rank() == 5;
}
inline int MaskInput(const Node& node) {
  return HasPackedParts(node) ? 1 : kAttentionParts;
}
TensorType KeptType(const Node& node);

// From one query's scores to the next's. An odd number of lines lets a column
// stay in the L1 cache.
inline int64_t ScoreStride(int64_t keys) {
  return (CeilDiv(keys, kLineFloats) | 1) * kLineFloats;
}

void AddAttentionOps(Registry& registry);

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_ATTENTION_OPS_H_
