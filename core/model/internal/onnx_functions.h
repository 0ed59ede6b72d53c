// Replaces the calls of a model's own functions by their bodies.

#ifndef BENDAY_CORE_MODEL_INTERNAL_ONNX_FUNCTIONS_H_
#define BENDAY_CORE_MODEL_INTERNAL_ONNX_FUNCTIONS_H_

#include "core/base/status.h"

namespace onnx {
class ModelProto;
}

namespace benday {

// The model must have passed CheckStructure(). It is left without functions,
// and with the opsets of any domains that only they imported. Refuses a node
// that would change its meaning at the model's opset.
absl::Status ExpandFunctions(onnx::ModelProto& model);

}  // namespace benday

#endif  // BENDAY_CORE_MODEL_INTERNAL_ONNX_FUNCTIONS_H_
