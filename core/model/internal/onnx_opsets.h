// What ONNX's schemas say about the versions of its domains.

#ifndef BENDAY_CORE_MODEL_INTERNAL_ONNX_OPSETS_H_
#define BENDAY_CORE_MODEL_INTERNAL_ONNX_OPSETS_H_

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "core/base/status.h"

namespace onnx {
class NodeProto;
class OpSchema;
}  // namespace onnx

namespace benday {

using Opsets = std::map<std::string, int64_t, std::less<>>;  // By domain.

inline std::string NormalDomain(const std::string& domain) {
  return domain == "ai.onnx" ? "" : domain;
}

// From the opset_import of a model or a function.
template <typename Imports>
Opsets ReadOpsets(const Imports& imports) {
  Opsets opsets;
  for (const auto& opset : imports) {
    opsets[NormalDomain(opset.domain())] = opset.version();
  }
  return opsets;
}

// Null if ONNX has no such op at that version.
const onnx::OpSchema* FindSchema(const std::string& domain,
                                 const std::string& op_type, int64_t version);

// Any version of a domain that is not ONNX's passes.
absl::Status CheckOpsetExists(const std::string& domain, int64_t version);

// Whether `node`, as it is written, is sure to mean at version `to` of its
// domain what it means at `from`.
bool KeepsMeaning(const onnx::NodeProto& node, int64_t from, int64_t to);

}  // namespace benday

#endif  // BENDAY_CORE_MODEL_INTERNAL_ONNX_OPSETS_H_
