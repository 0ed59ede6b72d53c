// How ONNX's attributes describe a sliding window.

#ifndef BENDAY_OPS_ONNX_WINDOWS_H_
#define BENDAY_OPS_ONNX_WINDOWS_H_

#include <cstdint>

#include "ops/convolution/window.h"  // IWYU pragma: export
#include "ops/onnx/rule.h"

namespace benday::onnx_ops {

inline constexpr char kConvAttributes[] =
    "auto_pad:string? dilations:ints? group:int? kernel_shape:ints? pads:ints? "
    "strides:ints?";

// The window that the node's strides, dilations, pads and auto_pad slide over
// the spatial `sizes`. At least one fits. Empty after an error.
Window ReadWindow(OpBuilder b, const Node& node, const Shape& sizes,
                  const Shape& kernel);

// i64[taps, windows]: where each tap of each window is along one axis.
Value TapPositions(OpBuilder b, const Window& window, int64_t axis);

// Adds the optional `bias` to each channel of y.
Value AddBias(OpBuilder b, Value y, Value bias);

}  // namespace benday::onnx_ops

#endif  // BENDAY_OPS_ONNX_WINDOWS_H_
