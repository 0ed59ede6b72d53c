// The backward walk of reverse-mode autodiff. The autodiff pass runs it on a
// whole program, and the gradients of control flow run it on their regions.

#ifndef BENDAY_OPS_BACKPROPAGATE_H_
#define BENDAY_OPS_BACKPROPAGATE_H_

#include "core/ir/builder.h"
#include "core/ir/graph.h"

namespace benday {

// Given the gradients `dy` of `outputs` (null for zero), appends to the
// builder's graph the gradient of each of `sources`, or null if no gradient
// reaches it. It sums over fan-out and undoes broadcasting, so no rule has to.
// Composites on the way must have gradient rules.
Values Backpropagate(Builder& b, const Values& outputs, const Values& dy,
                     const Values& sources);

}  // namespace benday

#endif  // BENDAY_OPS_BACKPROPAGATE_H_
