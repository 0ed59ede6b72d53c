// Widens the quantised weights of ONNX's ops with the op that products can
// fold.

#ifndef BENDAY_OPS_ONNX_STORED_CODES_H_
#define BENDAY_OPS_ONNX_STORED_CODES_H_

#include <cstdint>

#include "ops/onnx/rule.h"

namespace benday::onnx_ops {

// (codes - zero) * scale in f32, where the zero may be absent. Each has one
// element, or one for each position along `axis`, or for each `block` of them.
// Null unless the model stores them, and in a form that suits the op.
Value WidenStored(OpBuilder b, Value codes, Value scale, Value zero,
                  int64_t axis, int64_t block = 0);

}  // namespace benday::onnx_ops

#endif  // BENDAY_OPS_ONNX_STORED_CODES_H_
