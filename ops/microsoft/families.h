// What the files of this plugin share.

#ifndef BENDAY_OPS_MICROSOFT_FAMILIES_H_
#define BENDAY_OPS_MICROSOFT_FAMILIES_H_

#include <string>
#include <string_view>
#include <vector>

#include "core/plugin/registry.h"
#include "ops/onnx/formulas.h"

namespace benday::onnx_ops::microsoft {

using Roles = std::vector<InputRole>;

inline std::string Key(std::string_view type) {
  return absl::StrCat("com.microsoft.", type);
}

void AddAttention(Registry& registry);
void AddGroupedAttention(Registry& registry);
void AddLayers(Registry& registry);
void AddNorms(Registry& registry);
void AddPackedWeights(Registry& registry);
void AddQuantizedOps(Registry& registry);

// x plus a vector along its last axis, which may be absent.
inline Value WithBias(OpBuilder b, Value x, Value bias) {
  RequireShape(b, bias, {x.dim(-1)}, "the bias");
  return bias ? b.Add(x, bias) : x;
}

// The product of two quantised operands, in f32.
Value ScaledProduct(OpBuilder b, Value x, Value x_scale, Value x_zero, Value y,
                    Value y_scale, Value y_zero);

// Heads are [batch, length, heads, size], and caches [batch, heads, length,
// size].
inline Value SwapHeads(OpBuilder b, Value x) {
  return b.Transpose(x, {0, 2, 1, 3});
}

// The node's `scale`, for which 0 stands for the usual one.
double ScaleOf(const Node& node, Value q);

// For heads. `bias` may be absent. Gives [batch, length, heads * size].
Value Attend(OpBuilder b, const Node& node, Value q, Value k, Value v,
             Value bias);

}  // namespace benday::onnx_ops::microsoft

#endif  // BENDAY_OPS_MICROSOFT_FAMILIES_H_
