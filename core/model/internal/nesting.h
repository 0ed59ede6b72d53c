// The limit on subgraphs within subgraphs, for files and for built models.

#ifndef BENDAY_CORE_MODEL_INTERNAL_NESTING_H_
#define BENDAY_CORE_MODEL_INTERNAL_NESTING_H_

#include "core/base/status.h"

namespace benday {

// The main graph has depth 0.
inline absl::Status CheckNesting(int depth) {
  constexpr int kMaxNesting = 24;
  if (depth <= kMaxNesting) return absl::OkStatus();
  return Invalid("subgraphs are nested more than ", kMaxNesting, " deep");
}

}  // namespace benday

#endif  // BENDAY_CORE_MODEL_INTERNAL_NESTING_H_
