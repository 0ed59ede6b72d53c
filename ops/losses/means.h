// The mean that a stock loss takes of its labels' losses.

#ifndef BENDAY_OPS_LOSSES_MEANS_H_
#define BENDAY_OPS_LOSSES_MEANS_H_

#include <cstdint>

#include "ops/op_builder.h"

namespace benday::loss_op {

Value CountTrue(OpBuilder b, Value flags);

// For each label of this shape, whether it belongs to a row that is no filler.
Value IsReal(OpBuilder b, const Node& loss, const Shape& shape);

// The node's weight for each of so many classes, in the type of `like`. Null if
// it has none.
Value ClassWeights(OpBuilder b, const Node& loss, int64_t classes, Value like);

// The losses of some labels. All three have one shape.
struct Terms {
  Value losses;  // Zero unless counted.
  Value counted;
  Value shares;  // What each counts for, if not 1. The losses have this factor.
};

// The first two outputs of a stock loss. The terms are those of labels of this
// `shape`, in their order.
Values MeanAndCount(OpBuilder b, const Node& loss, const Shape& shape,
                    Terms terms);

}  // namespace benday::loss_op

#endif  // BENDAY_OPS_LOSSES_MEANS_H_
