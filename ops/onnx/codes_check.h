// Refuses to train on a part of a gradient.

#ifndef BENDAY_OPS_ONNX_CODES_CHECK_H_
#define BENDAY_OPS_ONNX_CODES_CHECK_H_

#include "core/plugin/pass.h"

namespace benday::onnx_ops {

// Fails if the loss reads integers that stand for what a trained weight gives,
// by a way that passes no gradient.
PassDef CodesCheck();

}  // namespace benday::onnx_ops

#endif  // BENDAY_OPS_ONNX_CODES_CHECK_H_
