// What ONNX's ops are like, as OpDef states it.

#ifndef BENDAY_OPS_ONNX_TRAITS_H_
#define BENDAY_OPS_ONNX_TRAITS_H_

#include <string_view>

#include "core/ir/op.h"

namespace benday::onnx_ops {

// Fills in the roles and the traits of the op of that type.
void AddTraits(std::string_view type, OpDef& def);

}  // namespace benday::onnx_ops

#endif  // BENDAY_OPS_ONNX_TRAITS_H_
