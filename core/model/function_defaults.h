// Tells which attributes of a node came from the defaults of the function that
// it was written in. The reader says so in the node's doc string.

#ifndef BENDAY_CORE_MODEL_FUNCTION_DEFAULTS_H_
#define BENDAY_CORE_MODEL_FUNCTION_DEFAULTS_H_

#include <string>
#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/model/model.h"

namespace benday {

// The doc string of such an attribute, until its node is read.
inline constexpr char kIsFunctionDefault[] = "is its function's default.";

inline std::string FunctionDefaultNote(std::string_view attribute) {
  return absl::StrCat("\n'", attribute, "' ", kIsFunctionDefault);
}

inline bool IsFunctionDefault(const ModelNode& node,
                              std::string_view attribute) {
  return absl::StrContains(node.unread, FunctionDefaultNote(attribute));
}

}  // namespace benday

#endif  // BENDAY_CORE_MODEL_FUNCTION_DEFAULTS_H_
