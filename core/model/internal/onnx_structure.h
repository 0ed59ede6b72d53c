// Bounds the size and the depth of an ONNX file before anything is built on it.

#ifndef BENDAY_CORE_MODEL_INTERNAL_ONNX_STRUCTURE_H_
#define BENDAY_CORE_MODEL_INTERNAL_ONNX_STRUCTURE_H_

#include <string>

#include "core/base/status.h"

namespace onnx {
class ModelProto;
}

namespace benday {

// As ONNX's inliner tells functions apart.
std::string FunctionKey(const std::string& domain, const std::string& name,
                        const std::string& overload);

// Refuses a model whose functions are recursive or ambiguous, or that would be
// too large or too deep with them expanded. It expands nothing itself.
absl::Status CheckStructure(const onnx::ModelProto& model);

}  // namespace benday

#endif  // BENDAY_CORE_MODEL_INTERNAL_ONNX_STRUCTURE_H_
