// Conversions between element types.

#ifndef BENDAY_OPS_ONNX_CASTS_H_
#define BENDAY_OPS_ONNX_CASTS_H_

#include "core/ir/op.h"
#include "ops/onnx/rule.h"

namespace benday::onnx_ops {

inline bool IsFloat8(DType dtype) {
  return IsStorageOnly(dtype) && BitWidth(dtype) == 8;
}

// Of a signed float of 8 or 4 bits.
double LargestOf(DType narrow_float);

// A cast that follows the node's `saturate` and `round_mode`, which concern
// only 8-bit floats.
Value Convert(OpBuilder b, const Node& node, Value x, DType dtype);

// bitcast(x) to="i32": a view of x as another type of the same width. It has no
// kernel, and only the rule for BitCast emits it.
OpDef BitcastDefinition();

}  // namespace benday::onnx_ops

#endif  // BENDAY_OPS_ONNX_CASTS_H_
