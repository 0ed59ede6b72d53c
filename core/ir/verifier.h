// The invariants that every pass keeps.

#ifndef BENDAY_CORE_IR_VERIFIER_H_
#define BENDAY_CORE_IR_VERIFIER_H_

#include "core/base/status.h"
#include "core/ir/graph.h"

namespace benday {

// Checks, in regions too, that values are defined before their uses, that nodes
// have the signature and output types that their ops define, and that no
// parameter has two results, or one of another type, tied to it.
absl::Status Verify(const Graph& graph);

}  // namespace benday

#endif  // BENDAY_CORE_IR_VERIFIER_H_
