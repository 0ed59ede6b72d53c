// The gradients of branches and loops. They recompute a region's forward pass,
// except that a loop keeps its matrix products, which cost the most.

#ifndef BENDAY_OPS_PRIMITIVES_REGION_GRADIENTS_H_
#define BENDAY_OPS_PRIMITIVES_REGION_GRADIENTS_H_

#include "core/ir/builder.h"
#include "core/ir/op.h"

namespace benday {

Values BranchGradient(Builder& b, const Node& node, const Cotangents& c);
Values LoopGradient(Builder& b, const Node& loop, const Cotangents& c);

}  // namespace benday

#endif  // BENDAY_OPS_PRIMITIVES_REGION_GRADIENTS_H_
