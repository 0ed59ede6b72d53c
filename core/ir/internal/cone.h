// The part of a graph that some of its values depend on.

#ifndef BENDAY_CORE_IR_INTERNAL_CONE_H_
#define BENDAY_CORE_IR_INTERNAL_CONE_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "core/ir/graph.h"

namespace benday {

// The nodes that `roots` need, short of the values that are given, in the order
// in which they were added.
std::vector<const Node*> ConeOf(const Values& roots,
                                absl::FunctionRef<bool(Value)> is_given);

}  // namespace benday

#endif  // BENDAY_CORE_IR_INTERNAL_CONE_H_
